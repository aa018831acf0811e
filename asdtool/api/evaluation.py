"""Evaluation of results, videos or timelines against reference labels."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from asdtool.api.arguments import to_tuple
from asdtool.config import PathLike, Settings, apply_overrides
from asdtool.datasets.preprocessed_ava import is_preprocessed_ava
from asdtool.errors import InputError, SettingsError
from asdtool.evaluation.inputs import find_recordings
from asdtool.evaluation.options import (
    ANALYSIS_SETTINGS,
    PIPELINE_SETTINGS,
    TURN_OPTIONS,
    EvaluationOptions,
)
from asdtool.evaluation.plots import PlotWriter
from asdtool.evaluation.report import EvaluationReport
from asdtool.formats.timelines import is_timeline
from asdtool.result import Result
from asdtool.utils.files import to_path
from asdtool.utils.logs import MessageCallback, forward_logs
from asdtool.utils.progress import ProgressCallback, ignore_progress
lazy from asdtool.evaluation.diarization import evaluate_timelines
lazy from asdtool.evaluation.paper_protocol import (
    evaluate_checkpoint,
    find_preprocessed_sources,
    find_video_sources,
)
lazy from asdtool.evaluation.pipeline_protocol import evaluate_results

logger = logging.getLogger(__name__)


def evaluate(
    inputs: Result | PathLike | Iterable[Result | PathLike],
    labels: PathLike | Iterable[PathLike] = (),
    *,
    protocol: str | None = None,
    plots: PathLike | None = None,
    progress: ProgressCallback = ignore_progress,
    notify: MessageCallback | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    """Compute detection and diarization metrics, as `asdtool evaluate` does.

    Args:
        inputs: Results, or the paths of stored results, videos, timelines, directories of them or
            a preprocessed AVA directory.
        labels: Reference files or directories. Empty: the label files next to each video.
        protocol: "pipeline" evaluates the output of `annotate`. "paper" evaluates one checkpoint
            on the labelled boxes. None: "paper" for preprocessed AVA, and otherwise "pipeline".
        plots: A directory for precision-recall and calibration plots. None: no plots.
        progress: Called with `(stage, completed, total)`, in seconds of video, or in faces under
            the paper protocol.
        notify: Receives each notice, warning and skipped input as one line of text.
        **keywords: The other options of `asdtool evaluate`, such as `collar` (seconds), `uem`,
            `skip_overlap`, `split`, `input_frames`, `box_scale`, and the fields of `Settings`.
            None selects an option's default.

    Returns:
        The object that `asdtool evaluate --json` prints. AP, AUC, F1, DER and JER are percentages.
        Its `errors` lists the inputs that failed while others were evaluated.

    Raises:
        SettingsError: An option is invalid, or does not apply to these inputs.
        InputError: A path does not exist, or no input could be evaluated.
        ModelError: A model cannot be loaded.
        OutputError: A plot cannot be written.
    """
    explicit_options = {name: value for name, value in keywords.items() if value is not None}
    options, settings = _split_options(explicit_options, labels)
    if protocol not in (None, "pipeline", "paper"):
        raise SettingsError(f"protocol must be 'pipeline' or 'paper', not {protocol!r}.")
    if protocol:
        explicit_options["protocol"] = protocol
    items = to_tuple(inputs, str | os.PathLike | Result, "inputs")
    results = [item for item in items if isinstance(item, Result)]
    paths = _to_existing_paths([item for item in items if not isinstance(item, Result)], "inputs")
    if not items:
        raise SettingsError("inputs is empty. Pass at least one result, video or directory.")

    with forward_logs(notify):
        plot_writer = None if plots is None else PlotWriter(to_path(plots))
        report = EvaluationReport()
        _Evaluation(paths, results, explicit_options, settings, options, report, progress).run()
        if report.is_empty:
            raise InputError(" ".join(["No input could be evaluated.", *report.errors[:1]]))
        report.warn_about_misleading_metrics()
        if plot_writer and not report.faces:
            report.add_warning("No plots were written: they require AVA-style labels.")
        if explicit_options.keys() & TURN_OPTIONS and not report.diarization:
            report.add_warning("No DER or JER: no reference turns were evaluated.")
        if plot_writer and report.faces:
            logger.info("Wrote %s.", " and ".join(map(str, plot_writer.write_plots(report))))
        return report.to_json()


@dataclass(frozen=True)
class _Evaluation:
    """Selects the evaluation for the inputs, and rejects the options that it would ignore."""

    paths: Sequence[Path]
    results: Sequence[Result]
    explicit_options: Mapping[str, Any]
    settings: Settings
    options: EvaluationOptions
    report: EvaluationReport
    progress: ProgressCallback

    def run(self) -> None:
        protocol = self.explicit_options.get("protocol")
        if self.results:
            reason = "requires the video, not its result"
            self._reject_options(*ANALYSIS_SETTINGS, "protocol", reason=reason)
        is_preprocessed = protocol != "pipeline" and any(map(is_preprocessed_ava, self.paths))
        if not is_preprocessed:
            self._reject_options("split", reason="applies only to a preprocessed AVA directory")
        if any(map(is_timeline, self.paths)):
            self._evaluate_timelines()
        elif is_preprocessed or protocol == "paper":
            self._run_paper_protocol(is_preprocessed)
        else:
            self._run_pipeline_protocol()

    def _evaluate_timelines(self) -> None:
        if self.results or not all(map(is_timeline, self.paths)):
            raise SettingsError(
                "Timelines cannot be combined with other inputs. Labels go after --labels."
            )
        video_options = *ANALYSIS_SETTINGS, "threshold", "protocol", "input_frames"
        self._reject_options(*video_options, reason="requires videos")
        self._reject_options("box_scale", reason="applies to labels with boxes, not to timelines")
        evaluate_timelines(self.paths, self.options, self.report)

    def _run_paper_protocol(self, is_preprocessed: bool) -> None:
        reason = "does not apply to the paper protocol"
        self._reject_options(*PIPELINE_SETTINGS, *TURN_OPTIONS, reason=reason)
        if not is_preprocessed:
            video_paths = list(find_recordings(self.paths, "protocol=paper", self.report))
            sources = find_video_sources(video_paths, self.options, self.report)
        elif len(self.paths) + len(self.results) > 1 or self.options.labels:
            raise SettingsError(
                "Preprocessed AVA contains its labels, and cannot be combined with other inputs "
                "or labels."
            )
        else:
            reason = "applies to labels with boxes, not to preprocessed AVA"
            self._reject_options("box_scale", reason=reason)
            sources = find_preprocessed_sources(self.paths[0], self.options)
        evaluate_checkpoint(sources, self.settings, self.options, self.report, self.progress)

    def _run_pipeline_protocol(self) -> None:
        self._reject_options("input_frames", reason="requires protocol=paper")
        analysis_option = self._format_first_option(*ANALYSIS_SETTINGS)
        recordings = find_recordings(self.paths, analysis_option, self.report) if self.paths else {}
        results_by_video = {result.source.path: result for result in self.results}
        if len(results_by_video) < len(self.results):
            raise SettingsError("inputs has two results of the same video. Pass only one of them.")
        evaluate_results(
            recordings | results_by_video, self.settings, self.options, self.report, self.progress
        )

    def _reject_options(self, *names: str, reason: str) -> None:
        if option := self._format_first_option(*names):
            raise SettingsError(f"{option} {reason}.")

    def _format_first_option(self, *names: str) -> str | None:
        """Return `name=value` for the first of `names` that the caller passed, or None."""
        for name in names:
            if name in self.explicit_options:
                value = self.explicit_options[name]
                values = value if isinstance(value, list | tuple) else [value]
                return f"{name}={','.join(map(str, values))}"
        return None


def _split_options(
    explicit_options: Mapping[str, Any], labels: PathLike | Iterable[PathLike]
) -> tuple[EvaluationOptions, Settings]:
    """Distribute the keyword arguments of `evaluate` over the two option types."""
    overrides = dict(explicit_options)
    field_names = [option.name for option in fields(EvaluationOptions)]
    values = {name: overrides.pop(name) for name in field_names if name in overrides}
    values["labels"] = _to_existing_paths(labels, "labels")
    values["uem"] = _to_existing_paths(values.get("uem", ()), "uem")
    options = EvaluationOptions(new_threshold=overrides.get("threshold"), **values)
    return options, apply_overrides(Settings(), overrides)


def _to_existing_paths(values: Any, parameter_name: str) -> tuple[Path, ...]:
    paths = tuple(map(Path, to_tuple(values, str | os.PathLike, parameter_name)))
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory.")
    return paths
