"""Matching label files to videos."""

import pytest
from support.label_samples import format_ava_rows, write_file
from support.synthetic_media import write_minimal_clip

from asdtool.errors import InputError
from asdtool.pipeline.label_pairing import check_labels_fit_video, pair_labels
from asdtool.utils.logs import forward_logs


def match_video_ids(videos, label_paths=()):
    """Return the matched `video_id` by video name, and the logged messages."""
    messages = []
    with forward_logs(messages.append):
        pairs = pair_labels(videos, label_paths)
    return {pair.video.name: pair.tracks[0].video_id for pair in pairs}, messages


def test_pair_labels_finds_sidecar_files(tmp_path):
    write_file(tmp_path / "a.csv", format_ava_rows("renamed", 0, 1))
    write_file(tmp_path / "b-activespeaker.csv", format_ava_rows("b", 0, 1))
    write_file(tmp_path / "c.asd.csv", format_ava_rows("c", 0, 1))
    write_file(tmp_path / "d.csv", "0,face,3,725,181,795,276,0\n")
    video_ids, (message,) = match_video_ids([tmp_path / f"{name}.mp4" for name in "abcd"])
    assert video_ids == {"a.mp4": "renamed", "b.mp4": "b"}
    assert "d.csv" in message and "no speaking labels" in message


def test_pair_labels_matches_several_videos_in_one_file(tmp_path):
    label_path = write_file(
        tmp_path / "val.csv", "".join(format_ava_rows(name, 0, 1) for name in ("a", "é", "absent"))
    )
    video_ids, (message,) = match_video_ids(
        [tmp_path / name for name in ("e\u0301.mkv", "a.mp4", "c.mp4")], [label_path]
    )
    assert video_ids == {"e\u0301.mkv": "é", "a.mp4": "a"}
    assert "absent" in message


def test_pair_labels_prefers_file_name_to_id_without_leading_zeros(tmp_path):
    write_file(tmp_path / "labels/deep/00001.csv", format_ava_rows("1", 0, 1))
    write_file(tmp_path / "labels/._00001.csv", "\0\5")
    assert match_video_ids([tmp_path / "00001.mp4"], [tmp_path / "labels"]) == (
        {"00001.mp4": "1"},
        [],
    )


def test_pair_labels_uses_single_file_with_different_id_and_warns(tmp_path):
    label_path = write_file(tmp_path / "labels.csv", format_ava_rows("other", 0, 1))
    video_ids, (message,) = match_video_ids([tmp_path / "talk.mp4"], [label_path])
    assert video_ids == {"talk.mp4": "other"}
    assert "'other'" in message


def test_pair_labels_rejects_ambiguous_matches(tmp_path):
    first = write_file(tmp_path / "first.csv", format_ava_rows("talk", 0, 1))
    second = write_file(tmp_path / "second.csv", format_ava_rows("talk", 1, 2))
    with pytest.raises(InputError, match="also match"):
        match_video_ids([tmp_path / "a/talk.mp4", tmp_path / "b/talk.mp4"], [first])
    with pytest.raises(InputError, match="also has labels in"):
        match_video_ids([tmp_path / "talk.mp4"], [first, second])


def test_check_labels_fit_video_rejects_out_of_range_times_and_boxes(tmp_path):
    video = write_minimal_clip(tmp_path / "talk.mp4")

    def check_rows(rows):
        write_file(tmp_path / "talk.csv", rows)
        return check_labels_fit_video(*pair_labels([video]))

    assert check_rows(format_ava_rows("talk", 0, 0.2)) == pytest.approx(0.2, abs=0.1)
    with pytest.raises(InputError, match=r"labels run to 900\.96 s"):
        check_rows(format_ava_rows("talk", 900, 901))
    with pytest.raises(InputError, match="outside the 128×64 frame"):
        check_rows(format_ava_rows("talk", 0, 0.2, box=(700, 100, 800, 200)))
