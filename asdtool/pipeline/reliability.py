"""Whether the bundled fallback models can be trusted with the speakers of a recording."""

from asdtool.models.model_set import get_fallback_components
from asdtool.result import Result

_MAX_SHOTS_WITH_FACES = 4  # measured: see docs/accuracy.md
_MAX_OFFSCREEN_SECONDS = 10.0


def has_unreliable_speakers(result: Result) -> bool:
    """Return whether `result` needed face or speaker embeddings for which a fallback was used.

    Without them, a person is seldom recognised after a cut, and speech without a visible speaker
    cannot be attributed.
    """
    if get_fallback_components(result.models).isdisjoint({"identity", "voices"}):
        return False
    shot_count = len({track.shot for track in result.tracks})
    offscreen_seconds = sum(turn.end - turn.start for turn in result.turns if not turn.seen)
    return shot_count > _MAX_SHOTS_WITH_FACES or offscreen_seconds > _MAX_OFFSCREEN_SECONDS
