"""Measure how many decisions are unchanged when a video is transcoded or mirrored.

python benchmarks/stability.py CLIPS_DIRECTORY WORK_DIRECTORY [MODEL]

A decision is one face in one frame. A face that is no longer detected counts as not speaking.
"""

import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from asdtool import Annotator
from asdtool.evaluation.matching import match_boxes
from asdtool.utils.arrays import find_nearest_indices
from asdtool.utils.boxes import compute_iou

CONVERSATIONS = [
    "av-speakerbench-video_130-160.mp4",
    "avobjects-demo.mp4",
    "clearervoice-studio-001.avi",
    "dvt-poppins.mp4",
    "dvt-video-clip.mp4",
    "iianet-video.mp4",
    "mmgaze-vgs-011.mp4",
    "pixeltable-The-Pursuit-of-Happiness-Video-Extract.mp4",
    "pliers-obama_speech.mp4",
    "vovit-comedy.mp4",
]
VARIANTS = {
    "CRF 27": {"crf": 27},
    "rescaled": {"scale": 2 / 3},
    "60 fps, 8 kHz": {"frame_rate": 60, "sample_rate": 8000},
    "variable rate": {"drop_probability": 0.25},
}
TIME_BASE = Fraction(1, 90_000)
MIN_IOU = 0.3


def transcode_video(
    source_path, path, crf=20, scale=1, frame_rate=None, sample_rate=48_000, drop_probability=0
):
    """Write a variant of `source_path` to `path` unless it exists, and return `path`."""
    if path.exists():
        return path
    rng, frame_count = np.random.default_rng(0), 0
    with av.open(source_path) as source, av.open(path, "w") as output:
        source_stream, start_seconds = source.streams.video[0], source.start_time / av.time_base
        source_rate, options = source_stream.average_rate, {"preset": "veryfast", "crf": str(crf)}
        video_stream = output.add_stream("libx264", frame_rate or source_rate, options)
        encoder, decoder = video_stream.codec_context, source_stream.codec_context
        display_size = decoder.width * (source_stream.sample_aspect_ratio or 1), decoder.height
        encoder.width, encoder.height = (round(side * scale / 2) * 2 for side in display_size)
        video_stream.time_base = encoder.time_base = TIME_BASE
        audio_stream = output.add_stream("aac", sample_rate, layout="mono")
        for frame in source.decode(video=0, audio=0):
            if isinstance(frame, av.AudioFrame):
                output.mux(audio_stream.encode(frame))
                continue
            is_avi = source_path.suffix == ".avi"  # AVI has no presentation timestamps
            time = frame_count / source_rate if is_avi else frame.time - start_seconds
            frame_count += 1
            output_times = [time] if rng.random() >= drop_probability else []
            if frame_rate:
                start, stop = (round(edge * frame_rate) for edge in (time, time + 1 / source_rate))
                output_times = [index / frame_rate for index in range(start, stop)]
            for output_time in output_times:
                scaled = frame.reformat(encoder.width, encoder.height, "yuv420p")
                scaled.pts, scaled.time_base = round(output_time / TIME_BASE), TIME_BASE
                scaled.pict_type = 0  # the encoder chooses the frame type
                output.mux(video_stream.encode(scaled))
        output.mux([*video_stream.encode(None), *audio_stream.encode(None)])
    return path


def compute_agreement(original, variant, is_mirrored=False):
    """Return the percentage of the decisions in result `original` that `variant` repeats."""
    times = np.concatenate([original.times(track) for track in original.tracks])
    boxes = np.vstack([track.boxes for track in original.tracks])
    if is_mirrored:
        boxes[:, [2, 0]] = original.source.width - boxes[:, [0, 2]]
    boxes *= variant.source.height / original.source.height
    times = variant.frame_times[find_nearest_indices(variant.frame_times, times)]
    decisions = match_boxes(variant, times, boxes, compute_iou, MIN_IOU).scores >= variant.threshold
    expected = np.concatenate([original.speaking(track) for track in original.tracks])
    return 100 * np.mean(decisions == expected)


def main(clips_directory, work_directory, model="auto"):
    work_directory.mkdir(parents=True, exist_ok=True)
    annotator = Annotator(model=model)
    print(f"{'':<24}", *(f"{variant:>14}" for variant in VARIANTS))
    for name in CONVERSATIONS:
        source_path = clips_directory / "conversations" / name
        original, columns = annotator.annotate(source_path), []
        for variant, options in VARIANTS.items():
            path = work_directory / f"{source_path.stem} {variant}.mp4"
            result = annotator.annotate(transcode_video(source_path, path, **options))
            columns.append(f"{compute_agreement(original, result):14.1f}")
        print(f"{source_path.stem:<24.24}", *columns, flush=True)
    drama_path = clips_directory / "edited/drama.mp4"
    results = annotator.annotate(drama_path), annotator.annotate(drama_path, mirrored=True)
    print(f"The drama, mirrored: {compute_agreement(*results, is_mirrored=True):.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:4])
