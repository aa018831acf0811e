"""Measure the quality and cost of reframed videos and of face clips, from stored results.

    python benchmarks/cuts.py framing RESULTS [--sheets DIR]
    python benchmarks/cuts.py gallery RESULTS
    python benchmarks/cuts.py data-set RESULTS --work DIR [--again]
    python benchmarks/cuts.py speed RESULTS --work DIR

RESULTS are `.asd.json` files or directories of them. Their videos must not have moved.
"""

import argparse
import csv
import re
import resource
import shlex
import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from timing import build_script_command, measure_command

import asdtool
from asdtool.intervals import Interval
from asdtool.media.frame_sampling import FrameSampler, decode_frames_at
from asdtool.rendering.crop_windows import compute_inscribed_size, compute_portrait_windows
from asdtool.rendering.reframing.layout import FrameLayout, SampledFrame
from asdtool.rendering.reframing.views import plan_views
from asdtool.rendering.reframing.writers import compose_frame
from asdtool.timebase import TIME_TOLERANCE_SECONDS
from asdtool.utils.arrays import find_runs
from asdtool.utils.boxes import compute_areas, compute_centers, compute_max_sides

OUTPUT_SIZE = (1080, 1920)
THUMBNAIL_SIZE, THUMBNAIL_COUNT = (162, 288), 12
DATASET_SCRIPT = Path(__file__).parents[1] / "examples/face_data_set.sh"
MAX_OFFSET_SECONDS = 0.08
# The width in pixels and the grey level of each style of gallery divider.
DIVIDERS = {
    "no divider": (0, 0),
    "2 px, black": (2, 0),
    "6 px, black": (6, 0),
    "6 px, grey": (6, 60),
}


def measure_framing(result_paths, arguments):
    """Print how often a window contains the speaker's face, and how long and static views are."""
    totals = Counter()
    for path in result_paths:
        result = asdtool.read_result(path)
        views = list(plan_views(result, OUTPUT_SIZE, range(len(result.frame_times))))
        counts = _count_framing_events(result, views)
        totals += counts
        _print_framing_row(path.name, counts)
        if arguments.sheets:
            arguments.sheets.mkdir(parents=True, exist_ok=True)
            sheet_path = arguments.sheets / f"{path.stem}.png"
            cv2.imwrite(str(sheet_path), _draw_contact_sheet(result, views))
    _print_framing_row("all", totals)


def _count_framing_events(result, views):
    source, frame_count = result.source, len(result.frame_times)
    counts = Counter(views=len(views))
    edges = np.append(result.frame_times, result.frame_times[-1] + 1 / source.frame_rate)
    shot_boundaries = {shot.first_frame - result.first_frame for shot in result.shots}
    shot_boundaries.add(frame_count)
    windows = np.zeros((frame_count, 2, 4))
    for view in views:
        start, stop = view.frame_range.start, view.frame_range.stop
        is_whole_shot = {start, stop} <= shot_boundaries
        counts["short"] += edges[stop] - edges[start] < 0.999 and not is_whole_shot
        for pane_index, pane in enumerate(view.panes):
            windows[start:stop, pane_index] = pane.windows
        displacements = abs(np.diff(windows[start:stop], axis=0)).max(axis=(1, 2), initial=0)
        counts.update(frames=stop - start, moving=np.count_nonzero(displacements > 0.05))
        has_background = any(pane.target_box != pane.outer_box for pane in view.panes)
        counts["stacked"] += (stop - start) * (len(view.panes) > 1)
        counts["blurred"] += (stop - start) * has_background

    def is_in_window(index, box):
        """Test the part of `box` that is inside the source frame, with a tolerance of 1 pixel."""
        box = np.clip(box, 0, [source.width, source.height] * 2)
        is_inside = (windows[index, :, :2] <= box[:2] + 1) & (windows[index, :, 2:] >= box[2:] - 1)
        return is_inside.all(1).any()

    is_framed = {}  # by person and frame; one of a person's simultaneous tracks is enough
    for track in result.tracks:
        for track_index in np.flatnonzero(result.speaking(track)):
            index = track.first_frame - result.first_frame + track_index
            key = track.person, index
            is_framed[key] = is_framed.get(key) or is_in_window(index, track.boxes[track_index])
    counts.update(speaking=len(is_framed), whole=sum(is_framed.values()))
    if (label_path := source.path.with_suffix(".csv")).exists():
        for row in csv.reader(label_path.read_text().splitlines()):
            if row[6] == "SPEAKING_AUDIBLE":
                box = np.array(row[2:6], float) * ([source.width, source.height] * 2)
                index = abs(result.frame_times - float(row[1])).argmin()
                counts.update(labelled=1, whole_by_labels=int(is_in_window(index, box)))
    return counts


