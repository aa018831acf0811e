"""Offset estimation on synthetic evidence, with noise like the sync model's."""

import numpy as np
import pytest

from asdtool.asd.av_sync import AV_OFFSETS, estimate_offset_curves
from asdtool.asd.config import DEFAULT_ASD_CONFIG


def make_evidence(rng, offsets_by_block):
    return {
        block: 20 * np.exp(-((AV_OFFSETS - offset) ** 2) / 3) + rng.normal(-6, 4, len(AV_OFFSETS))
        for block, offset in offsets_by_block.items()
    }


def get_block_offsets(curve, blocks):
    block_timesteps = DEFAULT_ASD_CONFIG.av_sync.block_timesteps
    return curve.get_offsets((np.array(list(blocks)) + 0.5) * block_timesteps)


@pytest.mark.parametrize("seed", range(5))
def test_offset_curves_recover_different_offset_per_person(seed):
    rng, expected_offsets = np.random.default_rng(seed), {0: 0, 1: 9, 2: -5}
    turns = {
        person: {block: offset for block in range(60) if block // 4 % 3 == person}
        for person, offset in expected_offsets.items()
    }
    evidence = {person: make_evidence(rng, blocks) for person, blocks in turns.items()}
    _, curves = estimate_offset_curves(evidence)
    for person, offset in expected_offsets.items():
        assert curves[person].median_offset == pytest.approx(offset, abs=1)
        errors = np.abs(get_block_offsets(curves[person], turns[person]) - offset)
        assert np.mean(errors <= 1) >= 0.9


@pytest.mark.parametrize("seed", range(5))
def test_offset_curves_track_drift_and_apply_it_to_person_without_evidence(seed):
    drift = {block: block * 20 / 1200 for block in range(1200)}  # 0.8 s in an hour
    evidence = {
        0: make_evidence(np.random.default_rng(seed), drift),
        1: {1100: np.zeros(len(AV_OFFSETS))},
    }
    video_curve, curves = estimate_offset_curves(evidence)
    assert np.abs(get_block_offsets(video_curve, drift) - list(drift.values())).max() <= 2
    assert get_block_offsets(curves[1], [1100])[0] == pytest.approx(drift[1100], abs=2)
    assert curves[1].median_offset is None


def test_offset_curve_of_noise_is_small_and_unreported():
    noise = make_evidence(np.random.default_rng(0), dict.fromkeys(range(20), 999))
    video_curve, _ = estimate_offset_curves({0: noise})
    assert video_curve.median_offset is None
    assert np.abs(get_block_offsets(video_curve, range(20))).max() <= 3


@pytest.mark.parametrize("offset", [-75, -38, 60])
def test_offset_curve_recovers_rare_offset(offset):
    evidence = make_evidence(np.random.default_rng(0), dict.fromkeys(range(4), offset))
    video_curve, _ = estimate_offset_curves({0: evidence})
    assert video_curve.median_offset == pytest.approx(offset, abs=1)


@pytest.mark.parametrize(("offset", "expected"), [(20, 20), (60, None)])
def test_rare_offset_needs_more_evidence_than_common_one(offset, expected):
    video_curve, _ = estimate_offset_curves({0: {0: np.where(offset == AV_OFFSETS, 9.0, -3.0)}})
    assert video_curve.median_offset == expected
