"""The options of an analysis, with their defaults and validation."""

import math
import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypedDict

from asdtool.errors import SettingsError

type PathLike = str | os.PathLike[str]

MODEL_NAMES = ("auto", "ensemble", "talkset", "ava", "mini")
PRECISIONS = ("auto", "f32", "bf16", "f16", "int8")
DEFAULT_THRESHOLD = 0.5

INPUT_PATH_FIELDS = ("boxes", "names", "audio")  # the paths in `AnalysisConfig`
_PATH_FIELDS = (*INPUT_PATH_FIELDS, "weights_dir")
SPEAKER_COUNT_FIELDS = ("speakers", "min_speakers", "max_speakers")
_FIELD_MINIMUMS = {
    **dict.fromkeys(("start", "audio_stream"), 0),
    **dict.fromkeys(("people", "threads", *SPEAKER_COUNT_FIELDS), 1),
}
# For each field: its accepted types, and their description in an error message.
_FIELD_TYPES: dict[str, tuple[Any, str]] = {
    "model": (str | os.PathLike, "a name or a path"),
    "threshold": (numbers.Real, "a number"),
    "device": (str, "a name"),
    **dict.fromkeys(("start", "end"), (numbers.Real | None, "a number of seconds")),
    **dict.fromkeys(
        ("people", *SPEAKER_COUNT_FIELDS, "audio_stream", "threads"),
        (numbers.Integral | None, "an integer"),
    ),
    **dict.fromkeys(("boxes", "names", "weights_dir"), (str | os.PathLike | None, "a path")),
    "audio": (str | os.PathLike | list | tuple | None, "a path or a list of paths"),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class AnalysisConfig[PathT: (Path, str) = Path]:
    """The options that can change a result. The field names are part of the result JSON.

    Attributes:
        model: One of `MODEL_NAMES`, or the path of a checkpoint.
        threshold: The score from which a face counts as speaking, above 0 and at most 1.
        start: The start of the analysed range, in seconds. None: the start of the video.
        end: The end of the analysed range, in seconds. None: the end of the video.
        visual_only: Whether to ignore the audio.
        boxes: A file of face tracks that replaces face detection.
        people: The number of visible people. None: estimate it.
        speakers: The number of people who speak, visible or not. None: estimate it.
        min_speakers: The lower bound of that estimate. It excludes `speakers`.
        max_speakers: The upper bound of that estimate. It excludes `speakers`.
        names: A directory of enrolment photos, each named after its person.
        audio: An external audio file that replaces the video's audio, or several files that are
            microphones of one recording.
        audio_stream: A zero-based index among the audio streams. None: select by speech content.
        device: The inference device. Backends differ in rounding, so it can change scores.
        precision: The numeric precision of inference, one of `PRECISIONS`.
    """

    model: str = "auto"
    threshold: float
    start: float | None = None
    end: float | None = None
    visual_only: bool = False
    boxes: PathT | None = None
    people: int | None = None
    speakers: int | None = None
    min_speakers: int | None = None
    max_speakers: int | None = None
    names: PathT | None = None
    audio: PathT | tuple[PathT, ...] | None = None
    audio_stream: int | None = None
    device: str = "auto"
    precision: str = "auto"

    @property
    def audio_paths(self) -> tuple[Path, ...]:
        """The files of `audio`. Empty: the video's own audio is used."""
        paths = self.audio if isinstance(self.audio, tuple) else [self.audio]
        return tuple(Path(path) for path in paths if path)


def _get_default_offline() -> bool:
    return os.environ.get("ASDTOOL_OFFLINE", "").lower() not in ("", "0", "false", "no")


def _get_default_weights_directory() -> Path | None:
    directory = os.environ.get("ASDTOOL_WEIGHTS")
    return Path(directory) if directory else None


@dataclass(frozen=True, kw_only=True)
class RuntimeConfig:
    """The options that control resources. They are not stored in a result.

    Attributes:
        threads: The number of CPU threads. None: one per core available to this process.
        offline: Whether downloads are disabled. The default is `ASDTOOL_OFFLINE`.
        weights_dir: A directory that is searched for pretrained models before the cache. The
            default is `ASDTOOL_WEIGHTS`.
    """

    threads: int | None = None
    offline: bool = field(default_factory=_get_default_offline)
    weights_dir: Path | None = field(default_factory=_get_default_weights_directory)


@dataclass(frozen=True, kw_only=True)
class Settings(RuntimeConfig, AnalysisConfig):
    """The options of `asdtool annotate`: the fields of `AnalysisConfig` and `RuntimeConfig`.

    Paths may be given as strings.

    Raises:
        SettingsError: A value has the wrong type or is out of range.
    """

    threshold: float = DEFAULT_THRESHOLD

    def __post_init__(self) -> None:
        for name, (accepted_types, description) in _FIELD_TYPES.items():
            if not isinstance(value := getattr(self, name), accepted_types):
                raise SettingsError(f"{name} must be {description}, not {value!r:.60}.")
        object.__setattr__(self, "model", os.fspath(self.model))
        if isinstance(self.audio, list | tuple):
            if not all(isinstance(path, str | os.PathLike) for path in self.audio):
                raise SettingsError(f"audio must contain only paths, not {self.audio!r:.60}.")
            paths = tuple(dict.fromkeys(map(Path, self.audio)))
            object.__setattr__(self, "audio", paths if len(paths) > 1 else next(iter(paths), None))
        for name in _PATH_FIELDS:
            path = _map_path_value(getattr(self, name), lambda path: Path(path).expanduser())
            object.__setattr__(self, name, path)
        validate_threshold(self.threshold)
        if self.precision not in PRECISIONS:
            raise SettingsError(
                f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}."
            )
        for name, minimum in _FIELD_MINIMUMS.items():
            if (value := getattr(self, name)) is not None and not minimum <= value < math.inf:
                raise SettingsError(f"{name} must be {minimum} or more, not {value}.")
        if self.end is not None and not (self.start or 0) < self.end < math.inf:
            raise SettingsError(f"end ({self.end}) must be greater than start ({self.start or 0}).")
        if self.speakers and (self.min_speakers or self.max_speakers):
            raise SettingsError("speakers cannot be combined with min_speakers or max_speakers.")
        if self.min_speakers and self.max_speakers and self.min_speakers > self.max_speakers:
            raise SettingsError(
                f"min_speakers ({self.min_speakers}) must not exceed max_speakers "
                f"({self.max_speakers})."
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredSettings(AnalysisConfig[str], Mapping[str, Any]):
    """An `AnalysisConfig` as a result stores it: readable by key, with absolute string paths."""

    def __getitem__(self, name: str) -> Any:
        if name not in self.__dataclass_fields__:
            raise KeyError(name)
        return getattr(self, name)  # `vars` lacks the fields that an older file omits

    def __iter__(self) -> Iterator[str]:
        return (option.name for option in fields(self))

    def __len__(self) -> int:
        return len(fields(self))


class VideoOverrides(TypedDict, total=False):
    """The fields of `Settings` that can change between videos without reloading a model."""

    threshold: float
    start: float | None
    end: float | None
    visual_only: bool
    boxes: PathLike | None
    people: int | None
    speakers: int | None
    min_speakers: int | None
    max_speakers: int | None
    names: PathLike | None
    audio: PathLike | Sequence[PathLike] | None
    audio_stream: int | None


def to_stored_settings(config: AnalysisConfig) -> StoredSettings:
    """Convert `config` to the form that `Result.settings` holds."""
    values = {option.name: getattr(config, option.name) for option in fields(AnalysisConfig)}
    return StoredSettings(**map_option_paths(values, _to_absolute_path))


def resolve_paths(settings: Settings) -> Settings:
    """Return `settings` with absolute paths, which stay valid in another working directory."""
    return replace(settings, **map_option_paths(vars(settings), _to_absolute_path))


def map_option_paths(options: Mapping[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    """Return `options`, the fields of `Settings` or a `Result.asked`, with each path converted."""
    is_model_file = options.get("model", "auto") not in MODEL_NAMES
    return {
        name: _map_path_value(value, convert)
        if name in _PATH_FIELDS or (name == "model" and is_model_file)
        else value
        for name, value in options.items()
    }


def _map_path_value(value: Any, convert: Callable[[str], object]) -> Any:
    match value:
        case str() | os.PathLike():
            return convert(os.fspath(value))
        case list() | tuple():
            return type(value)(_map_path_value(item, convert) for item in value)
        case {"path": path}:
            return {**value, "path": _map_path_value(path, convert)}
    return value


def _to_absolute_path(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def apply_overrides(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Return `settings` with the fields in `overrides` replaced.

    Raises:
        SettingsError: `settings` is not a `Settings`, or an override is unknown or invalid.
    """
    if not isinstance(settings, Settings):
        raise SettingsError(f"settings must be an asdtool.Settings, not {settings!r:.60}.")
    field_names = [option.name for option in fields(Settings)]
    if unknown_names := overrides.keys() - field_names:
        raise SettingsError(
            f"Unknown setting {min(unknown_names)!r}. Valid settings: {', '.join(field_names)}."
        )
    return replace(settings, **overrides)


def validate_threshold(threshold: float) -> None:
    """Raise `SettingsError` unless `0 < threshold <= 1`.

    Zero is invalid because every face scores exactly 0 where there is no speech.
    """
    if not isinstance(threshold, numbers.Real) or not 0 < float(threshold) <= 1:
        raise SettingsError(f"threshold must be above 0 and at most 1, not {threshold!r}.")
