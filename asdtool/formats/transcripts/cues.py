"""Conversion of parsed cues, whose times may be missing or invalid, to segments and words."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from asdtool.formats.transcripts.speaker_labels import GENERATED_NAME, parse_speaker_label
from asdtool.timebase import TURN_TIME_DECIMALS
from asdtool.timeline.attribution import Segment, Word
from asdtool.utils.text import normalize_whitespace

_MAX_TIME_SECONDS = 1e8  # three years
_SLOW_SPEECH_CHARACTERS_PER_SECOND = 12
_MIN_MILLISECONDS_PER_CHARACTER = 10  # six times as fast as ordinary speech
_MAX_SKIPPED_CHARACTERS = 40  # of a cue's text, between two consecutive timed words
# The speaker labels that asdtool, WhisperX and whisper.cpp write.
_SPEAKER_LABEL = re.compile(
    r"\[\[(SPEAKER_\d+)\]\]|\[((?:[^\[\]]|\[[^\[\]]{0,50}\]){1,200}+)\]: |\((speaker [\d?])\) ?"
)
_BARE_SPEAKER_LABEL = re.compile(r"([^\W\d_][^:!?\[\]<>]{0,59}): ")  # Zoom's


class Cue(NamedTuple):
    """Timed text as parsed from a file, before validation.

    Attributes:
        location: The position in the file, such as "line 7", for warnings.
        start: Seconds. NaN if it cannot be parsed.
        end: Seconds. NaN if it cannot be parsed, and None if the format has no end times.
        text: The text, without markup.
        words: The timed words or tokens of `text`, if the format has them.
        speaker: The content of the format's speaker field, if any.
    """

    location: str
    start: float
    end: float | None
    text: str
    words: Sequence[Cue] = ()
    speaker: object = None

    @property
    def timing_error(self) -> str | None:
        """Why the times are invalid, or None if they are valid."""
        end = self.start if self.end is None else self.end
        if not (0 <= self.start < _MAX_TIME_SECONDS and 0 <= end < _MAX_TIME_SECONDS):
            return "its times cannot be read"
        return "it ends before it starts" if end < self.start else None


def build_segments(cues: Sequence[Cue]) -> list[Segment]:
    """Return one segment for each of `cues`, with estimates for missing or invalid times."""
    segments = []
    for cue, (start, end) in zip(cues, _resolve_times(cues, 0, math.inf), strict=True):
        text = normalize_whitespace(cue.text)
        words = _split_into_words(cue, text, start, end)
        is_timed, label = not cue.timing_error, parse_speaker_label(cue.speaker)
        segments.append(Segment(start, end, text, words=words, timed=is_timed, label=label))
    return segments


def has_possible_milliseconds(cues: Sequence[Cue]) -> bool:
    """Return whether the times are whole numbers that, as milliseconds, leave time for the text."""
    rows = [(cue.start, cue.end or 0, len(cue.text)) for cue in cues if not cue.timing_error]
    if not rows or any(start % 1 or end % 1 for start, end, _ in rows):
        return False
    character_durations = [(end - start) / max(length, 1) for start, end, length in rows]
    return median(character_durations) >= _MIN_MILLISECONDS_PER_CHARACTER


def convert_milliseconds(cue: Cue) -> Cue:
    """Convert the times of `cue` and of its words from milliseconds to seconds."""
    words = list(map(convert_milliseconds, cue.words))
    return cue._replace(start=cue.start / 1000, end=cue.end and cue.end / 1000, words=words)


def describe_timing_errors(cues: Sequence[Cue], path: Path) -> list[str]:
    """Return one warning about all non-empty `cues` in `path` with invalid times, or none."""
    invalid_cues = [cue for cue in cues if cue.timing_error and cue.text.strip()]
    if not invalid_cues:
        return []
    first, *others = invalid_cues
    outcome = "under its own label" if parse_speaker_label(first.speaker) else "without a speaker"
    warning = f"{path}, {first.location}: this cue is kept {outcome}: {first.timing_error}."
    if others:
        locations = ", ".join(cue.location for cue in others[:3]) + ", ..." * (len(others) > 3)
        warning += f" The same applies to {len(others)} more with invalid times ({locations})."
    return [warning]


def _resolve_times(
    cues: Sequence[Cue], min_time: float, max_time: float
) -> list[tuple[float, float]]:
    """Return each cue's start and end. A cue with invalid times goes between its neighbours."""
    valid_cues = [cue for cue in cues if not cue.timing_error and cue.text.strip()]
    # YouTube keeps a line on screen during the next line, although it is spoken only until then.
    overlap_count = sum(
        cue.start < next_cue.start < (cue.end or 0) - 0.25 for cue, next_cue in pairwise(valid_cues)
    )
    has_extended_ends = overlap_count >= max(2, 0.6 * len(valid_cues))
    next_starts = [max_time]
    for cue in reversed(cues):
        is_valid = not cue.timing_error and cue.text.strip()
        next_starts.append(cue.start if is_valid else next_starts[-1])
    times, end = [], min_time
    for cue, next_start in zip(cues, reversed(next_starts[:-1]), strict=True):
        start = end if cue.timing_error else cue.start
        speech_seconds = len(cue.text) / _SLOW_SPEECH_CHARACTERS_PER_SECOND
        estimated_end = round(start + 0.5 + speech_seconds, TURN_TIME_DECIMALS)
        if cue.timing_error or cue.end is None:
            end = max(start, min(estimated_end, next_start))
        elif has_extended_ends and start < next_start:
            end = min(cue.end, estimated_end if next_start == max_time else next_start)
        else:
            end = cue.end
        times.append((start, end))
    return times


