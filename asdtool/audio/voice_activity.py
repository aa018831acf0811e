"""Voice activity detection with silero-vad."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asdtool.audio.config import DEFAULT_AUDIO_CONFIG, AudioConfig, VoiceActivityConfig
from asdtool.audio.segmentation import SpeechSegments, segment_voice_activity
from asdtool.media.waveform import Waveform
from asdtool.models.backends.base import InferenceBackend, LazySession, ModelFile
from asdtool.models.registry import get_package_file
from asdtool.timebase import SAMPLES_PER_TIMESTEP
from asdtool.utils.arrays import dilate_mask, fill_gaps, find_runs

# Each input frame of the model is one hop, preceded by its context.
_HOP_SAMPLES = 512
_CONTEXT_SAMPLES = 64
_STATE_SHAPE = (1, 1, 128)
_FRAMES_PER_CALL = 128


class VoiceActivityDetector:
    """Detects speech without distinguishing speakers. The model is loaded on first use."""

    def __init__(self, backend: InferenceBackend) -> None:
        path = get_package_file("silero_vad", "data", "silero_vad_16k_sequence.onnx")
        self._session = LazySession(backend.load_file, ModelFile(path))

    def detect_speech(
        self, waveform: Waveform, config: AudioConfig = DEFAULT_AUDIO_CONFIG
    ) -> SpeechSegments:
        """Return the speech of `waveform`. There is no minimum duration: backchannels count."""
        probabilities = self.compute_probabilities(waveform)
        is_speech = _binarize_probabilities(probabilities, config.voice_activity)
        return segment_voice_activity(probabilities, is_speech, config.segmentation)

    def compute_probabilities(self, waveform: Waveform) -> np.ndarray:
        """Return (timesteps,) speech probabilities from time zero, with at least one element."""
        sample_count = max(waveform.samples.stop, 1)
        frame_count = sample_count // _HOP_SAMPLES + 1
        frame_probabilities = np.zeros(frame_count + _FRAMES_PER_CALL, np.float32)
        state = [np.zeros(_STATE_SHAPE, np.float32)] * 2
        for start in range(0, frame_count, _FRAMES_PER_CALL):
            stop = start + _FRAMES_PER_CALL
            samples = waveform.read(start * _HOP_SAMPLES - _CONTEXT_SAMPLES, stop * _HOP_SAMPLES)
            if samples.any():
                windows = sliding_window_view(samples, _CONTEXT_SAMPLES + _HOP_SAMPLES)
                probabilities, *state = self._session(windows[::_HOP_SAMPLES], *state)
                frame_probabilities[start:stop] = probabilities.ravel()
        timestep_count = -(-sample_count // SAMPLES_PER_TIMESTEP)
        timestep_centers = (np.arange(timestep_count) + 0.5) * SAMPLES_PER_TIMESTEP
        frame_centers = (np.arange(len(frame_probabilities)) + 0.5) * _HOP_SAMPLES
        return np.interp(timestep_centers, frame_centers, frame_probabilities)


def _binarize_probabilities(probabilities: np.ndarray, config: VoiceActivityConfig) -> np.ndarray:
    is_speech = np.zeros(len(probabilities), bool)
    for start, stop in find_runs(probabilities > config.offset_threshold):
        is_speech[start:stop] = probabilities[start:stop].max() > config.onset_threshold
    return fill_gaps(dilate_mask(is_speech, config.padding_timesteps), config.max_pause_timesteps)
