"""Reading the Columbia and RealVAD label files."""

import pytest
from support.label_samples import write_file

from asdtool.datasets.panels import read_panel
from asdtool.errors import InputError


def test_read_panel_reads_columbia_labels(tmp_path):
    paths = [
        write_file(tmp_path / f"{name}.txt", "30\t10\t20\t50\t1\r\n") for name in ("bell", "abbas")
    ]
    abbas, bell = read_panel(paths).speakers
    assert (bell.name, bell.is_in_mean, abbas.is_in_mean) == ("bell", True, False)
    assert (bell.frame_indices.tolist(), bell.speaking.tolist()) == ([30], [True])
    assert bell.boxes.tolist() == [[10, 20, 60, 70]]
    with pytest.raises(InputError, match=r"bell\.txt, line 2: speaking is '2'"):
        read_panel([write_file(paths[0], "30\t10\t20\t50\t1\n31\t10\t20\t50\t2\n")])


@pytest.mark.parametrize("last_columns", ["100 200", "1000 500"])
def test_read_panel_accepts_realvad_boxes_as_sizes_or_corners(tmp_path, last_columns):
    paths = [
        write_file(
            tmp_path / "Panelist1_bbox.txt",
            f"9  900 300 {last_columns}\n 5 900 300 {last_columns} \n",
        ),
        write_file(tmp_path / "Panelist1_VAD.txt", "5 1\n6 0\n5 1\n"),
    ]
    (speaker,) = read_panel(paths).speakers
    assert (speaker.name, speaker.frame_indices.tolist()) == ("Panelist1", [5, 6, 5])
    assert speaker.boxes.tolist() == [[900, 300, 1000, 500]] * 3
    with pytest.raises(InputError, match="needs both"):
        read_panel(paths[:1])
