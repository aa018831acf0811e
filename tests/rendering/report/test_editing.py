"""Making corrections on the page, and applying its file with the command that it shows."""

import csv
import json
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
from click.testing import CliRunner
from support.browsers import DEFAULT_VIEWPORT
from support.example_video import EXAMPLE_VIDEO, read_excerpt, write_test_video
from support.optional_formats import list_available_formats
from support.report_pages import get_lane_selector, wait_for_seek, write_report
from support.synthetic_media import SyntheticAudio, SyntheticVideo, make_beeps, write_media_file
from support.synthetic_scenes import SyntheticFace, make_gray_frames, make_result

import asdtool
from asdtool.cli.main import main
from asdtool.formats.registry import FORMATS
from asdtool.formats.timelines import read_timeline
from asdtool.intervals import Interval, Turn
from asdtool.timeline.turns import compute_turns

GOLDEN_DIRECTORY = Path(__file__).parents[2] / "golden" / "0.3.0"
LEFT_BOX, RIGHT_BOX = (30, 40, 110, 130), (200, 40, 280, 130)


def run_command(*arguments):
    run = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert run.exit_code == 0, run.output


def save_corrections(page):
    """Click Save, and return the page's export arguments and the downloaded file within them."""
    page.click_element("#save")
    _, *arguments = shlex.split(page.get_texts("#command")[0])
    index = arguments.index("--corrections") + 1
    arguments[index] = page.wait_for_download(arguments[index].removeprefix("~/Downloads/"))
    return arguments, arguments[index]


def save_and_apply(page):
    """Save the corrections, run the page's export command, and return the corrected result."""
    arguments, _ = save_corrections(page)
    run_command(*arguments)
    return asdtool.read_result(arguments[1])


def get_speaking_times(page):
    """Return the text of the speaking time in each speaker's lane, by name."""
    names, durations = page.get_texts("#speakers .name"), page.get_texts("#speakers .duration")
    return dict(zip(names, durations, strict=True))


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_media_file(
        tmp_path_factory.mktemp("editing") / "a.mp4",
        SyntheticVideo(make_gray_frames(250), options={"g": "10"}),
        SyntheticAudio(make_beeps(10, [])),
    )


@pytest.fixture
def page_path(video, tmp_path):
    """The report of a result in which Cy is really Ada, and Poster is a false detection."""
    result = make_result(
        shutil.copy(video, tmp_path / "it's $HOME.mp4"),
        SyntheticFace("Ada", LEFT_BOX, [(1, 4)], range(125)),
        SyntheticFace("Bo", RIGHT_BOX, [(4.4, 6.4)], score=0.6),
        SyntheticFace("Cy", LEFT_BOX, [(7.2, 8.8)], range(125, 250)),
        SyntheticFace("Poster", (140, 10, 170, 40)),
    )
    result = replace(result, speech=[Interval(1, 4), Interval(4.4, 6.4), Interval(7.2, 8.8)])
    return asdtool.export(compute_turns(result), formats="json,html")[-1]


def test_mouse_trims_turn_adds_turn_and_moves_part_of_track(page, page_path):
    page.open_file(page_path)
    page.click_element(get_lane_selector(1), x_fraction=0.2)
    page.drag_horizontally(get_lane_selector(1), 0.4, 0.3)
    page.drag_horizontally(get_lane_selector(3), 0.9, 0.96, hold_shift=True)
    page.click_element("#ruler", x_fraction=0.562)
    page.click_element("#overlay", x_fraction=0.72)
    page.click_element("#move-track")
    page.click_element("#picker-ranges label:nth-child(3)")
    page.click_element("#picker-input")
    page.press_keys(*"Di")
    page.click_element("#picker-options button")
    result = save_and_apply(page)
    assert [turn.person for turn in result.turns] == ["Ada", "Bo", "Di", "Cy", "Cy"]
    intervals = [(turn.start, turn.end) for turn in result.turns]
    assert np.allclose(intervals, [(1, 3), (4.4, 5.6), (5.6, 6.4), (7.2, 8.8), (9, 9.6)], atol=0.02)
    assert page.get_errors() == []


