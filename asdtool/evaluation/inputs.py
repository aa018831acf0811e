"""Finding the recordings to evaluate, and the reference labels of each."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from asdtool.batch.inputs import find_videos
from asdtool.datasets.panels import Panel, is_panel_file, read_panel
from asdtool.errors import InputError, SettingsError
from asdtool.evaluation.report import EvaluationReport
from asdtool.formats.rttm import encode_rttm_field, read_unscored_regions
from asdtool.formats.timelines import TIMELINE_SUFFIXES, is_timeline, read_timelines
from asdtool.intervals import Interval, Turn
from asdtool.pipeline.label_pairing import (
    LabeledVideo,
    find_label_files,
    format_truncated_list,
    match_by_name,
    pair_labels,
)
from asdtool.result import Result
from asdtool.storage.finder import find_result_files, load_result
from asdtool.storage.manifest import is_output_file
from asdtool.storage.paths import OUTPUT_MARKER
from asdtool.utils.files import has_fingerprint
from asdtool.utils.text import normalize_unicode

logger = logging.getLogger(__name__)

# In order of preference.
_SIDECAR_TIMELINE_SUFFIXES = (".rttm", ".turns.csv", ".csv", ".TextGrid", ".textgrid", ".eaf")
_FILE_EXTENSION = re.compile(r"(?<=.)\.(?=\d?[a-z])[a-z\d]{2,4}$", re.IGNORECASE)


class Timeline(NamedTuple):
    """The turns of one recording.

    Attributes:
        recording_id: The id under which a UEM lists the recording.
        turns: The sorted turns.
        path: Their file.
        unscored_regions: The regions that an RTTM file's NOSCORE records exclude.
    """

    recording_id: str
    turns: list[Turn]
    path: Path
    unscored_regions: Sequence[Interval] = ()


@dataclass(frozen=True)
class References:
    """The reference labels of an evaluation.

    Attributes:
        faces: The labelled face tracks, by video path.
        timelines: The reference turns, by video path.
        panel: Columbia or RealVAD labels, which apply to a single video.
    """

    faces: dict[Path, LabeledVideo]
    timelines: dict[Path, Timeline]
    panel: Panel | None

    def has_labels(self, video: Path) -> bool:
        """Return whether `video` has labels of any type."""
        return video in self.faces or video in self.timelines or self.panel is not None

    def scale_boxes(self, factor: float | None) -> Self:
        """Return the references with `factor` video pixels per label pixel. None: unchanged."""
        if factor is None:
            return self
        if not self.faces and not self.panel:
            raise SettingsError(f"box_scale={factor} needs labels with boxes, and none were found.")
        faces = {video: labeled.scale_boxes(factor) for video, labeled in self.faces.items()}
        return replace(
            self, faces=faces, panel=self.panel and replace(self.panel, box_scale=factor)
        )


def find_recordings(
    inputs: Sequence[Path], analysis_option: str | None, report: EvaluationReport
) -> dict[Path, Result | None]:
    """Find the videos in `inputs`, and load their stored results.

    Args:
        inputs: Videos, result files, and directories of either.
        analysis_option: The name of an option that requires a new analysis, if one was given.
            Stored results in directories are then ignored.
        report: Receives an error for each unreadable result or directory, and a warning for each
            changed video.

    Returns:
        The stored result of each video path, or None if the video must be analysed.

    Raises:
        SettingsError: An input is a label file or conflicts with `analysis_option`, or two results
            are of the same video.
        InputError: Nothing was found.
    """
    result_paths, video_inputs = [], []
    for path in inputs:
        if path.is_dir():
            video_inputs.append(path)
            result_paths += [] if analysis_option else find_result_files(path)
        elif path.suffix.lower() == ".json":
            if analysis_option:
                raise SettingsError(f"{analysis_option} requires the video, not its result {path}.")
            result_paths.append(path)
        elif is_output_file(path) or path.suffix.lower() in (".csv", ".txt"):
            raise SettingsError(
                f"{path}: expected a video or its {OUTPUT_MARKER}.json result. "
                "Labels go after --labels."
            )
        else:
            video_inputs.append(path)

    recordings: dict[Path, Result | None] = dict(_read_stored_results(result_paths, report))
    analysed_videos = {video.resolve() for video in recordings}

    def report_directory(directory: Path, message: str) -> None:
        if not _is_listable(directory):  # otherwise it only has no videos, and may have results
            report.add_error(InputError(message))

    for video in find_videos(video_inputs, None, report_directory):
        if video.resolve() not in analysed_videos:
            recordings[video] = None
    if not recordings:
        expected = "video" if analysis_option else f"video or readable {OUTPUT_MARKER}.json result"
        raise InputError(" ".join([f"{inputs[0]}: no {expected} was found.", *report.errors[:1]]))
    return recordings


def _is_listable(directory: Path) -> bool:
    try:
        os.scandir(directory).close()
    except OSError:
        return False
    return True


def _read_stored_results(paths: Sequence[Path], report: EvaluationReport) -> dict[Path, Result]:
    results: dict[Path, Result] = {}
    result_paths: dict[Path, Path] = {}
    for path in {path.resolve(): path for path in paths}.values():
        try:
            result = load_result(path)
        except InputError as error:
            report.add_error(error)
            continue
        video = result.source.path
        if not video.is_file():
            video = path.with_name(video.name)  # so that labels beside the result are found
        elif not has_fingerprint(video, result.source.fingerprint):
            report.add_warning(f"{video} has changed since {path} was written.")
        if video in results:
            raise SettingsError(
                f"{result_paths[video]} and {path} are results of the same video. Pass only one."
            )
        results[video], result_paths[video] = result, path
    return results


def find_references(videos: Sequence[Path], label_paths: Sequence[Path]) -> References:
    """Read the labels of `videos` from `label_paths`, or from beside each video if it is empty.

    Raises:
        SettingsError: Panel labels were given with more than one video.
    """
    if not label_paths:
        timelines = {**_read_sidecar_timeline(video) for video in videos}
        return References(
            {labeled.video: labeled for labeled in pair_labels(videos)}, timelines, None
        )

    panel_paths = [path for path in find_label_files(label_paths, ".txt") if is_panel_file(path)]
    if panel_paths and len(videos) > 1:
        raise SettingsError(f"{panel_paths[0]} labels one video, but {len(videos)} were given.")
    table_paths = [path for path in label_paths if not (is_timeline(path) or is_panel_file(path))]
    labeled_videos = pair_labels(videos, table_paths) if table_paths else []
    timelines_by_id = read_reference_timelines(label_paths)
    return References(
        {labeled.video: labeled for labeled in labeled_videos},
        match_by_name(videos, timelines_by_id, is_single_timeline_file(label_paths)),
        read_panel(panel_paths) if panel_paths else None,
    )


def _read_sidecar_timeline(video: Path) -> dict[Path, Timeline]:
    """Return `{video: timeline}` from the preferred timeline file beside `video`, or `{}`."""
    paths = list(filter(is_timeline, map(video.with_suffix, _SIDECAR_TIMELINE_SUFFIXES)))
    if not paths:
        return {}
    if ignored_names := [path.name for path in paths if not path.samefile(paths[0])]:
        logger.warning(
            "Using %s and ignoring %s. Choose with --labels.",
            paths[0],
            format_truncated_list(ignored_names),
        )
    timelines = read_timeline_files(paths[:1])
    # The file name identifies the video, so ids matter only if the file has several recordings.
    return match_by_name([video], timelines, True, quiet=len(timelines) <= 1)


def select_labeled_videos(
    videos: Sequence[Path], has_labels: Callable[[Path], bool], label_paths: Sequence[Path]
) -> list[Path]:
    """Return the `videos` for which `has_labels` is true, and log a warning about the others.

    Raises:
        InputError: No video has labels. The message names `label_paths`.
    """
    unlabeled_names = [video.name for video in videos if not has_labels(video)]
    if len(unlabeled_names) == len(videos):
        stem = videos[0].stem
        remedy = (
            f"Nothing in {format_truncated_list(label_paths)} has labels for the id {stem!r}."
            if label_paths
            else f"Put {stem}.csv, .rttm, .TextGrid or .eaf beside it, or pass --labels."
        )
        raise InputError(f"{videos[0]}: no labels were found. {remedy}")
    if unlabeled_names:
        logger.warning("Skipped videos without labels: %s.", format_truncated_list(unlabeled_names))
    return list(filter(has_labels, videos))


def is_single_timeline_file(label_paths: Sequence[Path]) -> bool:
    """Return whether `label_paths` has exactly one timeline file and no directory."""
    candidates = [path for path in label_paths if path.is_dir() or is_timeline(path)]
    return len(candidates) == 1 and candidates[0].is_file()


def read_reference_timelines(label_paths: Sequence[Path]) -> dict[str, Timeline]:
    """Apply `read_timeline_files` to the timelines in the files and directories `label_paths`."""
    paths = find_label_files(label_paths, *TIMELINE_SUFFIXES)
    return read_timeline_files(filter(is_timeline, paths))


def read_timeline_files(paths: Iterable[Path]) -> dict[str, Timeline]:
    """Read the timelines in `paths`, by recording id.

    A file without a recording id, or without turns, belongs to the recording with its own name.
    If formats disagree about a recording, the first in `TIMELINE_SUFFIXES` wins, with a warning.

    Raises:
        InputError: Two files of the same format have different turns for one recording.
    """
    timelines: dict[str, Timeline] = {}
    for path in sorted(paths, key=lambda path: TIMELINE_SUFFIXES.index(path.suffix.lower())):
        turns_by_name = read_timelines(path) or {"": []}
        unscored_regions = read_unscored_regions(path) if path.suffix.lower() == ".rttm" else {}
        for recording_id, turns in _normalize_recording_ids(turns_by_name, path).items():
            timeline = Timeline(recording_id, turns, path, unscored_regions.get(recording_id, ()))
            first = timelines.setdefault(recording_id, timeline)
            if first.turns == turns:
                continue  # MSDWild repeats each recording in all.rttm and in its split's file
            if first.path.suffix.lower() == path.suffix.lower():
                raise InputError(f"{path}: {recording_id} has different turns in {first.path}.")
            logger.warning(
                "%s: using the turns in %s and ignoring those in %s.",
                recording_id,
                first.path,
                path,
            )
    return timelines


def _normalize_recording_ids(
    turns_by_name: dict[str, list[Turn]], path: Path
) -> dict[str, list[Turn]]:
    """Convert the keys to RTTM file ids, unless two of them differ only in their extension."""
    stem = normalize_unicode(path.stem).removesuffix(".turns").removesuffix(OUTPUT_MARKER)
    if path.suffix.lower() == ".rttm" or "" in turns_by_name:
        return {name or encode_rttm_field(stem): turns for name, turns in turns_by_name.items()}
    turns_by_id = {
        encode_rttm_field(_FILE_EXTENSION.sub("", name)): turns
        for name, turns in turns_by_name.items()
    }
    return turns_by_id if len(turns_by_id) == len(turns_by_name) else turns_by_name
