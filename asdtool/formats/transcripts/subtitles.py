"""SRT and WebVTT transcripts. The output adds speakers, and keeps cue ids, styles and notes."""

import html
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, override

from asdtool.formats.transcripts.captions import (
    format_srt_label,
    format_srt_timing,
    wrap_in_voice_tag,
)
from asdtool.formats.transcripts.cues import (
    Cue,
    build_segments,
    describe_timing_errors,
    find_speaker_prefixes,
)
from asdtool.formats.transcripts.transcript import Transcript
from asdtool.formats.webvtt import format_vtt_timing
from asdtool.timebase import parse_timestamp
from asdtool.utils.text import normalize_whitespace

_TIMESTAMP = r"(\d+:\d+:\d+:\d{3}|\d+:[\d:]*\d(?:[,.]\d*)?)"
# The groups are the start, the end and the rest of the line.
_TIMING = re.compile(rf"\s*{_TIMESTAMP}\s*[-–—=>→]+ ?>?\s*{_TIMESTAMP}(\s.*)?")
_STANDARD_TIMESTAMP = r"(\d{2,}:)?\d\d:\d\d[,.]\d{3}"
_STANDARD_TIMING = re.compile(rf"{_STANDARD_TIMESTAMP} --> {_STANDARD_TIMESTAMP}(?!\d)")
# A timing line, even if malformed: a timestamp next to an arrow, or two timestamps and little else.
_LOOSE_TIMING = re.compile(
    r"^[ \t]*+(?:[-\w?]{0,9}:[\w:.,;?]{1,20}(?<=[\d,?x]) *-->"
    r"|[^\s\[]{0,20} *--> *\d+:\d+:\d[\d:.,]*(?: +\w+:\S+)* *$"
    r"|-?\d+:\d+[\d:.,;]{0,20}[-–—=>→ ]{1,9}\d+:\d+:\d[\d:.,;]{0,20} *$)",
    re.MULTILINE,
)
_LEADING_TIMESTAMP = re.compile(r"\s*-?\d+:\d+[:.,]\d")
_CUE_SETTINGS = re.compile(r"(?:\s++[a-zA-Z]\w*+:\S++)*+\s*")
_UNPADDED_MINUTES_OR_SECONDS = re.compile(r"\d+:\d:|\d+:\d+:\d[,.]")
_UNPADDED_TIMESTAMP = re.compile(r"((?:0|[1-9]\d*):(?:0|[1-9]\d?):(?:0|[1-9]\d?)[,.])(0|[1-9]\d?)")
_MARKUP = re.compile(
    r"</?(?:[bius]|ruby|rt|c)(?:\.[^\s<>]*)?>|</?(?:v|font|lang)(?:[ .\t][^<>]{0,300})?>"
    r"|<\d+:[\d:.]+>|\{\\[^{}]{0,300}\}",
    re.IGNORECASE,
)
_TIMESTAMP_TAG = re.compile(r"<(\d+:[\d:.]+)>")
_VOICE_TAG = re.compile(r"</?v(?:[ .\t][^<>]{0,300})?>")
_VOICE_NAME = re.compile(r"<v(?:\.[^\s<>]{0,100})?[ \t]([^<>]{1,300})>")
_POSITION_TAGS = re.compile(r"(?:\{\\[^{}]*\})*")  # these must stay at the start of their cue
_NON_CUE_BLOCK = re.compile(r"(NOTE|STYLE|REGION|WEBVTT)(\s|$)")
_MAX_SCROLL_SECONDS = 0.011  # YouTube's roll-up captions show each finished line alone for 10 ms
_DETECTION_CHARACTER_COUNT = 100_000


class _CueBlock(NamedTuple):
    """A cue's times in seconds, and the line indices of its timing and its payload."""

    timing_index: int
    start: float
    end: float
    payload_indices: list[int]


class _Occurrence(NamedTuple):
    """The lines that display a segment's text. Roll-up captions display it several times."""

    line_indices: list[int]
    segment_index: int
    previous_label: str = ""  # an existing speaker label, which the output replaces


