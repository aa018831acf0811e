"""The names of output files."""

from pathlib import Path

from asdtool.storage.paths import format_range_label, get_result_base


def test_format_range_label_is_empty_only_for_whole_video():
    ranges = [(None, None), (0.0, None), (90.0, None), (None, 2.5), (3600.04, 7200.0)]
    labels = [format_range_label(start, end) for start, end in ranges]
    assert labels == ["", "", ".90-end", ".0-2.5", ".3600.04-7200"]


def test_get_result_base_strips_suffix_and_applies_output_directory():
    assert get_result_base(Path("out/talk.mov.asd.json")) == Path("out/talk.mov")
    assert get_result_base(Path("out/copy.json"), Path("new")) == Path("new/copy")
