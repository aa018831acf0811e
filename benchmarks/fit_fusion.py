"""Simulate conversations, cache their features, fit fusion, and report by kind of footage.

python benchmarks/fit_fusion.py CLIPS_DIRECTORY WORK_DIRECTORY [--seed N]

It rewrites weights/fusion.safetensors. To fit again after a change, delete WORK_DIRECTORY/folds.
See docs/scoring.md.
"""

import argparse
import logging
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from feature_cache import load_cached, load_models
from fusion_footage import Footage
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate, JaccardErrorRate

from asdtool import Settings
from asdtool.formats.frames_csv import write_frames_csv
from asdtool.formats.rttm import read_rttm, write_rttm
from asdtool.fusion.config import FusionParameters
from asdtool.intervals import Turn
from asdtool.pipeline.reliability import has_unreliable_speakers
from asdtool.pipeline.result_building import build_fusion_inputs, build_result
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.training.fusion.examples import label_features
from asdtool.training.fusion.fitting import FittingConfig, fit_fusion
from asdtool.utils.arrays import find_runs

PARAMETERS_PATH = Path(__file__).parent.parent / "weights" / "fusion.safetensors"
# The number of training conversations that each model set analyses.
TRAINING_COUNTS = {"auto": 480, "mini": 150}
TEST_COUNT = 51
COLLAR_SECONDS = 0.25
MIN_SPEAKER_SECONDS = 0.5


def load_example(footage, model_name, conversation):
    labels = footage.load_labels(conversation)
    features, scores = footage.load_scores(footage.get_video_path(conversation), model_name)
    inputs = build_fusion_inputs(features, scores, load_models(model_name))
    return label_features(features, inputs, labels)


def cache_features(footage, executor):
    """Fill the work directory in parallel. What it already holds is kept."""
    (footage.work_directory / "sources").mkdir(parents=True, exist_ok=True)
    footage.load_scenes()
    list(executor.map(footage.load_talker, footage.list_talker_paths()))
    for model_name, count in TRAINING_COUNTS.items():
        conversations = footage.list_conversations(count, TEST_COUNT)
        list(executor.map(partial(load_example, footage, model_name), conversations, chunksize=16))


def fit_fold(footage, excluded_episode):
    """Fit one member of the ensemble, on everything but the conversations of one episode."""
    torch.set_num_threads(1)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    examples = []
    for model_name, count in TRAINING_COUNTS.items():
        for conversation in footage.list_conversations(count, 0):
            if conversation.split != excluded_episode:
                # These are rare, and only a montage has real listeners whose voices are known.
                weight = 2 if model_name == "mini" or conversation.kind == "montage" else 1
                examples += [load_example(footage, model_name, conversation)] * weight
    rng = np.random.default_rng([footage.seed, list(footage.episodes).index(excluded_episode)])
    return fit_fusion(examples, rng, FittingConfig())


def load_fold(footage, episode):
    path = footage.work_directory / "folds" / f"{episode}.pickle"
    return load_cached(path, partial(fit_fold, footage, episode))


def annotate_video(footage, video_path, model_name, parameters):
    models = load_models(model_name)
    models.fusion_parameters = parameters
    return build_result(
        video_path, *footage.load_scores(video_path, model_name), models, Settings()
    )


def to_annotation(turns):
    records = ((Segment(t.start, t.end), index, t.person) for index, t in enumerate(turns))
    return Annotation.from_records(records).support()


def count_speakers(annotation):
    return sum(seconds >= MIN_SPEAKER_SECONDS for _, seconds in annotation.chart())


def print_metrics(label, pairs):
    """Print the pooled metrics of (reference, hypothesis) pairs of lists of turns."""
    der, jer, correct_count = DiarizationErrorRate(2 * COLLAR_SECONDS), JaccardErrorRate(), 0
    for reference, hypothesis in (map(to_annotation, pair) for pair in pairs):
        uem = Timeline([(reference.get_timeline() | hypothesis.get_timeline()).extent()])
        der(reference, hypothesis, uem=uem)
        jer(reference, hypothesis, uem=uem)
        correct_count += count_speakers(reference) == count_speakers(hypothesis)
    print(
        f"{label:<20} DER {100 * abs(der):5.1f}  JER {100 * abs(jer):5.1f}  "
        f"correct speaker count {correct_count} of {len(pairs)}"
    )


def report_test_conversations(footage, parameters):
    for model_name in TRAINING_COUNTS:
        pairs_by_kind = defaultdict(list)
        for conversation in footage.list_conversations(0, TEST_COUNT):
            reference = [
                Turn(start / TIMESTEPS_PER_SECOND, stop / TIMESTEPS_PER_SECOND, str(person))
                for person, mask in enumerate(footage.load_labels(conversation).is_speaking)
                for start, stop in find_runs(mask)
            ]
            video_path = footage.get_video_path(conversation)
            result = annotate_video(footage, video_path, model_name, parameters)
            status = "degraded" if has_unreliable_speakers(result) else "done"
            for kind in (conversation.kind, "all", f"all {status}"):
                pairs_by_kind[kind].append((reference, result.turns))
        for kind, pairs in sorted(pairs_by_kind.items()):
            print_metrics(f"{model_name}, {kind}", pairs)


def cross_validate_drama(footage, parameters_by_episode):
    """Annotate the whole drama with each fold, and join the episodes that the folds left out.

    Each fold's people are named after the reference speakers whom they match over the whole video.
    """
    video_path = footage.clips_directory / "edited/drama.mp4"
    (reference,) = read_rttm(video_path.with_suffix(".rttm")).values()
    uem, turns, tracks = Timeline([Segment(0, reference[-1].end)]), [], None
    for episode, scenes in footage.episodes.items():
        result = annotate_video(footage, video_path, "auto", parameters_by_episode[episode])
        annotations = to_annotation(reference), to_annotation(result.turns)
        names = DiarizationErrorRate().optimal_mapping(*annotations, uem=uem)
        start, end = scenes[0].start, scenes[-1].end
        turns += [
            Turn(max(turn.start, start), min(turn.end, end), names.get(turn.person, turn.person))
            for turn in result.turns
            if turn.start < end and turn.end > start
        ]
        tracks = [
            replace(new, scores=np.where(result.times(new) < start, old.scores, new.scores))
            for old, new in zip(tracks or result.tracks, result.tracks, strict=True)
        ]
    print_metrics("drama, held out", [(reference, turns)])
    result = replace(result, tracks=tracks, turns=turns)
    write_rttm(result, footage.work_directory / "folds" / "drama.asd.rttm")
    write_frames_csv(result, footage.work_directory / "folds" / "drama.asd.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="Each seed needs its own WORK.")
    arguments = parser.parse_args()
    footage = Footage(arguments.clips, arguments.work, arguments.seed)
    with ProcessPoolExecutor() as executor:
        cache_features(footage, executor)
        folds = list(executor.map(partial(load_fold, footage), footage.episodes))
    FusionParameters.combine_members(folds).save_file(PARAMETERS_PATH)
    report_test_conversations(footage, FusionParameters.load_file(PARAMETERS_PATH))
    cross_validate_drama(footage, dict(zip(footage.episodes, folds, strict=True)))


if __name__ == "__main__":
    main()
