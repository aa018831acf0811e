"""Embedding a few seconds of each speaker in a result, from speech that has no overlap."""

from collections import defaultdict

import numpy as np

from asdtool.audio.speaker_embedding import SpeakerEmbedder
from asdtool.intervals import Interval, Turn, compute_duration, merge_turns, sweep_intervals
from asdtool.media.analysed_audio import read_analysed_waveform
from asdtool.result import OFFSCREEN, Result
from asdtool.timebase import SAMPLE_RATE
from asdtool.utils.temporary_store import TemporaryStore

_WINDOW_SECONDS = 2.0
_MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT = 3, 6  # per speaker
_SECONDS_PER_EXTRA_WINDOW = 90  # a longer video justifies more inference
_TURN_MARGIN_SECONDS = 0.1  # the edges of a turn may contain the adjacent speaker
_MIN_SPEECH_SECONDS = 1.0  # less gives an unreliable embedding
_AUDIO_ONLY_WEIGHT = 0.5  # speech with visible lip motion is attributed more reliably


def sample_speakers(
    result: Result, embedder: SpeakerEmbedder | None
) -> dict[str, list[np.ndarray]]:
    """Return, by person, an L2-normalized embedding for each sampled window of their speech.

    Nobody is sampled if `embedder` is None, or if `result` was analysed without audio.
    """
    if embedder is None or result.settings.visual_only:
        return {}
    av_offset = result.sync.offset_seconds or 0.0  # turns are on the video's clock
    bounds_by_person = {
        person: np.array(intervals) + av_offset
        for person, intervals in select_speech_intervals(result).items()
    }
    if not bounds_by_person:
        return {}
    all_bounds = np.vstack(list(bounds_by_person.values()))
    start_seconds, end_seconds = max(float(all_bounds.min()), 0), float(all_bounds.max())
    with TemporaryStore() as store:
        waveform = read_analysed_waveform(result, store, start_seconds, end_seconds)
        if waveform is None:
            return {}
        embeddings = {}
        for person, bounds in bounds_by_person.items():
            sample_bounds = (bounds * SAMPLE_RATE).round().astype(int).tolist()
            samples = np.hstack([waveform.read(start, stop) for start, stop in sample_bounds])
            window_count = int(np.ceil(len(samples) / SAMPLE_RATE / _WINDOW_SECONDS - 0.01))
            windows = np.array_split(samples, window_count)
            # Digital silence would give every person the same embedding.
            embeddings[person] = [embedder.embed_samples(w) for w in windows if w.any()]
        return embeddings


def select_speech_intervals(result: Result) -> dict[str, list[Interval]]:
    """Return, by person, sorted windows of their most reliably attributed single-speaker speech.

    People with less than `_MIN_SPEECH_SECONDS` of such speech are omitted.
    """
    extra_window_count = int((result.source.end - result.source.start) / _SECONDS_PER_EXTRA_WINDOW)
    window_count = min(_MIN_WINDOW_COUNT + extra_window_count, _MAX_WINDOW_COUNT)
    intervals_by_person = {}
    for person, windows in _rank_windows(result).items():
        intervals, remaining_seconds = [], _WINDOW_SECONDS * window_count
        for start, end in windows:
            if remaining_seconds > _TURN_MARGIN_SECONDS:
                intervals.append(Interval(start, min(end, start + remaining_seconds)))
                remaining_seconds -= end - start
        if sum(end - start for start, end in intervals) >= _MIN_SPEECH_SECONDS:
            intervals_by_person[person] = sorted(intervals)
    return intervals_by_person


def _rank_windows(result: Result) -> dict[str, list[Interval]]:
    """Split each person's single-speaker turns into windows, and sort them best first."""
    candidates = defaultdict(list)
    for is_visible, turns in _find_single_speaker_turns(result).items():
        for turn in merge_turns(turns):
            first, last = turn.start + _TURN_MARGIN_SECONDS, turn.end - _TURN_MARGIN_SECONDS
            for start in np.arange(first, last, _WINDOW_SECONDS).tolist():
                window = Interval(start, min(start + _WINDOW_SECONDS, last))
                score = compute_duration(*window) * (1 if is_visible else _AUDIO_ONLY_WEIGHT)
                # Among equal scores, the first window of every turn precedes any second window.
                candidates[turn.person].append((-score, round(start - turn.start), window))
    return {person: [item[-1] for item in sorted(items)] for person, items in candidates.items()}


def _find_single_speaker_turns(result: Result) -> dict[bool, list[Turn]]:
    """Return the speech of exactly one identified person, by whether they are visibly speaking."""
    visible_turns = [turn for turn in result.turns if turn.seen]
    layers = result.turns, visible_turns, result.speech, result.overlap
    turns: dict[bool, list[Turn]] = {True: [], False: []}
    for start, end, (people, visible_people, is_speech, is_overlap) in sweep_intervals(*layers):
        if len(people) == 1 and is_speech and not is_overlap and OFFSCREEN not in people:
            turns[bool(visible_people)].append(Turn(start, end, min(people)))
    return turns