@dataclass(frozen=True, kw_only=True)
class SubtitleTranscript(Transcript):
    """A transcript that keeps the `lines` of its file, and the `occurrences` of its segments."""

    lines: list[str]
    occurrences: list[_Occurrence]

    @override
    def _format_text(self, format: str) -> Iterable[str]:
        if format != self.format:
            return super()._format_text(format)
        lines: list[str | None] = list(self.lines)
        for line_indices, segment_index, previous_label in self.occurrences:
            payload = "\n".join(self.lines[index] for index in line_indices)
            person = self.segments[segment_index].person
            if payload and (person or previous_label or _VOICE_TAG.search(payload)):
                start, stop = line_indices[0], line_indices[-1] + 1
                lines[start:stop] = [None] * (stop - start)
                lines[start] = self._replace_speaker(payload.replace(previous_label, "", 1), person)
        # Players require WEBVTT to be the first characters of the file.
        return ["\n".join(line for line in lines if line is not None).lstrip()]

    def _replace_speaker(self, payload: str, person: str | None) -> str:
        payload = _VOICE_TAG.sub("", payload).lstrip()
        if person is None:
            return payload
        if self.format == "vtt":
            return wrap_in_voice_tag(person, payload)
        text = _POSITION_TAGS.sub("", payload, count=1)
        label = format_srt_label(person)
        return payload.removesuffix(text) + label + text.removeprefix(label)


def is_subtitle_text(text: str) -> bool:
    """Return whether the start of `text` has a WebVTT header or a cue timing line."""
    prefix = text[:_DETECTION_CHARACTER_COUNT].replace("\xa0", " ")
    return prefix.lstrip().startswith("WEBVTT") or bool(_LOOSE_TIMING.search(prefix))


def parse_subtitles(text: str, path: Path) -> SubtitleTranscript:
    """Parse `text`, the content of `path`, as SRT or WebVTT.

    Cues that only repeat text, as in roll-up captions and word highlighting, form one segment. A
    cue with invalid times is kept, with a warning.
    """
    is_vtt = text.lstrip().startswith("WEBVTT")
    lines, line_numbers = _split_lines(text)
    blocks = _find_cue_blocks(lines, is_vtt)
    plain_lines = {
        index: _strip_markup(lines[index], is_vtt)
        for block in blocks
        for index in block.payload_indices
    }
    texts = [
        " ".join(filter(None, map(plain_lines.get, block.payload_indices))) for block in blocks
    ]
    prefixes = find_speaker_prefixes(texts)
    is_roll_up = _is_roll_up(blocks, plain_lines)

    cues: list[Cue] = []
    occurrences: list[_Occurrence] = []
    if blocks and not is_vtt:
        preamble = [line for line in lines[: blocks[0].timing_index] if not line.strip().isdigit()]
        if preamble_text := _strip_markup(" ".join(preamble), is_vtt):
            cues.append(Cue("line 1", math.nan, None, preamble_text))
    for block_index, (block, prefix) in enumerate(zip(blocks, prefixes, strict=True)):
        previous_block, line_indices = blocks[block_index - 1], block.payload_indices
        has_same_text = block_index and texts[block_index] == texts[block_index - 1]
        if has_same_text and _is_highlight_step(lines, previous_block, block):
            cues[-1] = cues[-1]._replace(end=block.end)
            occurrences.append(_Occurrence(line_indices, len(cues) - 1, prefix.text))
            continue
        if block_index and is_roll_up and _has_repeated_line(previous_block, block, plain_lines):
            occurrences.append(_Occurrence(line_indices[:1], len(cues) - 1, prefix.text))
            if not (line_indices := line_indices[1:]):
                continue
            (prefix,) = find_speaker_prefixes([plain_lines[line_indices[0]]])
        cue_text = " ".join(plain_lines[index] for index in line_indices)
        cue_text = cue_text.strip().removeprefix(prefix.text)
        payload = " ".join(lines[index] for index in line_indices)
        words = _parse_timed_words(payload, block.start) if is_vtt else []
        location = f"line {line_numbers[block.timing_index]}"
        occurrences.append(_Occurrence(line_indices, len(cues), prefix.text))
        speaker = _parse_voice_name(payload) or prefix.name
        cues.append(Cue(location, block.start, block.end, cue_text, words, speaker))

    for block in blocks:
        lines[block.timing_index] = _normalize_timing(lines[block.timing_index], block, is_vtt)
    return SubtitleTranscript(
        path=path,
        segments=build_segments(cues),
        warnings=describe_timing_errors(cues, path),
        format="vtt" if is_vtt else "srt",
        lines=lines,
        occurrences=occurrences,
    )


