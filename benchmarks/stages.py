"""Measure the CPU time of each stage of one analysis.

python benchmarks/stages.py VIDEO MODEL DEVICE

It runs with one inference thread, so that each model runs in the thread that calls it.
"""

import os
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from importlib import import_module
from inspect import isgeneratorfunction

# These take effect only before NumPy and OpenCV load, so asdtool is imported later, by name.
os.environ.update(OPENBLAS_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")

START_UP = "start-up"
# The stage of each instrumented function: a name, or a function of its arguments.
STAGES = {
    "media.video_decoding:VideoReader.read_frames": "video decoding",
    "vision.streaming:detect_shot_boundaries": "shot detection",
    "pipeline.feature_extraction:track_faces": "face tracking",
    "vision.yunet:YuNet.detect_faces": "face tracking: detection",
    "vision.yunet:YuNet.refine_boxes": "face tracking: refinement",
    "asd.track_builder:crop_face": "cropping",
    "asd.lip_encoder:CropChunk.encode_timesteps": lambda _, model, *__: f"encoding: {model.name}",
    "asd.cascade:Cascade._find_uncertain_ranges": "cascade gating",
    "vision.track_segments:SegmentSampler.add_face": "face embedding",
    "vision.track_segments:SegmentSampler.embed_segment": "face embedding",
    "pipeline.feature_extraction:select_audio": "audio decoding and selection",
    "audio.voice_activity:VoiceActivityDetector.detect_speech": "speech detection",
    "audio.segmentation:SpeechSegmenter.predict_classes": "speech detection",
    "pipeline.speaker_extraction:embed_segment": "speaker embedding",
    "asd.audio_encoder:_ChunkedJob.process_range": "MFCCs and audio encoders",
    "models.backends.base:LazySession.load": START_UP,
    "pipeline.annotator:build_result": "scoring and fusion",
    "pipeline.annotator:score_tracks": "scoring and fusion",
    "pipeline.track_scoring:compute_visual_logits": "scoring and fusion",
    "pipeline.track_scoring:compute_audiovisual_logits": "scoring and fusion",
}
seconds_by_stage, thread_state = Counter(), threading.local()


@contextmanager
def measure_stage(stage):
    """Add this thread's CPU time in the block to `stage`, excluding that of nested stages."""
    sibling_seconds, thread_state.nested_seconds = getattr(thread_state, "nested_seconds", 0), 0
    start_time = time.thread_time()
    try:
        yield
    finally:
        elapsed_seconds = time.thread_time() - start_time
        seconds_by_stage[stage] += elapsed_seconds - thread_state.nested_seconds
        thread_state.nested_seconds = sibling_seconds + elapsed_seconds


def wrap_with_timer(function, stage):
    def call_timed(*arguments, **keywords):
        with measure_stage(stage(*arguments) if callable(stage) else stage):
            return function(*arguments, **keywords)

    def iterate_timed(*arguments, **keywords):
        return iter(wrap_with_timer(function(*arguments, **keywords).__next__, stage), None)

    return iterate_timed if isgeneratorfunction(function) else call_timed


def install_timers():
    for target, stage in STAGES.items():
        module_name, _, qualified_name = target.partition(":")
        class_name, _, name = qualified_name.rpartition(".")
        module = import_module(f"asdtool.{module_name}")
        owner = getattr(module, class_name) if class_name else module
        setattr(owner, name, wrap_with_timer(getattr(owner, name), stage))


def main(video_path, model, device):
    install_timers()
    seconds_by_stage[START_UP] += time.process_time()
    import_module("asdtool").annotate(video_path, model=model, device=device, threads=1)
    total_seconds = time.process_time()
    other_seconds = total_seconds - seconds_by_stage.total()
    for stage, seconds in [*seconds_by_stage.most_common(), ("other", other_seconds)]:
        print(f"    {stage:<32}{seconds:6.2f} s {100 * seconds / total_seconds:3.0f}%")


if __name__ == "__main__":
    main(*sys.argv[1:])
