"""Planning a simulated conversation: who speaks when, and who is shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.training.fusion.sources import SourceClip
from asdtool.utils.clustering import normalize_labels

_MIN_UTTERANCE_TIMESTEPS = 8
_MIN_SHOT_TIMESTEPS = 20
_PAUSE_SEARCH_RADIUS = 6  # how far an utterance's end moves to reach a quiet timestep


@dataclass(frozen=True, kw_only=True)
class TurnTaking:
    """The style of a conversation. Each range is sampled uniformly, in seconds.

    Attributes:
        turn_seconds: The duration of an ordinary turn.
        reply_seconds: The duration of a short reply or a backchannel.
        gap_seconds: The time from one turn's end to the next one's start. It may be negative.
        reply_probability: The probability that a turn is a short reply.
        backchannel_probability: The probability that another speaker interjects in a long turn.
        max_seconds: The time after which no turn starts.
    """

    turn_seconds: tuple[float, float] = (1.2, 5)
    reply_seconds: tuple[float, float] = (0.35, 1.2)
    gap_seconds: tuple[float, float] = (-0.25, 0.7)
    reply_probability: float = 0.25
    backchannel_probability: float = 0.35
    max_seconds: float = 24


class Utterance(NamedTuple):
    """The timesteps `source` of `clip`, played by `speaker` from `start` of the conversation."""

    speaker: int
    clip: SourceClip
    source: range
    start: int
    is_backchannel: bool

    @property
    def stop(self) -> int:
        """The timestep of the conversation after the utterance."""
        return self.start + len(self.source)


def schedule_utterances(
    speakers: Sequence[Sequence[SourceClip]], style: TurnTaking, rng: np.random.Generator
) -> list[Utterance]:
    """Let `speakers`, each a list of clips, take turns. No source timestep is used twice.

    Returns:
        The utterances, in order of their turns. Those of one speaker never overlap. The speakers
        are renumbered in order of their first utterance.
    """
    # For each speaker, the unused part of each clip. The last is used first.
    unused = [[(clip, range(len(clip))) for clip in clips] for clips in speakers]
    utterances: list[Utterance] = []
    stops = [0] * len(speakers)

    def sample_timesteps(seconds_range: tuple[float, float]) -> int:
        return round(rng.uniform(*seconds_range) * TIMESTEPS_PER_SECOND)

    def list_candidates(excluded: int) -> list[int]:
        for parts in unused:
            while parts and parts[-1][0].is_speech[parts[-1][1]].sum() < _MIN_UTTERANCE_TIMESTEPS:
                parts.pop()
        return [index for index, parts in enumerate(unused) if parts and index != excluded]

    def add_utterance(speaker: int, start: int, length: int, is_backchannel: bool) -> Utterance:
        clip, remaining = unused[speaker].pop()
        remaining = remaining[int(clip.is_speech[remaining].argmax()) :]
        if rng.random() < 0.7:
            length = _find_quiet_index(clip.samples[remaining], length)
        unused[speaker].append((clip, remaining[length:]))
        start = max(start, stops[speaker])
        utterances.append(Utterance(speaker, clip, remaining[:length], start, is_backchannel))
        stops[speaker] = utterances[-1].stop
        return utterances[-1]

    start, speaker = sample_timesteps((0, 0.8)), -1
    while start < style.max_seconds * TIMESTEPS_PER_SECOND and (
        candidates := list_candidates(speaker) or list_candidates(-1)
    ):
        speaker = int(rng.choice(candidates))
        is_reply = rng.random() < style.reply_probability
        length = sample_timesteps(style.reply_seconds if is_reply else style.turn_seconds)
        turn = add_utterance(speaker, start, length, is_backchannel=False)
        slack = len(turn.source) - (length := sample_timesteps(style.reply_seconds))
        listeners = list_candidates(speaker)
        if (
            slack > TIMESTEPS_PER_SECOND
            and listeners
            and rng.random() < style.backchannel_probability
        ):
            delay = int(rng.integers(slack))
            add_utterance(int(rng.choice(listeners)), turn.start + delay, length, True)
        start = max(turn.stop + sample_timesteps(style.gap_seconds), turn.start + 1)
    numbers = normalize_labels(np.array([utterance.speaker for utterance in utterances])).tolist()
    return [item._replace(speaker=number) for item, number in zip(utterances, numbers, strict=True)]


def _find_quiet_index(samples: np.ndarray, index: int) -> int:
    """Return the quietest row of `samples` near `index`, or their length if that is nearby."""
    start = max(index - _PAUSE_SEARCH_RADIUS, _MIN_UTTERANCE_TIMESTEPS)
    stop = max(index + _PAUSE_SEARCH_RADIUS, start + 1)
    return (
        len(samples) if stop >= len(samples) else start + int(samples[start:stop].std(1).argmin())
    )


def plan_cuts(
    utterances: Sequence[Utterance],
    views: Sequence[int | None],
    reaction_views: Sequence[int],
    timestep_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Cut as an editor would: to each long turn's speaker, and sometimes away during it.

    Args:
        utterances: From `schedule_utterances`.
        views: For each speaker, the view during their turns. None: the previous view stays.
        reaction_views: The views to which a turn may cut away.
        timestep_count: The length of the conversation.
        rng: The source of randomness.

    Returns:
        The (timesteps,) view that is shown.
    """
    first_views = [view for view in views if view is not None] or reaction_views
    shown = np.full(timestep_count, rng.choice(first_views))
    min_turn_timesteps, reaction_probability = rng.integers(8, 40), rng.uniform(0, 0.6)
    for turn in utterances:
        view = views[turn.speaker]
        if turn.is_backchannel or view is None or len(turn.source) < min_turn_timesteps:
            continue
        shown[max(turn.start + rng.integers(-8, 9), 0) :] = view
        if reaction_views and rng.random() < reaction_probability:
            # A cutaway may cover the whole turn, and may return to the speaker.
            start = turn.start + rng.integers(len(turn.source)) * (rng.random() < 0.85)
            stop = start + _MIN_SHOT_TIMESTEPS + rng.integers(len(turn.source))
            shown[start : stop if stop < turn.stop else None] = rng.choice(reaction_views)
    return shown