def _split_lines(text: str) -> tuple[list[str], list[int]]:
    """Return the lines and their line numbers. Text after a timing becomes a separate line."""
    lines: list[str] = []
    line_numbers: list[int] = []
    # Concatenated files have a byte order mark at the start of each part.
    for line_number, line in enumerate(text.replace("\ufeff", "").split("\n"), 1):
        timing = "-->" in line and _TIMING.fullmatch(line)
        parts = [line]
        if timing and timing[3] and not _CUE_SETTINGS.fullmatch(timing[3]):
            parts = [line[: timing.start(3)], timing[3].strip()]
        lines += parts
        line_numbers += [line_number] * len(parts)
    return lines, line_numbers


def _is_timing_line(lines: list[str], index: int, is_vtt: bool) -> bool:
    """Accept a line by its syntax, or by an arrow or a timestamp at the start of a cue."""
    line = lines[index].replace("\xa0", " ")
    if "-->" not in line and not _LEADING_TIMESTAMP.match(line):
        return False
    previous_line = lines[index - 1].strip() if index >= 1 else ""
    is_after_number = previous_line.isdigit() and (index < 2 or not lines[index - 2].strip())
    is_cue_start = is_after_number or (is_vtt and not previous_line and "-->" in line)
    return bool(_LOOSE_TIMING.match(line)) or (is_cue_start and not _NON_CUE_BLOCK.match(line))


def _find_cue_blocks(lines: list[str], is_vtt: bool) -> list[_CueBlock]:
    indices = [index for index in range(len(lines)) if _is_timing_line(lines, index, is_vtt)]
    timings = [_TIMING.fullmatch(lines[index]) for index in indices]
    is_unpadded = any(_UNPADDED_MINUTES_OR_SECONDS.match(timing[1]) for timing in timings if timing)
    is_numbered = bool(indices) and "".join(lines[: indices[0]]).strip()[-1:].isdigit()
    blocks = []
    for timing, (index, stop) in zip(timings, pairwise([*indices, len(lines)]), strict=True):
        start = _parse_cue_time(timing[1], is_unpadded) if timing else math.nan
        end = _parse_cue_time(timing[2], is_unpadded) if timing else math.nan
        payload_indices = _find_payload(lines, range(index + 1, stop), is_vtt, is_numbered)
        blocks.append(_CueBlock(index, start, end, payload_indices))
    return blocks


def _parse_cue_time(timestamp: str, is_unpadded: bool) -> float:
    """Return seconds. Microsoft Teams pads no field with zeros, not even the milliseconds.

    >>> _parse_cue_time("0:0:5.70", is_unpadded=True)
    5.07
    >>> _parse_cue_time("0:00:05.70", is_unpadded=True)
    5.7
    """
    if is_unpadded and (match := _UNPADDED_TIMESTAMP.fullmatch(timestamp)):
        timestamp = f"{match[1]}{match[2]:0>3}"
    elif timestamp.count(":") == 3 and timestamp[-4] == ":":
        timestamp = f"{timestamp[:-4]}.{timestamp[-3:]}"
    return parse_timestamp(timestamp.rstrip(",."))


