"""The video of a simulated conversation: one camera for each person, and views that tile them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.training.fusion.scheduling import Utterance
from asdtool.training.fusion.sources import FRAME_SIZE, SourceClip
from asdtool.utils.arrays import compute_moving_average, find_runs

UNIDENTIFIED = -1  # the person of a face that is only known to be silent
_MIN_PAUSE_TIMESTEPS = 4
_MIN_SCALE = 0.19  # a talker's face is then 24 pixels high
_OCCLUSION_PROBABILITY = 0.12


class FaceLabel(NamedTuple):
    """One face in one frame. `person` is an index of the cameras, or `UNIDENTIFIED`."""

    timestep: int
    box_xyxy: np.ndarray
    person: int
    is_mouth_hidden: bool


class Camera:
    """Shows one person throughout a conversation, with random defects.

    Args:
        clip: The person's footage, if there are no `utterances`. It is played muted.
        utterances: The person's utterances. Between them, a pause of the nearest one is looped.
        timestep_count: The length of the conversation.
        rng: The source of randomness.
    """

    def __init__(
        self,
        clip: SourceClip,
        utterances: Sequence[Utterance],
        timestep_count: int,
        rng: np.random.Generator,
    ) -> None:
        timesteps = np.arange(timestep_count)
        self._clips = [clip] * timestep_count
        self._indices = _reflect(timesteps + rng.integers(len(clip)), range(len(clip)))
        for utterance in utterances:
            start = 0 if utterance is utterances[0] else utterance.start
            self._clips[start:] = [utterance.clip] * (timestep_count - start)
            self._indices[start:] = _loop_pause(utterance.clip, timestep_count - start, rng)
            self._indices[utterance.start : utterance.stop] = utterance.source
        self._images = {clip: clip.load_images() for clip in set(self._clips)}
        self.is_scene = clip.face_embedding is None
        # A low frame rate repeats frames, and a delay misaligns them with the audio.
        stride, delay = 1 + (rng.random() < 0.08), rng.choice([-1, 0, 1], p=[0.1, 0.8, 0.1])
        self._timesteps = (timesteps // stride * stride + delay).clip(0, timestep_count - 1)
        self._mirror_sign = rng.choice([-1, 1])
        self._blur_pixels = int(rng.choice([1, 3, 5], p=[0.8, 0.12, 0.08]))
        is_distant = not self.is_scene and rng.random() < 0.14
        self._zoom = rng.uniform(0.25, 0.5) if is_distant else 1
        self._blur_pixels += 2 * bool(is_distant)  # against aliasing
        noise = rng.normal(size=(timestep_count, 2))
        self._sway = compute_moving_average(compute_moving_average(noise, 12), 4) * rng.uniform(
            0, 25
        )
        self._is_occluded = np.zeros(timestep_count, bool)
        if utterances and not self.is_scene and rng.random() < _OCCLUSION_PROBABILITY:
            start = int(rng.integers(timestep_count) * (rng.random() < 0.4))
            self._is_occluded[start:][: rng.integers(TIMESTEPS_PER_SECOND, 3 * timestep_count)] = (
                True
            )
        self._occluder_axes = rng.uniform([0.22, 0.17], [0.48, 0.3])  # relative to the face
        self._occluder_color = (rng.uniform(15, 240) * rng.uniform(0.75, 1, 3)).tolist()

    def draw_frame(self, timestep: int, cell: np.ndarray, zoom: float) -> tuple[np.ndarray, bool]:
        """Draw into the (height, width, 3) `cell`.

        Returns:
            The (faces, 4) boxes in `cell`, as in `SourceClip.boxes`, and whether the first face's
            mouth is hidden.
        """
        source_timestep = self._timesteps[timestep]
        clip, index = self._clips[source_timestep], self._indices[source_timestep]
        image, boxes = self._images[clip][index], clip.boxes[index]
        if is_occluded := bool(self._is_occluded[timestep]):
            image, face_size = image.copy(), boxes[0, 2:] - boxes[0, :2]
            center, axes = boxes[0, :2] + face_size * [0.5, 0.78], face_size * self._occluder_axes
            cv2.ellipse(image, (center.tolist(), (2 * axes).tolist(), 0), self._occluder_color, -1)
        image = cv2.blur(image, (self._blur_pixels, self._blur_pixels))
        image_size, cell_size = np.array(image.shape[1::-1]), np.array(cell.shape[1::-1])
        scale = max(zoom * self._zoom * (cell_size / image_size).min(), _MIN_SCALE)
        scales = scale * np.array([self._mirror_sign, 1])
        shift = (cell_size - scales * image_size) / 2 + self._sway[timestep] * (not self.is_scene)
        matrix = np.column_stack([np.diag(scales), shift])
        cell[:] = cv2.warpAffine(image, matrix, cell_size.tolist(), borderValue=(60, 60, 60))
        corners = boxes.reshape(-1, 2, 2) * scales + shift
        return np.sort(corners, axis=1).reshape(-1, 4), is_occluded


def _loop_pause(clip: SourceClip, length: int, rng: np.random.Generator) -> np.ndarray:
    """Return (length,) indices that play a pause of `clip` back and forth, slowly if short."""
    pauses = [range(*run) for run in find_runs(~clip.is_speech)]
    pause = max(pauses, key=len, default=range(0))
    if len(pause) < _MIN_PAUSE_TIMESTEPS:
        levels = np.convolve(clip.samples.std(axis=1), np.ones(_MIN_PAUSE_TIMESTEPS), "valid")
        pause = range(levels.argmin(), levels.argmin() + _MIN_PAUSE_TIMESTEPS)
    speed = min(len(pause) / TIMESTEPS_PER_SECOND * rng.uniform(0.5, 2), 1)
    return _reflect((np.arange(length) * speed).astype(int), pause)


def _reflect(steps: np.ndarray, indices: range) -> np.ndarray:
    last = len(indices) - 1
    return indices.start + np.abs(steps % (2 * last) - last)


def render_frames(
    cameras: Sequence[Camera],
    views: Sequence[Sequence[int]],
    shown_views: np.ndarray,
    labels: list[FaceLabel],
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Yield the BGR frames of a conversation, and append their faces to `labels`.

    Args:
        cameras: One for each person.
        views: For each view, the cameras that it tiles. A view without any is blank.
        shown_views: The (timesteps,) index of the view that is shown.
        labels: Receives the faces.
        rng: The source of randomness.
    """
    (width, height), zoom = FRAME_SIZE, 1.0
    for timestep, view_index in enumerate(shown_views):
        people = views[view_index]
        if not timestep or view_index != shown_views[timestep - 1]:
            is_scene = any(cameras[person].is_scene for person in people)
            zoom = 1 if is_scene else rng.uniform(0.5 if len(people) < 3 else 0.9, 1.4)
        frame = np.full((height, width, 3), 30, np.uint8)
        row_count = 1 + (len(people) > 3)
        column_count = max(math.ceil(len(people) / row_count), 1)
        cell_size = np.array([width // column_count, height // row_count])
        for cell_index, person in enumerate(people):
            x, y = corner = cell_size * divmod(cell_index, column_count)[::-1]
            cell = frame[y : y + cell_size[1], x : x + cell_size[0]]
            boxes, is_hidden = cameras[person].draw_frame(timestep, cell, zoom)
            for slot in np.flatnonzero(np.isfinite(boxes[:, 0])):
                identity = (UNIDENTIFIED, False) if slot else (person, is_hidden)
                labels.append(FaceLabel(timestep, boxes[slot] + np.tile(corner, 2), *identity))
        yield frame
