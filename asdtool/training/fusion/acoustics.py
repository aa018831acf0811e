"""The audio of a simulated conversation: its mix, room, background and channel."""

from collections.abc import Sequence

import numpy as np
from scipy import signal

from asdtool.timebase import SAMPLE_RATE, SAMPLES_PER_TIMESTEP
from asdtool.training.fusion.scheduling import Utterance
from asdtool.training.fusion.sources import SPEECH_LEVEL, SourceClip

_BABBLE_VOICE_COUNTS = (4, 10)
_FADE_SAMPLES = 80


def render_audio(
    utterances: Sequence[Utterance],
    timestep_count: int,
    babble_clips: Sequence[SourceClip],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the (samples,) mix of `utterances`, in a random room, background and channel."""
    mix = np.zeros(timestep_count * SAMPLES_PER_TIMESTEP)
    gains = _to_gain(rng.uniform(-5, 3, 1 + max(utterance.speaker for utterance in utterances)))
    for utterance in utterances:
        samples = utterance.clip.samples[utterance.source].ravel()
        fade = signal.windows.tukey(len(samples), 2 * _FADE_SAMPLES / len(samples))
        gain = gains[utterance.speaker] * (rng.uniform(0.5, 1) if utterance.is_backchannel else 1)
        mix[utterance.start * SAMPLES_PER_TIMESTEP :][: len(samples)] += gain * fade * samples
    match rng.choice(["none", "babble", "music"], p=[0.67, 0.17, 0.16]):
        case "babble":
            mix += _scale_to_snr(_render_babble(len(mix), babble_clips, rng), rng.uniform(1, 18))
        case "music":
            mix += _scale_to_snr(_render_music(len(mix), rng), rng.uniform(0, 20))
    if rng.random() < 0.4:
        tail_length = round(rng.uniform(0.2, 0.7) * SAMPLE_RATE)  # the reverberation time
        tail = rng.normal(size=tail_length) * np.logspace(0, -3, tail_length)
        reverberation = signal.fftconvolve(mix, tail / np.linalg.norm(tail))[: len(mix)]
        mix += rng.uniform(0.2, 0.8) * reverberation
    noise = signal.lfilter([1], [1, -rng.uniform(0.5, 0.99)], rng.normal(size=len(mix)))
    mix += _scale_to_snr(noise, rng.uniform(15, 50))
    if rng.random() < 0.25:
        band_hertz = rng.uniform(100, 350), rng.uniform(3000, 4500)
        mix = signal.sosfilt(
            signal.butter(4, band_hertz, "band", fs=SAMPLE_RATE, output="sos"), mix
        )
    return mix.astype(np.float32)


def _render_babble(
    length: int, clips: Sequence[SourceClip], rng: np.random.Generator
) -> np.ndarray:
    """Sum several voices, each reversed so that none is an intelligible speaker."""
    indices = rng.integers(len(clips), size=rng.integers(*_BABBLE_VOICE_COUNTS))
    return np.sum([np.resize(clips[index].samples.ravel()[::-1], length) for index in indices], 0)


def _render_music(length: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize a sequence of decaying, harmonic chords."""
    times = np.arange(round(rng.uniform(0.2, 0.9) * SAMPLE_RATE)) / SAMPLE_RATE
    envelope, harmonics = np.exp(-rng.uniform(1, 6) * times), np.arange(1, 5)
    chords = []
    for _ in range(8):
        frequencies = np.outer(110 * 2 ** (rng.integers(30, size=3) / 12), harmonics)
        tones = np.sin(2 * np.pi * frequencies[..., None] * times) / harmonics[:, None]
        chords.append(envelope * tones.sum(axis=(0, 1)))
    return np.resize(chords, length)


def _scale_to_snr(background: np.ndarray, snr_decibels: float) -> np.ndarray:
    return background * SPEECH_LEVEL / background.std() / _to_gain(np.array(snr_decibels))


def _to_gain(decibels: np.ndarray) -> np.ndarray:
    return 10 ** (decibels / 20)
