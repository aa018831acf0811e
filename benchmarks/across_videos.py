"""Measure the accuracy of `asdtool people`, and its cost relative to the analysis.

python benchmarks/across_videos.py CLIPS WORK [strangers] [drama] [hundred] [--model mini]

Results in WORK are reused, so empty it after a change to the analysis.
"""

import argparse
import csv
import resource
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import combinations, islice, pairwise
from pathlib import Path

import av
import numpy as np
from footage import loop_video
from timing import measure_command

import asdtool
from asdtool.formats.rttm import read_rttm
from asdtool.intervals import sweep_intervals
from asdtool.media.encoding import write_video
from asdtool.media.waveform import read_waveform
from asdtool.people.matching import FACE_WEIGHT
from asdtool.timebase import SAMPLE_RATE
from asdtool.utils.files import compute_fingerprint
from asdtool.utils.temporary_store import TemporaryStore

# Model-labelled from the contact sheet: the only single-speaker clips that show the same person.
SAME_PERSON_PAIRS = [
    {"lipnet-pwij3p", "lipnet-id2_vcd_swwp2s"},
    {"video-retalking-3", "sadtalker-WDA_AlexandriaOcasioCortez_000"},
    {"talking-face-pc-avs-741400163", "talking-face-pc-avs-00104"},
    {"dfrf-french", "avec-macron"},
]
SINGLE_SPEAKER_SECONDS = 8
COST_CLIPS = [  # each is trimmed or looped to one minute
    "labelled/meetings/00001.mp4",
    "groups/011.mp4",
    "edited/drama.mp4",
    "conversations/av-speakerbench-video_130-160.mp4",
    "conversations/avobjects-trump_biden_debate.mp4",
    "conversations/deeptalk-asd-demo.mp4",
    "conversations/dvscripts-blackjournal.mp4",
    "conversations/dvt-poppins.mp4",
    "conversations/iianet-video.mp4",
    "conversations/pyscenedetect-issue-195-aspect-ratio.mp4",
]


def run_asdtool(model, *arguments):
    """Run the CLI, and return its (wall-clock, CPU) seconds and its peak megabytes."""
    command = sys.executable, "-m", "asdtool", *map(str, arguments), "--model", model
    cpu_seconds_before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    measurement = measure_command(command)
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_seconds_before
    return np.array([measurement.seconds, cpu_seconds]), measurement.megabytes


def write_excerpt(source_path, output_path, start_seconds, end_seconds):
    """Re-encode a range, so that it starts at an exact frame. An existing output is reused."""
    if output_path.exists():
        return output_path
    bounds = start_seconds, end_seconds
    with av.open(source_path) as container, TemporaryStore() as store:
        frame_rate = container.streams.video[0].average_rate
        samples = read_waveform(source_path, store).read(*(round(t * SAMPLE_RATE) for t in bounds))
        frames = islice(container.decode(video=0), *(round(t * frame_rate) for t in bounds))
        images = (frame.to_ndarray(format="bgr24") for frame in frames)
        write_video(output_path, images, frame_rate, samples / 2, SAMPLE_RATE)
    return output_path


def compute_similarity(first, second):
    return np.nan if first is None or second is None else first @ second


def measure_false_matches(clips_directory, work_directory, model):
    """Print the worst similarities among single-speaker clips, and how many pairs are merged."""
    clips = [
        clip
        for name in ("talkers", "one-face")
        for clip in sorted((clips_directory / name).iterdir())
        if clip.stem != "moore-animateanyone-2"  # its video stream starts after the first 8 s
    ]
    options = "-o", work_directory, "-f", "json", "--end", SINGLE_SPEAKER_SECONDS
    run_asdtool(model, "annotate", *clips, *options)
    cast = asdtool.match_people(work_directory, model=model)
    cast.write_sheet(work_directory / "people.png")
    names, identities = {}, {}  # of each clip's first visible person; the longest speaker is first
    for person in cast.people:
        for result, identity in person.appearances:
            if identity.is_visible:
                names.setdefault(result.video_path.stem, person.name)
                identities.setdefault(result.video_path.stem, identity)
    similarities, merge_counts = defaultdict(list), Counter()
    for (first_clip, first), (second_clip, second) in combinations(identities.items(), 2):
        is_same = {first_clip, second_clip} in SAME_PERSON_PAIRS
        merge_counts[is_same] += names[first_clip] == names[second_clip]
        face = compute_similarity(first.face_embedding, second.face_embedding)
        voice = compute_similarity(first.speaker_embedding, second.speaker_embedding)
        similarities[is_same].append([face, voice])
    for is_same, label, worst in (False, "strangers", np.fmax), (True, "one person", np.fmin):
        face, voice = np.transpose(similarities[is_same])
        combined = (FACE_WEIGHT * face + voice) / (FACE_WEIGHT + 1)
        summary = "face {:.2f}, voice {:.2f}, both {:.2f}".format(
            *worst.reduce([face, voice, combined], axis=1)
        )
        print(f"{len(face)} pairs of {label}: {merge_counts[is_same]} merged; at worst {summary}")


