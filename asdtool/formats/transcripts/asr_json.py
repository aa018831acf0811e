"""The JSON of speech recognisers: Whisper and its variants, transformers, AssemblyAI and YouTube.

The output is the same document, with a `speaker` key in each segment and word entry.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, override

from asdtool.errors import InputError, ParseError
from asdtool.formats.transcripts.cues import (
    Cue,
    build_segments,
    convert_milliseconds,
    describe_timing_errors,
    has_possible_milliseconds,
    join_texts,
)
from asdtool.formats.transcripts.speaker_labels import parse_speaker_label
from asdtool.formats.transcripts.transcript import Transcript
from asdtool.timebase import FRAME_TIME_DECIMALS, parse_timestamp
from asdtool.timeline.attribution import SpeakerAttributor, is_sentence_end

type _Entry = dict[str, Any]
type _CueParser = Callable[[_Entry, str], Cue]

# The keys under which the tools store a document's segments, and a segment's words.
_SEGMENT_KEYS = ("segments", "transcription", "chunks", "events", "snippets", "utterances", "words")
_WORD_KEYS = ("words", "tokens", "segs")
_MAX_PAUSE_SECONDS = 1.0  # between the words of one line
_MAX_WORD_SECONDS = 1.0
_MAX_LINE_CHARACTERS = 84  # two rows of subtitles
_MIN_SECONDS_BEFORE_RESTART = 5.0


class _SpeakerSlot(NamedTuple):
    """An entry that gets a `speaker`: by the times of `word` if valid, or else its segment's."""

    entry: _Entry
    segment_index: int
    word: Cue | None = None


@dataclass(frozen=True, kw_only=True)
class JsonTranscript(Transcript):
    """A transcript that keeps its JSON document.

    Attributes:
        document: The parsed JSON.
        slots: The entries within `document` that get a speaker.
        speakers: The speaker of each slot. Empty before `assign_speakers`.
    """

    document: Any
    slots: list[_SpeakerSlot]
    speakers: list[str | None] = field(default_factory=list)

    @override
    def _assign_entry_speakers(self, attributor: SpeakerAttributor) -> Self:
        def find_slot_speaker(slot: _SpeakerSlot) -> str | None:
            segment, word = self.segments[slot.segment_index], slot.word
            # A speaker who comes from the segment's label applies to all its words.
            is_from_label = segment.label and (
                segment.person != attributor.find_speaker(segment.start, segment.end)
            )
            if word is None or word.timing_error or is_from_label:
                return segment.person
            start = word.start + self.shift_seconds
            end = (word.end or word.start) + self.shift_seconds
            return attributor.find_speaker(start, end, default=segment.person)

        return replace(self, speakers=list(map(find_slot_speaker, self.slots)))

    @override
    def _format_text(self, format: str) -> Iterable[str]:
        if format != self.format:
            return super()._format_text(format)
        for slot, person in zip(self.slots, self.speakers, strict=False):
            if person is None:  # a previous diarizer's label would look like an additional person
                slot.entry.pop("speaker", None)
            else:
                slot.entry["speaker"] = person
        return [json.dumps(self.document, ensure_ascii=False), "\n"]


def parse_json_transcript(text: str, path: Path) -> JsonTranscript:
    """Parse `text`, the content of `path`. A list of single words is grouped into lines.

    Raises:
        InputError: The JSON is invalid, or has no list of entries with text and times.
    """
    try:
        # Unlike msgspec, this accepts WhisperX's NaN and whisper.cpp's unescaped tabs.
        document = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise ParseError(path, error.lineno, f"invalid JSON: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a transcript: {error}.") from error
    key, entries = _find_segment_entries(document, path)
    transcript = _build_transcript(document, key, entries, path, _parse_cue)
    # Unlike the other tools' keys, `start` and `end` have no fixed unit.
    if not has_possible_milliseconds([_parse_cue(e, "") for e in entries if "start" in e]):
        return transcript

    def parse_millisecond_cue(entry: _Entry, location: str) -> Cue:
        return convert_milliseconds(_parse_cue(entry, location))

    converted = _build_transcript(document, key, entries, path, parse_millisecond_cue)
    return replace(converted, in_seconds=transcript)


