"""The callback through which long operations report progress."""

from collections.abc import Callable

# Called with (stage, completed, total). `total` is None when the amount of work is unknown.
type ProgressCallback = Callable[[str, float, float | None], None]


def ignore_progress(stage: str, completed: float, total: float | None) -> None:
    """Discard a progress report. This is the default `ProgressCallback`."""
