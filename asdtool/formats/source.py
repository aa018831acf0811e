"""Locating and verifying the video and the other inputs that a stored result refers to."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from asdtool.config import StoredSettings, map_option_paths
from asdtool.errors import InputError
from asdtool.result import Result, Source
from asdtool.utils.files import find_input, has_fingerprint, resolve_relative_path


def locate_source(source: Source, moved_to: Path | None = None) -> Path:
    """Return the absolute path of the analysed video: `moved_to`, or else `source.path`.

    Raises:
        InputError: The file is missing or unreadable, or does not match `source.fingerprint`.
    """
    path = (moved_to or source.path).absolute()
    if not path.is_file():
        if moved_to:
            raise InputError(f"{moved_to}: no such file.")
        raise InputError(
            f"{path}: the analysed video is no longer there. Give its new path with --source."
        )
    if not _verify_fingerprint(path, source.fingerprint):
        cause = (
            "not the video that was analysed"
            if moved_to
            else "the video has changed since it was analysed"
        )
        raise InputError(f"{path}: {cause}. Annotate it again, or give the original with --source.")
    return path


def locate_inputs(result: Result) -> None:
    """Raise `InputError` unless the video and the audio files of `result` are as analysed."""
    locate_source(result.source)
    fingerprints = dict(enumerate(result.source.audio_fingerprints))
    for index, path in enumerate(result.settings.audio_paths):
        if not path.is_file():
            raise InputError(
                f"{path}: the analysed audio file is no longer there. Put it beside "
                f"{result.source.path.name}, or give its new path with annotate --audio."
            )
        if index in fingerprints and not _verify_fingerprint(path, fingerprints[index]):
            raise InputError(
                f"{path}: the audio file has changed since it was analysed. "
                f"Annotate {result.source.path.name} again."
            )


def relocate_source(result: Result, moved_to: Path) -> Result:
    """Return `result` with its video at `moved_to`, which `locate_source` verifies."""
    return resolve_links(result, locate_source(result.source, moved_to), [Path()])


def resolve_links(result: Result, video_path: Path, directories: Sequence[Path]) -> Result:
    """Return `result` with `video_path`, and with an absolute path for each of its other inputs.

    Each is searched for relative to the `directories`, and then beside the video.
    """
    audio_paths, audio_fingerprints = result.settings.audio_paths, result.source.audio_fingerprints
    fingerprints = dict(zip(audio_paths, audio_fingerprints, strict=False))

    def find_path(link: str) -> str:
        candidates = [resolve_relative_path(link, directory) for directory in directories]
        candidates.append(video_path.parent / candidates[0].name)
        return str(find_input(candidates, fingerprints.get(Path(link))))

    return replace(
        map_input_paths(result, find_path), source=replace(result.source, path=video_path)
    )


def map_input_paths(result: Result, convert: Callable[[str], str]) -> Result:
    """Return `result` with `convert` applied to each of its paths but the video's."""
    return replace(
        result,
        settings=StoredSettings(**map_option_paths(result.settings, convert)),
        asked=result.asked and map_option_paths(result.asked, convert),
    )


def _verify_fingerprint(path: Path, fingerprint: str) -> bool:
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    return has_fingerprint(path, fingerprint)
