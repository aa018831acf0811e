"""Diarization and Jaccard error rates (DER, JER) of any tool's turns, through pyannote.metrics."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asdtool.errors import InputError, SettingsError
from asdtool.evaluation.inputs import (
    Timeline,
    is_single_timeline_file,
    read_reference_timelines,
    read_timeline_files,
)
from asdtool.evaluation.options import EvaluationOptions
from asdtool.evaluation.report import EvaluationReport
from asdtool.formats.rttm import read_uem
from asdtool.formats.timelines import is_timeline
from asdtool.intervals import Interval, Turn, subtract_intervals
from asdtool.pipeline.label_pairing import find_label_files, format_truncated_list
from asdtool.utils.environment import import_extra

# The name in pyannote.metrics of each component of DER, by JSON key.
_DER_COMPONENTS = {
    "missed": "missed detection",
    "false_alarm": "false alarm",
    "confusion": "confusion",
}


class DiarizationScorer:
    """Accumulates DER and JER over recordings.

    Args:
        options: Supplies `collar`, `skip_overlap` and `uem`.

    Raises:
        AsdError: pyannote.metrics is not installed, or a UEM file is invalid.
    """

    def __init__(self, options: EvaluationOptions) -> None:
        self._options = options
        self._regions: dict[str, list[Interval]] = defaultdict(list)
        for path in find_label_files(options.uem, ".uem"):
            for recording_id, regions in read_uem(path).items():
                self._regions[recording_id] += regions
        metrics = import_extra("pyannote.metrics.diarization", "evaluate")
        self._pyannote = import_extra("pyannote.core", "evaluate")
        # pyannote's collar is the total width, whereas md-eval's and dscore's is one side.
        self._der = metrics.DiarizationErrorRate(2 * options.collar, options.skip_overlap)
        self._jer = metrics.JaccardErrorRate()  # dscore applies neither option to JER
        self._components: dict[str, dict[str, float]] = {}  # by recording id
        self._silent_references: list[Timeline] = []

    def has_regions(self, recording_id: str) -> bool:
        """Return whether the recording has regions to score. Without a UEM, it always has."""
        return not self._options.uem or recording_id in self._regions

    def add_recording(
        self, reference: Timeline, hypothesis: Sequence[Turn], time_range: Interval | None = None
    ) -> None:
        """Score `hypothesis` against `reference` in the UEM's regions, cropped to `time_range`.

        The `unscored_regions` of `reference` are excluded.

        Raises:
            InputError: A UEM was given, but it does not list the recording.
        """
        recording_id = reference.recording_id
        if not self.has_regions(recording_id):
            raise InputError(f"{self._options.uem[0]}: no region is listed for {recording_id}.")
        end_seconds = max((turn.end for turn in (*reference.turns, *hypothesis)), default=0)
        regions = self._regions.get(recording_id, [Interval(0, end_seconds)])
        regions = subtract_intervals(regions, reference.unscored_regions)
        uem = self._pyannote.Timeline([self._pyannote.Segment(*region) for region in regions])
        if time_range is not None:
            uem = uem.crop(self._pyannote.Segment(*time_range))
        annotations = self._to_annotation(reference.turns), self._to_annotation(hypothesis)
        if recording_id in self._components:
            recording_id = f"{recording_id} ({len(self._components) + 1})"
        self._components[recording_id] = {
            **self._der.compute_components(*annotations, uem=uem),
            **self._jer.compute_components(*annotations, uem=uem),
        }
        if not self._components[recording_id]["total"]:
            self._silent_references.append(reference)

    def summarize_metrics(self, report: EvaluationReport) -> dict[str, Any] | None:
        """Return the JSON report's `diarization` object, with error rates in percent.

        A reference without speech adds a warning to `report`. If no reference has speech, it adds
        an error instead and returns None.
        """
        if self._silent_references:
            recording_id, turns, path, _ = self._silent_references[0]
            cause = f"{path}: the reference has no turns for {recording_id}"
            cause += " in the scored regions" if turns else ""
            if len(self._silent_references) == len(self._components):
                message = f"{cause}. DER and JER are undefined without reference speech."
                report.add_error(InputError(message))
                return None
            names = format_truncated_list([item.recording_id for item in self._silent_references])
            report.add_warning(f"{cause}. Every turn detected in {names} counts as a false alarm.")
        if not self._components:
            return None
        recordings = list(self._components.values())
        totals = {key: sum(components[key] for components in recordings) for key in recordings[0]}
        return {
            "collar": self._options.collar,
            "skip_overlap": self._options.skip_overlap,
            "all": self._compute_metrics(totals),
            "by_recording": {
                recording_id: self._compute_metrics(components)
                for recording_id, components in self._components.items()
            },
        }

    def _compute_metrics(self, components: dict[str, float]) -> dict[str, float]:
        speech_seconds = components["total"]

        def to_percent(seconds: float) -> float:
            return 100 * seconds / speech_seconds if speech_seconds else math.nan

        return {
            "speech_seconds": speech_seconds,
            "der": 100 * self._der.compute_metric(components) if speech_seconds else math.nan,
            **{key: to_percent(components[name]) for key, name in _DER_COMPONENTS.items()},
            "jer": 100 * self._jer.compute_metric(components) if speech_seconds else math.nan,
        }

    def _to_annotation(self, turns: Sequence[Turn]) -> Any:
        annotation = self._pyannote.Annotation()
        for index, turn in enumerate(turns):
            annotation[self._pyannote.Segment(turn.start, turn.end), index] = turn.person
        # As in dscore, overlapping turns of one speaker count once.
        return annotation.support()


def evaluate_timelines(
    paths: Sequence[Path], options: EvaluationOptions, report: EvaluationReport
) -> None:
    """Score the timeline files in `paths` against `options.labels`, into `report.diarization`.

    Raises:
        SettingsError: `options.labels` has no timeline, or has a file of another type.
        InputError: No recording in `paths` has a reference.
    """
    with report.capture_warnings():
        references = read_reference_timelines(options.labels)
        hypotheses = read_timeline_files(paths)
    if not references:
        raise SettingsError("Pass the reference turns with --labels REFERENCE.rttm.")
    if unused_paths := [
        path for path in options.labels if path.is_file() and not is_timeline(path)
    ]:
        raise SettingsError(
            f"{unused_paths[0]} is not a timeline. Face labels need videos or results as inputs."
        )
    is_single_pair = len(references) == len(hypotheses) == 1 and is_single_timeline_file(
        options.labels
    )
    if is_single_pair and references.keys() != hypotheses.keys():
        report.add_warning(
            f"The labels are for {min(references)!r}, and are used for {min(hypotheses)!r}."
        )
        hypotheses = dict(zip(references, hypotheses.values(), strict=True))
    has_turns = any(hypothesis.turns for hypothesis in hypotheses.values())
    if has_turns and hypotheses.keys().isdisjoint(references):
        raise InputError(
            f"{paths[0]}: no recording has a reference. The turns are for "
            f"{format_truncated_list([*hypotheses])}, and the labels for "
            f"{format_truncated_list([*references])}."
        )

    scorer = DiarizationScorer(options)
    # A timeline has no line for a recording in which its tool detected no speech.
    missing_ids = references.keys() - hypotheses.keys()
    skipped_ids = {name for name in missing_ids if not scorer.has_regions(name)}
    for recording_ids, outcome in (
        (hypotheses.keys() - references.keys(), "Skipped recordings without reference turns"),
        (skipped_ids, "Skipped recordings with no hypothesis turns and no region in the UEM"),
        (missing_ids - skipped_ids, "Recordings without hypothesis turns count as missed"),
    ):
        if recording_ids:
            report.add_warning(f"{outcome}: {format_truncated_list(sorted(recording_ids))}.")
    for recording_id, reference in references.items():
        if recording_id not in skipped_ids:
            hypothesis = hypotheses.get(recording_id)
            try:
                scorer.add_recording(reference, hypothesis.turns if hypothesis else [])
            except InputError as error:
                report.add_error(error)
    report.diarization = scorer.summarize_metrics(report)
