from support.result_samples import make_conversation, make_face, make_result

from asdtool.timeline.statistics import PersonStatistics, compute_statistics


def test_compute_statistics_sums_speech_overlap_and_screen_time():
    assert list(compute_statistics(make_conversation()).items()) == [
        ("person_1", PersonStatistics(5, 2, 1, 14, is_background=False)),
        ("person_2", PersonStatistics(3, 1, 1, 10, is_background=False)),
        ("offscreen", PersonStatistics(2.5, 1, 0, 0, is_background=False)),
    ]


def test_compute_statistics_marks_only_brief_silent_face_as_background():
    result = make_result(
        make_face("speaker", 0, 1, (0, 1)), make_face("listener", 0, 9), make_face("extra", 3, 4)
    )
    statistics = compute_statistics(result)
    assert [name for name in statistics if statistics[name].is_background] == ["extra"]
