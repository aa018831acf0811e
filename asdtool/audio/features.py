"""Acoustic features: MFCCs for the ASD and sync models, and filter banks for speaker embedding."""

from functools import cache

import numpy as np
lazy import kaldi_native_fbank

from asdtool.media.waveform import Waveform
from asdtool.models.metadata import FBANK_BIN_COUNT, MFCC_COEFFICIENT_COUNT
from asdtool.timebase import HOP_SAMPLES, SAMPLE_RATE, SAMPLES_PER_TIMESTEP

_WINDOW_SAMPLES = 400
_FFT_SAMPLES = 512
_PRE_EMPHASIS = 0.97
_LIFTER_LENGTH = 22
_MIN_ENERGY = 2.0**-52
INT16_SCALE = 32_768  # the amplitude scale that LR-ASD was trained on

LEFT_CONTEXT_SAMPLES = HOP_SAMPLES  # pre-emphasis depends on the preceding sample
RIGHT_CONTEXT_SAMPLES = _WINDOW_SAMPLES - HOP_SAMPLES  # the last window extends beyond its hop


def compute_mfcc(samples: np.ndarray, window_samples: int, hop_samples: int) -> np.ndarray:
    """Compute MFCCs as in LR-ASD's training: rectangular windows, and log energy in column 0.

    Args:
        samples: (samples,) amplitudes from -1 to 1.
        window_samples: The length of a frame. The last frame is zero-padded.
        hop_samples: The distance between frames.

    Returns:
        (mfcc_frames, MFCC_COEFFICIENT_COUNT) float32 coefficients.
    """
    emphasized = np.append(samples[:1], samples[1:] - _PRE_EMPHASIS * samples[:-1]) * INT16_SCALE
    shortfall = window_samples - len(samples)
    padded = np.pad(emphasized, (0, max(shortfall, shortfall % hop_samples)))
    frames = np.lib.stride_tricks.sliding_window_view(padded, window_samples)[::hop_samples]
    fft_samples = max(window_samples, _FFT_SAMPLES)
    power = np.square(np.abs(np.fft.rfft(frames, fft_samples))) / fft_samples
    mel_filters, dct_matrix = _build_mfcc_matrices(fft_samples)
    mfcc = np.log((power @ mel_filters).clip(_MIN_ENERGY)) @ dct_matrix
    mfcc[:, 0] = np.log(power.sum(axis=1).clip(_MIN_ENERGY))
    return mfcc.astype(np.float32)


@cache
def _build_mfcc_matrices(fft_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (bins, filters) triangular mel filters and the square, liftered DCT matrix."""
    filter_count = MFCC_COEFFICIENT_COUNT
    edges_hz = 700 * (np.geomspace(1, 1 + SAMPLE_RATE / 2 / 700, filter_count + 2) - 1)
    edge_bins = np.floor(edges_hz * (fft_samples + 1) / SAMPLE_RATE)
    bins = range(fft_samples // 2 + 1)
    mel_filters = [
        np.interp(bins, edge_bins[index : index + 3], (0, 1, 0)) for index in range(filter_count)
    ]
    orders = np.arange(filter_count)
    dct = np.cos(np.pi * np.outer(orders + 0.5, orders) / filter_count) * np.sqrt(2 / filter_count)
    lifter = 1 + _LIFTER_LENGTH / 2 * np.sin(np.pi * orders / _LIFTER_LENGTH)
    return np.array(mel_filters, np.float32).T, dct * lifter


def compute_mfcc_block(samples: np.ndarray) -> np.ndarray:
    """Compute the MFCCs of one block, such that consecutive blocks equal a single pass.

    Args:
        samples: The block, preceded by `LEFT_CONTEXT_SAMPLES` and followed by
            `RIGHT_CONTEXT_SAMPLES` of context.

    Returns:
        (mfcc_frames, MFCC_COEFFICIENT_COUNT), one frame per `HOP_SAMPLES` of the block.
    """
    return compute_mfcc(samples, _WINDOW_SAMPLES, HOP_SAMPLES)[1:]


def read_mfcc(waveform: Waveform, start_timestep: int, stop_timestep: int) -> np.ndarray:
    """Return the (mfcc_frames, MFCC_COEFFICIENT_COUNT) MFCCs of a range of `waveform`."""
    start_sample = start_timestep * SAMPLES_PER_TIMESTEP - LEFT_CONTEXT_SAMPLES
    stop_sample = stop_timestep * SAMPLES_PER_TIMESTEP + RIGHT_CONTEXT_SAMPLES
    return compute_mfcc_block(waveform.read(start_sample, stop_sample))


def compute_fbank(samples: np.ndarray) -> np.ndarray:
    """Return (frames, FBANK_BIN_COUNT) Kaldi log mel energies, every 10 ms, of -1..1 `samples`."""
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, FBANK_BIN_COUNT
    extractor = kaldi_native_fbank.OnlineFbank(options)
    extractor.accept_waveform(SAMPLE_RATE, samples.tolist())
    return np.array([extractor.get_frame(index) for index in range(extractor.num_frames_ready)])
