"""Attribution of a transcript's segments and words to speakers.

Text in these records is plain: it has no markup and is not escaped. Times are seconds.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from asdtool.intervals import IntervalLike, Turn, sweep_intervals
from asdtool.result import OFFSCREEN, Result
from asdtool.timebase import TURN_TIME_DECIMALS

# ASR timestamps are imprecise, so text that overlaps no turn may belong to one within this margin.
_SEARCH_MARGIN_SECONDS = 0.5
# For the same reason, the speaker changes within a sentence only for a run of words this long.
_MIN_WORD_RUN_SECONDS = 1.0


class Word(NamedTuple):
    """A timed word. `text` includes trailing space, so the words concatenate to their segment."""

    start: float
    end: float
    text: str
    person: str | None = None


@dataclass(frozen=True)
class Segment:
    """A cue or line of a transcript.

    Attributes:
        start: The start time.
        end: The end time.
        text: The whole text.
        person: The speaker. None if no turn is near the segment.
        words: The words, if the transcript has word timestamps.
        timed: False if the transcript's times were invalid. `start` and `end` then only preserve
            the order of the segments.
        label: The speaker's name in the transcript itself, unless that is a diarizer's label.
    """

    start: float
    end: float
    text: str
    person: str | None = None
    words: tuple[Word, ...] = field(default=(), compare=False, repr=False)
    timed: bool = True
    label: str | None = field(default=None, compare=False)


class SpeakerAttributor:
    """Finds the speaker of any interval on the audio's clock.

    Args:
        turns: The speaker turns, on the video's clock.
        offset_seconds: The audio-video offset, positive when audio is late.
    """

    def __init__(self, turns: list[Turn], offset_seconds: float | None = None) -> None:
        av_offset = offset_seconds or 0.0
        self._intervals = [
            (start + av_offset, end + av_offset, speakers)
            for start, end, (speakers,) in sweep_intervals(turns)
            if speakers
        ]
        self._starts = [start for start, _, _ in self._intervals]
        self._ends = [end for _, end, _ in self._intervals]

    def find_speaker(self, start: float, end: float, default: str | None = None) -> str | None:
        """Return the person who speaks longest between `start` and `end`.

        `default` wins ties, and is returned if nobody speaks. Without a `default`, an interval
        that overlaps no turn is extended by `_SEARCH_MARGIN_SECONDS` on each side.
        """
        seconds = self.measure_speech(start, end)
        if not seconds and default is None:
            margin = _SEARCH_MARGIN_SECONDS
            seconds = self.measure_speech(start - margin, end + margin)

        def rank_person(person: str) -> tuple[float, bool, bool]:
            duration = round(seconds[person], TURN_TIME_DECIMALS)
            return duration, person == default, person != OFFSCREEN

        return max(sorted(seconds), key=rank_person, default=default)

    def measure_speech(self, start: float, end: float) -> dict[str, float]:
        """Return the seconds for which each person speaks between `start` and `end`."""
        seconds: dict[str, float] = defaultdict(float)
        overlapping = slice(bisect_right(self._ends, start), bisect_left(self._starts, end))
        for interval_start, interval_end, speakers in self._intervals[overlapping]:
            for person in speakers:
                seconds[person] += min(end, interval_end) - max(start, interval_start)
        return seconds

    def label_segment(self, segment: Segment) -> Segment:
        """Return `segment` with `person` set on it and on its words, unless it is untimed."""
        if not segment.timed:
            return replace(segment, person=None)
        person = self.find_speaker(segment.start, segment.end)
        words = [
            Word(start, end, text, self.find_speaker(start, end, person))
            for start, end, text, _ in segment.words
        ]
        return replace(segment, person=person, words=tuple(_smooth_word_speakers(words)))


def is_sentence_end(text: str) -> bool:
    """Return whether `text` ends in terminal punctuation, ignoring closing quotes and brackets."""
    return text.rstrip(" \"'”’»)").endswith(tuple(".?!…。？！؟।"))


def estimate_clock_shift(result: Result, intervals: Sequence[IntervalLike]) -> float:
    """Return the seconds to add to another tool's speech `intervals` to get the video's clock.

    That tool counted from the start of the external audio, from the first sample of one of the
    video's audio streams, or from the start of the video. With the correct shift, more of each
    interval lies within the turns of a single person.
    """
    sync = result.sync
    shifts = [*filter(None, [sync.recorder_shift_seconds, *sync.audio_start_seconds]), 0.0]
    if len(shifts) == 1:
        return 0.0
    attributor = SpeakerAttributor(result.turns, result.sync.offset_seconds)

    def score_shift(shift: float) -> float:
        speech = (
            attributor.measure_speech(interval.start + shift, interval.end + shift)
            for interval in intervals
        )
        total_seconds = sum(max(seconds.values(), default=0) for seconds in speech)
        return round(total_seconds, TURN_TIME_DECIMALS)

    return max(shifts, key=score_shift)


def _smooth_word_speakers(words: list[Word]) -> Iterator[Word]:
    """Reassign each short run of words to the speaker of its sentence's longest run."""
    sentence_start = 0
    for sentence_stop, last_word in enumerate(words, start=1):
        if sentence_stop < len(words) and not is_sentence_end(last_word.text):
            continue
        sentence = words[sentence_start:sentence_stop]
        runs = [list(run) for _, run in groupby(sentence, lambda word: word.person)]
        main_speaker = max(runs, key=lambda run: sum(len(word.text) for word in run))[0].person
        for run in runs:
            if run[-1].end - run[0].start >= _MIN_WORD_RUN_SECONDS:
                yield from run
            else:
                yield from (word._replace(person=main_speaker) for word in run)
        sentence_start = sentence_stop
