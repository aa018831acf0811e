"""The progress bar. It has its own module because importing rich is slow."""

import sys
from typing import override

from rich import filesize, progress
from rich.console import Console
from rich.text import Text

from asdtool.utils.files import HASHING_STAGE


class _SpeedColumn(progress.ProgressColumn):
    def __init__(self, unit: str) -> None:
        super().__init__()
        self._unit = unit

    @override
    def render(self, task: progress.Task) -> Text:
        if not task.speed:
            return Text()
        if task.description.startswith(("Downloading", HASHING_STAGE)):  # they count bytes
            return Text(f"{filesize.decimal(int(task.speed))}/s")
        return Text(f"{task.speed:.1f}{self._unit}")


class ProgressBar:
    """One line on stderr with the current stage, its speed and the remaining time.

    Args:
        counts_seconds: Whether the work is measured in seconds of video.
    """

    def __init__(self, counts_seconds: bool) -> None:
        self._display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            _SpeedColumn("× real time" if counts_seconds else "/s"),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True, soft_wrap=True),
            refresh_per_second=4,
            transient=True,
            # Piped output must stay on stdout. Only on a terminal is it printed above the bar.
            redirect_stdout=sys.stdout.isatty(),
        )
        self._stage: str | None = None
        self._task_id = self._display.add_task("", total=None)
        self._display.start()

    def update(self, stage: str, completed: float, total: float | None) -> None:
        """Show `completed` of `total` units of work. A new `stage` resets the speed estimate."""
        if stage != self._stage:
            self._stage = stage
            self._display.remove_task(self._task_id)
            self._task_id = self._display.add_task(stage, total=total, completed=int(completed))
        # A batch's total is a changing estimate, and `update(total=...)` would reset the speed.
        self._display.tasks[0].total = total
        self._display.update(self._task_id, completed=completed)

    def close(self) -> None:
        """Erase the bar."""
        self._display.stop()
