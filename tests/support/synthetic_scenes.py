"""Results with known faces for a synthetic video, and PyAV-only inspection of rendered videos."""

from dataclasses import dataclass
from itertools import pairwise

import av
import numpy as np

from asdtool.config import Settings, to_stored_settings
from asdtool.media.video_decoding import VideoReader
from asdtool.result import Result, Shot, Source, SyncOffsets, Track
from asdtool.timeline.turns import compute_turns
from asdtool.utils.files import compute_fingerprint


@dataclass
class SyntheticFace:
    """The specification of one track.

    Attributes:
        person: The person's name.
        box: One box for all frames, or one box per frame.
        speaking: The (start, end) seconds in which the score is `score`. Elsewhere it is 0.1.
        frames: The source frame indices. None: all analysed frames.
        score: The score while speaking.
        offset: The track's audio-video offset, in seconds.
        confidence: The track's sync confidence.
    """

    person: str
    box: object
    speaking: tuple = ()
    frames: range | None = None
    score: float = 0.9
    offset: float | None = None
    confidence: float | None = None


def make_result(video, *faces, cuts=(), offset=None, **settings):
    """Return a result for the file `video` with one track per face, without running a model.

    Args:
        video: The path of the video, which supplies the frame times and size.
        *faces: `SyntheticFace` objects.
        cuts: The source frame indices at which a new shot starts.
        offset: The video's audio-video offset, in seconds.
        **settings: Fields of `Settings`.
    """
    settings = Settings(**settings)
    with VideoReader(video) as reader:
        decoded = [
            (frame.index, frame.time_seconds, frame.display)
            for frame in reader.read_frames(settings.start, settings.end)
        ]
    first_frame, _, display = decoded[0]
    times = np.array([time for _, time, _ in decoded])
    frame_rate = round((len(times) - 1) / (times[-1] - times[0]), 3) if len(times) > 1 else 25.0
    shot_boundaries = [first_frame, *cuts, first_frame + len(times)]
    tracks = []
    for track_id, face in enumerate(faces):
        frames = face.frames or range(first_frame, shot_boundaries[-1])
        track_times, scores = times[np.array(frames) - first_frame], np.full(len(frames), 0.1)
        for start, end in face.speaking:
            scores[(start <= track_times) & (track_times < end)] = face.score
        tracks.append(
            Track(
                id=track_id,
                shot=int(np.searchsorted(cuts, frames.start, side="right")),
                person=face.person,
                first_frame=frames.start,
                boxes=np.broadcast_to(face.box, (len(frames), 4)).astype(float),
                scores=scores,
                sync_confidence=face.confidence,
                offset_seconds=face.offset,
            )
        )
    source = Source(
        path=video,
        fingerprint=compute_fingerprint(video),
        width=display.width,
        height=display.height,
        frame_rate=frame_rate,
        start=float(times[0]),
        end=round(times[-1] + 1 / frame_rate, 6),
        has_audio=True,
        damage=reader.decode_error,
    )
    return compute_turns(
        Result(
            source,
            models={"scorer": "mini"},
            settings=to_stored_settings(settings),
            first_frame=first_frame,
            frame_times=times,
            shots=[Shot(start, stop - start) for start, stop in pairwise(shot_boundaries)],
            speech=[],
            tracks=tracks,
            sync=SyncOffsets(offset),
        )
    )


def make_gray_frames(count, width=320, height=180, level=110):
    """Return `count` references to one uniform BGR image."""
    return [np.full((height, width, 3), level, np.uint8)] * count


def decode_video(path):
    """Return the (frames,) times and the (frames, height, width, 3) int16 BGR images."""
    times, images = [], []
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            times.append(frame.time)
            images.append(frame.to_ndarray(format="bgr24", threads=1))
    return np.array(times), np.array(images, np.int16)


def read_frame_numbers(images):
    """Decode the binary number in the bottom rows of each image of `make_numbered_images`."""
    width = images.shape[2]
    bits = images[:, -2, width // 16 :: width // 8, 1] > 125
    return (bits @ (1 << np.arange(8))).tolist()


def detect_beeps(path, channel=0):
    """Return a flat list of the start and end of each beep in `channel`, in the file's seconds."""
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[channel] for frame in frames])
    loud_times = frames[0].time + np.flatnonzero(abs(samples) > 0.04) / frames[0].sample_rate
    if not len(loud_times):
        return []
    beeps = np.split(loud_times, np.flatnonzero(np.diff(loud_times) > 0.05) + 1)
    return [float(edge) for beep in beeps for edge in beep[[0, -1]]]


def find_color_box(image, color, tolerance=70):
    """Return the box around all pixels within `tolerance` of `color`, or None if there are none."""
    rows, columns = np.nonzero(abs(image - np.array(color)).max(axis=-1) < tolerance)
    return (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) if len(rows) else None
