"""The correction options of `asdtool export`, and their conversion to arguments of `correct`."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import click

from asdtool.cli.options import TIME, to_flag
from asdtool.errors import SettingsError
lazy from asdtool.result import is_generated_name

# The unparsed values of each correction option, by parameter name.
type CorrectionOptions = Mapping[str, tuple[str, ...]]

_NO_SPEAKER = "nobody"
# The metavar and help text of each option.
_CORRECTION_OPTIONS = {
    "rename": ("PERSON=NAME", "Rename a visible or off-screen person."),
    "merge": ("PERSON=OTHER", "Merge PERSON into OTHER."),
    "drop_person": ("PERSON", "Remove all tracks of a person, such as a face on a poster."),
    "move": ("TRACK=PERSON", "Reassign a track to an existing or a new person."),
    "split": ("TRACK@TIME[=PERSON]", "Split a track at TIME, and assign the rest to PERSON."),
    "drop_track": ("TRACK", "Remove one track."),
    "assign": (
        "START-END=PERSON",
        f"Make PERSON the only speaker in an interval. Use '{_NO_SPEAKER}' for no speaker.",
    ),
    "add_turn": ("START-END=PERSON", "Add a turn, keeping the other speakers' turns."),
    "drop_turn": ("START-END=PERSON", "Remove only this person's speech in an interval."),
}
# These refer to people by name, so they can apply to several videos.
_NAME_OPTIONS = ("rename", "merge", "drop_person")


def add_correction_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the repeatable correction options to a command function."""
    for name, (metavar, help_text) in reversed(_CORRECTION_OPTIONS.items()):
        option = click.option(to_flag(name), multiple=True, metavar=metavar, help=help_text)
        command = option(command)
    return command


def find_single_result_options(options: CorrectionOptions) -> dict[str, object]:
    """Return the options that refer to one video's times, tracks or generated person names.

    The keys describe the options in an error message, and a value is true if its option is set.
    """
    values_by_flag: dict[str, object] = {
        to_flag(name): values for name, values in options.items() if name not in _NAME_OPTIONS
    }
    names = (
        name.strip()
        for option_name in _NAME_OPTIONS
        for value in options[option_name]
        for name in value.split("=")
    )
    return values_by_flag | {f"The name {name}": True for name in names if is_generated_name(name)}


def parse_corrections(options: CorrectionOptions, people: Collection[str]) -> dict[str, Any]:
    """Convert `options` to keyword arguments of `asdtool.correct`.

    Args:
        options: The values from the command line.
        people: The names in the result, which resolve ambiguous values.

    Raises:
        SettingsError: A value has invalid syntax.
    """
    moves = _parse_pairs("--move", options["move"], (), "7=person_2")
    return {
        "rename": _parse_pairs("--rename", options["rename"], people, "person_1=Ada"),
        "merge": _parse_pairs("--merge", options["merge"], people, "person_3=person_1"),
        "drop_people": options["drop_person"],
        "move": {_parse_track_id("--move", track): person for track, person in moves.items()},
        "split": [_parse_split(value) for value in options["split"]],
        "drop_tracks": [_parse_track_id("--drop-track", value) for value in options["drop_track"]],
        "assign": [
            (start, end, None if name.lower() == _NO_SPEAKER and name not in people else name)
            for start, end, name in _parse_intervals("--assign", options["assign"])
        ],
        "add_turns": _parse_intervals("--add-turn", options["add_turn"]),
        "drop_turns": _parse_intervals("--drop-turn", options["drop_turn"]),
    }


def _parse_track_id(flag: str, text: str) -> int:
    if not re.fullmatch(r"\s*\d{1,9}\s*", text):
        raise SettingsError(f"{flag} expects an integer track id, not {text!r}.")
    return int(text)


def _parse_time(flag: str, text: str) -> float:
    try:
        return TIME.convert(text, None, None)
    except click.BadParameter as error:
        raise SettingsError(f"{flag}: {error.message}") from error


def _parse_split(value: str) -> tuple[int, float, str | None]:
    if not (match := re.fullmatch(r"([^@]+)@([^=]+)(?:=\s*(\S.*))?", value.strip())):
        raise SettingsError(
            f"--split expects TRACK@TIME[=PERSON], such as 7@1:30=Ada, not {value!r}."
        )
    return _parse_track_id("--split", match[1]), _parse_time("--split", match[2]), match[3]


def _parse_intervals(flag: str, values: tuple[str, ...]) -> list[tuple[float, float, str]]:
    intervals = []
    for value in values:
        if not (match := re.fullmatch(r"([^-–=]+)[-–]([^=]+)=\s*(\S.*)", value.strip())):
            raise SettingsError(
                f"{flag} expects START-END=PERSON, such as 1:02-1:05.5=Ada, not {value!r}."
            )
        intervals.append((_parse_time(flag, match[1]), _parse_time(flag, match[2]), match[3]))
    return intervals


def _parse_pairs(
    flag: str, values: tuple[str, ...], known_keys: Collection[str], example: str
) -> dict[str, str]:
    """Parse `KEY=NAME` values. Names may contain `=`, so prefer the first one after a known key."""
    pairs: dict[str, str] = {}
    for value in values:
        candidates = [
            (value[:index].strip(), value[index + 1 :].strip())
            for index, character in enumerate(value)
            if character == "="
        ]
        key, name = min(candidates, key=lambda pair: pair[0] not in known_keys, default=("", ""))
        if not key or not name:
            raise SettingsError(f"{flag} expects a pair such as {example}, not {value!r}.")
        if pairs.setdefault(key, name) != name:
            raise SettingsError(f"{flag} has two values for {key}: {pairs[key]!r} and {name!r}.")
    return pairs
