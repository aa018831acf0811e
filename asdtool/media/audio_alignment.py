"""Alignment of external audio with a video's own audio, by cross-correlating onset envelopes."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from asdtool.errors import InputError
from asdtool.media.waveform import Waveform, read_waveform
from asdtool.timebase import SAMPLE_RATE
from asdtool.utils.temporary_store import TemporaryStore

_WINDOW_SAMPLES = 80
_WINDOWS_PER_SECOND = SAMPLE_RATE / _WINDOW_SAMPLES
_ONSET_LAG_WINDOWS = 4
_NOISE_FLOOR_FRACTION = 0.03  # of the mean level
_MIN_OVERLAP_SECONDS = 2.0
_PEAK_RADIUS_SECONDS = 0.5  # wide enough for two clocks that drift for hours
_MIN_PEAK_SCORE = 11.0  # unrelated speech reached 10.6 in 357 trials; a noisy room gave 14 or more
_MIN_PEAK_RATIO = 2.0  # of the peak to the highest score outside its radius


def estimate_recorder_shift(audio_path: Path, video_path: Path) -> float:
    """Return the seconds to add to the times of `audio_path`, estimated from both whole files.

    The result is zero if either file has no readable audio, or if they do not clearly match.
    """
    with TemporaryStore() as store, suppress(InputError):
        external, camera = read_waveform(audio_path, store), read_waveform(video_path, store)
        return (external and camera and estimate_waveform_shift(external, camera)) or 0.0
    return 0.0


def estimate_waveform_shift(external: Waveform, camera: Waveform) -> float | None:
    """Return the seconds to add to the times of `external`, or None without a clear match."""
    camera_onsets, external_onsets = _compute_onsets(camera), _compute_onsets(external)
    camera_length, external_length = len(camera_onsets), len(external_onsets)
    min_overlap = _MIN_OVERLAP_SECONDS * _WINDOWS_PER_SECOND
    if min(camera_length, external_length) < min_overlap:
        return None
    fft_size = 1 << (camera_length + external_length).bit_length()
    correlation = np.fft.irfft(
        np.fft.rfft(camera_onsets, fft_size) * np.fft.rfft(external_onsets, fft_size).conj()
    )
    shifts = np.arange(1 - external_length, camera_length)
    overlaps = np.minimum(camera_length, shifts + external_length) - np.maximum(shifts, 0)
    # Normalized so that unrelated signals score about 1, whatever the length of the overlap.
    noise_scale = np.sqrt(overlaps) * camera_onsets.std() * external_onsets.std()
    scores = np.where(overlaps >= min_overlap, correlation[shifts] / noise_scale, 0)
    peak = scores.argmax()
    is_sidelobe = np.abs(shifts - shifts[peak]) > _PEAK_RADIUS_SECONDS * _WINDOWS_PER_SECOND
    is_match = scores[peak] > max(_MIN_PEAK_SCORE, _MIN_PEAK_RATIO * scores[is_sidelobe].max())
    return float(shifts[peak] / _WINDOWS_PER_SECOND) if is_match else None


def _compute_onsets(waveform: Waveform) -> np.ndarray:
    """Return the zero-mean rise in log level per window, or an empty array if it is constant.

    Onsets, unlike levels, are similar at every microphone in a room.
    """
    levels = waveform.compute_rms_levels(_WINDOW_SAMPLES)
    if len(levels) <= _ONSET_LAG_WINDOWS or not levels.any():
        return levels[:0]
    log_levels = np.log(levels + _NOISE_FLOOR_FRACTION * levels.mean())
    onsets = (log_levels[_ONSET_LAG_WINDOWS:] - log_levels[:-_ONSET_LAG_WINDOWS]).clip(0, 1)
    return onsets - onsets.mean() if onsets.std() else onsets[:0]
