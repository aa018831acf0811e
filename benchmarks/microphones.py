"""Measure audio source selection on multi-track recordings that are synthesized from real speech.

python benchmarks/microphones.py CLIPS_DIRECTORY MUSIC_DIRECTORY [tuning]

The thresholds were tuned on the `tuning` clips. Without that argument, the held-out clips are used.
"""

import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from scipy.signal import fftconvolve

from asdtool import Annotator
from asdtool.audio.source_selection import mix_selected_sources, open_audio_candidates
from asdtool.media.waveform import read_waveform
from asdtool.pipeline.audio_selection import select_sources_by_lip_sync
from asdtool.timebase import SAMPLE_RATE, SAMPLES_PER_TIMESTEP
from asdtool.utils.arrays import compute_moving_average
from asdtool.utils.temporary_store import TemporaryStore

DURATION_SECONDS = 20
FADE_RADIUS_SAMPLES = 80
TUNING_CLIPS = [
    "labelled/meetings/00001",
    "conversations/dvscripts-blackjournal",
    "conversations/dvt-video-clip",
    "conversations/deeptalk-asd-demo",
    "conversations/pliers-obama_speech",
    "one-face/mimictalk-German_20s",
    "one-face/talking-face-pc-avs-741400163",
    "one-face/visualvoice-noisy_restaurant",
    "talkers/voxceleb2-30",
    "talkers/celebv-dub-06",
]
HELD_OUT_CLIPS = [
    "edited/drama",
    "groups/011",
    "conversations/av-speakerbench-video_130-160",
    "conversations/pixeltable-The-Pursuit-of-Happiness-Video-Extract",
    "conversations/gestsync-asd_sample_1",
    "hard-sound/cafeteria",
    "one-face/dfrf-french",
    "one-face/marlin-video02",
    "one-face/synchformer-00018",
    "one-face/emotion-llama-sample_00000694",
    "talkers/voxceleb2-35",
    "talkers/voxceleb2-38",
]


def read_samples(path):
    with TemporaryStore() as store:
        waveform = read_waveform(path, store, start_seconds=0, end_seconds=DURATION_SECONDS)
        return waveform.read(0, min(waveform.samples.stop, DURATION_SECONDS * SAMPLE_RATE))


def add_reverberation(samples, rng):
    """Simulate a distance of two or three metres: a delay, and as much reverb as direct signal."""
    times = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    tail = rng.normal(size=len(times)) * 1000 ** -(times / rng.uniform(0.3, 0.6))
    impulse_response = np.pad(tail / np.linalg.norm(tail), (130, 0))
    impulse_response[120] = 1
    return fftconvolve(samples, impulse_response / np.sqrt(2))[: len(samples)]


def make_turn_gates(sample_count, rng):
    """Return (2, samples) gates of a dialogue with overlapping turns and backchannels."""
    gates, start, speaker = np.zeros((2, sample_count)), 0.0, 0

    def open_gate(row, start_seconds, end_seconds):
        gates[row, round(start_seconds * SAMPLE_RATE) : round(end_seconds * SAMPLE_RATE)] = 1

    while start * SAMPLE_RATE < sample_count:
        end = start + rng.uniform(2, 5)
        backchannel_start = rng.uniform(start, end)
        open_gate(speaker, start, end + rng.uniform(0, 0.6))
        open_gate(1 - speaker, backchannel_start, backchannel_start + 0.4)
        start, speaker = end, 1 - speaker
    return compute_moving_average(gates.T, FADE_RADIUS_SAMPLES).T


