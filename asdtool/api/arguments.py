"""Validation of the public functions' arguments, so that a wrong type raises an `AsdError`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from asdtool.config import PathLike
from asdtool.errors import InputError, OutputError, SettingsError
from asdtool.result import Result
from asdtool.storage.paths import format_range_label, get_result_base, resolve_result_path
from asdtool.storage.store import OutputStore
from asdtool.utils.files import compute_json_digest, to_path


def validate_result(result: object) -> None:
    """Raise `InputError` unless `result` is a `Result`."""
    if not isinstance(result, Result):
        raise InputError(
            f"Expected a Result, not a value of type {type(result).__name__}. "
            "Create one with asdtool.annotate, or load one with asdtool.read_result."
        )


def validate_output_path(path: Path, source_path: Path) -> None:
    """Raise `OutputError` if writing `path` would overwrite the video at `source_path`."""
    if path.resolve() == source_path.resolve():
        raise OutputError(f"{path}: an output cannot replace its own source.")


def to_tuple(values: Any, item_type: Any, parameter_name: str) -> tuple[Any, ...]:
    """Convert one value of `item_type`, or an iterable of them, to a tuple.

    Raises:
        SettingsError: An item has another type. The message names `parameter_name`.
    """
    is_single_value = isinstance(values, item_type | str) or not isinstance(values, Iterable)
    items = (values,) if is_single_value else tuple(values)
    for item in items:
        if not isinstance(item, item_type):
            raise SettingsError(
                f"{parameter_name} does not accept {item!r:.60}, of type {type(item).__name__}."
            )
    return items


def create_output_store(
    result: Result,
    output_directory: PathLike | None,
    result_path: PathLike | None,
    name: str | None,
    force: bool,
) -> OutputStore:
    """Return the store for outputs of `result`, such as `out/talk.asd.csv`.

    They are named `name`, or else after `result_path`, or else after the video. They go into the
    same directory as that file unless `output_directory` is given.
    """
    source, origin_path = result.source, None if result_path is None else to_path(result_path)
    directory = None if output_directory is None else to_path(output_directory).expanduser()
    if origin_path is None:
        range_label = format_range_label(result.settings.start, result.settings.end)
        base = (directory or source.path.parent) / (source.path.stem + range_label)
    else:
        base = get_result_base(origin_path := resolve_result_path(origin_path), directory)
    if name is not None and not (isinstance(name, str) and name and Path(name).name == name):
        raise SettingsError(f"name must be a file name without a directory, not {name!r:.60}.")
    return OutputStore(
        base.with_name(name or base.name),
        source.path,
        source.fingerprint,
        force,
        origin_path,
        corrections=list(map(compute_json_digest, result.corrections)),
    )
