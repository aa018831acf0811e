"""The annotation tiers of TextGrid and EAF: one for each speaker's turns, and one for the words."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from asdtool.formats.fields import (
    NOT_VISIBLE_MARKER,
    TurnRecord,
    encode_speaker_names,
    mark_visibility,
)
from asdtool.result import OFFSCREEN, Result
from asdtool.timeline.attribution import Segment, Word
from asdtool.utils.text import normalize_whitespace, sanitize_name

# The names of word tiers follow the Montreal Forced Aligner.
WORD_TIER_SUFFIX = " - words"
UNASSIGNED_WORD_TIER = "words"

_TURN_LABEL = "speaking"
_WORD_TIER_NAME = re.compile(r"(.* - )?(words|phones)", re.IGNORECASE)
_WORD_TIER_DECLARATION = re.compile(rb'(name = |TIER_ID=)"([^\n]* - )?words"')
# Converters of diarization output put all speakers on one such tier, with their names as labels.
_SHARED_TIER_NAME = re.compile(r"speakers?|diari[sz]ation", re.IGNORECASE)


class Annotation(NamedTuple):
    """A labelled interval on a tier. Times are seconds."""

    start: float
    end: float
    label: str


def encode_tier_name(person: str) -> str:
    """Return the sanitized name `person`, with `_` appended if it would denote a word tier."""
    name = sanitize_name(person)
    return f"{name}_" if _WORD_TIER_NAME.fullmatch(name) else name


def build_tiers(result: Result, segments: Sequence[Segment] = ()) -> dict[str, list[Annotation]]:
    """Return the annotations by tier name, for the turns in `result` and the words in `segments`.

    A result without people gets one empty tier, because annotation tools require at least one.
    """
    names = encode_speaker_names(result, encode_tier_name) or {OFFSCREEN: OFFSCREEN}
    turns_by_person: dict[str, list[Annotation]] = defaultdict(list)
    for turn in sorted(result.turns):
        label = mark_visibility(_TURN_LABEL, turn)
        turns_by_person[turn.person].append(Annotation(turn.start, turn.end, label))
    words_by_person: dict[str | None, list[Word]] = defaultdict(list)
    for segment in segments:
        for word in segment.words:
            words_by_person[word.person].append(word)
        if segment.text and not segment.words:
            whole_segment = Word(segment.start, segment.end, segment.text, segment.person)
            words_by_person[segment.person].append(whole_segment)
    tiers = {}
    for person, name in names.items():
        tiers[name] = turns_by_person[person]
        if person in words_by_person:
            tiers[name + WORD_TIER_SUFFIX] = _build_word_tier(words_by_person[person])
    for speaker, words in words_by_person.items():
        if speaker is not None and speaker not in names:  # only the transcript has this speaker
            tiers.setdefault(encode_tier_name(speaker) + WORD_TIER_SUFFIX, _build_word_tier(words))
    if None in words_by_person:
        tiers[UNASSIGNED_WORD_TIER] = _build_word_tier(words_by_person[None])
    return tiers


def _build_word_tier(words: list[Word]) -> list[Annotation]:
    """Return disjoint annotations in whole, non-negative milliseconds.

    Words that start in the same millisecond are joined into one annotation.
    """
    annotations: list[Annotation] = []
    sorted_words = sorted(words, key=lambda word: word.start)
    for start_ms, group in groupby(sorted_words, lambda word: max(round(word.start * 1000), 0)):
        simultaneous_words = list(group)
        end_ms = max(start_ms + 1, *(round(word.end * 1000) for word in simultaneous_words))
        if annotations and annotations[-1].end > start_ms / 1000:
            annotations[-1] = annotations[-1]._replace(end=start_ms / 1000)
        label = " ".join(word.text.strip() for word in simultaneous_words)
        annotations.append(Annotation(start_ms / 1000, end_ms / 1000, label))
    return annotations


def has_word_tiers(path: Path) -> bool:
    """Return whether the TextGrid or EAF that asdtool wrote at `path` contains a transcript."""
    return bool(_WORD_TIER_DECLARATION.search(path.read_bytes()))


def extract_tier_turns(
    tier_name: str, annotations: Iterable[tuple[int, Annotation]]
) -> list[TurnRecord]:
    """Convert a tier's `(line_number, annotation)` pairs to turns. A word tier has no turns."""
    tier_name = tier_name.strip()
    if _WORD_TIER_NAME.fullmatch(tier_name):
        return []
    is_shared_tier = _SHARED_TIER_NAME.fullmatch(tier_name)
    records = []
    for line_number, (start, end, label) in annotations:
        text = normalize_whitespace(label.replace(NOT_VISIBLE_MARKER, ""))
        person = text if is_shared_tier and text not in ("", _TURN_LABEL) else tier_name
        records.append(TurnRecord(line_number, start, end, person, NOT_VISIBLE_MARKER not in label))
    return records
