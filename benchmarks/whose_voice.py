"""Evaluate the sync model on composed videos of speakers who are not in its training data.

python benchmarks/whose_voice.py CLIPS_DIRECTORY WORK_DIRECTORY [MODEL]
"""

import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from talkers import SIDE_PIXELS, read_talker, write_cached_video

from asdtool import Annotator
from asdtool.timebase import SAMPLE_RATE, TIMESTEPS_PER_SECOND

TALKER_CLIPS = [
    "labelled/closeups/speaking_0",
    "one-face/marlin-video02",
    "labelled/closeups/speaking_3",
    "one-face/synchformer-00018",
    "labelled/closeups/speaking_2",
    "one-face/moore-animateanyone-4",
    "one-face/visualvoice-noisy_restaurant",
    "one-face/spectre-W040_level_3_happy_029",
]
AUDIO_DELAYS_SECONDS = [(0.1, -0.8), (-0.1, 0.8), (0.3, -0.5), (-0.3, 0.5)]
MIN_DELAY_TEST_TIMESTEPS = 8 * TIMESTEPS_PER_SECOND
HOST_INDEX, GUEST_INDEX = 1, 5


def annotate_video(annotator, work_directory, name, images, samples):
    """Write the video `name`, unless it is cached, and return its result."""
    return annotator.annotate(write_cached_video(work_directory / f"{name}.mp4", images, samples))


def annotate_side_by_side(annotate, name, talkers, samples):
    """Return the result for `talkers` in a row, and their (talkers, frames) speaking mask."""
    images = np.concatenate([talker.images for talker in talkers], axis=2)
    result = annotate(name, images, samples)
    is_speaking = np.zeros((len(talkers), len(images)), bool)
    for track in result.tracks:
        column = int(track.boxes[:, [0, 2]].mean() // SIDE_PIXELS)
        is_speaking[column, track.first_frame : track.end_frame] |= result.speaking(track)
    return result, is_speaking


def delay_samples(samples, delay_seconds):
    """Delay `samples` by a scalar, or by one value per sample."""
    indices = np.arange(len(samples))
    return np.interp(indices - np.round(delay_seconds * SAMPLE_RATE), indices, samples, 0, 0)


def measure_solo_cases(annotate, index, talker, baseline):
    """Yield (metric, value) for one talker with the original, missing and delayed audio."""
    baseline_result, (baseline_mask,) = baseline
    yield "Alone with their own voice: speaking", baseline_mask.mean()
    for name, noise_level in (("silence", 0), ("room noise", 0.003)):
        noise = np.random.default_rng(index).normal(0, noise_level, len(talker.samples))
        _, mask = annotate_side_by_side(annotate, f"{name}{index}", [talker], noise)
        yield f"With {name}: speaking", mask.mean()
    if len(talker) < MIN_DELAY_TEST_TIMESTEPS:
        return
    for delay in AUDIO_DELAYS_SECONDS[index % len(AUDIO_DELAYS_SECONDS)]:
        samples = delay_samples(talker.samples, delay)
        result, mask = annotate_side_by_side(annotate, f"moved{index}{delay:+}", [talker], samples)
        offset, baseline_offset = result.sync.offset_seconds, baseline_result.sync.offset_seconds
        is_correct = offset is not None and abs(offset - (baseline_offset or 0) - delay) <= 0.0801
        yield "Audio shifted: offset within 80 ms", is_correct
        yield "Audio shifted: speech lost", baseline_mask.mean() - mask.mean()


def measure_pair_cases(annotate, index, talkers, baselines):
    """Yield (metric, value) for talker `index` with two others: side by side, dubbed and mixed."""
    for index_offset in (1, 3):
        other_index = (index + index_offset) % len(talkers)
        length = min(len(talkers[index]), len(talkers[other_index]))
        pair = first, second = [talkers[i].slice_frames(0, length) for i in (index, other_index)]
        suffix = f"{index}-{other_index}"
        _, masks = annotate_side_by_side(annotate, f"side{suffix}", pair, first.samples)
        yield "Side by side: the voice's owner speaking", masks[0].mean()
        yield "Side by side: the other speaking", masks[1].mean()
        _, masks = annotate_side_by_side(annotate, f"dubbed{suffix}", [second], first.samples)
        yield "Under another's voice: speaking", masks.mean()
    # Only the last pair is mixed.
    _, masks = annotate_side_by_side(
        annotate, f"both{suffix}", pair, first.samples + second.samples
    )
    for mask, talker_index in zip(masks, (index, other_index), strict=True):
        _, (baseline_mask,) = baselines[talker_index]
        yield "Both voices mixed: speech kept", mask[baseline_mask[:length]].mean()


def report_delayed_guest(annotate, talkers, baselines):
    """Print the offsets of two alternating speakers, of whom the second has audio 0.4 s late."""
    host, guest = (talkers[index].slice_frames(0, 200) for index in (HOST_INDEX, GUEST_INDEX))
    images = np.concatenate([host.images, guest.images] * 2)
    samples = np.tile(np.append(host.samples, delay_samples(guest.samples, 0.4)), 2)
    result = annotate("guests", images, samples)
    offsets = {track.person: track.offset_seconds for track in result.tracks}
    baseline_offsets = [baselines[index][0].sync for index in (HOST_INDEX, GUEST_INDEX)]
    print("A guest 0.4 s late, offsets:", offsets, "; alone:", baseline_offsets)


def report_drift(annotate, talker, baseline):
    """Print the speaking fraction when the audio drifts by 0.6 s over one minute."""
    samples = np.tile(talker.samples, 5)
    samples = delay_samples(samples, np.linspace(0, 0.6, len(samples)))
    result = annotate("drift", np.tile(talker.images, (5, 1, 1, 1)), samples)
    fraction = np.concatenate([result.speaking(track) for track in result.tracks]).mean()
    _, baseline_mask = baseline
    print(f"Drifting to 0.6 s: speaking {fraction:.1%}, against {baseline_mask.mean():.1%}")


def main():
    clips_directory, work_directory = Path(sys.argv[1]), Path(sys.argv[2])
    work_directory.mkdir(parents=True, exist_ok=True)
    annotator = Annotator(model=(sys.argv[3:] or ["auto"])[0])
    annotate = partial(annotate_video, annotator, work_directory)
    talkers = [read_talker(clips_directory / f"{name}.mp4") for name in TALKER_CLIPS]
    baselines = [
        annotate_side_by_side(annotate, f"alone{index}", [talker], talker.samples)
        for index, talker in enumerate(talkers)
    ]
    values_by_metric = defaultdict(list)
    for index, talker in enumerate(talkers):
        for metric, value in (
            *measure_solo_cases(annotate, index, talker, baselines[index]),
            *measure_pair_cases(annotate, index, talkers, baselines),
        ):
            values_by_metric[metric].append(value)
    for metric, values in values_by_metric.items():
        print(f"{metric:<44}{np.mean(values):7.1%}  ({len(values)} cases)")
    report_delayed_guest(annotate, talkers, baselines)
    report_drift(annotate, talkers[HOST_INDEX], baselines[HOST_INDEX])
    for path in sorted((clips_directory / "out-of-sync").iterdir()):
        print(path.name, annotator.annotate(path).sync)


if __name__ == "__main__":
    main()
