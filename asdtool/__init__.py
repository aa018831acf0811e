"""Active speaker detection and audio-visual diarization: who speaks in each frame of a video."""

# The imports are lazy, so that `asdtool --help` loads neither NumPy nor an inference backend.
from asdtool.version import VERSION as __version__
lazy from asdtool.api.corrections import apply_corrections, apply_diarization, correct, undo
lazy from asdtool.api.evaluation import evaluate
lazy from asdtool.api.outputs import export, frame_table, label_transcript, turn_table, write
lazy from asdtool.api.people import Cast, match_people
lazy from asdtool.api.rendering import cut_clips, index_clips, reframe, render_video
lazy from asdtool.config import Settings
lazy from asdtool.errors import AsdError
lazy from asdtool.intervals import Turn
lazy from asdtool.pipeline.annotator import Annotator, annotate
lazy from asdtool.result import Result, Track
lazy from asdtool.storage.finder import load_result as read_result

__all__ = [
    "Annotator",
    "AsdError",
    "Cast",
    "Result",
    "Settings",
    "Track",
    "Turn",
    "__version__",
    "annotate",
    "apply_corrections",
    "apply_diarization",
    "correct",
    "cut_clips",
    "evaluate",
    "export",
    "frame_table",
    "index_clips",
    "label_transcript",
    "match_people",
    "read_result",
    "reframe",
    "render_video",
    "turn_table",
    "undo",
    "write",
]
