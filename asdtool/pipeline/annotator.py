"""The public entry points of an analysis: a video in, a `Result` out."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Unpack

from asdtool.config import PathLike, Settings, VideoOverrides, apply_overrides
from asdtool.errors import InputError, SettingsError
from asdtool.media.container import open_container
from asdtool.models.model_set import ModelSet, select_models
from asdtool.pipeline.feature_extraction import extract_features
from asdtool.pipeline.loaded_models import LoadedModels
from asdtool.pipeline.reliability import has_unreliable_speakers
from asdtool.pipeline.result_building import build_result
from asdtool.pipeline.track_scoring import score_tracks
from asdtool.result import Result
from asdtool.utils.files import compute_fingerprint, compute_input_digest, ensure_unchanged, to_path
from asdtool.utils.logs import MessageCallback, forward_logs
from asdtool.utils.progress import ProgressCallback, ignore_progress
from asdtool.utils.temporary_store import TemporaryStore
from asdtool.vision.enrolment import read_enrolment
from asdtool.vision.face_clustering import EnrolledFace
lazy from asdtool.datasets.labeled_tracks import LabeledTrack, read_labeled_tracks
lazy from asdtool.pipeline.label_pairing import LabeledVideo, check_labels_fit_video, match_by_name


class Annotator:
    """Analyses any number of videos with the same loaded models, in one thread at a time.

    Args:
        settings: The options. None: the defaults.
        notify: Receives one line when a model is downloaded, compiled or missing.
        **overrides: Fields of `Settings`, which override those of `settings`.

    Raises:
        SettingsError: An option is unknown or invalid.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        notify: MessageCallback | None = None,
        **overrides: Any,
    ) -> None:
        self.settings = apply_overrides(Settings() if settings is None else settings, overrides)
        self._notify = notify
        # One boxes file, or one directory of photos, often applies to every video.
        self._read_cached_boxes = lru_cache(maxsize=1)(_read_boxes_by_video)
        self._read_cached_enrolment = lru_cache(maxsize=1)(self._read_enrolment)

    def annotate(
        self,
        path: PathLike,
        progress: ProgressCallback = ignore_progress,
        *,
        mirrored: bool = False,
        **overrides: Unpack[VideoOverrides],
    ) -> Result:
        """Analyse one video or audio file.

        Args:
            path: The file.
            progress: Called with `(stage, completed_seconds, total_seconds)`.
            mirrored: Whether to analyse the video flipped horizontally.
            **overrides: Fields of `Settings` that apply to this call only.

        Raises:
            AsdError: Any expected failure, such as an invalid option or an unreadable file.
        """
        video_path, settings = to_path(path), apply_overrides(self.settings, overrides)
        if fixed_names := overrides.keys() - VideoOverrides.__annotations__.keys():
            raise SettingsError(
                f"{min(fixed_names)} cannot change between videos: pass it to Annotator."
            )
        with forward_logs(self._notify):
            # The auxiliary inputs are read first, so that an invalid one fails early.
            boxes = self._find_boxes(video_path, settings.boxes) if settings.boxes else None
            models = self.loaded_models
            enrolled_faces = self._find_enrolled_faces(settings.names) if settings.names else []
            with ExitStack() as stack:
                for input_path in (video_path, *settings.audio_paths):
                    stack.enter_context(ensure_unchanged(input_path))
                store = stack.enter_context(TemporaryStore())
                features = extract_features(
                    video_path, models, settings, store, progress, boxes=boxes, mirrored=mirrored
                )
                scores = score_tracks(features, models, settings.people)
                result = build_result(
                    video_path, features, scores, models, settings, enrolled_faces
                )
                return self._add_provenance(result, settings)

    @cached_property
    def models(self) -> ModelSet:
        """The model files that the settings select. The first access may download them."""
        with forward_logs(self._notify):
            return select_models(self.settings)

    @cached_property
    def loaded_models(self) -> LoadedModels:
        """`models`, bound to the inference backend."""
        with forward_logs(self._notify):
            return LoadedModels(self.models, self.settings)

    def _add_provenance(self, result: Result, settings: Settings) -> Result:
        """Record the content of the audio files, and whether missing models spoil the speakers."""
        source = replace(
            result.source,
            audio_fingerprints=tuple(map(compute_input_digest, settings.audio_paths)),
        )
        if settings.visual_only:  # the audio was not read
            with open_container(source.path) as container:
                source = replace(source, has_audio=bool(container.streams.audio))
        is_unreliable = bool(self.models.missing_components) and has_unreliable_speakers(result)
        return replace(result, source=source, unreliable_speakers=is_unreliable)

    def _find_enrolled_faces(self, directory: Path) -> list[EnrolledFace]:
        digest = compute_input_digest(directory) if directory.is_dir() else None
        return self._read_cached_enrolment(directory, digest)

    def _read_enrolment(self, directory: Path, _digest: str | None) -> list[EnrolledFace]:
        models = self.loaded_models
        return read_enrolment(directory, models.face_detector, models.face_embedder)

    def _find_boxes(self, video_path: Path, boxes_path: Path) -> list[LabeledTrack]:
        fingerprint = compute_fingerprint(boxes_path) if boxes_path.is_file() else None
        tracks_by_video_id = self._read_cached_boxes(boxes_path, fingerprint)
        matches = match_by_name([video_path], tracks_by_video_id, is_single_file=True, quiet=True)
        if not (tracks := matches.get(video_path)):
            raise InputError(f"{boxes_path}: the file has no boxes for {video_path.name}.")
        check_labels_fit_video(LabeledVideo(video_path, boxes_path, tracks))
        return tracks


def annotate(path: PathLike, **settings: Any) -> Result:
    """Analyse the video or audio file at `path`. The keywords are the fields of `Settings`."""
    return Annotator(**settings).annotate(path)


def _read_boxes_by_video(path: Path, _fingerprint: str | None) -> dict[str, list[LabeledTrack]]:
    """Group a label file's tracks by video id. `_fingerprint` only invalidates the cache."""
    tracks_by_video_id = defaultdict(list)
    for track in read_labeled_tracks(path):
        tracks_by_video_id[track.video_id].append(track)
    return tracks_by_video_id
