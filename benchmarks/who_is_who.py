"""Measure re-identification across shots and off-screen attribution, on ten returning talkers.

python benchmarks/who_is_who.py CLIPS_DIRECTORY WORK_DIRECTORY [MODEL]
"""

import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from talkers import SIDE_PIXELS, read_talker, write_cached_video

from asdtool import Annotator
from asdtool.result import OFFSCREEN
from asdtool.timebase import TIMESTEPS_PER_SECOND

TALKER_NAMES = [
    "dfrf-cnn2_25fps",
    "dfrf-french",
    "edtalk-uncrop_Obama",
    "fsgan-shinzo_abe",
    "joygen-example_15s",
    "latentsync-demo2_video",
    "marlin-video02",
    "mimictalk-German_20s",
    "moore-animateanyone-4",
    "sonitranslate-Video",
]
TALKER_COUNT = len(TALKER_NAMES)
ROUND_COUNT = 3  # each round has one shot of each talker
SHOT_TIMESTEPS = 80
OFFSCREEN_TALKER_COUNT = 3


def generate_images(shots, blank_shots):
    """Yield all images, black in `blank_shots`. Round two is mirrored, and round three zoomed."""
    for shot_index, shot in enumerate(shots):
        for image in shot.images:
            zoomed = cv2.resize(image[30:-30, 30:-30], (SIDE_PIXELS, SIDE_PIXELS))
            variant = (image, image[:, ::-1], zoomed)[shot_index // TALKER_COUNT]
            yield variant * (shot_index not in blank_shots)


def find_visible_people(result):
    """Return the person of the largest face in each shot, by shot index."""
    tracks = sorted(result.tracks, key=lambda track: (track.boxes[:, 3] - track.boxes[:, 1]).sum())
    return {
        (track.first_frame + track.end_frame) // 2 // SHOT_TIMESTEPS: track.person
        for track in tracks
    }


def summarize_reidentification(result):
    people = find_visible_people(result)
    returning_shots = range(TALKER_COUNT, ROUND_COUNT * TALKER_COUNT)
    recognized_count = sum(
        people.get(shot_index) == people.get(shot_index % TALKER_COUNT)
        for shot_index in returning_shots
    )
    person_count = len(set(people.values()))
    pairs = {(person, shot_index % TALKER_COUNT) for shot_index, person in people.items()}
    return (
        f"{person_count} people; {recognized_count} of {len(returning_shots)} returns recognised; "
        f"{len(pairs) - person_count} wrong merges"
    )


def measure_attribution(result, blank_shots):
    """Return the percentages of the speech in `blank_shots` that are right, wrong and offscreen."""
    talker_indices = {
        person: shot_index % TALKER_COUNT
        for shot_index, person in find_visible_people(result).items()
    }
    counts = Counter()
    for turn in result.turns:
        start, stop = (round(time * TIMESTEPS_PER_SECOND) for time in (turn.start, turn.end))
        for timestep in range(start, stop):
            if (shot_index := timestep // SHOT_TIMESTEPS) not in blank_shots:
                continue
            if turn.person.startswith(OFFSCREEN):
                counts[OFFSCREEN] += 1
            else:
                is_correct = talker_indices.get(turn.person) == shot_index % TALKER_COUNT
                counts["right" if is_correct else "wrong"] += 1
    return {outcome: f"{100 * count / counts.total():.1f}%" for outcome, count in counts.items()}


def main(clips_directory, work_directory, model="auto"):
    work_directory.mkdir(parents=True, exist_ok=True)
    annotator = Annotator(model=model)
    talkers = [read_talker(clips_directory / "one-face" / f"{name}.mp4") for name in TALKER_NAMES]
    shots = [
        talker.slice_frames(round_index * SHOT_TIMESTEPS, (round_index + 1) * SHOT_TIMESTEPS)
        for round_index in range(ROUND_COUNT)
        for talker in talkers
    ]
    samples = np.concatenate([shot.samples for shot in shots])

    def annotate_variant(stem, blank_shots):
        path, images = work_directory / f"{stem}.mp4", generate_images(shots, blank_shots)
        return annotator.annotate(write_cached_video(path, images, samples))

    print(summarize_reidentification(annotate_variant("ten", ())))
    last_round = range(len(shots) - TALKER_COUNT, len(shots))
    offscreen_shots = [
        index for index in range(len(shots)) if index % TALKER_COUNT < OFFSCREEN_TALKER_COUNT
    ]
    for label, stem, blank_shots in [
        ("A third blanked:", "blanked", last_round),
        ("Three talkers never seen:", "strangers", offscreen_shots),
    ]:
        print(label, measure_attribution(annotate_variant(stem, blank_shots), blank_shots))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:4])