def _build_transcript(
    document: Any, key: str, entries: list[_Entry], path: Path, parse_cue: _CueParser
) -> JsonTranscript:
    cues = [parse_cue(entry, f"segment {number}") for number, entry in enumerate(entries, 1)]
    warnings = []
    if key == "chunks" and (restart_index := _find_clock_restart(cues)):
        warnings.append(
            f"{path}, {cues[restart_index].location}: the times restart from zero, so the "
            "remaining segments get no speaker. Some releases of transformers do that every 30 s, "
            "unless chunk_length_s is set."
        )
        cues[restart_index:] = [cue._replace(start=math.nan) for cue in cues[restart_index:]]
    if key not in ("segments", "utterances") and _is_word_level(cues):
        cues, slots = _group_word_entries(entries, cues)
    else:
        cues, slots = _collect_segment_slots(document, entries, cues, parse_cue)
    return JsonTranscript(
        path=path,
        segments=build_segments(cues),
        warnings=warnings or describe_timing_errors(cues, path),
        format="json",
        document=document,
        slots=slots,
    )


def _find_segment_entries(document: Any, path: Path) -> tuple[str, list[_Entry]]:
    """Return the key and the entries of the segment list, which scripts often save on its own."""
    root = document if isinstance(document, dict) else {"segments": document}
    keys = [key for key in _SEGMENT_KEYS if isinstance(root.get(key), list)]
    if not keys:
        raise InputError(
            f"{path}: not a transcript with times: it has no list called "
            f"{', '.join(_SEGMENT_KEYS[:3])} or events."
        )
    key = next((key for key in keys if root[key]), keys[0])
    items = [{"text": item} if isinstance(item, str) else item for item in root[key]]
    entries = [item for item in items if isinstance(item, dict)]
    if items and not any(entry.keys() & {"text", "word", *_WORD_KEYS} for entry in entries):
        raise InputError(f"{path}: not a transcript: its entries have no text.")
    if len(entries) > 1 and all(math.isnan(_parse_times(entry)[0]) for entry in entries):
        raise InputError(f"{path}: not a transcript with times: no entry has a start in seconds.")
    return key, entries


def _get_child_entries(parent: Any, *keys: str) -> list[_Entry]:
    """Return the objects of the first list under `keys` that has any. Whisper's tokens are ids."""
    for key in keys if isinstance(parent, dict) else ():
        if isinstance(items := parent.get(key), list) and (
            entries := [item for item in items if isinstance(item, dict)]
        ):
            return entries
    return []


def _parse_cue(entry: _Entry, location: str) -> Cue:
    start, end = _parse_times(entry)
    words = [
        Cue(location, *_parse_times(word_entry, start), _get_text(word_entry))
        for word_entry in _get_child_entries(entry, *_WORD_KEYS)
    ]
    text = _get_text(entry) or _join_tokens(words)
    return Cue(location, start, end, text, words if len(words) > 1 else (), entry.get("speaker"))


def _get_text(entry: _Entry) -> str:
    text = next((entry[key] for key in ("text", "word", "utf8") if key in entry), None)
    return str(text) if isinstance(text, str | int | float) else ""


def _join_tokens(tokens: list[Cue]) -> str:
    """Join tokens with or without leading spaces, omitting special tokens such as `[_BEG_]`."""
    texts = [token.text for token in tokens if not token.text.startswith("[_")]
    return "".join(texts) if any(text[:1] == " " for text in texts) else join_texts(texts)


def _parse_times(entry: _Entry, segment_start: float = math.nan) -> tuple[float, float | None]:
    """Return the start and end in seconds. YouTube's word times are relative to `segment_start`."""
    if isinstance(offsets := entry.get("offsets"), dict):  # whisper.cpp
        return _parse_number(offsets.get("from")) / 1000, _parse_number(offsets.get("to")) / 1000
    if isinstance(timestamps := entry.get("timestamps"), dict):
        return _parse_number(timestamps.get("from")), _parse_number(timestamps.get("to"))
    if "utf8" in entry:
        offset = _parse_number(entry.get("tOffsetMs", 0)) / 1000
        return round(segment_start + offset, FRAME_TIME_DECIMALS), None
    if "tStartMs" in entry:
        start = _parse_number(entry["tStartMs"]) / 1000
        duration = _parse_number(entry.get("dDurationMs")) / 1000
        return start, None if math.isnan(duration) else round(start + duration, FRAME_TIME_DECIMALS)
    pair = entry.get("timestamp")  # transformers
    pair_start, pair_end = pair if isinstance(pair, list) and len(pair) == 2 else (None, None)
    start, end_value = _parse_number(entry.get("start", pair_start)), entry.get("end", pair_end)
    if end_value is None and "duration" in entry:
        return start, round(start + _parse_number(entry["duration"]), FRAME_TIME_DECIMALS)
    return start, None if end_value is None else _parse_number(end_value)


