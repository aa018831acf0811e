"""A model set bound to an inference backend, for use with any number of videos."""

from dataclasses import replace
from functools import cached_property

from asdtool.asd.tracks import SYNC_MODEL_KEY
from asdtool.audio.segmentation import SpeechSegmenter
from asdtool.audio.speaker_embedding import SpeakerEmbedder
from asdtool.audio.voice_activity import VoiceActivityDetector
from asdtool.config import Settings
from asdtool.fusion.config import FusionParameters
from asdtool.models.checkpoints import get_bundled_checkpoint, get_calibration
from asdtool.models.loading import LoadedCheckpoint, create_backend
from asdtool.models.metadata import Calibration
from asdtool.models.model_set import ModelSet
from asdtool.utils.environment import get_cpu_count
from asdtool.vision.config import DEFAULT_VISION_CONFIG, VisionConfig
from asdtool.vision.face_detection import FaceDetector
from asdtool.vision.face_embedding import AppearanceEmbedder, FaceEmbedder, ReidEmbedder
from asdtool.vision.mtcnn import Mtcnn
from asdtool.vision.yunet import YuNet


class LoadedModels:
    """The models of `model_set`. Each is loaded on first use, and kept for later videos.

    Args:
        model_set: The model files.
        settings: Only its device, precision and thread count are used.
        vision_config: The parameters of the face detector and the face embedder.

    Attributes:
        asd_models: The active speaker detection models, in cascade order.
        sync_model: The lip sync model.
        mini_model: The bundled ASD model. Fusion is fitted on its visual log odds, so it runs
            even if it is not one of `asd_models`.
    """

    def __init__(
        self,
        model_set: ModelSet,
        settings: Settings,
        vision_config: VisionConfig = DEFAULT_VISION_CONFIG,
    ) -> None:
        self.model_set = model_set
        self._settings = settings
        self._vision_config = vision_config
        self.thread_count = settings.threads or get_cpu_count()
        self.backend = create_backend(settings)
        self.asd_models = [LoadedCheckpoint(scorer, self.backend) for scorer in model_set.scorers]
        self.sync_model = LoadedCheckpoint(model_set.sync, self.backend)
        self.mini_model = self.asd_models[0]
        if self.mini_model.checkpoint.registry_name != "mini":
            name = f"mini for the {SYNC_MODEL_KEY}"
            checkpoint = replace(get_bundled_checkpoint("mini"), name=name)
            self.mini_model = LoadedCheckpoint(checkpoint, self.backend)

    def create_replica(self) -> LoadedModels:
        """Return the same models with separate inference sessions, which can run in parallel."""
        return LoadedModels(self.model_set, self._settings, self._vision_config)

    @cached_property
    def face_detector(self) -> FaceDetector:
        """YuNet if the model set has it, and otherwise the bundled MTCNN."""
        if path := self.model_set.face_files.get("yunet"):
            return YuNet(self.backend, path, self._vision_config.yunet)
        return Mtcnn(self.backend, self._vision_config.mtcnn)

    @cached_property
    def face_embedder(self) -> FaceEmbedder:
        """The re-identification model if the model set has it, and otherwise the fallback."""
        files, config = self.model_set.face_files, self._vision_config
        if "identity" in files:
            return ReidEmbedder(
                self.backend, files["identity"], files["identity-weights"], config.reid_embedding
            )
        return AppearanceEmbedder(config.appearance_embedding)

    @cached_property
    def voice_activity_detector(self) -> VoiceActivityDetector:
        """The detector for source selection, and the fallback for `speech_segmenter`."""
        return VoiceActivityDetector(self.backend)

    @cached_property
    def speech_segmenter(self) -> SpeechSegmenter | None:
        """None if the model set has no segmentation model."""
        path = self.model_set.segmentation_path
        return SpeechSegmenter(self.backend, path) if path else None

    @cached_property
    def speaker_embedder(self) -> SpeakerEmbedder | None:
        """None if the model set has no speaker embedding model."""
        path = self.model_set.speaker_embedding_path
        return SpeakerEmbedder(self.backend, path) if path else None

    @cached_property
    def calibrations(self) -> list[Calibration]:
        """The calibration of each of `asd_models`."""
        return [get_calibration(scorer) for scorer in self.model_set.scorers]

    @cached_property
    def fusion_parameters(self) -> FusionParameters:
        """The fitted fusion networks."""
        return FusionParameters.load_file()
