"""Removing from a result the names of people and files, so that it can be published."""

from dataclasses import replace
from itertools import count
from pathlib import Path

from asdtool.config import MODEL_NAMES
from asdtool.corrections.redaction import map_names, redact_names
from asdtool.formats.source import map_input_paths
from asdtool.result import OFFSCREEN, Result, is_generated_name
from asdtool.utils.files import compute_json_digest


def anonymize_result(result: Result, directory: Path) -> Result:
    """Return `result` with numbered people, and with inputs that have neutral names in `directory`.

    The video is named after its fingerprint. Warnings are dropped, because they may name a file.
    """
    result, source, models = _number_people(redact_names(result)), result.source, result.models
    stem, input_numbers = f"recording_{compute_json_digest(source.fingerprint)[:8]}", count(1)
    if result.settings.model not in MODEL_NAMES:
        models = models | {"scorer": "custom"}
    state = result.uncorrected
    result = replace(
        result,
        source=replace(
            source,
            path=directory / f"{stem}{source.path.suffix}",
            damage=source.damage and "decoding failed",
            recording_id=None,
        ),
        models=models,
        tracks=[replace(track, given_id=None) for track in result.tracks],
        warnings=[],
        corrections=[
            record | {"file": "a file"} if "file" in record else record
            for record in result.corrections
        ],
        uncorrected=state
        and replace(state, dropped=[replace(track, given_id=None) for track in state.dropped]),
        asked=None,
    )
    return map_input_paths(result, lambda _: str(directory / f"{stem}_input_{next(input_numbers)}"))


def _number_people(result: Result) -> Result:
    """Give each named person or speaker a generated name that does not occur in the history."""
    used_names = {OFFSCREEN}

    def record_name(name: str) -> str:
        used_names.add(name)
        return name

    map_names(result, record_name)
    numbered_names = {}
    for name in dict.fromkeys([*result.people, *result.speakers]):
        if name != OFFSCREEN and not is_generated_name(name):
            prefix = "person" if name in result.people else OFFSCREEN
            candidates = (f"{prefix}_{number}" for number in count(1))
            numbered_names[name] = record_name(next(c for c in candidates if c not in used_names))
    return map_names(result, lambda name: numbered_names.get(name, name))
