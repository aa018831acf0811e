"""Evaluation of the whole pipeline, from stored results or from videos analysed on demand."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from asdtool.config import Settings
from asdtool.errors import AsdError, InputError, ModelError
from asdtool.evaluation.diarization import DiarizationScorer
from asdtool.evaluation.inputs import References, find_references, select_labeled_videos
from asdtool.evaluation.matching import get_requested_range, match_tracks, score_panel
from asdtool.evaluation.metrics import compute_model_cost
from asdtool.evaluation.options import EvaluationOptions
from asdtool.evaluation.report import EvaluationReport
from asdtool.models.model_set import select_models
from asdtool.pipeline.label_pairing import (
    MAX_LABEL_OVERRUN_SECONDS,
    check_label_bounds,
    check_labels_fit_video,
)
from asdtool.result import Result
from asdtool.timeline.turns import apply_threshold
from asdtool.utils.logs import forward_logs
from asdtool.utils.progress import ProgressCallback, ignore_progress
lazy from asdtool.pipeline.annotator import Annotator

logger = logging.getLogger(__name__)

# AVA labels only 15 minutes of each film, so analysis covers the labels plus this margin.
_LABEL_MARGIN_SECONDS = 30


class _Provenance(NamedTuple):
    """The `Result.models`, `Settings.model` and threshold that produced a result."""

    models: dict[str, str]
    model_name: str
    threshold: float


class _VideoAnalyser:
    """Analyses the labelled range of videos. The models load only when one is analysed."""

    def __init__(self, settings: Settings, references: References) -> None:
        self._settings = settings
        self._references = references

    @cached_property
    def _annotator(self) -> Annotator:
        return Annotator(self._settings)

    def analyse_video(self, video: Path, stage: str, progress: ProgressCallback) -> Result:
        """Return a new result for `video`, and report all progress under the name `stage`."""
        start, end = self._settings.start, self._settings.end
        if labeled := self._references.faces.get(video):
            duration_seconds = check_labels_fit_video(labeled)
            if start is None and end is None and video not in self._references.timelines:
                tracks = labeled.tracks
                first = float(min(track.times[0] for track in tracks)) - _LABEL_MARGIN_SECONDS
                last = float(max(track.times[-1] for track in tracks)) + _LABEL_MARGIN_SECONDS
                start = first if first > 0 else None
                end = last if last < (duration_seconds or 0) else None
        logger.debug("Analysing %s with start=%s, end=%s.", video, start, end)
        return self._annotator.annotate(
            video,
            lambda _, completed, total: progress(stage, completed, total),
            start=start,
            end=end,
        )


def evaluate_results(
    recordings: Mapping[Path, Result | None],
    settings: Settings,
    options: EvaluationOptions,
    report: EvaluationReport,
    progress: ProgressCallback = ignore_progress,
) -> None:
    """Score each labelled recording's faces and turns.

    Args:
        recordings: The stored result of each video path, or None to analyse the video.
        settings: The options for new analyses.
        options: The labels, and the options of the metrics.
        report: Receives the metrics, and an error for each video that fails.
        progress: Reports seconds of analysed video.
    """
    with report.capture_warnings():
        references = find_references(list(recordings), options.labels)
        references = references.scale_boxes(options.box_scale)
        videos = select_labeled_videos(list(recordings), references.has_labels, options.labels)
    diarization_scorer = (
        _create_diarization_scorer(options, report) if references.timelines else None
    )
    analyser = _VideoAnalyser(settings, references)

    provenances = []
    for number, video in enumerate(videos, 1):
        stage = f"{video.name} ({number} of {len(videos)})"
        try:
            result = recordings[video] or analyser.analyse_video(video, stage, progress)
            if options.new_threshold is not None:
                result = apply_threshold(result, options.new_threshold)
            _score_result(video, result, references, diarization_scorer, report)
        except InputError as error:
            report.add_error(error)
        else:
            provenances.append(_Provenance(result.models, result.settings.model, result.threshold))
    if diarization_scorer:
        report.diarization = diarization_scorer.summarize_metrics(report)
    if provenances:
        _record_models(provenances, settings, options, report)


def _create_diarization_scorer(
    options: EvaluationOptions, report: EvaluationReport
) -> DiarizationScorer | None:
    try:
        return DiarizationScorer(options)
    except AsdError as error:
        if options.labels or options.uem:
            raise
        # The timeline was only found beside a video, so it must not prevent the face metrics.
        report.add_warning(f"No DER or JER: {error}")
        return None


def _score_result(
    video: Path,
    result: Result,
    references: References,
    diarization_scorer: DiarizationScorer | None,
    report: EvaluationReport,
) -> None:
    source = result.source
    if source.damage:
        message = f"{video}: {source.damage}; labels in the undecoded ranges count as missed."
        report.add_error(InputError(message))
    duration_seconds = source.end if result.settings.end is None and not source.damage else None
    if diarization_scorer and (reference := references.timelines.get(video)):
        last_end = max((turn.end for turn in reference.turns), default=0)
        if duration_seconds is not None and last_end > duration_seconds + MAX_LABEL_OVERRUN_SECONDS:
            report.add_warning(
                f"{reference.path}: the turns run to {last_end:.2f} s, but {video} ends at "
                f"{duration_seconds:.2f} s. The remainder counts as missed."
            )
        diarization_scorer.add_recording(reference, result.turns, get_requested_range(result))
    labeled = references.faces.get(video)
    if (labeled or references.panel) and not len(result.frame_times):
        raise InputError(f"{video}: its result has no video frames, so faces cannot be evaluated.")
    if labeled:
        check_label_bounds(labeled, source.width, source.height, duration_seconds)
        faces = match_tracks(result, labeled.tracks)
        if not len(faces.labels):
            raise InputError(
                f"{labeled.label_path}: no label lies in the analysed range of {video}."
            )
        report.faces[video] = faces
    if references.panel:
        report.panel = score_panel(result, references.panel)


def _record_models(
    provenances: Sequence[_Provenance],
    settings: Settings,
    options: EvaluationOptions,
    report: EvaluationReport,
) -> None:
    """Set `report.models` if the results agree, and `report.cost` if their checkpoints exist."""
    thresholds = {provenance.threshold for provenance in provenances}
    if len(thresholds) > 1 and options.new_threshold is None:
        report.add_warning("The results have different thresholds. --threshold sets one for all.")
    models, model_name, _ = provenances[0]
    if any(provenance.models.get("scorer") != models.get("scorer") for provenance in provenances):
        report.add_warning("The results come from different models, but their metrics are pooled.")
        return
    report.models = models
    if not report.faces and not report.panel:
        return
    # No model runs here, so warnings about fallback models are only diagnostics.
    with suppress(ModelError), forward_logs(logger.debug):
        model_set = select_models(replace(settings, model=model_name, offline=True))
        if model_set.component_models["scorer"] == models.get("scorer"):
            report.cost = compute_model_cost(model_set.scorers)
