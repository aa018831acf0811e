"""Removing from a result the names that corrections have replaced, so that it is safe to share."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count
from typing import Any

import msgspec

from asdtool.intervals import Turn
from asdtool.result import OFFSCREEN, Result, Track, is_generated_name

type NameConverter = Callable[[str], str]

_PLACEHOLDER_STEM = "unnamed"
_NUMBERED_LABEL = re.compile(rf"({_PLACEHOLDER_STEM}|speaker|spk)[ _-]?[0-9]+", re.IGNORECASE)


class _ReplacedNames(msgspec.Struct):
    """What `redact_names` removed. The field names are part of a stored format.

    Attributes:
        digest: The `_compute_digest` of the redacted result.
        names: The original names, by their index in `_list_names`.
    """

    digest: str
    names: dict[int, str]


def redact_names(result: Result) -> Result:
    """Return `result` with only the names of its current people and speakers, and numbered labels.

    A renamed person has their current name throughout the history. A merged or dropped person is
    `unnamed_N`. Two people never share a name, so the history replays to the same result.
    """
    substitutes = _choose_substitutes(result)
    return map_names(result, lambda name: substitutes.get(name, name)) if substitutes else result


def list_replaced_names(result: Result) -> list[str]:
    """Return the names that `redact_names` removes."""
    return sorted(_choose_substitutes(result))


def serialize_replaced_names(result: Result) -> str | None:
    """Return the JSON with which `restore_names` reverts `redact_names`. None: nothing changes."""
    redacted = redact_names(result)
    if redacted is result:
        return None
    pairs = enumerate(zip(_list_names(result), _list_names(redacted), strict=True))
    names = {index: name for index, (name, substitute) in pairs if name != substitute}
    return msgspec.json.encode(_ReplacedNames(_compute_digest(redacted), names)).decode()


def restore_names(result: Result, replaced_names_json: str) -> Result:
    """Revert `redact_names`. `replaced_names_json` is ignored if corrupt or for another result."""
    try:
        replaced = msgspec.json.decode(replaced_names_json, type=_ReplacedNames)
    except msgspec.DecodeError:
        return result
    if replaced.digest != _compute_digest(result):
        return result
    indices = count()
    return map_names(result, lambda name: replaced.names.get(next(indices), name))


def map_names(result: Result, convert: NameConverter) -> Result:
    """Return `result` with `convert` applied to each occurrence of a name, in a fixed order."""

    def convert_records[T: (Track, Turn)](records: Iterable[T]) -> list[T]:
        return [replace(record, person=convert(record.person)) for record in records]

    state = result.uncorrected
    return replace(
        result,
        tracks=convert_records(result.tracks),
        voices=convert_records(result.voices),
        turns=convert_records(result.turns),
        corrections=[_map_correction_names(record, convert) for record in result.corrections],
        edited=[
            replace(interval, person=interval.person and convert(interval.person))
            for interval in result.edited
        ],
        uncorrected=state
        and replace(
            state,
            voices=convert_records(state.voices),
            turns=convert_records(state.turns),
            owners={track_id: convert(person) for track_id, person in state.owners.items()},
            dropped=convert_records(state.dropped),
        ),
    )


def _map_correction_names(record: dict[str, Any], convert: NameConverter) -> dict[str, Any]:
    """Convert the names in one serialized `Correction`."""
    record = record | {key: convert(record[key]) for key in ("person", "to") if record.get(key)}
    if "places" in record:
        record["places"] = {convert(name): anchors for name, anchors in record["places"].items()}
    if "turns" in record:
        record["turns"] = [
            [start, end, convert(person), seen] for start, end, person, seen in record["turns"]
        ]
    return record


def _choose_substitutes(result: Result) -> dict[str, str]:
    """Return a substitute for each name that occurs in `result` but is not current."""
    if not result.corrections:
        return {}
    # The first and last correction that mentions each name. The analysis has the index -1.
    first_indices: dict[str, int] = {}
    last_indices: dict[str, int] = {}
    analysis = replace(result, tracks=[], voices=[], turns=[], corrections=[], edited=[])
    name_lists = [_list_names(analysis), *map(_list_correction_names, result.corrections)]
    for index, names in enumerate(name_lists, start=-1):
        for name in names:
            first_indices.setdefault(name, index)
            last_indices[name] = index

    all_names = dict.fromkeys(_list_names(result))
    replaced_names = set(filter(_is_personal_name, all_names)) - {*result.people, *result.speakers}
    placeholders = (
        name for number in count(1) if (name := f"{_PLACEHOLDER_STEM}_{number}") not in all_names
    )
    # A rename can be hidden if the old name never occurs after it, nor the new one before it.
    successors = {
        record["person"]: record["to"]
        for index, record in enumerate(result.corrections)
        if record["action"] == "rename"
        and record["person"] in replaced_names
        and record["to"] not in (record["person"], *record.get("places", ()))
        and last_indices[record["person"]] == index == first_indices[record["to"]]
        and not is_generated_name(record["to"])
    }
    # In order of first occurrence, because alphabetical order would reveal something of the names.
    substitutes = {
        name: next(placeholders)
        for name in all_names
        if name in replaced_names and name not in successors
    }
    for name, successor in reversed(successors.items()):
        substitutes[name] = substitutes.get(successor, successor)
    return substitutes


def _is_personal_name(name: str) -> bool:
    return not (name == OFFSCREEN or is_generated_name(name) or _NUMBERED_LABEL.fullmatch(name))


def _list_names(result: Result) -> list[str]:
    return _collect_names(map_names, result)


def _list_correction_names(record: dict[str, Any]) -> list[str]:
    return _collect_names(_map_correction_names, record)


def _collect_names[T](map_function: Callable[[T, NameConverter], T], value: T) -> list[str]:
    """Return the names that `map_function` visits in `value`, in order and with repetitions."""
    names = []

    def record_name(name: str) -> str:
        names.append(name)
        return name

    map_function(value, record_name)
    return names


def _compute_digest(result: Result) -> str:
    content = msgspec.json.encode([_list_names(result), result.corrections])
    return hashlib.sha256(content).hexdigest()[:16]
