"""Simulated conversations of several kinds, each with exact labels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from asdtool.media.encoding import write_video
from asdtool.timebase import SAMPLE_RATE, TIMESTEPS_PER_SECOND
from asdtool.training.fusion.acoustics import render_audio
from asdtool.training.fusion.cameras import Camera, FaceLabel, render_frames
from asdtool.training.fusion.scheduling import TurnTaking, plan_cuts, schedule_utterances
from asdtool.training.fusion.sources import SourceClip


@dataclass(frozen=True, kw_only=True)
class ConversationKind:
    """A kind of footage. Each range includes its end.

    Attributes:
        speaker_counts: The range of the number of speakers.
        extra_counts: The range of the number of visible people who are never audible.
        talking_extra_probability: The probability that such a person talks, muted.
        offscreen_probability: The probability that the first speaker is never visible.
        narration_probability: The probability that an extra is shown during that speaker's turns.
        is_gallery: Whether one view shows everybody. Otherwise there are cuts.
        has_cutaways: Whether a turn may cut away from its speaker.
        turn_taking: The style of the conversation.
    """

    speaker_counts: tuple[int, int] = (2, 4)
    extra_counts: tuple[int, int] = (0, 1)
    talking_extra_probability: float = 0.2
    offscreen_probability: float = 0.0
    narration_probability: float = 0.0
    is_gallery: bool = False
    has_cutaways: bool = True
    turn_taking: TurnTaking = field(default_factory=TurnTaking)


_NARRATED = ConversationKind(
    extra_counts=(1, 2),
    talking_extra_probability=0.7,
    offscreen_probability=1,
    narration_probability=1,
)
_UNINTERRUPTED = TurnTaking(reply_probability=0, backchannel_probability=0, turn_seconds=(3, 9))
CONVERSATION_KINDS = {
    "gallery": ConversationKind(is_gallery=True, offscreen_probability=0.15),
    # Two visible people who overlap for about a third of the time.
    "overlap": ConversationKind(
        speaker_counts=(2, 2),
        is_gallery=True,
        turn_taking=TurnTaking(turn_seconds=(2, 5), gap_seconds=(-1.9, 0), reply_probability=0.05),
    ),
    "cuts": ConversationKind(speaker_counts=(2, 5)),
    "interview": ConversationKind(speaker_counts=(2, 3), offscreen_probability=1),
    "news": _NARRATED,
    "monologue": ConversationKind(speaker_counts=(1, 1), turn_taking=_UNINTERRUPTED),
    # A clip that is shorter than the segmentation model's window.
    "snippet": ConversationKind(
        speaker_counts=(1, 1),
        extra_counts=(0, 0),
        has_cutaways=False,
        turn_taking=replace(_UNINTERRUPTED, turn_seconds=(1.5, 8), max_seconds=1),
    ),
    "voiceover": replace(
        _NARRATED, speaker_counts=(1, 1), turn_taking=replace(_UNINTERRUPTED, max_seconds=10)
    ),
    # Whole scenes, for the statistics of longer recordings.
    "montage": ConversationKind(
        speaker_counts=(6, 6),
        extra_counts=(0, 0),
        has_cutaways=False,
        turn_taking=replace(
            _UNINTERRUPTED, turn_seconds=(8, 8), gap_seconds=(0, 0.3), max_seconds=60
        ),
    ),
}


@dataclass(frozen=True, eq=False)
class ConversationLabels:
    """Who speaks and who is visible in a conversation.

    Attributes:
        is_speaking: (people, timesteps) whether each person is audible.
        faces: The labelled faces. Faces that the source footage leaves unclear are absent.
    """

    is_speaking: np.ndarray
    faces: list[FaceLabel]


def simulate_conversation(
    path: Path,
    kind: ConversationKind,
    speaker_clips: Sequence[SourceClip],
    extra_clips: Sequence[SourceClip],
    rng: np.random.Generator,
) -> ConversationLabels:
    """Write a video of a conversation to `path`, and return its labels.

    Args:
        path: The MP4 file to create.
        kind: The kind of footage.
        speaker_clips: The clips from which the speakers are drawn.
        extra_clips: Clips with and without speech, for the extras and for babble.
        rng: The source of randomness.
    """
    speaker_count = int(rng.integers(*kind.speaker_counts, endpoint=True))
    speakers = _sample_speakers(speaker_clips, speaker_count, rng)
    utterances = schedule_utterances(speakers, kind.turn_taking, rng)
    timestep_count = max(utterance.stop for utterance in utterances) + int(rng.integers(1, 15))
    clips_by_person = {utterance.clip.person: utterance.clip for utterance in utterances}
    speaker_count = len(clips_by_person)
    others = [clip for clip in extra_clips if clip.person not in clips_by_person]
    talkers = [clip for clip in others if clip.is_speech.any()]
    for _ in range(rng.integers(*kind.extra_counts, endpoint=True)):
        is_talking = rng.random() < kind.talking_extra_probability
        candidates = talkers if is_talking else [clip for clip in others if clip not in talkers]
        clip = candidates[rng.integers(len(candidates))]
        clips_by_person[clip.person] = clip

    is_speaking, cameras = np.zeros((len(clips_by_person), timestep_count), bool), []
    for person, clip in enumerate(clips_by_person.values()):
        turns = [utterance for utterance in utterances if utterance.speaker == person]
        for turn in turns:
            is_speaking[person, turn.start : turn.stop] = turn.clip.is_speech[turn.source]
        cameras.append(Camera(clip, turns, timestep_count, rng))

    is_offscreen = rng.random() < kind.offscreen_probability
    visible = list(range(is_offscreen, len(cameras)))
    if kind.is_gallery:
        views, shown_views = [rng.permutation(visible).tolist()], np.zeros(timestep_count, int)
    else:
        # Each person alone, then a blank view, and for talkers a view of two people.
        views = [*([person] for person in range(len(cameras))), []]
        if not any(camera.is_scene for camera in cameras):
            views.append(rng.permutation(visible)[:2].tolist())
        speaker_views: list[int | None] = list(range(speaker_count))
        reaction_views = [*visible, *range(len(cameras), len(views))] * kind.has_cutaways
        if is_offscreen:
            is_narrated = rng.random() < kind.narration_probability
            speaker_views[0] = speaker_count if is_narrated else None
        shown_views = plan_cuts(utterances, speaker_views, reaction_views, timestep_count, rng)

    faces: list[FaceLabel] = []
    samples = render_audio(utterances, timestep_count, talkers, rng)
    frames = render_frames(cameras, views, shown_views, faces, rng)
    write_video(path, frames, TIMESTEPS_PER_SECOND, samples, SAMPLE_RATE)
    return ConversationLabels(is_speaking, faces)


def _sample_speakers(
    clips: Sequence[SourceClip], count: int, rng: np.random.Generator
) -> list[list[SourceClip]]:
    """Return the shuffled clips of up to `count` people. Those with more speech are likelier."""
    clips_by_person = defaultdict(list)
    for index in rng.permutation(len(clips)):
        if clips[index].is_speech.any():
            clips_by_person[clips[index].person].append(clips[index])
    people = list(clips_by_person.values())
    weights = np.sqrt([sum(clip.is_speech.sum() for clip in clips) for clips in people])
    indices = rng.choice(len(people), min(count, len(people)), False, weights / weights.sum())
    return [people[index] for index in rng.permutation(indices)]
