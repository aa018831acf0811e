"""The records that describe corrections: as a caller requests them, and as they are stored.

`Anchor` and `Correction` are serialized in the result JSON, the corrections file and the report's
drafts, and `.asdtool/` holds digests of them. Their keys and the order of the keys must not change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, override

import msgspec

from asdtool.intervals import Turn

type Action = Literal[
    "rename", "swap", "merge", "move", "split", "drop", "assign", "turns", "diarization"
]

_REQUIRED_FIELDS = {
    "rename": ("person", "to"),
    "swap": ("person", "to"),
    "merge": ("person", "to"),
    "move": ("track", "to"),
    "split": ("track", "start"),
    "assign": ("start", "end"),
}


class Anchor(msgspec.Struct, frozen=True, omit_defaults=True):
    """The location of a face or a voice in the video, independent of any analysis.

    Attributes:
        start: The start of the interval in which the face is visible or the voice audible.
        end: The end of that interval, in seconds.
        track: The track's id when the anchor was created. It only breaks ties between faces.
        boxes: Samples of (time, x1, y1, x2, y2). Empty for a voice.
    """

    start: float
    end: float
    track: int | None = None
    boxes: list[tuple[float, float, float, float, float]] = []


type AnchorsByName = dict[str, list[Anchor]]


class Correction(msgspec.Struct, frozen=True, omit_defaults=True):
    """One stored correction.

    Names and track ids are those that the user saw. The anchors identify the same faces and voices
    in any other analysis of the video.

    Attributes:
        action: The operation.
        person: The person to change. For `assign`, who loses the interval; None means everybody.
        track: The id of the track to change.
        start: The start of an `assign` interval, or the time of a `split`, in seconds.
        end: The end of an `assign` interval, in seconds.
        to: The new name, or the target person. For `assign`, None means nobody.
        is_whole_turn: Whether the interval was exactly one turn. It then also covers a turn with
            slightly different boundaries in another analysis.
        file: The name of the imported timeline or diarization.
        threshold: The threshold at which a diarizer's speakers are matched to faces.
        step: The number of the transaction. Corrections with one step are undone together.
        id: An identifier from the report, which makes applying its file idempotent.
        face_anchor: The anchor of `track`.
        anchors: The anchors of each person named. A new person has none.
        turns: The content of `file`, as (start, end, person, seen).
    """

    action: Action
    person: str | None = None
    track: int | None = None
    start: float | None = None
    end: float | None = None
    to: str | None = None
    is_whole_turn: bool = msgspec.field(default=False, name="whole_turn")
    file: str | None = None
    threshold: float | None = None
    step: int = 0
    id: str | None = None
    face_anchor: Anchor | None = msgspec.field(default=None, name="face")
    anchors: AnchorsByName = msgspec.field(default_factory=dict, name="places")
    turns: list[tuple[float, float, str, bool]] = []

    def __post_init__(self) -> None:
        for name in _REQUIRED_FIELDS.get(self.action, ()):
            if getattr(self, name) is None:
                raise ValueError(f"`{self.action}` needs `{name}`")
        if self.action == "drop" and (self.person is None) == (self.track is None):
            raise ValueError("`drop` needs either `person` or `track`")

    @property
    def is_redacted_rename(self) -> bool:
        """Whether this is a rename whose old name `redact_names` has replaced by the new one."""
        return self.action == "rename" and self.person == self.to

    @override
    def __str__(self) -> str:
        """Return the description that `export --history` prints, and that scripts may parse."""
        subject = self.person if self.track is None else f"track {self.track}"
        if self.is_redacted_rename:
            subject = "a former name"
        interval = f"{self.start}-{self.end} s"
        if self.action == "assign" and self.person is not None:
            if self.to in (None, self.person):
                return f"{'add' if self.to else 'drop'} a turn of {self.person}, {interval}"
            interval += f" from {self.person}"
        return {
            "rename": f"rename {subject} to {self.to}",
            "swap": f"swap the names {subject} and {self.to}",
            "merge": f"merge {subject} into {self.to}",
            "move": f"move {subject} to {self.to}",
            "split": f"split {subject} at {self.start} s",
            "drop": f"drop {subject}",
            "assign": f"give {interval} to {self.to or 'nobody'}",
            "turns": f"take the turns of {self.file or 'a list'}",
            "diarization": f"tie the speakers of {self.file} to the faces",
        }[self.action]

    def format_unmatched_warning(self) -> str:
        """Return the message for an analysis in which this correction's anchors match nothing."""
        return f"Not applied, because nothing in this analysis matches its anchor: {self}."

    def strip_metadata(self) -> Correction:
        """Return only what the user requested, for detecting a repeated request."""
        return msgspec.structs.replace(
            self, step=0, id=None, face_anchor=None, anchors={}, is_whole_turn=False
        )


class CorrectionsFile(NamedTuple):
    """The content of a corrections file.

    Attributes:
        path: The file's path.
        video_name: The video's file name, from the header.
        fingerprint: The video's fingerprint, from the header.
        corrections_by_line: The corrections to apply, by line number from 1.
        undone_ids: The ids of corrections that an earlier file contained and this one undoes.
        report_id: The id of the page that saved the file, from the header.
    """

    path: Path
    video_name: str | None
    fingerprint: str | None
    corrections_by_line: dict[int, Correction]
    undone_ids: set[str]
    report_id: str | None = None


class Assignment(NamedTuple):
    """A request to transfer an interval from `person` (None: everybody) to `to` (None: nobody)."""

    start: float
    end: float
    to: str | None
    person: str | None = None


class Split(NamedTuple):
    """A request to split `track` at `time`, and move the later part to `to` unless that is None."""

    track: int
    time: float
    to: str | None = None


@dataclass(frozen=True)
class CorrectionRequest:
    """The corrections of one command or API call, not yet validated or anchored.

    People are named as in the stored result. A target may also be given by its name after `rename`.

    Attributes:
        rename: The new name of each person.
        merge: The person into whom each person is merged.
        move: The existing or new person to whom each track is moved, by track id.
        drop_tracks: The ids of the tracks to remove.
        drop_people: The people whose tracks to remove.
        split: The tracks to split.
        assign: The intervals to reassign.
        turns: A timeline that replaces all turns.
        turns_file: The name of the file that `turns` was read from.
    """

    rename: Mapping[str, str] = field(default_factory=dict)
    merge: Mapping[str, str] = field(default_factory=dict)
    move: Mapping[int, str] = field(default_factory=dict)
    drop_tracks: tuple[int, ...] = ()
    drop_people: tuple[str, ...] = ()
    split: tuple[Split, ...] = ()
    assign: tuple[Assignment, ...] = ()
    turns: Sequence[Turn] | None = None
    turns_file: str | None = None