def generate_cases(speech, other_speech, music, speech_mask, rng):
    """Yield each case's name and its sources, as (samples, must be selected; None: either)."""
    times = np.arange(len(speech)) / SAMPLE_RATE

    def make_noise(level=0.0005):
        return rng.normal(0, level, len(speech))

    bits = rng.integers(2, size=2000 * DURATION_SECONDS + 1)
    transitions = np.ravel([(1, bit) for bit in bits])
    timecode = 0.3 * (-1.0) ** transitions.cumsum()[(times * 4000).astype(int)]
    hum = 0.3 * sum(np.sin(2 * np.pi * 50 * order * times) / order for order in (1, 2, 3, 5, 7, 9))
    interferences = {"music": music, "timecode": timecode, "hum": hum, "hiss": make_noise(0.1)}
    for name, interference in interferences.items():
        yield name, [(speech / 4, True), (interference, False)]
    yield "silence", [(speech, True), (speech * 0, None)]

    host, guest = make_turn_gates(len(speech), rng) * [speech, other_speech]
    yield "two microphones", [(host + make_noise(), True), (guest + make_noise(), True)]
    host_microphone = host + add_reverberation(guest, rng) / 5 + make_noise()
    guest_microphone = guest + add_reverberation(host, rng) / 5 + make_noise()
    yield "crosstalk", [(host_microphone, True), (guest_microphone, True)]
    yield "one is 20 dB quieter", [(host_microphone, True), (guest_microphone / 10, True)]
    loudest_time = times[compute_moving_average(other_speech**2, SAMPLE_RATE).argmax()]
    is_answer = np.abs(times - loudest_time) < 0.75
    question, answer = speech * ~is_answer + make_noise(), other_speech * is_answer + make_noise()
    yield "one short answer", [(question, True), (answer, True)]
    lapel = host + make_noise()
    camera = add_reverberation(host + guest, rng) + make_noise(0.005)
    yield "lapel and camera", [(lapel, None), (camera, True)]
    distant = add_reverberation(speech, rng) + make_noise(0.02)
    yield "near and far", [(speech, True), (distant, None)]

    dub_gate = np.resize(speech_mask.repeat(SAMPLES_PER_TIMESTEP), len(speech))
    dub = other_speech * compute_moving_average(dub_gate, FADE_RADIUS_SAMPLES)
    yield "dub", [(speech, True), (dub, False)]
    yield "dub, both with music", [(speech + music / 4, True), (dub + music / 4, False)]
    yield "commentary", [(speech, True), (other_speech, False)]
    yield "commentary over the film", [(speech, True), (other_speech + speech / 4, False)]
    remark_gate = compute_moving_average(times % 8 < 4, FADE_RADIUS_SAMPLES)
    remarks = other_speech * remark_gate + speech * (1 - 0.7 * remark_gate)
    yield "remarks over the film", [(speech, True), (remarks, False)]


def write_audio_file(path, streams):
    """Write one PCM stream for each (channels, samples) array, and return `path`."""
    with av.open(path, "w") as container:
        layouts = ["mono" if len(channels) == 1 else "stereo" for channels in streams]
        outputs = [container.add_stream("pcm_f32le", SAMPLE_RATE, layout=name) for name in layouts]
        for start in range(0, streams[0].shape[1], SAMPLE_RATE):
            for output, layout, channels in zip(outputs, layouts, streams, strict=True):
                block = channels[:, start : start + SAMPLE_RATE].astype(np.float32, order="C")
                frame = av.AudioFrame.from_ndarray(block, "fltp", layout)
                frame.sample_rate, frame.pts = SAMPLE_RATE, start
                container.mux(output.encode(frame))
    return path


def run_selection(video_path, sources, as_channels, annotator):
    """Return whether each of `sources` is in the mix, given the faces of `video_path`."""
    models, settings = annotator.loaded_models, annotator.settings
    detector, embedder = models.voice_activity_detector, models.speaker_embedder
    streams = [np.array(sources)] if as_channels else [samples[None] for samples in sources]
    with TemporaryDirectory() as directory, TemporaryStore() as store:
        path = write_audio_file(Path(directory) / "audio.mkv", streams)
        with open_audio_candidates(path, settings, store, detector, embedder) as candidates:
            is_selected = []
            if candidates.conflict:
                is_selected = select_sources_by_lip_sync(video_path, models, candidates.conflict)
            microphones = mix_selected_sources(candidates, store, is_selected).microphones
    indices = {item.channel if as_channels else item.stream for item in microphones}
    return [index in indices or None in indices for index in range(len(sources))]


def main(clips_directory, music_directory, is_tuning):
    annotator, outcomes_by_case = Annotator(), defaultdict(list)
    names = TUNING_CLIPS if is_tuning else HELD_OUT_CLIPS
    video_paths = [clips_directory / f"{name}.mp4" for name in names]
    music_paths = sorted(music_directory.iterdir())[int(is_tuning) :: 2]
    for index, video_path in enumerate(video_paths):
        rng, speech = np.random.default_rng(index), read_samples(video_path)
        other_speech = np.resize(read_samples(video_paths[index - 3]), len(speech))
        music = np.resize(read_samples(music_paths[index % len(music_paths)]), len(speech))
        with TemporaryStore() as store:
            waveform = read_waveform(video_path, store, end_seconds=DURATION_SECONDS)
            speech_mask = annotator.loaded_models.voice_activity_detector.detect_speech(waveform)
        as_channels, direction = index % 2, 1 if index // 2 % 2 else -1
        for case, labeled_sources in generate_cases(speech, other_speech, music, speech_mask, rng):
            sources, expected = zip(*labeled_sources[::direction], strict=True)
            selected = run_selection(video_path, sources, as_channels, annotator)
            is_correct = all(
                label in (actual, None) for actual, label in zip(selected, expected, strict=True)
            )
            outcomes_by_case[case].append(is_correct)
            if not is_correct:
                message = f"selected {selected}, expected {list(expected)}"
                print(f"{video_path.name}, {case}: {message}", flush=True)
    for case, outcomes in outcomes_by_case.items():
        print(f"{case:26} {sum(outcomes)} of {len(outcomes)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] == ["tuning"])
