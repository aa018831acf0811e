"""Generate the synthetic conversation.mp4, with its reference turns (.rttm) and words (.srt).

    pip install piper-tts huggingface_hub scikit-image matplotlib
    python examples/make_conversation.py

The portraits are public domain: NASA's of Eileen Collins (scikit-image) and the US Navy's of Grace
Hopper (matplotlib). Neither said these words. The voices are Piper's `ljspeech` and `john`, and
the jaws move with their loudness.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import cv2
import numpy as np
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from piper import PiperVoice
from scipy.signal import butter, sosfiltfilt
from skimage.data import astronaut

from asdtool.media.encoding import VIDEO_ENCODER_OPTIONS, write_video

WIDTH, HEIGHT, FRAME_RATE, SAMPLE_RATE = 640, 360, 25, 22_050
LEADING_SILENCE_SECONDS = 0.4
# The speaker's index, the shot type, the text, and the seconds of silence after it.
SCRIPT = [
    (0, "both", "This picture is made up, and both of the voices are made by a program.", 0.5),
    (1, "both", "But can a computer really tell which of us is talking?", 1.2),
    (0, "close", "It watches my mouth, and compares it with the sound.", 0.5),
    (1, "close", "Then a box should turn green about now.", 0.5),
    (0, "both", "And mine should be the only green one.", 0.6),
]

type Shot = tuple[float, int | None]  # the start in seconds, and the close-up's speaker, if any


@dataclass
class AnimatedSpeaker:
    """A portrait with a movable jaw. Lengths are in the portrait's pixels."""

    portrait: np.ndarray
    voice_name: str
    mouth_center: tuple[float, float]  # midway between the mouth's corners
    mouth_half_width: float
    lip_curve_depth: float  # how far the line between the lips curves below the corners
    chin_distance: float  # below the line between the lips
    face_height: float

    def open_jaw(self, opening: float) -> np.ndarray:
        """Return the portrait with its jaw lowered by `opening`, from 0 to about 1."""
        if opening == 0:
            return self.portrait
        y, x = np.indices(self.portrait.shape[:2], np.float32)
        mouth_x = (x - self.mouth_center[0]) / self.mouth_half_width
        parabola = (1 - mouth_x**2).clip(0)
        mouth_y = y - self.mouth_center[1] - self.lip_curve_depth * parabola
        max_shift = opening * 0.1 * self.face_height
        lip_gap = max_shift * parabola**0.7
        blend = (mouth_y / self.chin_distance).clip(0, 1)
        shift = lip_gap * (1 - blend) + max_shift * np.exp(-((mouth_x / 1.7) ** 4)) * blend
        shift *= (mouth_y > 0) * (2 - mouth_y / self.chin_distance).clip(0, 1)
        warped = cv2.remap(self.portrait, x, (y - shift).astype(np.float32), cv2.INTER_LINEAR)
        mouth_alpha = np.minimum(mouth_y + 0.5, lip_gap - mouth_y).clip(0, 1) * (lip_gap > 0.3)
        mouth_alpha = mouth_alpha[..., None]
        return (warped * (1 - mouth_alpha) + np.array([22, 18, 48]) * mouth_alpha).astype(np.uint8)

    def render_view(
        self, opening: float, width: int, face_height: float, time_seconds: float
    ) -> np.ndarray:
        """Return a (HEIGHT, width, 3) view with the face at `face_height`, swaying over time."""
        sway = np.sin(time_seconds * np.array([0.9, 1.3, 0.7]) + self.face_height)
        matrix = cv2.getRotationMatrix2D(self.mouth_center, sway[0], face_height / self.face_height)
        matrix[:, 2] += np.array([width / 2, HEIGHT * 0.6]) - self.mouth_center + 2 * sway[1:]
        return cv2.warpAffine(
            self.open_jaw(opening), matrix, (width, HEIGHT), borderMode=cv2.BORDER_REPLICATE
        )


def generate_speech(voice_name: str, text: str) -> np.ndarray:
    """Synthesize `text` with a Piper voice, and trim the leading and trailing silence."""
    stem = f"en/en_US/{voice_name}/medium/en_US-{voice_name}-medium"
    model_path, _ = (
        hf_hub_download("rhasspy/piper-voices", stem + suffix) for suffix in (".onnx", ".onnx.json")
    )
    samples = np.hstack([c.audio_float_array for c in PiperVoice.load(model_path).synthesize(text)])
    audible_indices = np.flatnonzero(np.abs(samples) > 0.03)
    return 0.6 * samples[audible_indices[0] : audible_indices[-1]]


