"""The smoothed roll of a tracked face, which its greyscale crops undo."""

import math

import numpy as np

from asdtool.vision.alignment import estimate_roll_degrees, estimate_yaw_degrees
from asdtool.vision.config import RollConfig
from asdtool.vision.detections import Detection
from asdtool.vision.orientation import OrientedDetector
from asdtool.vision.resampling import ResampledFrame


class RollEstimator:
    """Measures the roll of one face at intervals, and interpolates between the measurements."""

    def __init__(self, detector: OrientedDetector, config: RollConfig) -> None:
        self._detector = detector
        self._config = config
        self._orientation_degrees = 90.0 * detector.quarter_turns
        self._timesteps: list[int] = []
        self._corrections: list[float] = []
        self._previous_raw_correction: float | None = None

    def add_face(self, step: ResampledFrame, face: Detection) -> None:
        """Measure the roll of `face` if that is due. The timesteps must increase between calls."""
        config, previous = self._config, self._previous_raw_correction
        interval = (
            config.rolled_interval_timesteps if previous else config.upright_interval_timesteps
        )
        if self._timesteps and step.timestep < self._timesteps[-1] + interval:
            return
        raw_correction = self._measure_correction(step, face)
        if raw_correction is None:
            raw_correction = previous or 0.0
        # The median with zero keeps only the roll on which two consecutive measurements agree.
        correction = (
            raw_correction if previous is None else sorted((0, previous, raw_correction))[1]
        )
        self._previous_raw_correction = raw_correction
        # Older measurements precede every frame that the tracker still buffers.
        self._timesteps = [*self._timesteps[-3:], step.timestep]
        self._corrections = [*self._corrections[-3:], correction]

    def interpolate_roll(self, timestep: int) -> float:
        """Return the clockwise degrees to undo at `timestep`: exactly 0 for an upright face."""
        if not any(self._corrections):
            return self._orientation_degrees
        correction = float(np.interp(timestep, self._timesteps, self._corrections))
        return self._orientation_degrees + correction

    def _measure_correction(self, step: ResampledFrame, face: Detection) -> float | None:
        """Return None if the face is not verified, for example because it is occluded."""
        config = self._config
        if not abs(estimate_yaw_degrees(face.landmarks)) < config.yaw_degrees[1]:
            return 0.0
        for verified in self._detector.verify_boxes(step.frame, face.box_xyxy[None]):
            absolute_roll = float(estimate_roll_degrees(verified.landmarks))
            roll = math.remainder(absolute_roll - self._orientation_degrees, 360)
            yaw = estimate_yaw_degrees(verified.landmarks)
            roll_factor = np.interp(abs(roll), config.roll_degrees, (0, 1))
            return float(roll * roll_factor * np.interp(abs(yaw), config.yaw_degrees, (1, 0)))
        return None
