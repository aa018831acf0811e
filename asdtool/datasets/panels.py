"""The Columbia and RealVAD datasets: one panel discussion each, with label files per speaker."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asdtool.errors import InputError
from asdtool.utils.arrays import find_nearest_indices
from asdtool.utils.table import BOOLEAN_VALUES, Table, TableSchema, read_table

_COLUMBIA_SPEAKERS = ("bell", "boll", "lieb", "long", "sick", "abbas")
# LR-ASD's evaluation script numbers the frames at this rate, and halves its boxes to compare them.
_COLUMBIA_FRAME_RATE, _COLUMBIA_BOX_SCALE = 29.97, 2
_REALVAD_STEM = re.compile(r"(panelist\d+)_(bbox|vad)", re.IGNORECASE)

_COLUMBIA_SCHEMA = TableSchema(
    columns=("frame", "left", "top", "side", "speaking"),
    numeric_columns=("frame", "left", "top", "side"),
    text_columns=("speaking",),
)
_REALVAD_BOX_COLUMNS = ("left", "top", "width", "height")
_REALVAD_BOX_SCHEMA = TableSchema(
    columns=("frame", *_REALVAD_BOX_COLUMNS), numeric_columns=("frame", *_REALVAD_BOX_COLUMNS)
)
_REALVAD_ACTIVITY_SCHEMA = TableSchema(
    columns=("frame", "speaking"), numeric_columns=("frame",), text_columns=("speaking",)
)


@dataclass(frozen=True, eq=False)
class PanelSpeaker:
    """The labels of one panellist.

    Attributes:
        name: The name in the label file's name.
        frame_indices: (rows,) in file order, possibly with duplicates.
        boxes: (rows, 4) x1, y1, x2, y2 in label pixels: faces in Columbia, bodies in RealVAD.
        speaking: (rows,) True where the person speaks.
        is_in_mean: Whether the published mean F1 includes this speaker.
    """

    name: str
    frame_indices: np.ndarray
    boxes: np.ndarray
    speaking: np.ndarray
    is_in_mean: bool = True


@dataclass(frozen=True)
class Panel:
    """The labels of one panel discussion.

    Attributes:
        name: "Columbia" or "RealVAD".
        speakers: The panellists.
        frame_rate: The rate at which the frame indices count. None: the video's frame rate.
        box_scale: Video pixels per label pixel.
    """

    name: str
    speakers: list[PanelSpeaker]
    frame_rate: float | None
    box_scale: float


def is_panel_file(path: Path) -> bool:
    """Return whether `path` has the name of a Columbia or RealVAD label file."""
    is_known_stem = path.stem.lower() in _COLUMBIA_SPEAKERS or _REALVAD_STEM.fullmatch(path.stem)
    return path.suffix.lower() == ".txt" and bool(is_known_stem)


def read_panel(paths: Sequence[Path]) -> Panel:
    """Read one dataset from `paths`, all of which must satisfy `is_panel_file`.

    Raises:
        InputError: A file is invalid, duplicated or missing, or the files mix both datasets.
    """
    paths_by_stem: dict[str, Path] = {}
    for path in sorted(paths):
        if (first_path := paths_by_stem.setdefault(path.stem.lower(), path)) != path:
            raise InputError(f"{path}: {first_path} labels the same speaker.")
    columbia_paths = [path for stem, path in paths_by_stem.items() if stem in _COLUMBIA_SPEAKERS]
    if not columbia_paths:
        return Panel("RealVAD", _read_realvad_speakers(paths_by_stem), frame_rate=None, box_scale=1)
    if len(columbia_paths) < len(paths_by_stem):
        raise InputError(f"{columbia_paths[0]}: Columbia's labels are mixed with RealVAD's.")
    speakers = [_read_columbia_speaker(path) for path in columbia_paths]
    return Panel("Columbia", speakers, _COLUMBIA_FRAME_RATE, _COLUMBIA_BOX_SCALE)


def _read_nonempty_table(path: Path, schema: TableSchema) -> Table:
    table = read_table(path, [schema], f"a table of {', '.join(schema.columns)}")
    if not table.row_count:
        raise InputError(f"{path}: the file has no rows.")
    return table


def _read_columbia_speaker(path: Path) -> PanelSpeaker:
    table = _read_nonempty_table(path, _COLUMBIA_SCHEMA)
    top_left, sides = table.stack_columns(("left", "top")), table.stack_columns(["side"])
    table.reject_rows(sides[:, 0] < 0, "the side is negative")
    return PanelSpeaker(
        name=path.stem,
        frame_indices=table.get_frame_indices(),
        boxes=np.hstack([top_left, top_left + sides]),
        speaking=table.parse_booleans("speaking", BOOLEAN_VALUES),
        is_in_mean=path.stem.lower() != "abbas",  # published results omit this speaker
    )


def _read_realvad_speakers(paths_by_stem: dict[str, Path]) -> list[PanelSpeaker]:
    box_tables, activity_tables = {}, {}
    for path in paths_by_stem.values():
        name = path.stem.rpartition("_")[0]
        if name in box_tables:
            continue
        box_path = paths_by_stem.get(f"{name.lower()}_bbox")
        activity_path = paths_by_stem.get(f"{name.lower()}_vad")
        if box_path is None or activity_path is None:
            raise InputError(f"{path}: needs both {name}_bbox.txt and {name}_VAD.txt.")
        box_tables[name] = _read_nonempty_table(box_path, _REALVAD_BOX_SCHEMA)
        activity_tables[name] = _read_nonempty_table(activity_path, _REALVAD_ACTIVITY_SCHEMA)

    # The dataset's README calls the last two columns width and height, but one user of the files
    # reports right and bottom. The values decide: for a panellist on the right, width < left.
    all_boxes = np.concatenate(
        [table.stack_columns(_REALVAD_BOX_COLUMNS) for table in box_tables.values()]
    )
    is_xyxy = (all_boxes[:, 2:] >= all_boxes[:, :2]).all()

    speakers = []
    for name, box_table in box_tables.items():
        boxes = box_table.stack_columns(_REALVAD_BOX_COLUMNS)
        if not is_xyxy:
            boxes[:, 2:] += boxes[:, :2]
        box_frames, row_indices = np.unique(box_table.get_frame_indices(), return_index=True)
        frame_indices = activity_tables[name].get_frame_indices()
        nearest_boxes = boxes[row_indices[find_nearest_indices(box_frames, frame_indices)]]
        speaking = activity_tables[name].parse_booleans("speaking", BOOLEAN_VALUES)
        speakers.append(PanelSpeaker(name, frame_indices, nearest_boxes, speaking))
    return speakers
