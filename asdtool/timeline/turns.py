"""Speaker turns from per-frame scores, voice activity and the speech that fusion assigned."""

from bisect import bisect_left
from dataclasses import replace
from itertools import repeat

import numpy as np

from asdtool.intervals import (
    Interval,
    IntervalLike,
    Turn,
    compute_duration,
    merge_intervals,
    merge_turns,
    subtract_intervals,
    sweep_intervals,
)
from asdtool.result import OFFSCREEN, Result, Source, compute_frame_edges
from asdtool.timebase import TURN_TIME_DECIMALS
from asdtool.utils.arrays import find_runs

# NIST's rule for diarization references: a pause of up to this length does not end a turn.
MAX_PAUSE_SECONDS = 0.3
# A score that falls below the threshold for a frame or two does not end an interval.
_MAX_DROPOUT_SECONDS = 0.1
# About one syllable. A shorter activation is noise, unless it coincides with an isolated word.
_MIN_TURN_SECONDS = 0.15
_MAX_ISOLATED_WORD_SECONDS = 1.0
# The ASD model has 0.36 s of context on each side, so its boundaries and those of voice activity
# detection can differ by this much.
_MAX_BOUNDARY_GAP_SECONDS = 0.4
# A visible face that scores below this for this long is silent, even if the voice resembles theirs.
_MAX_SILENT_SCORE = 0.1
_MIN_SILENT_SECONDS = 1.0


def compute_turns(result: Result) -> Result:
    """Return `result` with its `turns` recomputed at its threshold.

    The turns of one person never overlap, and all of `result.speech` is covered. Turns are on the
    video's clock, so `result.speech` and `result.voices` must be too.
    """
    source = result.source
    speech = merge_intervals(_clip_to_source(interval, source) for interval in result.speech)
    voices = [Turn(*_clip_to_source(voice, source), voice.person) for voice in result.voices]
    voices = _remove_short_turns(_unassign_silent_faces(result, voices))

    visible_turns = _smooth_activations(find_face_intervals(result, result.threshold), speech)
    visible_turns += _assign_boundary_gaps(
        subtract_intervals(speech, visible_turns), visible_turns, voices
    )
    visible_turns = merge_turns(visible_turns, MAX_PAUSE_SECONDS)

    remaining_speech = subtract_intervals(speech, visible_turns)
    # A short remainder of a voice is only a boundary mismatch between audio and video.
    audio_turns = _remove_short_turns(_find_audio_only_turns(speech, voices, visible_turns))
    audio_turns += _assign_boundary_gaps(
        subtract_intervals(remaining_speech, audio_turns), audio_turns, []
    )
    unassigned_turns = [
        Turn(start, end, OFFSCREEN)
        for start, end in subtract_intervals(remaining_speech, audio_turns)
    ]
    all_turns = merge_turns(visible_turns + audio_turns + unassigned_turns, MAX_PAUSE_SECONDS)

    offscreen_turns = merge_turns(
        Turn(start, end, person)
        for start, end, (speakers, visible_speakers) in sweep_intervals(all_turns, visible_turns)
        for person in speakers - visible_speakers
    )
    turns = visible_turns + [replace(turn, seen=False) for turn in offscreen_turns]
    return replace(result, turns=sorted(turns))


def apply_threshold(result: Result, threshold: float) -> Result:
    """Return `result` with its turns recomputed at `threshold`, if that differs from its own.

    Corrections to the turns are lost; `corrections.operations.change_threshold` keeps them.
    """
    if threshold == result.threshold:
        return result
    return compute_turns(replace(result, settings=replace(result.settings, threshold=threshold)))


def find_face_intervals(result: Result, min_score: float = 0.0) -> list[Turn]:
    """Return the intervals in which each track scores at least `min_score`, with dropouts filled.

    With the default `min_score`, these are the intervals in which each person is visible.
    """
    frame_edges = compute_frame_edges(result).round(TURN_TIME_DECIMALS)
    intervals: list[Turn] = []
    for track in result.tracks:
        runs = np.array(find_runs(track.scores >= min_score), int)
        if len(runs):
            starts, ends = frame_edges[runs.T + (track.first_frame - result.first_frame)]
            is_gap = (starts[1:] - ends[:-1]).round(TURN_TIME_DECIMALS) > _MAX_DROPOUT_SECONDS
            starts, ends = starts[np.append(True, is_gap)], ends[np.append(is_gap, True)]
            intervals += map(Turn, starts.tolist(), ends.tolist(), repeat(track.person))
    return intervals