def _print_framing_row(name, counts):
    def format_percentage(key, total_key):
        return f"{100 * counts[key] / counts[total_key]:5.1f}%" if counts[total_key] else "     -"

    frame_percentages = (
        f"{key} {format_percentage(key, 'frames')}" for key in ("stacked", "moving", "blurred")
    )
    print(
        f"{name[:36]:<37}whole {format_percentage('whole', 'speaking')} of {counts['speaking']:<6}"
        f"by labels {format_percentage('whole_by_labels', 'labelled')}  views {counts['views']:<4}"
        f"short {counts['short']}  {'  '.join(frame_percentages)}"
    )


def _draw_contact_sheet(result, views):
    """Return evenly spaced frames of the reframed video, side by side."""
    indices = np.linspace(0, len(result.frame_times), THUMBNAIL_COUNT * 2 + 1)[1::2].astype(int)
    thumbnails = []
    for index, frame in FrameSampler(result).decode_frames(indices.tolist()):
        view = next(view for view in views if index in view.frame_range)
        output = compose_frame(frame, view.panes, index - view.frame_range.start, OUTPUT_SIZE)
        image = output.av_frame.reformat(*THUMBNAIL_SIZE, "bgr24", interpolation="AREA")
        thumbnails.append(np.pad(image.to_ndarray(), ((2, 2), (1, 1), (0, 0)), constant_values=255))
    return np.hstack(thumbnails)


def measure_gallery(result_paths, arguments):
    """Print how often a window stays in its tile, in synthetic galleries of the results' faces."""
    participants = _read_participants(result_paths)
    rng = np.random.default_rng(8)
    for name, (divider_width, divider_level) in DIVIDERS.items():
        is_inside_tile = []
        for column_count, row_count in [(2, 1), (2, 2), (3, 2), (3, 3)] * 5:
            image, tiles_and_faces = np.full((540, 960, 3), divider_level, np.uint8), []
            cell_size = np.array([960 // column_count, 540 // row_count])
            selected = rng.permutation(len(participants))[: column_count * row_count]
            for cell_index, participant_index in enumerate(selected):
                row, column = divmod(cell_index, column_count)
                corner = cell_size * [column, row] + divider_width // 2
                tile = np.concatenate([corner, corner + cell_size - divider_width])
                face_box = _draw_tile(image, tile, *participants[participant_index])
                tiles_and_faces.append((tile, face_box))
            jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 70])[1]
            layout = FrameLayout([SampledFrame(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))], 960, 540)
            for tile, face_box in tiles_and_faces:
                region, face_height = layout.find_region(face_box), face_box[3] - face_box[1]
                (window,) = compute_portrait_windows(
                    face_box[None], face_height, region, 9 / 16, min_height=360, frame_rate=25
                )
                is_inside_tile.append(((window - tile) * [1, 1, -1, -1] >= -1).all())
        print(
            f"{name:<16}{sum(is_inside_tile)} of {len(is_inside_tile)} tiles, "
            f"of {len(participants)} callers"
        )


def _read_participants(result_paths):
    """Return a frame and the face box of the largest track, for each result of a wide shot."""
    participants = []
    for result in map(asdtool.read_result, result_paths):
        width, height = result.source.width, result.source.height
        for track in sorted(result.tracks, key=lambda track: compute_areas(track.boxes).sum())[-1:]:
            if width >= max(1.3 * height, 400) and np.ptp(track.boxes[0, 1::2]) < 0.55 * height:
                times_by_index = {track.first_frame: result.times(track)[0]}
                frame = next(decode_frames_at(result.source.path, times_by_index))
                participants.append((frame, track.boxes[0]))
    return participants


def _draw_tile(image, tile, frame, face_box):
    """Fill `tile` of `image` with a crop of `frame` around `face_box`, and return the new box."""
    tile_size = tile[2:] - tile[:2]
    frame_size = np.array([frame.display.width, frame.display.height])
    crop_size = compute_inscribed_size(np.array([0, 0, *frame_size]), tile_size[0] / tile_size[1])
    corner = (compute_centers(face_box) - crop_size * [0.5, 0.4]).clip(0, frame_size - crop_size)
    crop_box = np.concatenate([corner, corner + crop_size])
    image[tile[1] : tile[3], tile[0] : tile[2]] = frame.to_bgr(tuple(tile_size.tolist()), crop_box)
    return (face_box - np.tile(corner, 2)) * tile_size[0] / crop_size[0] + np.tile(tile[:2], 2)


