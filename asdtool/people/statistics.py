"""Each person's speech statistics, per video and over all videos, and their CSV table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from asdtool.formats.fields import format_csv_field
from asdtool.people.identities import LocalIdentity, ResultPeople
from asdtool.result import is_generated_name
from asdtool.timebase import TURN_TIME_DECIMALS
from asdtool.utils.files import get_relative_path

CSV_COLUMNS = (
    "video",
    "person",
    "speech_seconds",
    "share",
    "turns",
    "overlap_seconds",
    "screen_seconds",
    "background",
    "name_in_result",
    "result",
)
_SHARE_DECIMALS = 4

type NamedPeople = tuple[ResultPeople, Sequence[str]]  # with each identity's name across videos
type Appearance = tuple[ResultPeople, LocalIdentity]


@dataclass(frozen=True)
class Person:
    """One person's statistics over a set of videos. The field names are public, and CSV columns.

    Attributes:
        name: The name across videos.
        speech_seconds: The total duration of their turns.
        share: Their fraction of all speech in the videos, including unassigned speech.
        turns: The number of their turns.
        overlap_seconds: The part of their speech during which someone else also speaks.
        screen_seconds: How long their face is tracked.
        videos: The number of videos in which they are visible or speak.
        background: Whether they are only ever a silent, unnamed face that is brief or distant.
        appearances: Their identities, each with its result.
    """

    name: str
    speech_seconds: float
    share: float
    turns: int
    overlap_seconds: float
    screen_seconds: float
    videos: int
    background: bool
    appearances: list[Appearance] = field(repr=False, compare=False)


def aggregate_people(results: Sequence[NamedPeople]) -> list[Person]:
    """Return the statistics of each name in `results`, by decreasing speech time."""
    appearances_by_name = defaultdict(list)
    total_speech_seconds = 0.0
    for result, names in results:
        assigned_seconds = sum(identity.totals.speech_seconds for identity in result.identities)
        total_speech_seconds += result.unassigned_speech_seconds + assigned_seconds
        for identity, name in zip(result.identities, names, strict=True):
            appearances_by_name[name].append((result, identity))
    people = [
        _build_person(name, appearances, total_speech_seconds)
        for name, appearances in appearances_by_name.items()
    ]
    return sorted(people, key=lambda p: (-p.speech_seconds, p.background, -p.screen_seconds))


def _build_person(name: str, appearances: list[Appearance], total_speech_seconds: float) -> Person:
    # The identities of one person never overlap in time, so their durations can be summed.
    totals = [identity.totals for _, identity in appearances]
    speech_seconds = sum(t.speech_seconds for t in totals)
    return Person(
        name=name,
        speech_seconds=round(speech_seconds, TURN_TIME_DECIMALS),
        share=round(speech_seconds / (total_speech_seconds or 1), _SHARE_DECIMALS),
        turns=sum(t.turn_count for t in totals),
        overlap_seconds=round(sum(t.overlap_seconds for t in totals), TURN_TIME_DECIMALS),
        screen_seconds=round(sum(t.screen_seconds for t in totals), TURN_TIME_DECIMALS),
        videos=len({result.video_path for result, _ in appearances}),
        background=all(t.is_background for t in totals) and is_generated_name(name),
        appearances=appearances,
    )


def build_table_rows(
    results: Sequence[NamedPeople], directory: Path = Path()
) -> Iterator[dict[str, object]]:
    """Yield the `CSV_COLUMNS` of each video and person, summing the `results` of one video.

    The absolute path of a result is made relative to `directory`.
    """
    results_by_video = defaultdict(list)
    for result, names in results:
        results_by_video[result.video_path].append((result, names))
    for video_path, video_results in results_by_video.items():
        for person in aggregate_people(video_results):
            paths = (
                get_relative_path(path, directory) if path.is_absolute() else str(path)
                for path in filter(None, (result.result_path for result, _ in person.appearances))
            )
            values = vars(person) | {
                "video": video_path.name,
                "person": person.name,
                "name_in_result": " + ".join(identity.name for _, identity in person.appearances),
                "result": " + ".join(dict.fromkeys(paths)),
            }
            yield {column: values[column] for column in CSV_COLUMNS}


def format_csv_lines(results: Sequence[NamedPeople], directory: Path = Path()) -> Iterator[str]:
    """Yield the header and the rows of `build_table_rows` as CSV lines, with line endings."""
    yield ",".join(CSV_COLUMNS) + "\n"
    for row in build_table_rows(results, directory):
        yield ",".join(map(_format_value, row.values())) + "\n"


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return value and format_csv_field(value)
    return str(int(value) if isinstance(value, bool) else value)
