"""Benchmark the report, from stored results whose videos are still at their analysed paths.

    python benchmarks/report.py export RESULT.json --work DIR
    python benchmarks/report.py page RESULT.json --work DIR
    python benchmarks/report.py certainty RESULT.json...

`export` and `page` loop the video and its result to half an hour and to two hours. `certainty`
evaluates the turn confidence, and needs a reference RTTM beside each video.
"""

import argparse
import resource
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from footage import loop_video
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from timing import measure_command

import asdtool
from asdtool.formats.timelines import read_timeline
from asdtool.intervals import Interval
from asdtool.result import Shot
from asdtool.timeline.confidence import compute_turn_confidences
from asdtool.utils.files import compute_fingerprint

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.browsers import start_browser

# A JavaScript function that returns the milliseconds from a key press to the end of the layout.
MEASURE_KEY_LATENCY = """((key) => {
    const startTime = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    document.querySelector("#picker[open] #picker-options button")?.click();
    document.body.getBoundingClientRect();
    return performance.now() - startTime;
})"""


def loop_result(result, work_directory, duration_seconds, min_track_count):
    """Loop a result and its video, with the same speakers and new silent faces in each repetition.

    Returns:
        The looped result, and the path of its JSON.
    """
    source_path = result.source.path
    with av.open(source_path) as container:
        period = float(container.streams.video[0].duration * container.streams.video[0].time_base)
    loop_count, frame_count = round(duration_seconds / period + 0.5), len(result.frame_times)
    total_seconds = loop_count * period
    video_path = work_directory / f"{duration_seconds}-{source_path.name}"
    video_path = loop_video(source_path, video_path, total_seconds)
    while len(result.tracks) * loop_count < min_track_count:
        longest = max(result.tracks, key=lambda track: len(track.scores))
        midpoint = np.median(result.times(longest))
        result = asdtool.correct(result, split=[(longest.id, midpoint, None)])

    def loop_intervals(intervals):
        """Yield (original, start, end) for each repetition of each interval."""
        for loop_index in range(loop_count):
            offset = loop_index * period
            for interval in intervals:
                end = min(interval.end, period)
                yield interval, round(interval.start + offset, 3), round(end + offset, 3)

    def loop_turns(turns):
        return [replace(turn, start=start, end=end) for turn, start, end in loop_intervals(turns)]

    speakers = set(result.speakers)
    tracks = [
        replace(
            track,
            id=loop_index * len(result.tracks) + track_index,
            shot=0,
            first_frame=track.first_frame + loop_index * frame_count,
            person=track.person if track.person in speakers else f"{track.person}_{loop_index}",
        )
        for loop_index in range(loop_count)
        for track_index, track in enumerate(result.tracks)
    ]
    fingerprint = compute_fingerprint(video_path)
    looped = replace(
        result,
        source=replace(result.source, path=video_path, fingerprint=fingerprint, end=total_seconds),
        frame_times=np.concatenate(
            [result.frame_times + loop_index * period for loop_index in range(loop_count)]
        ),
        shots=[Shot(0, loop_count * frame_count)],
        tracks=tracks,
        speech=[Interval(start, end) for _, start, end in loop_intervals(result.speech)],
        voices=loop_turns(result.voices),
        turns=loop_turns(result.turns),
        corrections=[],
        uncorrected=None,
    )
    print(
        f"{total_seconds / 60:.0f} minutes, {len(tracks)} tracks, {len(looped.people)} people, "
        f"{len(looped.turns)} turns"
    )
    return looped, asdtool.export(looped, work_directory, "json", force=True)[0]


