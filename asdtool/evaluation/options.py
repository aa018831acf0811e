"""The options of an evaluation. `--help` imports this module, so it must not import numpy."""

import math
from dataclasses import dataclass
from pathlib import Path

from asdtool.config import SPEAKER_COUNT_FIELDS
from asdtool.errors import SettingsError

# The fields of `Settings` that the paper's protocol does not support.
PIPELINE_SETTINGS = (
    *("start", "end", "visual_only", "boxes", "people", "audio_stream", "precision"),
    *SPEAKER_COUNT_FIELDS,
)
# The fields of `Settings` that require a new analysis instead of a stored result.
ANALYSIS_SETTINGS = ("model", *PIPELINE_SETTINGS)
# The fields of `EvaluationOptions` that apply only to DER and JER.
TURN_OPTIONS = ("uem", "collar", "skip_overlap")


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """The options of `asdtool evaluate` that are not `Settings`. The names are public keywords.

    Attributes:
        labels: Label files and directories. Empty: look for labels beside each video.
        new_threshold: The threshold to apply to every result. None: keep each result's threshold.
        split: The split of preprocessed AVA to evaluate.
        input_frames: Additional input lengths, in frames, to score under the paper's protocol.
        box_scale: Video pixels per label pixel. None: the data set's default.
        uem: UEM files and directories, which restrict the regions that DER and JER score.
        collar: The seconds that DER does not score on each side of a reference turn boundary.
        skip_overlap: Whether to exclude overlapping speech from DER.
    """

    labels: tuple[Path, ...] = ()
    new_threshold: float | None = None
    split: str = "val"
    input_frames: tuple[int, ...] = ()
    box_scale: float | None = None
    uem: tuple[Path, ...] = ()
    collar: float = 0.0
    skip_overlap: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.collar < math.inf:
            raise SettingsError(f"collar must be 0 or more seconds, not {self.collar}.")
        if self.box_scale is not None and not 0 < self.box_scale < math.inf:
            raise SettingsError(f"box_scale must be above 0, not {self.box_scale}.")