def _split_into_words(cue: Cue, text: str, start: float, end: float) -> tuple[Word, ...]:
    """Split `text` at the offsets of `cue.words`. Text that they omit joins the previous word."""
    if cue.timing_error or not cue.words:
        return ()
    uses_spaces = " " in text and not any(map(_is_unspaced_script, text))
    offsets: list[int] = []
    word_times: list[tuple[float, float]] = []
    position = 0
    token_times = _resolve_times(cue.words, start, end)
    for token, (token_start, token_end) in zip(cue.words, token_times, strict=True):
        token_text = normalize_whitespace(token.text)
        search_end = position + len(token_text) + _MAX_SKIPPED_CHARACTERS
        offset = text.find(token_text, position, search_end)
        if not token_text or offset < 0:
            continue
        position = offset + len(token_text)
        is_word_start = text[offset - 1] == " " or (
            not uses_spaces and _is_unspaced_script(token_text[0])
        )
        if not offsets or is_word_start:
            offsets.append(offset if offsets else 0)
            word_times.append((token_start, token_end))
        else:  # a subword token or punctuation extends the current word
            word_start, word_end = word_times[-1]
            word_times[-1] = word_start, max(word_end, token_end)
    texts = (text[offset:stop] for offset, stop in pairwise([*offsets, len(text)]))
    return tuple(Word(*times, word) for times, word in zip(word_times, texts, strict=True))


def _is_unspaced_script(character: str) -> bool:
    """Return whether `character` is Chinese, Japanese or Thai, which have no word spacing."""
    return character > "\u0e00" and unicodedata.name(character, "").startswith(
        ("CJK", "HIRAGANA", "KATAKANA", "THAI")
    )


def join_texts(texts: Sequence[str]) -> str:
    """Strip `texts` and join them with spaces, except within a script that uses none.

    >>> join_texts(["Not ", " yet."]), join_texts(["好", "的"])
    ('Not yet.', '好的')
    """
    parts = [text for text in map(str.strip, texts) if text]
    separators = (
        "" if any(map(_is_unspaced_script, left[-2:])) and _is_unspaced_script(right[0]) else " "
        for left, right in pairwise(parts)
    )
    return "".join(map(str.__add__, parts, [*separators, ""], strict=False))


class SpeakerPrefix(NamedTuple):
    """A speaker label at the start of a cue's text, such as `[Ada]: `, and the name in it."""

    text: str = ""
    name: str | None = None


def find_speaker_prefixes(texts: Sequence[str]) -> list[SpeakerPrefix]:
    """Return the speaker label with which each of `texts` starts. It is empty if there is none.

    Brackets can also contain words, as in `[laughs]: `. A prefix is therefore a label only if it is
    a generated name, or if two of these hold: it is neither lower case nor a number, it starts
    another text too, and over half of the texts start with such a prefix. A bare `Name: ` is a
    label only if over half of the texts have one, and one is repeated or all are full names.
    """
    bare_matches = [_BARE_SPEAKER_LABEL.match(text) for text in texts]
    bare_names = [match[1] for match in bare_matches if match]
    has_repeated_name = len(set(bare_names)) < len(bare_names)
    has_full_names = len(bare_names) > 1 and all(" " in n and n.istitle() for n in bare_names)
    if 2 * len(bare_names) > len(texts) and (has_repeated_name or has_full_names):
        return [SpeakerPrefix(*(match.group(0, 1) if match else ())) for match in bare_matches]
    matches = [_SPEAKER_LABEL.match(text) for text in texts]
    counts = Counter(match[0] for match in matches if match)
    is_majority_labeled = 2 * counts.total() > len(texts)

    def is_label(match: re.Match[str]) -> bool:
        name = match[match.lastindex or 0]
        is_name_like, is_repeated = not name.islower() and not name.isdigit(), counts[match[0]] > 1
        evidence_count = is_name_like + is_repeated + is_majority_labeled
        return evidence_count >= 2 or bool(GENERATED_NAME.fullmatch(name))

    return [
        SpeakerPrefix(match[0], match[match.lastindex or 0])
        if match and is_label(match)
        else SpeakerPrefix()
        for match in matches
    ]