def measure_export(label, result_path, *options):
    """Run `asdtool export`, and print its CPU time and peak memory."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run = measure_command([sys.executable, "-m", "asdtool", "export", result_path, *options])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"export {label}: {seconds:.1f} processor seconds, {run.megabytes:.0f} MB")


def benchmark_export(results, work_directory):
    _, result_path = loop_result(results[0], work_directory, 1800, 2000)
    measure_export("-f html", result_path, "-f", "html")


def open_report(browser, page_path):
    browser.open_file(page_path)
    browser.wait_until("video.readyState >= 2")


def measure_latencies(browser, name, page_path):
    """Print the wall-clock time to open the page and to make an edit."""
    load_seconds = []
    for _ in range(3):
        open_report(browser, page_path)
        load_seconds.append(browser.evaluate("performance.now()") / 1000)
    print(f"{name}: opens in {np.median(load_seconds):.2f} s, first in {load_seconds[0]:.2f} s")
    keys = "nynxngnnazn" * 20 + "njz"
    latencies = [browser.evaluate(f"{MEASURE_KEY_LATENCY}({key!r})") for key in keys]
    edit_latencies = [latency for key, latency in zip(keys, latencies, strict=True) if key != "n"]
    print(
        f"{name}: an edit takes {np.median(edit_latencies):.0f} ms, "
        f"at most {max(edit_latencies):.0f} ms"
    )


def measure_main_thread(chromium, page_path):
    """Print the CPU time of Chromium's main thread, which other load does not inflate."""

    def get_task_seconds():
        metrics = chromium.send_command("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    chromium.send_command("Performance.enable", timeDomain="threadTicks")
    open_report(chromium, page_path)
    load_seconds = get_task_seconds()
    chromium.press_keys(*"ny" * 20)
    edit_seconds = (get_task_seconds() - load_seconds) / 20
    print(
        f"  its main thread: {load_seconds:.2f} s to open, {edit_seconds:.3f} s to select and edit"
    )


def benchmark_page(results, work_directory):
    result, result_path = loop_result(results[0], work_directory, 7200, 0)
    transcript_path = work_directory / "words.vtt"
    timestamps = (f"{second // 60:02}:{second % 60:02}" for second in range(0, 3600, 2))
    cues = (f"{stamp}.000 --> {stamp}.900\nA line of words.\n\n" for stamp in timestamps)
    transcript_path.write_text("WEBVTT\n\n" + "".join(cues))
    measure_export("-f html", result_path, "-f", "html", "--transcript", transcript_path)
    page_path = result_path.with_suffix(".html")
    print(f"The page takes {page_path.stat().st_size / 1e6:.1f} MB.")

    for name in ("firefox", "chromium"):
        with closing(start_browser(name, Path(tempfile.mkdtemp(dir=work_directory)))) as browser:
            time.sleep(5)  # exclude the browser's own start-up
            measure_latencies(browser, name, page_path)
            if name == "chromium":
                measure_main_thread(browser, page_path)
            browser.press_keys("s")
            file_name = browser.get_texts("#command")[0].split("Downloads/")[1].split()[0]
            corrections_path = browser.wait_for_download(file_name)
    correction_count = len(corrections_path.read_text().splitlines()) - 1
    label = f"of {correction_count} edits ({corrections_path.stat().st_size / 1e3:.0f} kB)"
    measure_export(label, result_path, "--corrections", corrections_path)

    turns = [(turn.start, turn.end, turn.person) for turn in result.turns[:1000]]
    start_time = time.process_time()
    corrected = asdtool.correct(result, add_turns=turns)
    asdtool.export(corrected, work_directory, "json", stored=result_path)
    seconds = time.process_time() - start_time
    print(f"correct with {len(turns)} turns: {seconds:.1f} processor seconds")
    measure_export("of one more", result_path, "--assign", "1-2=nobody")


def find_wrong_turns(result):
    """Return a (turns,) mask of those that mostly disagree with the matched reference speaker."""
    reference = read_timeline(result.source.path.with_suffix(".rttm"), result.source.path)
    reference_names = sorted({turn.person for turn in reference})
    overlap_seconds = np.zeros((len(result.turns), len(reference_names)))
    for row, turn in zip(overlap_seconds, result.turns, strict=True):
        for reference_turn in reference:
            seconds = min(turn.end, reference_turn.end) - max(turn.start, reference_turn.start)
            row[reference_names.index(reference_turn.person)] += max(seconds, 0)
    people = np.array([turn.person for turn in result.turns])
    totals = np.array([overlap_seconds[people == name].sum(axis=0) for name in result.speakers])
    correct_seconds = np.zeros(len(people))
    for speaker_index, reference_index in zip(*linear_sum_assignment(-totals), strict=True):
        is_speaker = people == result.speakers[speaker_index]
        correct_seconds[is_speaker] = overlap_seconds[is_speaker, reference_index]
    return correct_seconds < np.array([turn.end - turn.start for turn in result.turns]) / 2


def evaluate_confidence(results, _work_directory):
    scores, is_wrong = [], []
    for result in results:
        confidences = compute_turn_confidences(result)
        scores += [confidences[turn].score for turn in result.turns]
        is_wrong += find_wrong_turns(result).tolist()
    ranks, is_wrong = rankdata(scores), np.array(is_wrong)
    auc = (ranks[~is_wrong].mean() - ((~is_wrong).sum() + 1) / 2) / is_wrong.sum()
    recall = (ranks[is_wrong] <= len(is_wrong) / 4).mean()
    print(f"{is_wrong.sum()} of {len(is_wrong)} turns are wrong.")
    print(f"AUC {auc:.2f}; the first quarter holds {recall:.0%} of the wrong turns.")


BENCHMARKS = {"export": benchmark_export, "page": benchmark_page, "certainty": evaluate_confidence}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("results", nargs="+", type=asdtool.read_result)
    parser.add_argument("--work", type=Path, default=Path())
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    BENCHMARKS[arguments.benchmark](arguments.results, arguments.work.absolute())


if __name__ == "__main__":
    main()
