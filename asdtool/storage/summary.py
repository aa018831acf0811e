"""The summary of a stored result: what a rerun needs to know without parsing the result."""

import json
from dataclasses import dataclass, fields
from typing import Any

from asdtool.config import INPUT_PATH_FIELDS, AnalysisConfig, map_option_paths
from asdtool.storage.paths import format_range_label
from asdtool.utils.files import compute_json_digest
lazy from asdtool.corrections.redaction import list_replaced_names
lazy from asdtool.result import OFFSCREEN, Result, is_generated_name
lazy from asdtool.timeline.statistics import compute_statistics

# The key in `Result.asked` for the digests of the last diarization file and of its correction.
DIARIZATION_KEY = "diarization"
# Changing these never repeats an analysis: a threshold is applied to the stored scores, each time
# range has a separate result, and devices differ only in rounding.
_UNTRACKED_OPTIONS = ("threshold", "start", "end", "device")


@dataclass(frozen=True)
class ResultSummary:
    """The facts about a result that its manifest stores. The field names are part of that format.

    A field that is not listed is the member of `Result` or `Source` with that name.

    Attributes:
        digest: A digest that changes whenever the outputs derived from the result would.
        personal_tokens: A build key token for each assigned name and each external audio file.
        replaced_names: The names that corrections have replaced, merged or dropped.
        range_label: The `format_range_label` of the analysed range.
        options: `Result.asked`, or the options inferred from the settings if it was not recorded.
        corrections: A digest of each correction.
        has_video: Whether any video frame was analysed.
        people: The seconds of speech of each visible person.
        unseen: The seconds of speech of each off-screen speaker.
        background: The `people` who are silent, and either briefly visible or distant.
        offset_seconds: The audio-video offset, positive when audio is late. None: unknown.
    """

    digest: str
    personal_tokens: list[str]
    replaced_names: list[str]
    fingerprint: str
    former_fingerprint: str | None
    range_label: str
    start: float
    end: float
    analysis_version: int
    options: dict[str, Any]
    models: dict[str, str]
    threshold: float
    corrections: list[str]
    has_video: bool
    damage: str | None
    unreliable_speakers: bool
    people: dict[str, float]
    unseen: dict[str, float]
    background: list[str]
    offset_seconds: float | None
    warnings: list[str]


def summarize_result(result: Result) -> ResultSummary:
    """Compute the summary of `result`."""
    source, settings, statistics = result.source, result.settings, compute_statistics(result)
    speech_seconds = {person: float(statistics[person].speech_seconds) for person in statistics}
    people = {person: speech_seconds[person] for person in result.people}
    names = [name for name in speech_seconds if name != OFFSCREEN and not is_generated_name(name)]
    correction_digests = [compute_json_digest(correction) for correction in result.corrections]
    digest_input = [
        [source.fingerprint, source.audio_fingerprints, source.path.name, source.recording_id],
        [result.analysis_version, result.models, float(result.threshold), result.undone_ids],
        [
            [int(track.id), track.person, track.given_id]
            + [int((values * 1000).round().sum()) for values in (track.scores, track.boxes)]
            for track in result.tracks
        ],
        [
            [f"{turn.start:.3f} {turn.end:.3f}", turn.person, bool(turn.seen)]
            for turn in result.turns
        ],
        correction_digests,
    ]
    offset_seconds = result.sync.offset_seconds
    return ResultSummary(
        digest=compute_json_digest(digest_input),
        personal_tokens=[f"name={compute_json_digest(name)}" for name in names]
        + [f"audio={fingerprint}" for fingerprint in source.audio_fingerprints],
        replaced_names=list_replaced_names(result),
        fingerprint=source.fingerprint,
        former_fingerprint=source.former_fingerprint,
        range_label=format_range_label(settings.start, settings.end),
        start=float(source.start),
        end=float(source.end),
        analysis_version=result.analysis_version,
        options=_infer_explicit_options(result) if result.asked is None else result.asked,
        models=result.models,
        threshold=float(result.threshold),
        corrections=correction_digests,
        has_video=bool(len(result.frame_times)),
        damage=source.damage,
        unreliable_speakers=result.unreliable_speakers,
        people=people,
        unseen={name: seconds for name, seconds in speech_seconds.items() if name not in people},
        background=[person for person in people if statistics[person].is_background],
        offset_seconds=None if offset_seconds is None else float(offset_seconds),
        warnings=result.warnings,
    )


def get_non_default_options(config: AnalysisConfig[Any]) -> dict[str, Any]:
    """Return the options that determine an analysis and differ from their defaults in `config`.

    The format is that of `Result.asked`, in which an input is `{"path": str | list[str]}`.
    """
    options = {
        option.name: value
        for option in fields(AnalysisConfig)
        if option.name not in _UNTRACKED_OPTIONS
        and (value := getattr(config, option.name)) != option.default
    }
    options |= {name: {"path": options.pop(name)} for name in INPUT_PATH_FIELDS if name in options}
    return dict(json.loads(json.dumps(map_option_paths(options, str), default=int)))


def _infer_explicit_options(result: Result) -> dict[str, Any]:
    """Derive `asked` from the settings, without the values that may have been set automatically."""
    options = get_non_default_options(result.settings)
    if not result.source.has_audio:
        options.pop("visual_only", None)
    if options.get("model") in ("ensemble", "mini"):
        del options["model"]
    if (fingerprints := result.source.audio_fingerprints) and "audio" in options:
        options["audio"]["content"] = " ".join(fingerprints)
    return options
