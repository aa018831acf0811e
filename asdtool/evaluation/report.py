"""The report of an evaluation: its metrics and messages, as JSON and as text tables."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asdtool.errors import AsdError
from asdtool.evaluation.metrics import ScoredFaces
from asdtool.pipeline.label_pairing import format_truncated_list
from asdtool.utils.logs import forward_logs

logger = logging.getLogger(__name__)

type _Metrics = Mapping[str, Any]

# A lower percentage of matched faces, overall or in one video or speaker, causes a warning.
_MIN_OVERALL_MATCH_PERCENT = 80
_MIN_GROUP_MATCH_PERCENT = 50

# The heading and the format specification of each metric, by JSON key.
_COLUMNS = {
    "faces": ("faces", ",d"),
    "speaking": ("speaking", ".1f"),
    "found": ("found", ".1f"),
    "ap": ("AP", ".2f"),
    "auc": ("AUC", ".2f"),
    "f1": ("F1", ".2f"),
    "calibration_error": ("ECE", ".3f"),
    "speech_seconds": ("speech (s)", ",.1f"),
    "der": ("DER", ".2f"),
    "missed": ("missed", ".2f"),
    "false_alarm": ("false alarm", ".2f"),
    "confusion": ("confusion", ".2f"),
    "jer": ("JER", ".2f"),
}
_MAX_BREAKDOWN_ROWS = 20  # with more directories or recordings, only the JSON lists them


@dataclass
class EvaluationReport:
    """The metrics and messages that an evaluation accumulates.

    Attributes:
        protocol: "pipeline" or "paper".
        models: The model of each component. None if unknown, or if the results disagree.
        cost: The `parameters` and `flops` of the active speaker models.
        faces: The scored faces, by video path.
        faces_by_input_length: The faces of each video, by the input length in frames.
        panel: The output of `matching.score_panel`.
        diarization: The output of `DiarizationScorer.summarize_metrics`.
        warnings: The warning messages.
        errors: One message for each input that was skipped or is corrupt.
    """

    protocol: str = "pipeline"
    models: dict[str, str] | None = None
    cost: dict[str, int] | None = None
    faces: dict[Path, ScoredFaces] = field(default_factory=dict)
    faces_by_input_length: dict[int, list[ScoredFaces]] = field(default_factory=dict)
    panel: dict[str, Any] | None = None
    diarization: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        """Whether there are no metrics."""
        return not (self.faces or self.panel or self.diarization)

    def add_warning(self, message: str) -> None:
        """Record `message` and log it."""
        self.warnings.append(message)
        logger.warning("Warning: %s", message)

    def add_error(self, error: AsdError) -> None:
        """Record the `error` of one input and log it."""
        self.errors.append(str(error))
        logger.error("Error: %s", error)

    @contextmanager
    def capture_warnings(self) -> Iterator[None]:
        """Pass each message that the block logs to `add_warning`, when the block exits."""
        messages: list[str] = []
        try:
            with forward_logs(messages.append):
                yield
        finally:
            for message in messages:
                self.add_warning(message)

    def pool_faces(self) -> ScoredFaces:
        """Return the faces of all videos together. `faces` must not be empty."""
        return ScoredFaces.concatenate(list(self.faces.values()))

    def warn_about_misleading_metrics(self) -> None:
        """Add a warning if few faces were matched, or if the labels have only one class."""
        if self.faces:
            pooled = self.pool_faces()
            self._warn_if_few_matched(
                100 * pooled.is_matched.mean(),
                {video.name: 100 * faces.is_matched.mean() for video, faces in self.faces.items()},
                "Check that the labels belong to the video.",
            )
            if pooled.labels.all() or not pooled.labels.any():
                quantifier = "Every" if pooled.labels.any() else "No"
                self.add_warning(
                    f"{quantifier} labelled face is speaking, so AP and AUC are uninformative."
                )
        if self.panel:
            speakers = self.panel["by_speaker"]
            weighted_sum = sum(metrics["found"] * metrics["faces"] for metrics in speakers.values())
            self._warn_if_few_matched(
                weighted_sum / sum(metrics["faces"] for metrics in speakers.values()),
                {name: metrics["found"] for name, metrics in speakers.items()},
                "Check that --box-scale suits the video's size.",
            )

    def _warn_if_few_matched(
        self, overall_percent: float, percents: dict[str, float], remedy: str
    ) -> None:
        ranked_names = sorted(percents, key=percents.__getitem__)
        low_names = [name for name in ranked_names if percents[name] < _MIN_GROUP_MATCH_PERCENT]
        if low_names or overall_percent < _MIN_OVERALL_MATCH_PERCENT:
            groups = [f"{name} ({percents[name]:.0f}%)" for name in low_names or ranked_names[:1]]
            self.add_warning(
                f"Few labelled faces were matched in {format_truncated_list(groups)}; "
                f"{overall_percent:.0f}% overall. Unmatched faces count as silent. {remedy}"
            )

    def to_json(self) -> dict[str, Any]:
        """Return the object that `asdtool evaluate --json` prints. An undefined metric is None."""
        return _to_json_value(
            {
                "protocol": self.protocol,
                "models": self.models,
                "cost": self.cost,
                "faces": self._compute_face_metrics() if self.faces else None,
                "panel": self.panel,
                "diarization": self.diarization,
                "warnings": self.warnings,
                "errors": self.errors,
            }
        )

    def _compute_face_metrics(self) -> dict[str, Any]:
        faces_by_directory = defaultdict(list)
        for video, faces in self.faces.items():
            faces_by_directory[video.parent].append(faces)
        pooled = self.pool_faces()
        return {
            "all": pooled.compute_metrics(),
            "by_folder": _compute_group_metrics(faces_by_directory),
            **pooled.compute_breakdowns(),
            "by_input_frames": _compute_group_metrics(self.faces_by_input_length),
            "by_video": {
                str(video): faces.compute_metrics() for video, faces in self.faces.items()
            },
        }


def _compute_group_metrics[K](groups: Mapping[K, list[ScoredFaces]]) -> dict[str, _Metrics]:
    return {
        str(key): ScoredFaces.concatenate(group).compute_metrics() for key, group in groups.items()
    }


def _to_json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, float):
        return None if math.isnan(value) else round(float(value), 6)
    return value


def format_tables(report: Mapping[str, Any]) -> Iterator[str]:
    """Yield the text lines for `report`, the output of `EvaluationReport.to_json`.

    An empty line separates the tables.
    """
    formatters = {
        "models": _format_model_summary,
        "faces": _format_face_table,
        "panel": _format_panel_table,
        "diarization": _format_diarization_table,
    }
    sections = [format_section(report) for key, format_section in formatters.items() if report[key]]
    for index, lines in enumerate(sections):
        if index:
            yield ""
        yield from lines


def _format_model_summary(report: Mapping[str, Any]) -> list[str]:
    line = f"Model: {report['models']['scorer']}"
    if cost := report["cost"]:
        line += f"; {cost['parameters'] / 1e6:.2f} M parameters, {cost['flops'] / 1e9:.2f} GFLOPs"
    return [line + ("; the paper's protocol" if report["protocol"] == "paper" else "")]


def _format_face_table(report: Mapping[str, Any]) -> list[str]:
    breakdowns = dict(report["faces"])
    rows: list[tuple[str, _Metrics]] = [("all", breakdowns.pop("all"))]
    del breakdowns["by_video"]
    by_directory = breakdowns["by_folder"]
    if 1 < len(by_directory) <= _MAX_BREAKDOWN_ROWS:
        root = os.path.commonpath([Path(directory).absolute() for directory in by_directory])
        breakdowns["by_folder"] = {
            os.path.relpath(directory, root): metrics for directory, metrics in by_directory.items()
        }
    else:
        del breakdowns["by_folder"]
    for title, bins in breakdowns.items():
        if bins:
            rows.append((title.replace("_", " "), {}))
            rows += [(f"  {name}", metrics) for name, metrics in bins.items()]
    return _format_table("Labelled faces", rows)


def _format_panel_table(report: Mapping[str, Any]) -> list[str]:
    panel = report["panel"]
    rows = [
        (name if metrics["in_mean"] else f"{name} (not in the mean)", metrics)
        for name, metrics in panel["by_speaker"].items()
    ]
    return _format_table(panel["data_set"], [*rows, ("mean", {"f1": panel["mean_f1"]})])


def _format_diarization_table(report: Mapping[str, Any]) -> list[str]:
    diarization = report["diarization"]
    rows = [("all", diarization["all"])]
    if 1 < len(by_recording := diarization["by_recording"]) <= _MAX_BREAKDOWN_ROWS:
        rows += [(f"  {name}", metrics) for name, metrics in by_recording.items()]
    overlap = "skipped" if diarization["skip_overlap"] else "scored"
    return _format_table(f"Turns (collar {diarization['collar']:g} s, overlap {overlap})", rows)


def _format_table(title: str, rows: list[tuple[str, _Metrics]]) -> list[str]:
    """Align named `rows` in columns, one for each metric of the first row."""
    keys = [key for key in _COLUMNS if key in rows[0][1]]
    cells = [[title, *(_COLUMNS[key][0] for key in keys)]]
    cells += [[name, *(_format_cell(metrics, key) for key in keys)] for name, metrics in rows]
    name_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([name.ljust(name_width), *map(str.rjust, values, widths, strict=True)]).rstrip()
        for name, *values in cells
    ]


def _format_cell(metrics: _Metrics, key: str) -> str:
    if key not in metrics:
        return ""
    return "-" if metrics[key] is None else format(metrics[key], _COLUMNS[key][1])
