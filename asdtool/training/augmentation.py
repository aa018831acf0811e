"""Image and audio augmentations that preserve who is speaking.

`crops` is a window of greyscale crops with shape (timesteps, side, side), unless stated otherwise.
`detector_offsets` is (timesteps, 3): the x and y shift, in crop sides, and the log scale that lead
from each crop to a second face detector's crop.

The order of the random draws is part of a run's reproducibility, and so of resuming it.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from scipy.signal import fftconvolve, lfilter

from asdtool.asd.crops import resize_crops
from asdtool.models.metadata import CROP_SIZE
from asdtool.timebase import SAMPLE_RATE
from asdtool.training.examples import CachedExample
from asdtool.training.sampling import Window, read_window_samples

_UNIT_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]], np.float32)
_SECOND_DETECTOR_PROBABILITY = 0.6


class SpeedPerturbedWindow:
    """A `window` of a cached example played at a random speed, which also changes the pitch.

    Attributes:
        timesteps: (window.length,) indices into the example.
    """

    def __init__(self, window: Window, rng: np.random.Generator) -> None:
        assert isinstance(window.example, CachedExample)
        self._example, self._length = window.example, window.length
        example_length = len(self._example.targets)
        self._speed = min(float(np.exp(rng.uniform(-0.2, 0.2))), example_length / window.length)
        self._start = min(window.start, example_length - window.length * self._speed)
        positions = self._start + np.arange(window.length) * self._speed
        self.timesteps = positions.round().astype(int).clip(0, example_length - 1)

    @property
    def targets(self) -> np.ndarray:
        """(timesteps,) targets of the example."""
        return self._example.targets[self.timesteps]

    @property
    def teacher_embeddings(self) -> np.ndarray:
        """(timesteps, dimensions) lip embeddings of the teacher."""
        return self._example.load_array("embeddings")[self.timesteps]

    def read_augmented_crops(
        self, side: int, rng: np.random.Generator, is_strong: bool = True
    ) -> np.ndarray:
        """Return (timesteps, side, side) crops with strong or light augmentation."""
        detector_offsets = self._example.load_array("moves")[self.timesteps].astype(np.float32)
        augment_crops = _augment_crops_strongly if is_strong else _augment_crops_lightly
        return augment_crops(self._example.read_crops(self.timesteps), detector_offsets, side, rng)

    def read_samples(self, margin_timesteps: int = 0) -> np.ndarray:
        """Return the resampled audio, extended by `margin_timesteps` on each side."""
        start = self._start - margin_timesteps * self._speed
        length = self._length + 2 * margin_timesteps
        return read_window_samples(self._example, start, length, self._speed)


def apply_lr_asd_augmentation(crops: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply one of the LR-ASD paper's transforms to `crops`, each with equal probability.

    They are: none, a horizontal flip, a crop to 70-100% of the side, and a rotation of up to 15°.
    """
    match rng.integers(4):
        case 1:
            return crops[:, :, ::-1]
        case 2:
            scale = rng.uniform(0.7, 1)
            return _warp_crops(
                crops, _UNIT_SQUARE * scale + rng.uniform(-0.5, 0.5, 2) * (1 - scale)
            )
        case 3:
            return _warp_crops(crops, _UNIT_SQUARE @ _build_rotation_matrix(rng.uniform(-15, 15)))
    return crops


