"""The cascade's uncertainty gate, and its agreement with the ungated model."""

import numpy as np
import pytest
from support.example_video import EXAMPLE_VIDEO

from asdtool import Annotator
from asdtool.asd.cascade import select_uncertain_ranges

TIMESTEPS = range(7, 107)


@pytest.mark.parametrize(
    ("logit", "sync_similarity", "is_uncertain"),
    [(-3, 0, False), (0.5, 0.4, False), (-2, 0.1, True), (2, 0, False), (0.5, 0.1, True)],
)
def test_gate_skips_only_confident_or_synchronized_lips(logit, sync_similarity, is_uncertain):
    ranges = select_uncertain_ranges(TIMESTEPS, np.full(100, logit), np.full(100, sync_similarity))
    assert ranges == [TIMESTEPS] * is_uncertain


def test_gate_selects_only_uncertain_blocks():
    logits = np.full(100, -4.0)
    logits[42:58] = 0
    assert select_uncertain_ranges(TIMESTEPS, logits, np.zeros(100)) == [range(47, 67)]


def test_cascade_decisions_match_ungated_model(pretrained_annotator):
    gated = pretrained_annotator.annotate(EXAMPLE_VIDEO)
    ungated = Annotator(pretrained_annotator.settings, model="ava").annotate(EXAMPLE_VIDEO)
    is_equal = [
        gated.speaking(gated_track) == ungated.speaking(ungated_track)
        for gated_track, ungated_track in zip(gated.tracks, ungated.tracks, strict=True)
    ]
    assert np.hstack(is_equal).mean() >= 0.96
