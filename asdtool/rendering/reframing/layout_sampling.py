"""Selection and decoding of the few frames in which each view's layout is detected."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from asdtool.media.frame_sampling import FrameSampler
from asdtool.rendering.reframing.layout import FrameLayout, SampledFrame
from asdtool.result import Result

_MAX_SAMPLE_SIDE_PIXELS = 960  # the divider of a 1080p gallery is still visible at this size
_SAMPLES_PER_VIEW = 3
_MAX_SAMPLE_DISTANCE_SECONDS = 10  # a video call can rearrange its tiles without a cut
_TRANSITION_SECONDS = 0.5  # skipped at the start of a shot, which may fade in


def detect_layouts(result: Result, views: Sequence[tuple[range, range]]) -> Iterator[FrameLayout]:
    """Yield the layout of each view. A frame is kept in memory only while a later view needs it.

    Args:
        result: The result whose source to read.
        views: The frame range of each view and the frame range of its shot, in time order.
    """
    source, sampler = result.source, FrameSampler(result)
    scale = min(_MAX_SAMPLE_SIDE_PIXELS / max(source.width, source.height), 1)
    sample_size = max(round(source.width * scale), 1), max(round(source.height * scale), 1)
    indices_by_view = [
        _select_sample_indices(view_range, shot_range, sampler.keyframe_indices, result.frame_times)
        for view_range, shot_range in views
    ]
    use_counts = Counter(index for indices in indices_by_view for index in indices)
    decoded_frames = sampler.decode_frames(list(use_counts))
    samples: dict[int, SampledFrame] = {}
    for indices in indices_by_view:
        while not samples.keys() >= set(indices) and (decoded := next(decoded_frames, None)):
            index, frame = decoded
            samples[index] = SampledFrame(frame.to_bgr(sample_size))
        view_samples = [samples[index] for index in indices if index in samples]
        yield FrameLayout(view_samples, source.width, source.height)
        use_counts.subtract(indices)
        samples = {index: sample for index, sample in samples.items() if use_counts[index]}


def _select_sample_indices(
    view_range: range, shot_range: range, keyframe_indices: np.ndarray, times: np.ndarray
) -> list[int]:
    """Return the indices into `times` of the frames to sample for one view.

    Keyframes are the cheapest to decode, so those in the view are preferred, and then those near
    it. The fallback is a frame early in the shot, which probably follows a keyframe closely.
    """
    first_stable = int(times.searchsorted(times[shot_range.start] + _TRANSITION_SECONDS))
    first_stable = min(first_stable, shot_range[len(shot_range) // 2])
    margins = [-_MAX_SAMPLE_DISTANCE_SECONDS, _MAX_SAMPLE_DISTANCE_SECONDS]
    nearby_start, nearby_stop = times.searchsorted(times[[view_range[0], view_range[-1]]] + margins)
    for start, stop in ((view_range.start, view_range.stop), (nearby_start, nearby_stop)):
        bounds = [max(start, first_stable), min(stop, shot_range.stop)]
        candidates = keyframe_indices[slice(*keyframe_indices.searchsorted(bounds))]
        if len(candidates):
            midpoints = np.linspace(0, len(candidates), 2 * _SAMPLES_PER_VIEW + 1)[1::2]
            return np.unique(candidates[midpoints.astype(int)]).tolist()
    return [first_stable if first_stable >= nearby_start else view_range.start]