def apply_random_homography(crops: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Warp greyscale or colour `crops` by one homography that simulates another camera position."""
    return _warp_crops(crops, _UNIT_SQUARE + rng.normal(0, 0.07, (4, 2)), crops.shape[1])


def _augment_crops_strongly(
    crops: np.ndarray, detector_offsets: np.ndarray, side: int, rng: np.random.Generator
) -> np.ndarray:
    """Simulate another face detector, camera and lighting."""
    detector_offsets = detector_offsets * (rng.random() < _SECOND_DETECTOR_PROBABILITY)
    crops = resize_crops(_apply_geometric_jitter(crops, detector_offsets, rng), side)
    if rng.random() < 0.4:
        crops = _reduce_resolution(crops, rng)
    if rng.random() < 0.12:  # simulate a low frame rate
        hold_timesteps = rng.uniform(1.2, 2.2)
        crops = crops[(np.arange(len(crops)) // hold_timesteps * hold_timesteps).astype(int)]
    return _apply_photometric_jitter(crops, rng)


def _augment_crops_lightly(
    crops: np.ndarray, detector_offsets: np.ndarray, side: int, rng: np.random.Generator
) -> np.ndarray:
    """Apply a small shift and zoom, a random flip, and at random the second detector's framing."""
    corners = _UNIT_SQUARE * np.exp(rng.normal(0, 0.06)) + rng.normal(0, 0.03, 2)
    corners[:, 0] *= rng.choice([-1, 1])
    offsets = detector_offsets * (rng.random() < _SECOND_DETECTOR_PROBABILITY)
    corners = corners * np.exp(offsets[:, 2, None, None]) + offsets[:, None, :2]
    return resize_crops(_warp_crops(crops, corners), side)


def _apply_geometric_jitter(
    crops: np.ndarray, detector_offsets: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    corners = (_UNIT_SQUARE + rng.normal(0, 0.04, (4, 2))) @ _build_rotation_matrix(
        rng.normal(0, 9)
    )
    corners = corners * np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.05, 2)) + rng.normal(0, 0.04, 2)
    corners[:, 0] *= rng.choice([-1, 1])
    # Piecewise linear drift simulates head motion that the tracked box does not follow exactly.
    knots = np.linspace(0, len(crops), len(crops) // int(rng.integers(3, 12)) + 2)
    drift = rng.normal(0, rng.choice([0.002, 0.008, 0.025], p=[0.45, 0.4, 0.15]), (4, len(knots)))
    x, y, log_scales, angles = (np.interp(np.arange(len(crops)), knots, row) for row in drift)
    shifts = detector_offsets[:, :2] + np.column_stack([x, y])
    scales = np.exp(detector_offsets[:, 2] + log_scales)
    rotated_corners = np.stack([corners @ _build_rotation_matrix(90 * angle) for angle in angles])
    return _warp_crops(crops, rotated_corners * scales[:, None, None] + shifts[:, None])


def _build_rotation_matrix(degrees: float) -> np.ndarray:
    return cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]


def _warp_crops(crops: np.ndarray, corners: np.ndarray, side: int = CROP_SIZE) -> np.ndarray:
    """Map a quadrilateral of each crop to a square of `side` pixels.

    `corners` is (4, 2) or (timesteps, 4, 2), in units of `side` from the centre of the crop.
    """
    target = _UNIT_SQUARE * side + (side - 1) / 2
    sources = np.broadcast_to(corners, (len(crops), 4, 2)) * side + (crops.shape[1] - 1) / 2
    return np.stack(
        [
            cv2.warpPerspective(
                crop,
                cv2.getPerspectiveTransform(source.astype(np.float32), target),
                (side, side),
                borderMode=cv2.BORDER_REPLICATE,
            )
            for crop, source in zip(crops, sources, strict=True)
        ]
    )


