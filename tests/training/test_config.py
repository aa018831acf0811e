"""The defaults of `TrainingConfig`, against the papers."""

import pytest

from asdtool.training.config import TrainingConfig


@pytest.mark.parametrize(
    ("options", "expected_epochs"),
    [
        ({}, 40),
        ({"task": "frames"}, 25),
        ({"task": "frames", "augment": ("homography",)}, 25),
        ({"task": "frames", "augment": ("mirror",)}, 50),
        ({"task": "frames", "augment": ("mirror",), "epochs": 3}, 3),
    ],
)
def test_epochs_default_to_papers_values(options, expected_epochs):
    assert TrainingConfig(inputs=(), **options).epochs == expected_epochs