def measure_drama_confusion(clips_directory, work_directory, model):
    """Split a drama into four videos, and print the seconds shared by each speaker and name."""
    source_path = clips_directory / "edited" / "drama.mp4"
    with source_path.with_suffix(".parts.tsv").open() as file:
        scene_ends = np.array([float(row["end"]) for row in csv.DictReader(file, delimiter="\t")])
    quarter_ends = scene_ends[-1] * np.arange(1, 5) / 4
    cuts = [0, *(scene_ends[abs(scene_ends - time).argmin()] for time in quarter_ends)]
    starts_by_video = {
        write_excerpt(source_path, work_directory / f"part-{number}.mp4", start, end): start
        for number, (start, end) in enumerate(pairwise(cuts), 1)
    }
    run_asdtool(model, "annotate", *starts_by_video, "-f", "json")
    cast = asdtool.match_people(work_directory, model=model)
    cast.write_sheet(work_directory / "people.png")
    turns = [
        replace(turn, start=turn.start + start, end=turn.end + start)
        for video_path, start in starts_by_video.items()
        for turn in cast.named(asdtool.read_result(video_path.with_suffix(".asd.json"))).turns
    ]
    seconds_by_speaker, seconds_by_name = defaultdict(Counter), defaultdict(Counter)
    reference = read_rttm(source_path.with_suffix(".rttm"))["drama"]
    for start, end, (speakers, names) in sweep_intervals(reference, turns):
        if len(speakers) == len(names) == 1:
            (speaker,), (name,) = speakers, names
            seconds_by_speaker[speaker][name] += end - start
            seconds_by_name[name][speaker] += end - start
    for confusion in seconds_by_speaker, seconds_by_name:
        for label, row in sorted(confusion.items()):
            entries = ", ".join(f"{other} {seconds:.1f} s" for other, seconds in row.most_common())
            print(f"{label}: {entries}")


def measure_cost(clips_directory, work_directory, model):
    """Match 100 results: ten one-minute videos, each analysed once and copied to ten paths."""
    (originals_directory := work_directory / "0").mkdir(exist_ok=True)
    video_paths = [
        loop_video(clips_directory / name, originals_directory / Path(name).name, 60)
        for name in COST_CLIPS
    ]
    warm_up_path = clips_directory / "conversations" / "mexca-debate_3.mp4"
    warm_up_arguments = "annotate", warm_up_path, "-o", work_directory / ".warm", "--force"
    run_asdtool(model, *warm_up_arguments)
    startup_seconds, _ = run_asdtool(model, *warm_up_arguments, "--end", 1)
    ten_video_seconds, _ = run_asdtool(model, "annotate", *video_paths, "--force")
    analysis_seconds = 10 * ten_video_seconds - 9 * startup_seconds
    for video_path in video_paths:
        result = asdtool.read_result(video_path.with_suffix(".asd.json"))
        for number in range(1, 10):
            path = work_directory.absolute() / str(number) / video_path.name
            path.parent.mkdir(exist_ok=True)
            path.unlink(missing_ok=True)
            # Identical copies are counted once, so each gets its own number of padding bytes.
            path.write_bytes(video_path.read_bytes() + bytes(number))
            source = replace(result.source, path=path, fingerprint=compute_fingerprint(path))
            asdtool.write(replace(result, source=source), path.with_suffix(".asd.json"))
    csv_path = work_directory / "people.csv"
    matching_seconds, megabytes = run_asdtool(model, "people", work_directory, "--csv", csv_path)
    for label, matching, analysis in zip(
        ("Wall clock", "CPU"), matching_seconds, analysis_seconds, strict=True
    ):
        ratio = matching / analysis
        print(f"{label}: {matching:.1f} s against {analysis:.0f} s of analysis, {ratio:.1%}")
    print(f"Peak memory: {megabytes:.0f} MB")


CASES = {
    "strangers": measure_false_matches,
    "drama": measure_drama_confusion,
    "hundred": measure_cost,
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("clips", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--model", default="auto")
    options = parser.parse_args()
    for case in options.cases:
        print(f"\n{case}")
        (work_directory := options.work / options.model / case).mkdir(parents=True, exist_ok=True)
        CASES[case](options.clips, work_directory, options.model)


if __name__ == "__main__":
    main()
