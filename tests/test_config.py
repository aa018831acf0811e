import json
from pathlib import Path

import pytest

from asdtool import AsdError, Settings
from asdtool.config import to_stored_settings


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 0},
        {"threshold": float("nan")},
        {"start": -1},
        {"start": 5, "end": 5},
        {"people": 0},
        {"speakers": 0},
        {"audio": ["a.wav", 3]},
        {"max_speakers": 1.5},
        {"speakers": 2, "max_speakers": 3},
        {"min_speakers": 3, "max_speakers": 2},
        {"precision": "f8"},
    ],
)
def test_settings_rejects_out_of_range_values(options):
    with pytest.raises(AsdError, match=list(options)[-1]):
        Settings(**options)


def test_stored_settings_have_absolute_string_paths_and_no_runtime_options():
    stored = to_stored_settings(Settings(audio="recorder.wav", threads=3, weights_dir="weights"))
    assert stored.audio == stored["audio"] == str(Path.cwd() / "recorder.wav")
    assert not {"threads", "offline", "weights_dir"} & json.loads(json.dumps(dict(stored))).keys()