def compute_jaw_openings(samples: np.ndarray) -> np.ndarray:
    """Return one opening per frame, from the level of the band where open vowels are strong."""
    band = sosfiltfilt(butter(2, [500, 2500], "bandpass", fs=SAMPLE_RATE, output="sos"), samples)
    hop_samples = SAMPLE_RATE // FRAME_RATE
    levels = np.sqrt(np.convolve(band**2, np.hanning(2 * hop_samples), "same")[::hop_samples])
    return (levels / np.percentile(levels[levels > 0.02], 90)).clip(0, 1.15)


def render_frames(
    speakers: list[AnimatedSpeaker], voices: np.ndarray, shots: list[Shot]
) -> Iterator[np.ndarray]:
    """Yield the BGR frames for (speakers, samples) `voices`."""
    for frame_index, openings in enumerate(zip(*map(compute_jaw_openings, voices), strict=True)):
        time = frame_index / FRAME_RATE
        close_up_index = [index for start, index in shots if start <= time][-1]
        if close_up_index is None:
            pairs = zip(speakers, openings, strict=True)
            frame = np.hstack(
                [s.render_view(opening, WIDTH // 2, 135, time) for s, opening in pairs]
            )
        else:
            frame = speakers[close_up_index].render_view(openings[close_up_index], WIDTH, 200, time)
        cv2.rectangle(frame, (0, HEIGHT - 24), (WIDTH, HEIGHT), (0, 0, 0), -1)
        caption = "SYNTHETIC: animated portraits, computer voices"
        cv2.putText(frame, caption, (8, HEIGHT - 7), 0, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
        yield frame


def format_srt_timestamp(seconds: float) -> str:
    """Format a time of less than a minute."""
    return f"00:00:{seconds:06.3f}".replace(".", ",")


def main() -> None:
    collins = cv2.resize(
        astronaut()[:300, :, ::-1], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC
    )
    hopper = cv2.imread(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    speakers = [
        AnimatedSpeaker(collins, "ljspeech", (448, 281), 42, 17, 58, 222),
        AnimatedSpeaker(hopper, "john", (266, 279), 38, 0, 52, 212),
    ]
    time, rttm_lines, srt_cues, shots = LEADING_SILENCE_SECONDS, [], [], []
    segments = [np.zeros((2, round(time * SAMPLE_RATE)))]
    for speaker_index, shot_type, text, pause_seconds in SCRIPT:
        samples = generate_speech(speakers[speaker_index].voice_name, text)
        segment = np.zeros((2, len(samples) + round(pause_seconds * SAMPLE_RATE)))
        segment[speaker_index, : len(samples)] = samples
        segments.append(segment)
        shots.append((time - 0.25 if shots else 0, speaker_index if shot_type == "close" else None))
        duration, person = len(samples) / SAMPLE_RATE, f"person_{speaker_index + 1}"
        rttm_lines.append(
            f"SPEAKER conversation 1 {time:.3f} {duration:.3f} <NA> <NA> {person} <NA> <NA>\n"
        )
        timing = f"{format_srt_timestamp(time)} --> {format_srt_timestamp(time + duration)}"
        srt_cues.append(f"{len(srt_cues) + 1}\n{timing}\n{text}\n")
        time += segment.shape[1] / SAMPLE_RATE
    voices = np.hstack(segments)
    noise = np.random.default_rng(0).normal(0, 0.0008, voices.shape[1])
    VIDEO_ENCODER_OPTIONS.update(crf="24", preset="medium")  # keeps the file under 1 MB
    video_path = Path(__file__).with_name("conversation.mp4")
    frames = render_frames(speakers, voices, shots)
    write_video(video_path, frames, FRAME_RATE, voices.sum(0) + noise, SAMPLE_RATE)
    video_path.with_suffix(".rttm").write_text("".join(rttm_lines))
    video_path.with_suffix(".srt").write_text("\n".join(srt_cues))


if __name__ == "__main__":
    main()