def _clip_to_source(interval: IntervalLike, source: Source) -> Interval:
    return Interval(
        round(max(float(interval.start), float(source.start)), TURN_TIME_DECIMALS),
        round(min(float(interval.end), float(source.end)), TURN_TIME_DECIMALS),
    )


def _unassign_silent_faces(result: Result, voices: list[Turn]) -> list[Turn]:
    """Relabel `voices` as `OFFSCREEN` wherever their person is visible and clearly silent."""
    visible = find_face_intervals(result)
    active = find_face_intervals(result, min(_MAX_SILENT_SCORE, result.threshold))
    silent = merge_turns(
        Turn(start, end, person)
        for start, end, (visible_people, active_people) in sweep_intervals(visible, active)
        for person in visible_people - active_people
    )
    silent = [
        turn for turn in silent if compute_duration(turn.start, turn.end) >= _MIN_SILENT_SECONDS
    ]
    return merge_turns(
        Turn(start, end, OFFSCREEN if person in silent_people else person)
        for start, end, (speakers, silent_people) in sweep_intervals(voices, silent)
        for person in speakers
    )


def _smooth_activations(activations: list[Turn], speech: list[Interval]) -> list[Turn]:
    """Remove short activations, except those within an isolated word, and then fill pauses.

    In the opposite order, a series of spurious activations would become one long turn.
    """
    activations = merge_turns(activations, _MAX_DROPOUT_SECONDS)  # across shot boundaries too
    turns = _remove_short_turns(activations)
    uncovered_speech = set(subtract_intervals(speech, turns))
    isolated_words = [
        interval
        for interval in speech
        if interval in uncovered_speech
        and compute_duration(*interval) <= _MAX_ISOLATED_WORD_SECONDS
    ]
    for start, end, (is_word, people) in sweep_intervals(isolated_words, activations):
        if is_word:
            turns += [Turn(start, end, person) for person in people]
    return merge_turns(turns, MAX_PAUSE_SECONDS)


def _find_audio_only_turns(
    speech: list[Interval], voices: list[Turn], visible_turns: list[Turn]
) -> list[Turn]:
    """Return the voices in excess of the number of visible speakers.

    Each visible speaker accounts for one voice: their own, or else `OFFSCREEN` before a named one.
    """
    turns = []
    for start, end, (is_speech, speakers, visible_speakers) in sweep_intervals(
        speech, voices, visible_turns
    ):
        if is_speech:
            excess_count = max(len(speakers) - len(visible_speakers), 0)
            candidates = sorted(
                speakers - visible_speakers, key=lambda name: (name == OFFSCREEN, name)
            )
            turns += [Turn(start, end, person) for person in candidates[:excess_count]]
    return merge_turns(turns)


def _remove_short_turns(turns: list[Turn]) -> list[Turn]:
    return [turn for turn in turns if compute_duration(turn.start, turn.end) >= _MIN_TURN_SECONDS]


def _assign_boundary_gaps(
    gaps: list[Interval], turns: list[Turn], voices: list[Turn]
) -> list[Turn]:
    """Assign each short gap to the person of the adjacent turn. Two adjacent turns get half each.

    A gap that contains a whole one of the sorted `voices`, of another person, is a short reply and
    stays unassigned.
    """
    person_by_end = {turn.end: turn.person for turn in turns}
    person_by_start = {turn.start: turn.person for turn in turns}
    voice_starts = [voice.start for voice in voices]
    gap_turns = []
    for start, end in gaps:
        adjacent = person_by_end.get(start), person_by_start.get(end)
        people = [person for person in adjacent if person is not None]
        if not people or compute_duration(start, end) > _MAX_BOUNDARY_GAP_SECONDS * len(people):
            continue
        gap_voices = voices[bisect_left(voice_starts, start) : bisect_left(voice_starts, end)]
        if any(voice.end <= end and voice.person not in people for voice in gap_voices):
            continue
        midpoint = round((start + end) / 2, TURN_TIME_DECIMALS)
        gap_turns += [Turn(start, midpoint, people[0]), Turn(midpoint, end, people[-1])]
    return gap_turns
