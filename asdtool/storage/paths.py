"""Output file names.

A base path such as `out/talk` denotes the set of files `out/talk.asd{suffix}`.
"""

import errno
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from asdtool.utils.files import STATE_DIRECTORY_NAME, get_link_origin

OUTPUT_MARKER = ".asd"
RESULT_SUFFIX = ".json"
# A pseudo-suffix for the result in the state directory, where it is if JSON was not requested.
HIDDEN_RESULT_SUFFIX = ".hidden.json"
RESULT_SUFFIXES = (RESULT_SUFFIX, HIDDEN_RESULT_SUFFIX)
_OUTPUT_NAME = re.compile(
    r"(?P<base>.+)\.asd(?P<suffix>(\.(turns|ava|transcript|web|[\d.]+x[\d.]+(\..+)?))?"
    r"\.(csv|json|rttm|vtt|srt|txt|TextGrid|eaf|otio|xml|html|jpg|mp4|clips))",
    re.DOTALL,
)


@lru_cache(maxsize=32)  # a rerun that skips spends most of its time on constructing paths
def get_output_path(base: Path, suffix: str) -> Path:
    """Return the file of `base` with `suffix`, which may include one subdirectory.

    >>> for suffix in (".csv", ".clips/1.mp4", HIDDEN_RESULT_SUFFIX):
    ...     print(get_output_path(Path("talk"), suffix).as_posix())
    talk.asd.csv
    talk.asd.clips/1.mp4
    .asdtool/talk.asd.json
    """
    if suffix == HIDDEN_RESULT_SUFFIX:
        return get_output_path(base.parent / STATE_DIRECTORY_NAME / base.name, RESULT_SUFFIX)
    extension, _, nested_name = suffix.partition("/")
    return base.with_name(f"{base.name}{OUTPUT_MARKER}{extension}") / nested_name


@lru_cache(maxsize=4)
def get_state_path(base: Path, extension: str) -> Path:
    """Return the file of `base` with `extension` in the state directory."""
    return Path(base.parent, STATE_DIRECTORY_NAME, f"{base.name}{extension}")


def get_result_base(result_path: Path, output_directory: Path | None = None) -> Path:
    """Return the base for outputs of `result_path`: in `output_directory`, or else beside it.

    >>> get_result_base(Path("out/talk.mov.asd.json")).as_posix()
    'out/talk.mov'
    """
    directory = result_path.parent
    if directory.name == STATE_DIRECTORY_NAME:
        directory = directory.parent
    name = result_path.stem.removesuffix(OUTPUT_MARKER) or result_path.stem
    return (output_directory or directory) / name


def resolve_result_path(path: Path) -> Path:
    """Return `path`, or the hidden result of the same name if only that one exists."""
    hidden_path = path.parent / STATE_DIRECTORY_NAME / path.name
    return hidden_path if not path.exists() and hidden_path.exists() else path


def split_output_path(path: Path) -> tuple[Path, str] | None:
    """Return the base and the suffix of `path`, or None if no output has such a name."""
    match = _OUTPUT_NAME.fullmatch(path.name)
    return match and (path.parent / match["base"], match["suffix"])


def is_output_name(name: str) -> bool:
    """Return whether the file or directory `name` has the form of an asdtool output."""
    return _OUTPUT_NAME.fullmatch(name) is not None


def is_user_file_name(name: str) -> bool:
    """Return whether a directory scan includes `name`: it is neither hidden nor an output."""
    return not name.startswith(".") and not is_output_name(name)


def format_range_label(start: float | None, end: float | None) -> str:
    """Return what the time range from `start` to `end` seconds appends to a base name.

    >>> format_range_label(None, None), format_range_label(90, None), format_range_label(None, 2.5)
    ('', '.90-end', '.0-2.5')
    """
    if not start and end is None:
        return ""
    return f".{start or 0:.15g}-{'end' if end is None else f'{end:.15g}'}"


def resolve_base_collisions(bases: dict[Path, Path]) -> dict[Path, Path]:
    """Lengthen the colliding `bases` of input files with the names of the files' directories."""
    unique_bases = dict(bases)
    candidates = {path: _generate_longer_names(path, base.name) for path, base in bases.items()}
    while True:
        counts = Counter(unique_bases.values())
        colliding_paths = [path for path, base in unique_bases.items() if counts[base] > 1]
        if not colliding_paths:
            return unique_bases
        for path in colliding_paths:
            unique_bases[path] = bases[path].with_name(next(candidates[path]))


def _generate_longer_names(path: Path, name: str) -> Iterator[str]:
    """Yield `day1_talk`, `camera_day1_talk` and so on, and finally a name with the path's hash."""
    directory = get_link_origin(path.parent)
    for directory_name in reversed(directory.parts[1:]):
        name = f"{directory_name}_{name}"
        yield name
    yield f"{path.name}_{hashlib.sha256(os.fsencode(directory / path.name)).hexdigest()[:12]}"


def get_file_mode(path: Path) -> int:
    """Return the `st_mode` of `path`, or 0 if it does not exist.

    Raises:
        OSError: Access is denied or the name is too long. `Path.exists`, `is_file` and `is_dir`
            would report such a path as absent, and so as free to be written.
    """
    try:
        return path.stat().st_mode
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return 0
        raise
