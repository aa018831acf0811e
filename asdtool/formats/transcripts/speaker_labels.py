"""The speaker names that a transcript has of its own, and their association with people.

A label belongs to the person who is attributed most of its cues' duration. A label that several
people share, such as a meeting room's, belongs to nobody.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from asdtool.corrections.history import get_history
from asdtool.result import OFFSCREEN, Result
from asdtool.timeline.attribution import Segment
from asdtool.utils.text import normalize_name

GENERATED_NAME = re.compile(r"(speaker|spk|person|offscreen)[ _]?[\d?]*", re.IGNORECASE)
_PLACEHOLDER_LABEL = re.compile(r"\d*|(speaker[ _])?[a-z]|unknown([ _]speaker)?", re.IGNORECASE)
_MIN_MAJORITY_FRACTION = 2 / 3
# Up to six words and a colon, at the start of a text or a sentence, or after a dash or `>>`.
_POSSIBLE_LABEL = re.compile(
    r"(?:^|(?<=[.!?…] )|(?<=[。！？])|(?<=[-–—>] )|(?<=^[-–—])|(?<=>>))"
    r"(?P<name>(?:(?:(?i:\w|dr|mrs?|ms|prof|jr)\.|[^\s:：]{0,40}[^\s:：.!?…]) ){0,5}"
    r"[^\s:：]{1,40}?)"
    r"(?: ?:(?: |$)|： ?)"
)


def parse_speaker_label(value: object) -> str | None:
    """Return the name in a transcript's speaker field. None: it is empty or a diarizer's label.

    >>> [parse_speaker_label(value) for value in (" Ada  L", "SPEAKER_00", "B", 1, "")]
    ['Ada L', None, None, None, None]
    """
    name = normalize_name(value) if isinstance(value, str) else ""
    return None if GENERATED_NAME.fullmatch(name) or _PLACEHOLDER_LABEL.fullmatch(name) else name


def remove_speaker_labels(segments: Sequence[Segment]) -> list[Segment]:
    """Return `segments` without their `label`, and without any `Name: ` that remains in the text.

    This prefers losing a word to keeping a name. Only a phrase that ends in a lower-case word, such
    as `He said: `, stays, and only if most segments have no such prefix.
    """
    matches_by_segment = [list(_POSSIBLE_LABEL.finditer(segment.text)) for segment in segments]
    is_majority_labeled = 2 * sum(map(bool, matches_by_segment)) > len(segments)

    def is_label(match: re.Match[str]) -> bool:
        *other_words, last_word = match["name"].partition(" (")[0].split()
        return is_majority_labeled or not (other_words and last_word.islower())

    return [
        _remove_characters(
            replace(segment, label=None),
            {index for match in filter(is_label, matches) for index in range(*match.span())},
        )
        for segment, matches in zip(segments, matches_by_segment, strict=True)
    ]


def _remove_characters(segment: Segment, indices: set[int]) -> Segment:
    """Remove the characters at `indices` from the text of `segment`, and from its words."""

    def filter_text(text: str, offset: int) -> str:
        return "".join(char for index, char in enumerate(text, offset) if index not in indices)

    offsets = accumulate((len(word.text) for word in segment.words), initial=0)
    words = (
        word._replace(text=text)
        for word, offset in zip(segment.words, offsets, strict=False)
        if (text := filter_text(word.text, offset))
    )
    return replace(segment, text=filter_text(segment.text, 0), words=tuple(words))


class LabelMatcher:
    """Associates the labels of `segments` with their `person`, who is a speaker in `result`.

    Attributes:
        shared_labels: The people of each label that belongs to no single one.
    """

    def __init__(self, segments: Sequence[Segment], result: Result) -> None:
        self._names = {*result.people, *result.speakers}
        self._labels = {segment.label for segment in segments}
        history = get_history(result)
        self._renamed_people = {entry.to for entry in history if entry.action in ("rename", "swap")}
        self._replaced_names = {entry.person for entry in history} - self._names
        # A redacted history no longer has a dropped person's name, so it could be any label.
        dropped_people = (entry.person for entry in history if entry.action == "drop")
        if any(name and not GENERATED_NAME.fullmatch(name) for name in dropped_people):
            self._replaced_names |= self._labels - self._names
        seconds_by_label: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        seconds_by_person: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for segment in segments:
            if segment.label and segment.person and (seconds := segment.end - segment.start):
                seconds_by_label[segment.label][segment.person] += seconds
                seconds_by_person[segment.person][segment.label] += seconds
        self._people_by_label = {key: _find_majority(row) for key, row in seconds_by_label.items()}
        self._labels_by_person = {k: _find_majority(row) for k, row in seconds_by_person.items()}
        self.shared_labels = {
            label: sorted(seconds_by_label[label])
            for label, person in self._people_by_label.items()
            if person is None and any(map(self._is_unnamed, seconds_by_label[label]))
        }

    def find_new_names(self) -> dict[str, str]:
        """Return the label of each unnamed person who is its only speaker, and has no other."""
        return {
            person: label
            for label, person in self._people_by_label.items()
            if person is not None
            and self._is_unnamed(person)
            and self._labels_by_person[person] == label
            and label not in self._names | self._replaced_names
        }

    def apply_label(self, segment: Segment) -> Segment:
        """Give `segment` the speaker of its label, if the turns do not identify that speaker."""
        speaker = self._resolve_label(segment.label) if segment.label else None
        if speaker is None or (speaker in self._names and segment.person not in (None, OFFSCREEN)):
            return segment
        words = tuple(word._replace(person=speaker) for word in segment.words)
        return replace(segment, person=speaker, words=words)

    def _resolve_label(self, label: str) -> str | None:
        """Return the user's name for the speaker of `label`, or else `label`.

        None: the label is shared, or is a name that the user has replaced.
        """
        person = self._people_by_label.get(label, OFFSCREEN)
        if person is None:
            return None
        is_named_by_user = not (
            person == OFFSCREEN or self._is_unnamed(person) or person in self._labels
        )
        if is_named_by_user:
            return person
        return None if label in self._replaced_names else label

    def _is_unnamed(self, person: str) -> bool:
        is_generated = person != OFFSCREEN and bool(GENERATED_NAME.fullmatch(person))
        return is_generated and person not in self._renamed_people


def _find_majority(seconds: dict[str, float]) -> str | None:
    name = max(seconds, key=seconds.__getitem__)
    return name if seconds[name] >= _MIN_MAJORITY_FRACTION * sum(seconds.values()) else None