def test_review_list_starts_with_least_confident_turn_and_omits_confirmed_one(page, page_path):
    page.open_file(page_path)
    assert page.get_texts("#review-list .name") == ["Bo", "Cy", "Ada"]
    page.press_keys("c", "y")
    assert page.get_texts("#selected-person") == ["Person: Cy"]
    page.wait_until("video.paused && !video.seeking")  # the turn has finished playing
    assert wait_for_seek(page) == pytest.approx(7.2, abs=0.01)
    original = asdtool.read_result(page_path.with_suffix(".json"))
    assert save_and_apply(page).turns == original.turns
    page.open_file(page_path)
    assert page.get_texts("#review-list .name") == ["Cy", "Ada"]
    run_command(*shlex.split(page.get_texts("#undo-command")[0])[1:])
    assert asdtool.read_result(page_path.with_suffix(".json")).corrections == []


def test_draft_survives_reload_and_can_be_undone_after_being_applied(any_page, page_path):
    page, name = any_page, '<b>"Zoë" = $x'
    page.open_file(page_path)
    page.press_keys("n", "r", *name, "Enter", "n", "x")
    page.open_file(page_path)
    assert list(get_speaking_times(page)) == [name, "Cy"]
    assert len(page.get_texts("#draft-steps li")) == 2
    assert save_and_apply(page).speakers == [name, "Cy"]
    page.press_keys("Control+z", "z", "Shift+Z")
    assert save_and_apply(page).speakers == [name, "Bo", "Cy"]
    page.press_keys("End", "p", "x")  # made on the outdated page, and still pending on the new one
    page.open_file(page_path)
    assert list(get_speaking_times(page)) == [name, "Bo"]
    assert len(page.get_texts("#draft-steps li")) == 1
    assert page.get_texts("#history li") == [f"rename a former name to {name}"]
    assert save_and_apply(page).speakers == [name, "Bo"]


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_correction_undone_by_command_stays_undone(page, page_path, is_reloaded):
    page.open_file(page_path)
    page.press_keys("n", "r", *"Di", "Enter")
    assert save_and_apply(page).speakers == ["Di", "Bo", "Cy"]
    run_command("export", page_path.with_suffix(".json"), "--undo")
    if is_reloaded:
        page.open_file(page_path)
        assert page.get_texts("#draft-steps li") == []
    page.press_keys("End", "p", "x")
    assert save_and_apply(page).speakers == ["Ada", "Bo"]


def test_step_is_redone_after_its_undo_was_applied(page, page_path):
    page.open_file(page_path)
    page.press_keys("n", "x")
    assert save_and_apply(page).speakers == ["Bo", "Cy"]
    page.press_keys("z")
    assert save_and_apply(page).speakers == ["Ada", "Bo", "Cy"]
    page.press_keys("Shift+Z", "End", "p", "x")
    assert save_and_apply(page).speakers == ["Bo"]


def test_merge_keeps_previewed_turns_and_partly_edited_turn_stays_in_review(page, page_path):
    result_path = page_path.with_suffix(".json")
    # Neither the scores nor the voices contain the last turn, so recomputing would lose it.
    turns = [Turn(0, 4, "Ada"), Turn(9, 10, "Ada", seen=False)]
    result = replace(asdtool.read_result(result_path), turns=turns)
    result = asdtool.correct(result, assign=[(0, 1.1, "Ada"), (1.9, 4, "Ada")])
    asdtool.export(result, formats="json,html", stored=result_path)
    page.open_file(page_path)
    assert sorted(page.get_texts("#review-list time")) == ["0:00.0–0:04.0", "0:09.0–0:10.0"]
    page.press_keys("Home", "f", "f", "j", *"Ada", "Enter")
    assert page.get_texts("#draft-steps li") == ["Poster merged into Ada"]
    assert save_and_apply(page).turns == turns


def test_command_applies_after_video_and_page_have_moved(page, page_path, tmp_path):
    result_path = page_path.with_suffix(".json")
    transcript_path = tmp_path / "words.srt"
    transcript_path.write_text("1\n00:00:01,000 --> 00:00:03,000\nHello\n")
    run_command("export", result_path, "-f", "html", "--transcript", transcript_path)
    run_command("export", result_path, "-f", "html")
    run_command("export", result_path, "-f", "json,html", "-o", tmp_path / "copy")
    directory = tmp_path / "moved"
    directory.mkdir()
    asdtool.read_result(result_path).source.path.move_into(directory)
    page.open_file(page_path.copy_into(directory))
    page.press_keys("n", "r", *"Di", "Enter")
    run_command(*save_corrections(page)[0])
    assert asdtool.read_result(result_path).speakers == ["Di", "Bo", "Cy"]
    page.open_file(page_path)
    assert page.get_texts("#transcript :is(.name, span)") == ["Di", "Hello"]
    assert "Ada" not in page_path.read_text("utf-8")


