"""Association of an external audio diarizer's speakers with the visible people."""

from collections import defaultdict
from dataclasses import replace

from asdtool.intervals import Turn, merge_intervals, merge_turns, sweep_intervals
from asdtool.result import Result
from asdtool.timebase import TURN_TIME_DECIMALS
from asdtool.timeline.attribution import estimate_clock_shift
from asdtool.timeline.turns import compute_turns, find_face_intervals

# A speaker matches a person whose face is active for more than this fraction of the time in which
# the speaker talks and the person is visible, and for long enough to exclude a coincidence.
_MIN_ACTIVE_FRACTION = 0.5
_MIN_ACTIVE_SECONDS = 1.0

# Start, end, and the sets of diarized speakers, visible people and visibly speaking people.
type _Activity = tuple[float, float, list[set[str]]]


def merge_diarization(result: Result, diarization: list[Turn]) -> Result:
    """Return `result` with its off-screen speech attributed by an external `diarization`.

    The diarizer's turns replace `result.voices` and are added to `result.speech`, so they survive
    a change of threshold. Visible speech is still attributed from the face scores.
    """
    # The diarizer's times are on the audio's clock, with no offset correction.
    delay = (result.sync.offset_seconds or 0.0) - estimate_clock_shift(result, diarization)
    aligned_turns = [
        Turn(
            round(turn.start - delay, TURN_TIME_DECIMALS),
            round(turn.end - delay, TURN_TIME_DECIMALS),
            turn.person,
        )
        for turn in diarization
    ]
    person_by_speaker = match_speakers(result, aligned_turns)
    named_turns = (replace(turn, person=person_by_speaker[turn.person]) for turn in aligned_turns)
    start, end = result.source.start, result.source.end
    voices = [
        Turn(max(turn.start, start), min(turn.end, end), turn.person, seen=False)
        for turn in merge_turns(named_turns)
        if turn.start < end and turn.end > start
    ]
    speech = merge_intervals([*result.speech, *voices])
    return compute_turns(replace(result, speech=speech, voices=voices))


def match_speakers(result: Result, diarization: list[Turn]) -> dict[str, str]:
    """Map each speaker label in `diarization` to a person, or to itself if no face matches.

    Several speakers may map to one person, because diarizers split voices. Non-overlapping speech
    is matched first, because an off-screen listener's backchannel ("mm-hm") always coincides with
    another person's lip motion.
    """
    activities = list(
        sweep_intervals(
            diarization, find_face_intervals(result), find_face_intervals(result, result.threshold)
        )
    )
    matches = _find_best_matches(
        [(start, end, labels) for start, end, labels in activities if len(labels[0]) == 1]
    )
    matched_people = set(matches.values())
    unmatched_activities = [
        (start, end, [speakers - matches.keys(), visible - matched_people, active - matched_people])
        for start, end, (speakers, visible, active) in activities
    ]
    identity = {turn.person: turn.person for turn in diarization}
    return identity | _find_best_matches(unmatched_activities) | matches


def _find_best_matches(activities: list[_Activity]) -> dict[str, str]:
    speech_seconds: dict[str, float] = defaultdict(float)
    visible_seconds: dict[tuple[str, str], float] = defaultdict(float)
    active_seconds: dict[tuple[str, str], float] = defaultdict(float)
    for start, end, (speakers, visible_people, active_people) in activities:
        for speaker in speakers:
            speech_seconds[speaker] += end - start
            for person in visible_people:
                visible_seconds[speaker, person] += end - start
                active_seconds[speaker, person] += (end - start) * (person in active_people)
    # In ascending order, so that each speaker's best match overwrites the others.
    ranking = sorted((seconds, pair) for pair, seconds in active_seconds.items())
    return {
        speaker: person
        for seconds, (speaker, person) in ranking
        if seconds > _MIN_ACTIVE_FRACTION * visible_seconds[speaker, person]
        and seconds >= min(_MIN_ACTIVE_SECONDS, _MIN_ACTIVE_FRACTION * speech_seconds[speaker])
    }