def measure_dataset(result_paths, arguments):
    """Print how much single-speaker speech the example script keeps in its clips."""
    script = DATASET_SCRIPT.read_text()
    option_text = re.search(r'^asdtool clips "\$\w+"(.*?)\|\|', script, re.M | re.S)[1]
    options = shlex.split(option_text.replace("\\\n", ""))
    min_face_pixels = float(options[options.index("--min-face") + 1])
    min_seconds = float(options[options.index("--min-length") + 1])
    measure_command(
        [sys.executable, "-m", "asdtool", "clips", *result_paths, "-o", arguments.work, *options]
    )
    total_seconds, clip_paths = Counter(), []
    for path in result_paths:
        result = asdtool.read_result(path)
        directory = arguments.work / f"{path.stem}.clips"
        rows = list(csv.DictReader((directory / "index.csv").read_text().splitlines()))
        clip_paths += [directory / row["file"] for row in rows]
        clip_intervals = [Interval(float(row["start"]), float(row["end"])) for row in rows]
        is_kept = _compute_frame_mask(result, clip_intervals)
        seconds = Counter()
        for name, mask in _compute_speech_masks(result, min_face_pixels, min_seconds).items():
            seconds[name] = mask.sum() / result.source.frame_rate
            seconds[f"{name} kept"] = (mask & is_kept).sum() / result.source.frame_rate
        total_seconds += seconds
        print(f"{path.name[:36]:<37}{seconds['seen kept']:6.1f} of {seconds['seen']:5.1f} s")
    for name in ("seen", "large", "long"):
        kept, available = total_seconds[f"{name} kept"], total_seconds[name]
        print(f"{name:<6}{kept:7.1f} of {available:.1f} s kept: {kept / available:.1%}")
    if arguments.again:
        _verify_clips(clip_paths)


def _verify_clips(clip_paths):
    """Analyse each clip, and print those without exactly one synchronized speaker."""
    annotator, valid_count = asdtool.Annotator(), 0
    for path in clip_paths:
        result = annotator.annotate(path)
        offset = result.sync.offset_seconds
        if len(result.speakers) == 1 and offset is not None and abs(offset) <= MAX_OFFSET_SECONDS:
            valid_count += 1
        else:
            print(f"{path}: {result.source.end:.1f} s, {result.speakers}, offset {offset}")
    print(f"{valid_count} of {len(clip_paths)} clips have one speaker within 80 ms of sync")


def _compute_frame_mask(result, intervals):
    """Return a (frames,) mask of the frames that start within any of `intervals`."""
    times = result.frame_times + TIME_TOLERANCE_SECONDS
    mask = np.zeros(len(times), bool)
    for interval in intervals:
        mask |= (interval.start <= times) & (times < interval.end)
    return mask


def _compute_speech_masks(result, min_face_pixels, min_seconds):
    """Return nested frame masks: one visible speaker, also a large face, and also a long run."""
    speaker_counts = sum(_compute_frame_mask(result, [turn]).astype(int) for turn in result.turns)
    has_one_speaker = (speaker_counts == 1) & ~_compute_frame_mask(result, result.overlap)
    visible_turns = [turn for turn in result.turns if turn.seen]
    is_visible = has_one_speaker & _compute_frame_mask(result, visible_turns)
    is_large, is_long = np.zeros((2, len(is_visible)), bool)
    for track in result.tracks:
        indices = np.arange(track.first_frame, track.end_frame) - result.first_frame
        person_turns = [turn for turn in result.turns if turn.person == track.person]
        is_speaking = (_compute_frame_mask(result, person_turns) & is_visible)[indices]
        is_usable = is_speaking & (compute_max_sides(track.boxes) >= min_face_pixels)
        is_large[indices[is_usable]] = True
        for start, stop in find_runs(is_usable):
            is_long[indices[start:stop]] |= stop - start >= min_seconds * result.source.frame_rate
    return {"seen": is_visible, "large": is_large, "long": is_long}


def measure_speed(result_paths, arguments):
    """Compare the process time of `--reframe` with plain encodes at the same output size."""
    for path in result_paths:
        video_path = asdtool.read_result(path).source.path
        command = [sys.executable, "-m", "asdtool", "clips", path, "--reframe", "9:16"]
        seconds = _measure_cpu_and_wall_seconds([*command, "-o", arguments.work])
        print(f"{path.name[:36]:<37}{seconds[0]:.1f} processor s, {seconds[1]:.1f} s by the clock")
        for name in ("usual", "alike"):
            baseline_command = build_script_command("bare_cut.py", video_path, name)
            cpu_ratio, wall_ratio = seconds / _measure_cpu_and_wall_seconds(baseline_command)
            print(f"  {cpu_ratio:.2f} and {wall_ratio:.2f} times `bare_cut.py {name}`")


def _measure_cpu_and_wall_seconds(command):
    cpu_start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    wall_seconds = measure_command(command).seconds
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_start
    return np.array([cpu_seconds, wall_seconds])


def main():
    benchmarks = {
        "framing": measure_framing,
        "gallery": measure_gallery,
        "data-set": measure_dataset,
        "speed": measure_speed,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--sheets", type=Path, help="output directory for contact sheets")
    parser.add_argument("--work", type=Path, default=Path("cuts-work"), help="directory for videos")
    parser.add_argument("--again", action="store_true", help="analyse the data set's clips")
    arguments = parser.parse_args()
    result_paths = [
        *(sorted(path.rglob("*.asd.json")) if path.is_dir() else [path])
        for path in arguments.results
    ]
    benchmarks[arguments.benchmark](result_paths, arguments)


if __name__ == "__main__":
    main()
