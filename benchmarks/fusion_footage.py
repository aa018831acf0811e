"""The footage on which fusion is fitted and reported, cached in a work directory.

Conversations are simulated from talkers, or from the scenes of one episode of the drama. The people
in `distinct-speakers.txt` appear only in the test conversations. MSDWild's clips are not used.
"""

import csv
import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
from feature_cache import load_cached, load_features, load_models

from asdtool.datasets.labeled_tracks import read_labeled_tracks
from asdtool.formats.rttm import read_rttm
from asdtool.intervals import Turn
from asdtool.media.encoding import VIDEO_ENCODER_OPTIONS
from asdtool.pipeline.track_scoring import score_tracks
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.training.fusion.simulation import CONVERSATION_KINDS, simulate_conversation
from asdtool.training.fusion.sources import prepare_scenes, prepare_talker
from asdtool.utils.clustering import cluster_vectors

TALKERS, TEST = "talkers", "test"  # the splits other than the episodes
# The kinds of one cycle of conversations. Scenes have several faces, so they cannot be tiled.
TALKER_KINDS = (
    *("gallery", "cuts", "interview", "news", "overlap", "voiceover", "monologue", "snippet"),
    *("gallery", "cuts", "news", "overlap", "gallery", "interview", "news", "snippet"),
    "snippet",
)
SCENE_KINDS = ("cuts", "interview", "snippet", "cuts", "news", "montage", "snippet")
SCENE_INTERVAL = 3  # every third conversation is made from scenes
MIN_CLIP_TIMESTEPS = 2 * TIMESTEPS_PER_SECOND
MUTED_TALKERS = ("ip-lap-129", "jegal-sample2")  # they talk, but have no audio

VIDEO_ENCODER_OPTIONS.update(preset="ultrafast", crf="23")


@dataclass(frozen=True)
class Conversation:
    """A simulated conversation. `split` is `TALKERS`, `TEST` or the name of an episode."""

    split: str
    kind: str
    index: int

    @property
    def name(self):
        return f"{self.split}-{self.kind}-{self.index:03}"


@dataclass(frozen=True)
class Footage:
    clips_directory: Path
    work_directory: Path
    seed: int

    @cached_property
    def episodes(self):
        """The scenes of each episode of the drama."""
        with (self.clips_directory / "edited/drama.parts.tsv").open() as file:
            rows = list(csv.DictReader(file, delimiter="\t"))
        groups = groupby(rows, lambda row: re.search(r"E\d+", row["path_in_repo"])[0])
        return {
            episode: [Turn(float(row["start"]), float(row["end"]), row["speaker"]) for row in group]
            for episode, group in groups
        }

    def list_talker_paths(self):
        directories = "one-face", "talkers", "no-speech"
        paths = [*(self.clips_directory / name).iterdir() for name in directories]
        return sorted(path for path in paths if path.stem not in MUTED_TALKERS)

    def load_talker(self, path):
        stem = self.work_directory / "sources" / path.stem
        return load_cached(
            stem.with_suffix(".pickle"),
            lambda: prepare_talker(path, stem.with_suffix(".npy"), load_models("auto")),
        )

    def load_scenes(self):
        video, directory = (
            self.clips_directory / "edited/drama.mp4",
            self.work_directory / "sources",
        )

        def prepare_drama():
            (turns,) = read_rttm(video.with_suffix(".rttm")).values()
            scenes = [*scenes for scenes in self.episodes.values()]
            faces = read_labeled_tracks(video.with_suffix(".csv"))
            return list(prepare_scenes(video, directory / "drama.npy", scenes, turns, faces))

        return load_cached(directory / "drama.pickle", prepare_drama)

    @cached_property
    def clips_by_split(self):
        """The source clips. Clips with similar faces are one person, and are in one split."""
        talkers = [clip for path in self.list_talker_paths() if (clip := self.load_talker(path))]
        embeddings = np.array([clip.face_embedding for clip in talkers])
        labels = cluster_vectors(
            embeddings, load_models("auto").face_embedder.same_person_similarity
        )
        test_paths = (self.clips_directory / "distinct-speakers.txt").read_text().split()
        test_stems = {Path(path).stem for path in test_paths}
        test_labels = labels[[clip.person in test_stems for clip in talkers]]
        splits = {TALKERS: [], TEST: []}
        for clip, label in zip(talkers, labels, strict=True):
            if len(clip) >= MIN_CLIP_TIMESTEPS:
                split = TEST if label in test_labels else TALKERS
                splits[split].append(replace(clip, person=f"talker_{label}"))
        scenes = iter(self.load_scenes())
        return splits | {name: [next(scenes) for _ in rows] for name, rows in self.episodes.items()}

    def list_conversations(self, training_count, test_count):
        episodes, conversations = list(self.episodes), []
        for index in range(training_count):
            cycle, position = divmod(index, SCENE_INTERVAL)
            if position:
                split, kind = TALKERS, TALKER_KINDS[(index - cycle - 1) % len(TALKER_KINDS)]
            else:
                split, kind = episodes[cycle % len(episodes)], SCENE_KINDS[cycle % len(SCENE_KINDS)]
            conversations.append(Conversation(split, kind, index))
        return conversations + [
            Conversation(TEST, TALKER_KINDS[index % len(TALKER_KINDS)], index)
            for index in range(test_count)
        ]

    def get_video_path(self, conversation):
        return self.work_directory / "videos" / f"{conversation.name}.mp4"

    def load_labels(self, conversation):
        """Return the labels of `conversation`, after simulating its video if necessary."""
        path = self.get_video_path(conversation)

        def simulate_video():
            clips = self.clips_by_split[conversation.split]
            listeners = [clip for clip in self.clips_by_split[TALKERS] if not clip.is_speech.any()]
            talkers = self.clips_by_split[TEST if conversation.split == TEST else TALKERS]
            rng = np.random.default_rng([self.seed, conversation.index, conversation.split == TEST])
            kind = CONVERSATION_KINDS[conversation.kind]
            return simulate_conversation(path, kind, clips, [*clips, *talkers, *listeners], rng)

        return load_cached(path.with_suffix(".pickle"), simulate_video)

    def load_scores(self, video_path, model_name):
        """Return the `VideoFeatures` of a video, without its embeddings, and its `TrackScores`."""
        directory, models = self.work_directory / model_name, load_models(model_name)

        def score_video():
            features = load_features(video_path, self.work_directory, model_name)
            scores = score_tracks(features, models)
            empty = {"lip_embeddings": {}, "visual_logits": {}, "mouth_statistics": None}
            tracks = [replace(track, **empty) for track in features.tracks]
            return replace(features, tracks=tracks, audio_embeddings={}), scores

        return load_cached(directory / "scores" / f"{video_path.stem}.pickle", score_video)