def test_held_key_edits_once_and_cyrillic_layout_works(page, page_path):
    page.open_file(page_path)
    for key, code in (("\u0441", "KeyC"), ("\u043d", "KeyY"), ("\u043a", "KeyR")):
        for is_repeat in (False, True, True):
            page.send_key_down(key, code, is_repeat)
    assert len(page.get_texts("#draft-steps li")) == 1
    assert page.get_texts("#review-list .name") == ["Cy", "Ada"]
    assert page.get_property("#picker", "open")
    assert page.get_property("#picker-input", "value") == ""


def test_enter_picks_typed_name_and_not_longer_one(page, page_path):
    page.open_file(page_path)
    page.press_keys("n", "r", *"Anna", "Enter", "n", "g", *"Ann", "Enter")
    assert list(get_speaking_times(page)) == ["Anna", "Cy", "Ann"]
    page.press_keys("g", *"Ann", "Enter", "Escape")  # the turn's own speaker
    assert len(page.get_texts("#draft-steps li")) == 2
    page.press_keys("g", *"anna", "Enter")
    assert list(get_speaking_times(page)) == ["Anna", "Cy"]


def test_command_is_in_view_after_saving_in_narrow_window(page, page_path):
    page.open_file(page_path)
    page.resize_viewport(420, 700)
    try:
        page.press_keys("n", "x")
        page.click_element("#save")
        for selector in ("#save-state", "#command", "#copy"):
            x, y = page.get_point(selector)
            assert page.evaluate(f"document.elementFromPoint({x}, {y})?.id") == selector[1:]
    finally:
        page.resize_viewport(*DEFAULT_VIEWPORT)


def test_command_keeps_path_literal_in_each_shell(page, video, tmp_path):
    stem = "Budget  $100 $(touch x) `id` it's 5%PATH% & \u201cq\u201d!"
    result = make_result(shutil.copy(video, tmp_path / f"{stem}.mp4"), SyntheticFace("A", LEFT_BOX))
    page.open_file(asdtool.export(result, formats="json,html")[-1])
    page.press_keys("f", "a", "s")
    arguments = {}
    for shell in ("posix", "powershell", "cmd"):
        page.click_element(f"#shells [value={shell}]")
        command = page.get_property("#command", "innerText")
        arguments[shell] = re.fullmatch("asdtool export (.*) --corrections .*", command)[1]
    script = f"printf %s {arguments['posix']}"
    printed = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True)
    assert printed == f"{tmp_path}/{stem}.asd.json"
    assert arguments["powershell"] == (
        f'"{tmp_path}/Budget  `$100 `$(touch x) ``id`` it\'s 5%PATH% & `\u201cq`\u201d!.asd.json"'
    )
    assert arguments["cmd"] == (
        f'"{tmp_path}/Budget  $100 $(touch x) `id` it\'s 5"^%"PATH"^%" & \u201cq\u201d!.asd.json"'
    )


def test_draft_from_release_0_3_0_is_previewed_and_saved_unchanged(page, tmp_path):
    result = asdtool.undo(
        asdtool.read_result(GOLDEN_DIRECTORY / "results" / "conversation.asd.json"), "all"
    )
    result = replace(result, source=replace(result.source, path=EXAMPLE_VIDEO), undone_ids=[])
    page_path = write_report(result, tmp_path)
    page.open_file(page_path)
    storage_key = f"`asdtool {result.source.fingerprint} ${{location.pathname}}`"
    draft = (GOLDEN_DIRECTORY / "report.draft.json").read_text("utf-8")
    page.evaluate(f"localStorage.setItem({storage_key}, {json.dumps(draft)})")
    page.open_file(page_path)
    assert page.get_texts("#draft-steps li") == [
        "0:15.4–0:17.8 is not Ada speaking",
        "person_1 is called Ada",
    ]
    assert "Ada" in get_speaking_times(page)
    assert page.get_texts("#summary")[0].endswith(f" {len(result.turns) - 1} turns")
    _, saved_path = save_corrections(page)
    expected = (GOLDEN_DIRECTORY / "report.corrections.jsonl").read_text("utf-8")
    assert re.sub(',"report":"[0-9a-f]+"', "", saved_path.read_text("utf-8"), count=1) == expected


