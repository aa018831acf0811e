"""Matching of label files to videos, and validation of the labels against each video."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Self

from asdtool.datasets.labeled_tracks import LabeledTrack, read_labeled_tracks
from asdtool.errors import InputError, SettingsError
from asdtool.formats.rttm import list_recording_names
from asdtool.formats.turns_csv import is_turns_csv
from asdtool.storage.paths import OUTPUT_MARKER, is_user_file_name
from asdtool.utils.boxes import compute_centers
lazy from asdtool.media.video_decoding import VideoReader

logger = logging.getLogger(__name__)

_AVA_STEM_SUFFIX = "-activespeaker"  # AVA names its files <video_id>-activespeaker.csv
MAX_LABEL_OVERRUN_SECONDS = (
    1.0  # containers and labelling tools report slightly different durations
)


@dataclass(frozen=True)
class LabeledVideo:
    """A video, its label file, and its tracks from that file."""

    video: Path
    label_path: Path
    tracks: list[LabeledTrack]

    def scale_boxes(self, factor: float | None) -> Self:
        """Multiply the boxes by `factor`, in video pixels per label pixel. None means 1.

        Raises:
            SettingsError: The boxes are normalized, and `factor` would change them.
        """
        if factor in (None, 1):
            return self
        if any(track.is_normalized for track in self.tracks):
            raise SettingsError(
                f"--box-scale is for boxes in pixels. The boxes in {self.label_path} are "
                "normalized from 0 to 1, so they fit any frame size."
            )
        tracks = [replace(track, boxes=track.boxes * factor) for track in self.tracks]
        return replace(self, tracks=tracks)


def pair_labels(videos: Sequence[Path], label_paths: Sequence[Path] = ()) -> list[LabeledVideo]:
    """Find the speaking labels of each video.

    Args:
        videos: The video paths. Only their names are used, so the files need not exist.
        label_paths: Files or directories, in which a video matches a `video_id` or a file name.
            If empty, the labels of `talk.mp4` are read from the sidecar file `talk.csv`.

    Returns:
        The videos that have labels, in order. Every track has `speaking`.

    Raises:
        InputError: A label file is invalid, or a match is ambiguous.
    """
    if not label_paths:
        return [pair for pair in map(_read_sidecar_labels, videos) if pair is not None]
    labels_by_id: dict[str, tuple[Path, list[LabeledTrack]]] = {}
    video_stems = {video.stem for video in videos}
    for path in filterfalse(is_turns_csv, find_label_files(label_paths, ".csv")):
        tracks_by_id = _read_tracks_by_video(path)
        # Spreadsheets convert the id 00001 to 1, so a file's name overrides the only id in it.
        label_stem = path.stem.removesuffix(OUTPUT_MARKER).removesuffix(_AVA_STEM_SUFFIX)
        matches_only_by_stem = label_stem in video_stems and video_stems.isdisjoint(tracks_by_id)
        if len(tracks_by_id) == 1 and ("" in tracks_by_id or matches_only_by_stem):
            tracks_by_id = {label_stem: next(iter(tracks_by_id.values()))}
        for video_id, tracks in tracks_by_id.items():
            if video_id in labels_by_id:
                other_path, _ = labels_by_id[video_id]
                raise InputError(f"{path}: {video_id} also has labels in {other_path}.")
            labels_by_id[video_id] = path, tracks
    is_single_file = len(label_paths) == 1 and label_paths[0].is_file()
    matches = match_by_name(videos, labels_by_id, is_single_file)
    return [LabeledVideo(video, *matches[video]) for video in videos if video in matches]


def find_label_files(paths: Iterable[Path], *suffixes: str) -> list[Path]:
    """Expand the directories in `paths` recursively, and return all files without duplicates.

    Within a directory, only files with one of the lower-case `suffixes` are included, and hidden
    files and asdtool's outputs are skipped.

    Raises:
        InputError: A directory cannot be listed.
    """

    def raise_error(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be listed: {error.strerror}.") from error

    def scan_directory(directory: Path) -> Iterator[Path]:
        for parent, subdirectories, names in directory.walk(on_error=raise_error):
            subdirectories[:] = filter(is_user_file_name, subdirectories)
            files = map(parent.joinpath, filter(is_user_file_name, names))
            yield from (file for file in files if file.suffix.lower() in suffixes)

    files = [*(sorted(scan_directory(path)) if path.is_dir() else [path]) for path in paths]
    return list(dict.fromkeys(files))


def match_by_name[T](
    recordings: Sequence[Path],
    entries_by_id: Mapping[str, T],
    is_single_file: bool,
    *,
    quiet: bool = False,
) -> dict[Path, T]:
    """Return the entry of each recording whose name is a key of `entries_by_id`.

    Args:
        recordings: The paths of the videos or audio files.
        entries_by_id: Labels of any type, by the recording id in their file.
        is_single_file: Whether the entries are from one explicitly named file. If so, a single
            entry matches a single recording whatever its id.
        quiet: Whether to omit the warnings about a different id and about unmatched entries.

    Raises:
        InputError: An entry matches two recordings.
    """
    if is_single_file and len(recordings) == len(entries_by_id) == 1:
        (recording,), ((entry_id, entry),) = recordings, entries_by_id.items()
        if not quiet and entry_id not in list_recording_names(recording):
            logger.warning("The labels are for %r, and are used for %s.", entry_id, recording.name)
        return {recording: entry}
    recordings_by_id: dict[str, Path] = {}
    for recording in recordings:
        names = list_recording_names(recording)
        name = next((name for name in names if name in entries_by_id), None)
        if name is not None and recordings_by_id.setdefault(name, recording) != recording:
            raise InputError(
                f"{recording}: the labels of {name!r} also match {recordings_by_id[name]}."
            )
    unmatched_ids = [name for name in entries_by_id if name not in recordings_by_id]
    if unmatched_ids and not quiet:
        logger.warning(
            "Skipped labels that match no video or result: %s.",
            format_truncated_list(unmatched_ids),
        )
    return {recording: entries_by_id[name] for name, recording in recordings_by_id.items()}


def format_truncated_list(items: Sequence[object], max_items: int = 3) -> str:
    """Join the first `max_items` of `items` for a one-line message, and count the rest.

    >>> format_truncated_list("abcde")
    'a, b, c and 2 more'
    """
    remainder = f" and {len(items) - max_items} more" if len(items) > max_items else ""
    return ", ".join(map(str, items[:max_items])) + remainder


def check_labels_fit_video(pair: LabeledVideo) -> float | None:
    """Open the video of `pair`, and run `check_label_bounds` with its size and duration.

    Returns:
        The duration in the video's header, in seconds. None if the header has none.
    """
    with VideoReader(pair.video, threads=1) as reader:
        display = next(reader.read_frames()).display
        check_label_bounds(pair, display.width, display.height, reader.header_duration_seconds)
        return reader.header_duration_seconds


def check_label_bounds(
    pair: LabeledVideo, width: int, height: int, duration_seconds: float | None
) -> None:
    """Check the labels of `pair` against a frame size in pixels and a duration, if known.

    Raises:
        InputError: The labels continue after the end, or over half of a track's box centres are
            outside the frame.
    """
    last_time = max(track.times[-1] for track in pair.tracks)
    if duration_seconds is not None and last_time > duration_seconds + MAX_LABEL_OVERRUN_SECONDS:
        raise InputError(
            f"{pair.label_path}: the labels run to {last_time:.2f} s, but {pair.video} ends at "
            f"{duration_seconds:.2f} s. Times must be relative to the start of this video file."
        )
    for track in pair.tracks:
        centers = compute_centers(track.to_pixel_boxes(width, height))
        if ((centers < 0) | (centers > [width, height])).any(axis=1).mean() > 0.5:
            raise InputError(
                f"{pair.label_path}: track {track.name} lies outside the {width}×{height} frame "
                f"of {pair.video}. If the boxes are for a higher resolution, use evaluate's "
                "--box-scale."
            )


def _read_sidecar_labels(video: Path) -> LabeledVideo | None:
    for stem in (video.name, video.stem, video.stem + _AVA_STEM_SUFFIX):
        path = video.with_name(f"{stem}.csv")
        if path.is_file() and not is_turns_csv(path):
            tracks_by_id = _read_tracks_by_video(path)
            # The file's name identifies the video, unless the file covers several videos.
            matches = match_by_name(
                [video], tracks_by_id, is_single_file=True, quiet=len(tracks_by_id) <= 1
            )
            return LabeledVideo(video, path, matches[video]) if matches else None
    return None


def _read_tracks_by_video(path: Path) -> dict[str, list[LabeledTrack]]:
    tracks_by_id = defaultdict(list)
    for track in read_labeled_tracks(path):
        if track.speaking is None:
            logger.warning("%s: skipped: it has face boxes, but no speaking labels.", path)
            return {}
        tracks_by_id[track.video_id].append(track)
    if not tracks_by_id:
        logger.warning("%s: skipped: it has no rows.", path)
    return tracks_by_id