def _normalize_timing(line: str, block: _CueBlock, is_vtt: bool) -> str:
    """Rewrite a non-standard timing line in the syntax that players accept, if it was parsed."""
    is_standard = _STANDARD_TIMING.match(line) and ("." if is_vtt else ",") in line[:13]
    if is_standard or not block.start <= block.end:
        return line
    format_timing = format_vtt_timing if is_vtt else format_srt_timing
    cue_settings = _TIMING.sub(r"\3", line, count=1)
    return format_timing(block.start, block.end) + cue_settings


def _find_payload(
    lines: list[str], candidates: range, is_vtt: bool, is_numbered: bool
) -> list[int]:
    """Return the indices of a cue's text among `candidates`, the lines up to the next timing.

    Unlike in the specifications, a blank line does not end the cue.
    """
    indices = [index for index in candidates if lines[index].strip()]
    if indices and candidates.stop < len(lines):
        last_index = indices[-1]
        is_after_blank = not lines[last_index - 1].strip()
        is_before_timing = last_index == candidates.stop - 1
        is_cue_number = lines[last_index].strip().isdigit() and (
            is_before_timing
            or (is_numbered and is_after_blank and (not is_vtt or len(indices) > 1))
        )
        if is_cue_number or (is_vtt and is_after_blank and is_before_timing):
            indices.pop()  # the next cue's number or identifier
    for count, index in enumerate(indices):
        if is_vtt and not lines[index - 1].strip() and _NON_CUE_BLOCK.match(lines[index]):
            return indices[:count]
    return indices


def _strip_markup(payload: str, is_vtt: bool) -> str:
    text = _MARKUP.sub("", payload)
    return normalize_whitespace(html.unescape(text) if is_vtt else text)


def _parse_voice_name(payload: str) -> str | None:
    """Return the name in the voice tags of `payload`, or None unless they have exactly one."""
    names = set(_VOICE_NAME.findall(payload))
    return html.unescape(names.pop()) if len(names) == 1 else None


def _parse_timed_words(payload: str, start: float) -> list[Cue]:
    """Split a WebVTT `payload` at its timestamp tags. Without any, return no words."""
    first_text, *parts = _TIMESTAMP_TAG.split(payload)
    if not parts:
        return []
    starts, texts = [start, *map(parse_timestamp, parts[::2])], [first_text, *parts[1::2]]
    return [
        Cue("", word_start, None, _strip_markup(text, is_vtt=True))
        for word_start, text in zip(starts, texts, strict=True)
    ]


def _is_roll_up(blocks: list[_CueBlock], plain_lines: dict[int, str]) -> bool:
    """Return whether cues start with the previous line, as YouTube's automatic captions do."""
    repeating_blocks = [
        block
        for previous_block, block in pairwise(blocks)
        if block.start - previous_block.end < _MAX_SCROLL_SECONDS
        and _has_repeated_line(previous_block, block, plain_lines)
    ]
    has_scroll_cue = any(len(block.payload_indices) == 1 for block in repeating_blocks)
    return has_scroll_cue or len(repeating_blocks) >= max(2, len(blocks) / 2)


def _has_repeated_line(
    previous_block: _CueBlock, block: _CueBlock, plain_lines: dict[int, str]
) -> bool:
    previous_indices, indices = previous_block.payload_indices, block.payload_indices
    return (
        bool(previous_indices and indices)
        and plain_lines[indices[0]] == plain_lines[previous_indices[-1]]
        and (len(indices) > 1 or 0 < block.end - block.start < _MAX_SCROLL_SECONDS)
    )


def _is_highlight_step(lines: list[str], previous_block: _CueBlock, block: _CueBlock) -> bool:
    """Detect Whisper's `--highlight_words`, which repeats a cue with each word underlined."""
    previous_payload = "".join(lines[index] for index in previous_block.payload_indices)
    payload = "".join(lines[index] for index in block.payload_indices)
    return (
        previous_block.end == block.start <= block.end
        and previous_payload != payload
        and "<u>" in previous_payload + payload
    )
