"""The people of one result, as matching needs them. Their embeddings are never written to disk."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np

from asdtool.corrections.history import get_history
from asdtool.intervals import sweep_intervals
from asdtool.result import OFFSCREEN, Result, Source, is_generated_name
from asdtool.timeline.statistics import PersonStatistics, compute_statistics
from asdtool.timeline.turns import find_face_intervals

_DIARIZER_LABEL = re.compile(r"(speaker|spkr?|s)?[ _-]?([0-9]+|[a-z])", re.IGNORECASE)
_MAX_TRANSIENT_SECONDS = 4.0


@dataclass(frozen=True, eq=False)
class LocalIdentity:
    """One person of one result.

    Attributes:
        name: The person's name in that result.
        totals: Their speech and screen time.
        is_visible: Whether they have a face track.
        is_user_named: Whether the user chose `name`, so that it means one person in every result.
        thumbnail: A JPEG of the face. Empty if no view was decoded.
        face_embedding: The L2-normalized sum over the sampled views. None without a usable one.
        speaker_embedding: The L2-normalized sum over the sampled speech windows. None without one.
        sample_count: The number of views and windows in the two embeddings.
    """

    name: str
    totals: PersonStatistics
    is_visible: bool
    is_user_named: bool
    thumbnail: bytes = b""
    face_embedding: np.ndarray | None = field(default=None, repr=False)
    speaker_embedding: np.ndarray | None = field(default=None, repr=False)
    sample_count: int = 0

    @property
    def is_transient(self) -> bool:
        """Whether this is an unnamed background face that is only briefly visible.

        Unlike `totals.is_background`, it does not change when other people are merged.
        """
        is_brief = self.totals.screen_seconds < _MAX_TRANSIENT_SECONDS
        return is_brief and self.totals.is_background and not self.is_user_named


@dataclass(frozen=True, eq=False)
class ResultPeople:
    """All people of one result.

    Attributes:
        source: The analysed file.
        result_path: The result's file. None for a result in memory.
        identities: The visible people in order of appearance, and then the off-screen speakers.
        cannot_link_pairs: Pairs of indices into `identities` that are known to be different people.
        unassigned_speech_seconds: The speech that is attributed to no identity.
    """

    source: Source
    result_path: Path | None
    identities: list[LocalIdentity]
    cannot_link_pairs: set[tuple[int, int]]
    unassigned_speech_seconds: float

    @cached_property
    def video_path(self) -> Path:
        """The path with only its directory resolved: a link is a separate video, as in a batch."""
        return self.source.path.parent.resolve() / self.source.path.name


def collect_result_people(result: Result, result_path: Path | None = None) -> ResultPeople:
    """Return the people of `result`, stored at `result_path`, without thumbnails or embeddings."""
    statistics, visible_names = compute_statistics(result), set(result.people)
    names = [name for name in dict.fromkeys(result.people + result.speakers) if name != OFFSCREEN]
    diarizer_labels = _find_diarizer_labels(result)
    identities = [
        LocalIdentity(
            name,
            statistics[name],
            is_visible=name in visible_names,
            is_user_named=not is_generated_name(name) and name not in diarizer_labels,
        )
        for name in names
    ]
    return ResultPeople(
        result.source,
        result_path,
        identities,
        _find_cannot_link_pairs(result, {name: index for index, name in enumerate(names)}),
        statistics[OFFSCREEN].speech_seconds if OFFSCREEN in statistics else 0.0,
    )


def _find_cannot_link_pairs(result: Result, indices: dict[str, int]) -> set[tuple[int, int]]:
    """Return the pairs that are visible or speak at the same time, or that the user separated."""
    groups = {
        frozenset(people)
        for _, _, layers in sweep_intervals(find_face_intervals(result), result.turns)
        for people in layers
    }
    if result.settings.people is not None:
        groups.add(frozenset(result.people))
    groups.update(_find_separated_groups(result))
    return {
        pair
        for group in groups
        for pair in combinations(sorted(indices[name] for name in group if name in indices), 2)
    }


def _find_separated_groups(result: Result) -> Iterator[frozenset[str]]:
    """Return, for each person as analysed, the people who have their tracks after corrections."""
    current_names = defaultdict(set)
    if uncorrected := result.uncorrected:
        for track in result.tracks:
            original_name = uncorrected.owners[uncorrected.parts.get(track.id, track.id)]
            current_names[original_name].add(track.person)
    return map(frozenset, current_names.values())


def _find_diarizer_labels(result: Result) -> set[str]:
    """Return imported names such as `SPEAKER_00`, which a diarizer reuses in every file."""
    history = get_history(result)
    imported = {person for correction in history for _, _, person, _ in correction.turns}
    user_chosen = {item.to for item in history if item.action in ("rename", "swap")}
    return {name for name in imported - user_chosen if _DIARIZER_LABEL.fullmatch(name)}
