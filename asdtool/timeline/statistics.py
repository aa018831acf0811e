"""Speaking time, turn count and screen time for each person."""

from collections import Counter
from dataclasses import dataclass

from asdtool.intervals import sweep_intervals
from asdtool.result import Result
from asdtool.timebase import TURN_TIME_DECIMALS
from asdtool.timeline.turns import find_face_intervals

# A person who never speaks is background if their screen time or face height is below these.
_MIN_FOREGROUND_SECONDS = 4.0
_MIN_FOREGROUND_HEIGHT_FRACTION = 0.4  # of the speakers' median face height


@dataclass(frozen=True)
class PersonStatistics:
    """The totals of one person in one result.

    Attributes:
        speech_seconds: The duration of their turns.
        turn_count: The number of their turns. A turn that continues off screen counts once.
        overlap_seconds: The part of `speech_seconds` in which another person also speaks.
        screen_seconds: The time for which they are visible.
        is_background: Whether they never speak, and are visible only briefly or at a distance.
    """

    speech_seconds: float
    turn_count: int
    overlap_seconds: float
    screen_seconds: float
    is_background: bool


def compute_statistics(result: Result) -> dict[str, PersonStatistics]:
    """Return the statistics of every visible or speaking person, by descending speaking time."""
    speech_seconds = dict.fromkeys([*result.people, *result.speakers], 0.0)
    overlap_seconds, screen_seconds = speech_seconds.copy(), speech_seconds.copy()
    for start, end, (speakers, visible_people) in sweep_intervals(
        result.turns, find_face_intervals(result)
    ):
        for person in speakers:
            speech_seconds[person] += end - start
            overlap_seconds[person] += (end - start) * (len(speakers) > 1)
        for person in visible_people:
            screen_seconds[person] += end - start

    turn_ends = {(turn.end, turn.person) for turn in result.turns}
    turn_counts = Counter(
        turn.person for turn in result.turns if (turn.start, turn.person) not in turn_ends
    )

    face_heights = _measure_face_heights(result)
    speaker_heights = sorted(
        height for person, height in face_heights.items() if speech_seconds[person]
    )
    median_height = speaker_heights[len(speaker_heights) // 2] if speaker_heights else 0
    min_height = _MIN_FOREGROUND_HEIGHT_FRACTION * median_height
    min_seconds = min(_MIN_FOREGROUND_SECONDS, (result.source.end - result.source.start) / 2)

    return {
        person: PersonStatistics(
            speech_seconds=round(speech_seconds[person], TURN_TIME_DECIMALS),
            turn_count=turn_counts[person],
            overlap_seconds=round(overlap_seconds[person], TURN_TIME_DECIMALS),
            screen_seconds=round(screen_seconds[person], TURN_TIME_DECIMALS),
            is_background=not speech_seconds[person]
            and (screen_seconds[person] < min_seconds or face_heights[person] < min_height),
        )
        for person in sorted(speech_seconds, key=lambda person: -speech_seconds[person])
    }


def _measure_face_heights(result: Result) -> dict[str, float]:
    """Return each person's largest mean box height over their tracks, in pixels."""
    heights: dict[str, float] = {}
    for track in result.tracks:
        height = float((track.boxes[:, 3] - track.boxes[:, 1]).mean())
        heights[track.person] = max(heights.get(track.person, 0), height)
    return heights
