"""Selecting a model for each component. It has no heavy imports, so that a rerun skips quickly."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from asdtool.config import MODEL_NAMES, RuntimeConfig, Settings
from asdtool.errors import ModelError
from asdtool.models.checkpoints import (
    PRETRAINED_CROP_TYPES,
    Checkpoint,
    get_bundled_checkpoint,
    read_checkpoint,
)
from asdtool.models.metadata import is_model_file
from asdtool.models.registry import PRETRAINED_FILES, fetch_pretrained_files
from asdtool.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

_SECOND_STAGE_INPUT_SIZE = 80  # half the computation of 112


@dataclass(frozen=True)
class _Component:
    file_keys: tuple[str, ...]  # keys of `PRETRAINED_FILES`
    pretrained_name: str
    fallback_name: str
    fallback_effect: str  # for the warning


# The keys, `pretrained_name` and `fallback_name` are stored in `Result.models` and parsed back.
_COMPONENTS = {
    "scorer": _Component(("ava",), "ensemble", "mini", "only the mini model scores the faces"),
    "faces": _Component(("yunet",), "yunet", "mtcnn", "MTCNN detects the faces"),
    "identity": _Component(
        ("identity", "identity-weights"),
        "face-reidentification-retail-0095",
        "appearance",
        "faces are matched by appearance only",
    ),
    "speech": _Component(
        ("segmentation",),
        "pyannote-segmentation-3.0",
        "silero-vad",
        "overlapping speech is not detected",
    ),
    "voices": _Component(("voices",), "cam++", "none", "speakers are not recognised by voice"),
}
# The files that the default settings never download.
ON_DEMAND_FILE_KEYS = PRETRAINED_FILES.keys() - {
    *component.file_keys for component in _COMPONENTS.values()
}
_FACE_FILE_KEYS = _COMPONENTS["faces"].file_keys + _COMPONENTS["identity"].file_keys


@dataclass(frozen=True)
class ModelSet:
    """The model files of one analysis.

    Attributes:
        name: The value of `Settings.model` that selects these scorers.
        scorers: The active speaker detection checkpoints, in cascade order.
        sync: The audio-video synchronization checkpoint.
        face_files: Paths by their key in `PRETRAINED_FILES`. Without "yunet", MTCNN detects faces.
            Without "identity", faces are matched by appearance.
        segmentation_path: The pyannote model. None: Silero VAD, which cannot detect overlap.
        speaker_embedding_path: The CAM++ model. None: no speaker embeddings.
        warnings: The fallback warnings, which each result stores.
        missing_components: The components whose pretrained model was requested but unavailable.
        is_explicit: Whether the user named the scorer, as opposed to `model="auto"`.
    """

    name: str
    scorers: tuple[Checkpoint, ...]
    sync: Checkpoint
    face_files: dict[str, Path]
    segmentation_path: Path | None = None
    speaker_embedding_path: Path | None = None
    warnings: tuple[str, ...] = field(default=(), compare=False)
    missing_components: frozenset[str] = field(default=frozenset(), compare=False)
    is_explicit: bool = field(default=True, compare=False)

    @property
    def component_models(self) -> dict[str, str]:
        """The model name of each component, as `Result.models` stores it."""
        has_pretrained_model = {
            "faces": "yunet" in self.face_files,
            "identity": "identity" in self.face_files,
            "speech": self.segmentation_path is not None,
            "voices": self.speaker_embedding_path is not None,
        }
        return {
            "scorer": "+".join(scorer.label for scorer in self.scorers),
            "sync": self.sync.label,
        } | {
            name: _COMPONENTS[name].pretrained_name if is_used else _COMPONENTS[name].fallback_name
            for name, is_used in has_pretrained_model.items()
        }

    def should_replace(self, stored_models: Mapping[str, str]) -> bool:
        """Return whether a result whose `models` are `stored_models` should be analysed again.

        It should if the models differ, unless that would be a downgrade. A different scorer that
        the user named always replaces it.
        """
        models = self.component_models
        if self.is_explicit and stored_models.get("scorer") != models["scorer"]:
            return True
        return models != stored_models and not self.is_downgrade_from(stored_models)

    def is_downgrade_from(self, stored_models: Mapping[str, str]) -> bool:
        """Return whether a pretrained model in `stored_models` is unavailable to this set."""
        return not self.missing_components <= get_fallback_components(stored_models)


def get_fallback_components(component_models: Mapping[str, str]) -> set[str]:
    """Return the components of a `Result.models` value that did not use a pretrained model."""
    return {
        name
        for name, component in _COMPONENTS.items()
        if name not in component_models
        or re.sub(r"@\w+$", "", component_models[name]) == component.fallback_name
    }


def select_models(
    settings: Settings, progress: ProgressCallback = ignore_progress, *, full_ensemble: bool = False
) -> ModelSet:
    """Find or download the models for `settings.model`, and log a warning for any fallback.

    Each component falls back independently. A model that the user named never falls back.

    Args:
        settings: Supplies `model`, `weights_dir` and `offline`.
        progress: Receives the number of downloaded bytes.
        full_ensemble: Whether the ensemble is both pretrained checkpoints at full size on every
            timestep, as a distillation teacher requires, instead of the cascade.

    Raises:
        ModelError: A model that the user named is unavailable or invalid.
    """
    name = "ensemble" if settings.model == "auto" else settings.model
    components = () if name == "mini" else _COMPONENTS
    required_components = {"auto": (), "ensemble": ("scorer", "faces", "identity")}.get(
        settings.model, ("scorer",)
    )
    models = _build_model_set(
        name, components, required_components, settings, progress, full_ensemble
    )
    for warning in models.warnings:
        logger.warning(warning)
    logger.debug("model=%s selects %s.", settings.model, models.component_models)
    return replace(models, is_explicit=settings.model != "auto")


def locate_model_set(models: ModelSet, config: RuntimeConfig) -> ModelSet:
    """Return `models`, which another machine selected, with the paths of this machine's files.

    Raises:
        ModelError: One of its pretrained models is unavailable here.
    """
    components = _COMPONENTS.keys() - get_fallback_components(models.component_models)
    return replace(
        _build_model_set(models.name, components, components, config),
        warnings=models.warnings,
        missing_components=models.missing_components,
        is_explicit=models.is_explicit,
    )


def _build_model_set(
    name: str,
    components: Collection[str],
    required_components: Collection[str],
    config: RuntimeConfig,
    progress: ProgressCallback = ignore_progress,
    full_ensemble: bool = False,
) -> ModelSet:
    """Combine the scorers of `name` with the available pretrained models of `components`."""
    custom_scorer = None if name in MODEL_NAMES else _read_custom_scorer(Path(name))
    file_keys = {key: _COMPONENTS[key].file_keys for key in _COMPONENTS if key in components}
    if name != "ensemble":
        file_keys["scorer"] = (name,) if name in PRETRAINED_CROP_TYPES else ()
    elif full_ensemble:
        file_keys["scorer"] = tuple(PRETRAINED_CROP_TYPES)
    files = {
        component: [PRETRAINED_FILES[key] for key in keys] for component, keys in file_keys.items()
    }
    paths_by_file, causes = fetch_pretrained_files(
        [*files[component] for component in files],
        config,
        progress,
        required=[*files[component] for component in files if component in required_components],
    )
    missing_components = [component for component in files if causes.keys() & files[component]]
    paths = {
        key: paths_by_file[PRETRAINED_FILES[key]]
        for component, keys in file_keys.items()
        if component not in missing_components
        for key in keys
    }
    scorers = tuple(read_checkpoint(paths[key]) for key in PRETRAINED_CROP_TYPES if key in paths)
    if custom_scorer:
        name, scorers = str(custom_scorer.path), (custom_scorer,)
    elif not scorers:
        name, scorers = "mini", (get_bundled_checkpoint("mini"),)
    elif name == "ensemble" and not full_ensemble:
        scorers = (get_bundled_checkpoint("mini"), *map(_to_second_stage, scorers))
    warnings = [_describe_fallbacks(missing_components, causes.values())] if causes else []
    return ModelSet(
        name=name,
        scorers=scorers,
        sync=get_bundled_checkpoint("sync"),
        face_files={key: paths[key] for key in _FACE_FILE_KEYS if key in paths},
        segmentation_path=paths.get("segmentation"),
        speaker_embedding_path=paths.get("voices"),
        warnings=tuple(warnings),
        missing_components=frozenset(missing_components),
    )


def _describe_fallbacks(components: Collection[str], causes: Iterable[str]) -> str:
    effects = ", ".join(_COMPONENTS[component].fallback_effect for component in components)
    return (
        f"Pretrained models are missing ({'; '.join(dict.fromkeys(causes))}), so the bundled "
        f"fallbacks are used: {effects}. To get them, run: asdtool models download"
    )


def _to_second_stage(checkpoint: Checkpoint) -> Checkpoint:
    """Configure `checkpoint` for small mouth crops. Its global max pooling accepts any size."""
    architecture = replace(checkpoint.metadata.shape, input_size=_SECOND_STAGE_INPUT_SIZE)
    return replace(
        checkpoint,
        metadata=replace(checkpoint.metadata, crop="mouth", shape=architecture),
        registry_name=f"{checkpoint.registry_name} close up",  # a key of weights/calibration.json
        is_gated=True,
    )


def _read_custom_scorer(path: Path) -> Checkpoint:
    path = path.expanduser().absolute()
    if not is_model_file(path):
        raise ModelError(f"{path}: no such checkpoint. Model names: {', '.join(MODEL_NAMES)}.")
    checkpoint = read_checkpoint(path)
    if checkpoint.metadata.kind not in ("lr-asd", "frames"):
        raise ModelError(f"{path}: a {checkpoint.metadata.kind} network cannot score speaking.")
    return checkpoint