def test_preview_matches_exported_result_after_random_edits(page, page_path):
    rng = Random(0)
    page.open_file(page_path)
    for _ in range(12):
        page.press_keys(rng.choice(["Home", "End"]), *rng.choices("npn", k=3), *"." * 3)
        page.press_keys(rng.choice("yxioagrj"))
        if page.get_property("#picker", "open"):
            page.press_keys(*rng.choice(["A", "Bo", "Di", "o"]), "Enter", "Escape")
    previewed_times = get_speaking_times(page)
    save_and_apply(page)
    page.open_file(page_path)
    assert page.get_texts("#draft-steps li") == []
    assert get_speaking_times(page) == previewed_times


@pytest.fixture(scope="module")
def faulty_result(tmp_path_factory):
    """The example's first two turns with a poster added, and one person split in two at 2 s."""
    images, samples = read_excerpt(0, 8)
    images = [image.copy() for image in images]
    for image in images:
        image[:110, 530:630] = images[0][70:290:2, 100:300:2]
    video = write_test_video(tmp_path_factory.mktemp("faulty") / "talk.mp4", images, samples)
    first_speaker_box = (100, 115, 210, 255)
    return make_result(
        video,
        SyntheticFace("person_1", first_speaker_box, [(0.4, 2)], range(50)),
        SyntheticFace("person_2", (420, 110, 540, 250), [(4.8, 7.9)]),
        SyntheticFace("person_3", (535, 25, 590, 95)),
        SyntheticFace("person_4", first_speaker_box, [(2, 4.3)], range(50, 200)),
    )


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def corrected_directory(request, get_browser_page, faulty_result, tmp_path_factory):
    """The outputs after merging the split person, dropping the poster and reassigning a turn."""
    page, directory = get_browser_page(request.param), tmp_path_factory.mktemp("corrected")
    shutil.copy(faulty_result.source.path, directory)
    source = replace(faulty_result.source, path=directory / "talk.mp4")
    formats = [*list_available_formats(), "html"]
    asdtool.export(replace(faulty_result, source=source), formats=formats)
    page.open_file(directory / "talk.asd.html")
    wait_for_seek(page)
    page.press_keys("Home", "f", "r", *"Ada", "Enter")
    page.press_keys("End", "Escape", "f", "j", *"Ada", "Enter")
    page.press_keys("f", "f", "Shift+D")
    page.press_keys("p", "g", *"Ada", "Enter")
    assert list(get_speaking_times(page)) == ["Ada"]
    save_and_apply(page)
    return directory


def assert_outputs_corrected(directory):
    result = asdtool.read_result(directory / "talk.asd.json")
    assert sorted(result.people) == ["Ada", "person_2"] and result.speakers == ["Ada"]
    assert sum(turn.end - turn.start for turn in result.turns) > 6
    for suffix in ("rttm", "TextGrid", "eaf", "turns.csv"):
        turns = read_timeline(directory / f"talk.asd.{suffix}", result.source.path)
        assert {turn.person for turn in turns} == {"Ada"}
    for format_name in {"vtt", "otio", "fcp"}.intersection(list_available_formats()):
        text = (directory / f"talk.asd{FORMATS[format_name].suffix}").read_text()
        assert "Ada" in text and not re.search(r"person_\d", text)
    rows = list(csv.DictReader((directory / "talk.asd.csv").read_text().splitlines()))
    assert len(rows) == 2 * 200
    assert {row["person"] for row in rows if row["speaking"] == "1"} == {"Ada"}
    assert all(
        row["speaking"] == "1" for row in rows if row["person"] == "Ada" and row["frame"] == "150"
    )


def test_merge_drop_and_reassignment_reach_every_output(corrected_directory):
    assert_outputs_corrected(corrected_directory)


@pytest.mark.parametrize("corrected_directory", ["firefox"], indirect=True)
def test_corrections_survive_analysis_with_another_model(
    corrected_directory, faulty_result, shared_directory, tmp_path
):
    directory = shutil.copytree(corrected_directory, tmp_path / "again")
    model_options = ["--model", "ava", "--weights-dir", shared_directory / "weights"]
    formats = ",".join(list_available_formats())
    run_command("annotate", directory / "talk.mp4", *model_options, "-f", formats)
    assert_outputs_corrected(directory)
    assert asdtool.read_result(directory / "talk.asd.json").models != faulty_result.models
