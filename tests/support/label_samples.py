"""Label files that match the results of `result_samples`, and a small preprocessed AVA."""

import cv2
import numpy as np
from scipy.io import wavfile

FRAME_RATE = 25
# The box of the first face in `result_samples.make_result`, normalized to its 640×360 frame.
FIRST_FACE_BOX = (10.5 / 640, 20 / 360, 110 / 640, 140.2 / 360)
UNMATCHED_BOX = (0.6, 0.5, 0.9, 0.9)  # overlaps no face in those results


def format_ava_rows(
    video_id,
    start,
    end,
    *speaking_intervals,
    box=FIRST_FACE_BOX,
    entity_index=0,
    frame_rate=FRAME_RATE,
):
    """Return the CSV rows of one track from `start` to `end` seconds.

    The face speaks audibly in each `(start, end)` of `speaking_intervals`.
    """
    box_fields = ",".join(f"{coordinate:.4f}" for coordinate in box)
    rows = []
    for frame_index in range(round(start * frame_rate), round(end * frame_rate)):
        is_speaking = any(
            round(onset * frame_rate) <= frame_index < round(offset * frame_rate)
            for onset, offset in speaking_intervals
        )
        label = "SPEAKING_AUDIBLE" if is_speaking else "NOT_SPEAKING"
        time = frame_index / frame_rate
        rows.append(f"{video_id},{time:.2f},{box_fields},{label},{video_id}:{entity_index}\n")
    return "".join(rows)


def write_file(path, text):
    """Write `text` as UTF-8 without newline translation, creating directories. Return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def add_preprocessed_track(root, name, faces, labels, samples, start=9.8, frame_rate=FRAME_RATE):
    """Append a track to the `val` split under `root`. `samples` are 16 kHz int16."""
    video_id = name[:11]
    image_directory = root / "clips_videos" / "val" / video_id / name
    audio_directory = root / "clips_audios" / "val" / video_id
    for directory in (image_directory, audio_directory, root / "csv"):
        directory.mkdir(parents=True, exist_ok=True)
    for frame_index, face in enumerate(faces):
        path = image_directory / f"{start + frame_index / frame_rate:.2f}.jpg"
        cv2.imwrite(str(path), face, [cv2.IMWRITE_JPEG_QUALITY, 100])
    wavfile.write(audio_directory / f"{name}.wav", 16_000, np.asarray(samples, np.int16))
    with (root / "csv" / "val_loader.csv").open("a") as track_list:
        print(name, len(labels), float(frame_rate), list(labels), 0, sep="\t", file=track_list)
