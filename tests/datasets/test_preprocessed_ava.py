"""Reading AVA as LR-ASD and TalkNet preprocess it."""

import numpy as np
import pytest
from support.label_samples import add_preprocessed_track, write_file

from asdtool.datasets.preprocessed_ava import is_preprocessed_ava, read_preprocessed_ava
from asdtool.errors import InputError


def test_read_crops_returns_images_in_numeric_order(tmp_path):
    faces = [np.full((30, 20, 3), 10 * index, np.uint8) for index in range(8)]
    add_preprocessed_track(
        tmp_path, "abcdefghijk_1:1", faces, [0, 1, 2, 1] * 2, np.zeros(9), start=9.88
    )
    (track,) = read_preprocessed_ava(tmp_path, "val")
    assert is_preprocessed_ava(tmp_path) and track.audio_path.is_file()
    assert (track.video_id, track.frame_rate) == ("abcdefghijk", 25)
    assert track.speaking.tolist() == [False, True] * 4
    assert track.read_crops().shape == (8, 112, 112)
    assert track.read_crops(2, 5)[:, 50, 50].tolist() == [20, 30, 40]


def test_preprocessed_ava_errors_name_the_invalid_file(tmp_path):
    add_preprocessed_track(tmp_path, "abcdefghijk_1:1", [np.zeros((8, 8), np.uint8)], [0, 1], [0])
    (track,) = read_preprocessed_ava(tmp_path, "val")
    with pytest.raises(InputError, match="1 images for 2 labels"):
        track.read_crops()
    write_file(track.image_directory / "9.84.jpg", "not a JPEG")
    with pytest.raises(InputError, match=r"9\.84\.jpg: not a readable image"):
        track.read_crops()
    write_file(tmp_path / "csv/val_loader.csv", "\nabcdefghijk_1:1\t3\t25\t[0, 1]\t0\n")
    with pytest.raises(InputError, match="line 2: 2 labels for 3 frames"):
        list(read_preprocessed_ava(tmp_path, "val"))
