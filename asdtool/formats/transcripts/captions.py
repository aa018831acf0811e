"""Conversion of segments with speakers to new SRT, WebVTT or plain text."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from asdtool.formats.transcripts.cues import join_texts
from asdtool.formats.webvtt import escape_vtt_text, format_vtt_timing
from asdtool.timeline.attribution import Segment
from asdtool.utils.text import sanitize_name

_UNKNOWN_SPEAKER = "(unknown)"
_MIN_CUE_SECONDS = 0.001  # players skip a cue of zero duration
# SRT has no escape sequences, so markup characters are replaced with their full-width forms.
_TO_FULL_WIDTH = str.maketrans("<>{}\\", "＜＞｛｝＼")
_SRT_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|\{(?:\\|\w:)[^{}]*\}|\\[Nnh]|-->")


def format_srt_label(person: str) -> str:
    """Return the `[name]: ` prefix of an SRT cue that `person` speaks."""
    return f"[{sanitize_name(person).translate(_TO_FULL_WIDTH)}]: "


def format_srt_timing(start: float, end: float) -> str:
    """Return the timing line of an SRT cue from `start` to `end`, in seconds."""
    return format_vtt_timing(start, end).replace(".", ",")


def wrap_in_voice_tag(person: str, payload: str) -> str:
    """Wrap the already escaped `payload` in a WebVTT voice tag for `person`."""
    return f"<v {escape_vtt_text(person)}>{payload}</v>"


def format_srt(segments: Sequence[Segment]) -> Iterator[str]:
    """Yield the cues of an SRT file for `segments`."""
    for cue_number, caption in enumerate(_iter_captions(segments), 1):
        label = "" if caption.person is None else format_srt_label(caption.person)
        text = _SRT_MARKUP.sub(lambda markup: markup[0].translate(_TO_FULL_WIDTH), caption.text)
        yield f"{cue_number}\n{format_srt_timing(caption.start, caption.end)}\n{label}{text}\n\n"


def format_webvtt(segments: Sequence[Segment]) -> Iterator[str]:
    """Yield the header and the cues of a WebVTT file for `segments`."""
    yield "WEBVTT\n"
    for caption in _iter_captions(segments):
        text = escape_vtt_text(caption.text)
        payload = text if caption.person is None else wrap_in_voice_tag(caption.person, text)
        yield f"\n{format_vtt_timing(caption.start, caption.end)}\n{payload}\n"


def format_plain_text(segments: Sequence[Segment]) -> Iterator[str]:
    """Yield a `name: text` paragraph for each run of one speaker's text in `segments`."""
    runs = groupby(_iter_captions(segments), lambda caption: caption.person)
    for index, (person, captions) in enumerate(runs):
        separator = "\n" if index else ""
        name = _UNKNOWN_SPEAKER if person is None else sanitize_name(person)
        yield f"{separator}{name}: {join_texts([caption.text for caption in captions])}\n"


def _iter_captions(segments: Sequence[Segment]) -> Iterator[Segment]:
    """Yield the segments that have text, in time order, split at each change of speaker."""
    start = 0.0
    for segment in _sort_segments(segments):
        for caption in _split_by_speaker(segment):
            start = max(start, caption.start)
            if caption.text:
                end = max(caption.end, start + _MIN_CUE_SECONDS)
                yield Segment(start, end, caption.text, caption.person)


def _split_by_speaker(segment: Segment) -> list[Segment]:
    captions = []
    for person, run in groupby(segment.words, lambda word: word.person):
        words = list(run)
        text = "".join(word.text for word in words).strip()
        captions.append(Segment(words[0].start, words[-1].end, text, person))
    if len(captions) > 1:
        return captions
    person = captions[0].person if captions else segment.person
    return [Segment(segment.start, segment.end, segment.text, person)]


def _sort_segments(segments: Sequence[Segment]) -> list[Segment]:
    """Sort by start. A segment without valid times stays after its predecessor in the file."""
    keys = [0.0]
    for segment in segments:
        keys.append(segment.start if segment.timed else keys[-1])
    return [segments[index] for index in sorted(range(len(segments)), key=keys[1:].__getitem__)]