def _reduce_resolution(crops: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Downscale and upscale `crops`, to simulate a small or defocused face."""
    side = crops.shape[1]
    downscaled = resize_crops(crops, max(8, int(side * rng.uniform(0.3, 0.8))))
    return np.stack([cv2.resize(crop, (side, side)) for crop in downscaled])


def _apply_photometric_jitter(crops: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply random gamma, shading, occlusion, gain, flicker and noise. Returns float32 crops."""
    timestep_count, side = crops.shape[:2]
    gamma = np.float32(np.exp(rng.normal(0, 0.35)))
    gamma_table = (np.arange(256, dtype=np.float32) / 255) ** gamma
    shading = np.exp(rng.normal(0, rng.choice([0.05, 0.3]), (4, 4))).astype(np.float32)
    pixels = gamma_table[crops] * cv2.resize(shading, (side, side), interpolation=cv2.INTER_CUBIC)
    if rng.random() < 0.25:
        _draw_occluder(pixels, rng)
    gain = rng.uniform(0.15, 0.6) if rng.random() < 0.25 else rng.uniform(0.7, 1.3)
    flicker = 1 + rng.normal(0, 0.04 * rng.random() ** 4, (timestep_count, 1, 1)).astype(np.float32)
    pixels = pixels * flicker * np.float32(255 * gain) + np.float32(rng.uniform(-8, 20))
    if rng.random() < 0.5:
        pixels += (rng.random(pixels.shape, np.float32) - 0.5) * np.float32(12 * rng.random())
    return pixels.clip(0, 255).round()


def _draw_occluder(pixels: np.ndarray, rng: np.random.Generator) -> None:
    """Draw in place a static or moving ellipse that simulates a hand, microphone or caption."""
    side = pixels.shape[1]
    semi_axes = (rng.uniform(0.06, 0.25, 2) * side).astype(int).tolist()
    start = rng.uniform(0, side, 2)
    centers = np.linspace(start, start + rng.normal(0, side * rng.choice([0, 0.5]), 2), len(pixels))
    intensity, degrees = rng.random(), rng.uniform(0, 180)
    for image, center in zip(pixels, centers.astype(int).tolist(), strict=True):
        cv2.ellipse(image, center, semi_axes, degrees, 0, 360, (intensity,), -1)


def mix_at_snr(samples: np.ndarray, interference: np.ndarray, snr_decibels: float) -> np.ndarray:
    """Add `interference` to `samples`, scaled to a power that is `snr_decibels` lower."""
    rms_ratio = np.sqrt(np.mean(samples**2) / max(np.mean(interference**2), 1e-10))
    return samples + interference * rms_ratio * 10 ** (-snr_decibels / 20)


def generate_noise(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_count` samples of unit-variance noise, between white and nearly brown."""
    noise = lfilter([1], [1, -rng.uniform(0, 0.98)], rng.standard_normal(sample_count))
    return noise / noise.std()


def sample_speech(
    examples: Sequence[CachedExample], timestep_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `timestep_count` timesteps of audio around a random speaking moment in `examples`."""
    example = examples[int(rng.integers(len(examples)))]
    center = np.argmax(example.targets * rng.random(len(example.targets)))
    return read_window_samples(example, max(0, int(center) - timestep_count // 2), timestep_count)


def augment_audio(
    samples: np.ndarray, sample_interference: Callable[[], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Apply random interfering speech, reverberation, noise, microphone response and gain.

    `sample_interference` returns speech with the same length as `samples`.
    """
    if rng.random() < 0.25:
        samples = mix_at_snr(samples, sample_interference(), rng.uniform(0, 15))
    if rng.random() < 0.3:
        envelope = np.exp(-np.arange(SAMPLE_RATE // 4) / (SAMPLE_RATE * rng.uniform(0.02, 0.1)))
        impulse_response = rng.standard_normal(len(envelope)) * envelope
        reverberation = fftconvolve(samples, impulse_response)[: len(samples)]
        samples = mix_at_snr(samples, reverberation, rng.uniform(0, 15))
    if rng.random() < 0.5:
        samples = mix_at_snr(samples, generate_noise(len(samples), rng), rng.uniform(3, 35))
    microphone_taps = np.append(1, rng.normal(0, 0.4, 6) / np.arange(1, 7))
    samples = lfilter(microphone_taps / np.linalg.norm(microphone_taps), [1], samples)
    return samples * 10 ** (rng.uniform(-12, 6) / 20) + 2e-5 * rng.standard_normal(len(samples))
