"""Calibrating raw model logits to the log odds that a face is speaking."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asdtool.asd.config import DEFAULT_ASD_CONFIG, CalibrationConfig
from asdtool.models.metadata import Calibration
from asdtool.utils.arrays import compute_moving_average, fit_logistic_regression

# Moving-average radii, in timesteps. They define the features that a stored `Calibration` weights.
_SHORT_RADIUS = 2  # keeps turn boundaries sharp
_LONG_RADIUS = 12  # a window of about one second, for stability
_VISUAL_RADII = (5, 20)  # wider, because the visual head has no temporal state
_SYNC_RADII = (6, 36)


@dataclass(frozen=True, eq=False)
class AsdLogits:
    """One model's raw logits for one track. They are NaN where the model did not run.

    Attributes:
        visual: (timesteps,) visual-only logits.
        audiovisual: (timesteps,) logits of the main head. None without audio.
    """

    visual: np.ndarray
    audiovisual: np.ndarray | None = None


class CalibrationExample(NamedTuple):
    """One labelled track. Every array has shape (timesteps,), and `targets` are from 0 to 1."""

    logits: AsdLogits
    sync_similarity: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def compute_asd_log_odds(
    logits: Sequence[AsdLogits],
    calibrations: Sequence[Calibration],
    sync_similarity: np.ndarray | None = None,
    config: CalibrationConfig = DEFAULT_ASD_CONFIG.calibration,
) -> np.ndarray:
    """Calibrate and combine the logits of a cascade for one track.

    Each timestep takes the last model that ran on it, since that model ran because the first one
    was uncertain.

    Args:
        logits: Each model's logits, in cascade order.
        calibrations: Each model's calibration.
        sync_similarity: (timesteps,) similarity of lips and audio. None: use only visual logits.
        config: The log odds where no model ran.

    Returns:
        (timesteps,) log odds of speaking.
    """
    log_odds = np.full(len(logits[0].visual), config.silent_log_odds)
    for model_logits, calibration in zip(logits, calibrations, strict=True):
        if sync_similarity is None:
            calibrated = _build_visual_features(model_logits) @ calibration.visual
        else:
            features = _build_audiovisual_features(model_logits, sync_similarity)
            calibrated = features @ calibration.audible
        log_odds = np.where(np.isnan(model_logits.visual), log_odds, calibrated)
    return log_odds


def fit_calibration(examples: Sequence[CalibrationExample]) -> Calibration:
    """Fit one model's calibration on the encoded timesteps of `examples` with a positive weight."""
    targets = np.concatenate([example.targets for example in examples])
    weights = np.concatenate([example.weights for example in examples])
    is_encoded = np.isfinite(np.concatenate([example.logits.visual for example in examples]))
    mask = (weights > 0) & is_encoded

    def fit_coefficients(features: list[np.ndarray]) -> tuple[float, ...]:
        coefficients = fit_logistic_regression(
            np.vstack(features)[mask], targets[mask], weights[mask]
        )
        return tuple(coefficients.round(4).tolist())

    return Calibration(
        audible=fit_coefficients(
            [
                _build_audiovisual_features(example.logits, example.sync_similarity)
                for example in examples
            ]
        ),
        visual=fit_coefficients([_build_visual_features(example.logits) for example in examples]),
    )


def _build_visual_features(logits: AsdLogits) -> np.ndarray:
    """Return the (timesteps, 3) features that `Calibration.visual` weights."""
    smoothed_logits = (_smooth_logits(logits.visual, radius) for radius in _VISUAL_RADII)
    return np.column_stack([*smoothed_logits, np.ones(len(logits.visual))])


def _build_audiovisual_features(logits: AsdLogits, sync_similarity: np.ndarray) -> np.ndarray:
    """Return the (timesteps, 6) features that `Calibration.audible` weights."""
    assert logits.audiovisual is not None
    return np.column_stack(
        [
            _smooth_logits(logits.audiovisual, _SHORT_RADIUS),
            _smooth_logits(logits.audiovisual, _LONG_RADIUS),
            _smooth_logits(logits.visual, _LONG_RADIUS),
            *(compute_moving_average(sync_similarity, radius) for radius in _SYNC_RADII),
            np.ones(len(sync_similarity)),
        ]
    )


def _smooth_logits(logits: np.ndarray, radius: int) -> np.ndarray:
    """Return the moving average of `logits`, ignoring NaN."""
    finite_fraction = compute_moving_average(np.isfinite(logits), radius)
    return compute_moving_average(np.nan_to_num(logits), radius) / np.maximum(finite_fraction, 1e-6)
