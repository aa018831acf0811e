"""Face tracks from AVA-style labels, MSDWild boxes or asdtool's per-frame CSV."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asdtool.utils.table import BOOLEAN_VALUES, Table, TableSchema, normalize_keyword, read_table

_BOX_COLUMNS = ("x1", "y1", "x2", "y2")
_MSDWILD_FRAME_RATE = 25
_MAX_NORMALIZED_COORDINATE = 2.0  # above 1, because a box can extend beyond the frame

# Only audible speech is positive. AVA's scorer and its documentation spell the labels differently.
_AVA_LABELS = {
    "speaking_audible": True,
    "speaking_and_audible": True,
    "speaking_not_audible": False,
    "speaking_but_not_audible": False,
    "not_speaking": False,
}

_FRAMES_CSV_SCHEMA = TableSchema(
    columns=("frame", "time", "shot", "track", "person", *_BOX_COLUMNS, "score", "speaking"),
    numeric_columns=("time", *_BOX_COLUMNS),
    text_columns=("track", "speaking"),
    optional_columns=("speaking",),
    # In an AVA row, the seventh field is the label.
    matches_row=lambda fields: not normalize_keyword(fields[6]).startswith(("speaking", "not")),
)
_MSDWILD_SCHEMA = TableSchema(
    columns=("frame", "face", "face_id", *_BOX_COLUMNS),
    numeric_columns=("frame", *_BOX_COLUMNS),
    text_columns=("face_id",),
    matches_row=lambda fields: normalize_keyword(fields[1]) == "face",
)
_AVA_SCHEMA = TableSchema(
    columns=("video_id", "frame_timestamp", *_BOX_COLUMNS, "label", "entity_id"),
    numeric_columns=("frame_timestamp", *_BOX_COLUMNS),
    text_columns=("video_id", "label", "entity_id"),
    optional_columns=("video_id", "label"),
    aliases={
        "timestamp": "frame_timestamp",
        "time": "frame_timestamp",
        **{f"entity_box_{column}": column for column in _BOX_COLUMNS},
    },
)


@dataclass(frozen=True, eq=False)
class LabeledTrack:
    """A face track from a label file, with or without speaking labels.

    Attributes:
        name: The track's identifier in the file.
        video_id: The video's identifier. Empty if the file has no such column.
        times: (rows,) increasing seconds.
        boxes: (rows, 4) x1, y1, x2, y2.
        is_normalized: Whether `boxes` are fractions of the frame size, and not pixels.
        speaking: (rows,) True where the face speaks audibly. None if the file has only boxes.
    """

    name: str
    video_id: str
    times: np.ndarray
    boxes: np.ndarray
    is_normalized: bool
    speaking: np.ndarray | None = None

    def to_pixel_boxes(self, width: int, height: int) -> np.ndarray:
        """Return the (rows, 4) boxes in the pixels of a `width`×`height` frame."""
        return self.boxes * [width, height, width, height] if self.is_normalized else self.boxes


def read_labeled_tracks(path: Path) -> list[LabeledTrack]:
    """Read the tracks in `path`, detecting the format from the content.

    Returns:
        The tracks, in order of their first rows. A file without data rows gives an empty list.

    Raises:
        InputError: The format is unknown, or a row is invalid.
    """
    table = read_table(
        Path(path),
        (_MSDWILD_SCHEMA, _FRAMES_CSV_SCHEMA, _AVA_SCHEMA),
        "AVA-style labels, MSDWild boxes or asdtool's CSV",
    )
    boxes = table.stack_columns(_BOX_COLUMNS)
    is_empty = np.any(boxes[:, 2:] <= boxes[:, :2], axis=1)
    table.reject_rows(is_empty, "the box's x2, y2 must be greater than its x1, y1")
    if table.schema is _MSDWILD_SCHEMA:
        times = table.get_frame_indices() / _MSDWILD_FRAME_RATE
        return _group_rows(table, "face_id", times, boxes)
    if table.schema is _FRAMES_CSV_SCHEMA:
        has_labels = "speaking" in table.text_columns
        speaking = table.parse_booleans("speaking", BOOLEAN_VALUES) if has_labels else None
        return _group_rows(table, "track", table.numeric_columns["time"], boxes, speaking)

    speaking = table.parse_booleans("label", _AVA_LABELS) if "label" in table.text_columns else None
    # AVA's boxes are normalized, but datasets that were converted to its format may keep pixels.
    is_in_pixels = (np.abs(boxes) > _MAX_NORMALIZED_COORDINATE).any(axis=1)
    is_normalized = bool(2 * is_in_pixels.sum() <= len(boxes))
    table.reject_rows(
        is_in_pixels == is_normalized, "the file mixes boxes in pixels with boxes from 0 to 1"
    )
    times = table.numeric_columns["frame_timestamp"]
    return _group_rows(table, "entity_id", times, boxes, speaking, is_normalized)


def _group_rows(
    table: Table,
    name_column: str,
    times: np.ndarray,
    boxes: np.ndarray,
    speaking: np.ndarray | None = None,
    is_normalized: bool = False,
) -> list[LabeledTrack]:
    """Group the rows into tracks by video and `name_column`, and sort each track by time."""
    if not len(times):
        return []
    names, video_ids = table.text_columns[name_column], table.get_categorical("video_id")
    table.reject_rows(times < 0, "the time is negative")
    if "" in names.categories:
        table.reject_rows(names.codes == names.categories.index(""), f"{name_column} is empty")

    track_codes = video_ids.codes * len(names.categories) + names.codes
    order = np.lexsort((times, track_codes))
    is_same_track = np.diff(track_codes[order]) == 0
    is_duplicate = np.zeros(len(times), bool)
    is_duplicate[order[1:]] = is_same_track & (np.diff(times[order]) == 0)
    table.reject_rows(is_duplicate, f"an earlier row has the same {name_column} and time")

    row_groups = np.split(order, np.flatnonzero(~is_same_track) + 1)
    return [
        LabeledTrack(
            name=names.categories[names.codes[row_indices[0]]],
            video_id=video_ids.categories[video_ids.codes[row_indices[0]]],
            times=times[row_indices],
            boxes=boxes[row_indices],
            is_normalized=is_normalized,
            speaking=None if speaking is None else speaking[row_indices],
        )
        for row_indices in sorted(row_groups, key=np.min)
    ]