def _parse_number(value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return parse_timestamp(value) if isinstance(value, str) else math.nan


def _collect_segment_slots(
    document: Any, entries: list[_Entry], cues: list[Cue], parse_cue: _CueParser
) -> tuple[list[Cue], list[_SpeakerSlot]]:
    """Return `cues` with any words from a top-level list, and the slots of segments and words."""
    segment_slots = [_SpeakerSlot(entry, index) for index, entry in enumerate(entries)]
    word_slots = [
        _SpeakerSlot(word_entry, index, parse_cue(word_entry, ""))
        for index, entry in enumerate(entries)
        for word_entry in _get_child_entries(entry, "words")
    ]
    top_level_words = _get_child_entries(document, "word_segments", "words") if entries else []
    if len(top_level_words) == len(word_slots):  # WhisperX lists each word twice: both must agree
        duplicate_slots = [
            slot._replace(entry=entry)
            for entry, slot in zip(top_level_words, word_slots, strict=True)
        ]
        return cues, segment_slots + word_slots + duplicate_slots
    if top_level_words and top_level_words[0] is entries[0]:  # the words are the segments
        return cues, segment_slots
    index, words_by_cue = 0, [list[Cue]() for _ in cues]
    for entry in top_level_words:
        word = parse_cue(entry, "")
        while index + 1 < len(cues) and word.start >= cues[index + 1].start:
            index += 1
        words_by_cue[index].append(word)
        word_slots.append(_SpeakerSlot(entry, index, word))
    cues = [
        cue._replace(words=cue.words or words)
        for cue, words in zip(cues, words_by_cue, strict=True)
    ]
    return cues, segment_slots + word_slots


def _find_clock_restart(cues: list[Cue]) -> int | None:
    """Return the index of the first cue at which the times restart from zero."""
    previous_end = 0.0
    for index, (cue, next_cue) in enumerate(zip(cues, [*cues[1:], *cues[-1:]], strict=True)):
        if (
            cue.start < 1
            and previous_end > _MIN_SECONDS_BEFORE_RESTART
            and next_cue.start < previous_end - 1
        ):
            return index
        if not cue.timing_error:
            previous_end = cue.end or cue.start
    return None


def _is_word_level(cues: list[Cue]) -> bool:
    """Return whether the entries are single words, and not sentences."""
    word_count = sum(
        " " not in cue.text.strip() and (cue.end or cue.start) - cue.start < _MAX_WORD_SECONDS
        for cue in cues
    )
    return len(cues) > 3 and word_count >= 0.75 * len(cues)


def _group_word_entries(
    entries: list[_Entry], words: list[Cue]
) -> tuple[list[Cue], list[_SpeakerSlot]]:
    """Return a cue for each line that `words` form, and a slot for each of their `entries`."""
    line_ranges = list(_iter_line_ranges(words))
    slots = [
        _SpeakerSlot(entries[word_index], line_index, words[word_index])
        for line_index, line_range in enumerate(line_ranges)
        for word_index in line_range
    ]
    has_leading_spaces = 2 * sum(word.text.startswith(" ") for word in words) > len(words)
    lines = [
        _merge_words(words[line_range.start : line_range.stop], has_leading_spaces)
        for line_range in line_ranges
    ]
    return lines, slots


def _iter_line_ranges(words: list[Cue]) -> Iterator[range]:
    """Yield each line's word indices, split at pauses, speakers, sentences and a length."""
    start, character_count = 0, 0
    for stop, (word, next_word) in enumerate(zip(words, [*words[1:], None], strict=True), 1):
        character_count += len(word.text)
        if (
            next_word is None
            or next_word.start - (word.end or word.start) > _MAX_PAUSE_SECONDS
            or parse_speaker_label(word.speaker) != parse_speaker_label(next_word.speaker)
            or (is_sentence_end(word.text) and not next_word.text[:1].isdigit())
            or (
                character_count > _MAX_LINE_CHARACTERS
                and (next_word.text[:1] == " " or word.text[:1] != " ")  # not within a word
            )
        ):
            yield range(start, stop)
            start, character_count = stop, 0


def _merge_words(words: list[Cue], has_leading_spaces: bool) -> Cue:
    timed_words = [word for word in words if not word.timing_error] or words
    start = min(word.start for word in timed_words)
    end = max(word.end or word.start for word in timed_words)
    texts = [word.text for word in words]
    text = "".join(texts) if has_leading_spaces else join_texts(texts)
    return Cue(words[0].location, start, end, text, words, words[0].speaker)
