"""The decoding and re-encoding baselines for asdtool's timings, each run as a separate process.

python benchmarks/baselines.py decode|reencode VIDEO...
"""

import os
import sys

import av

lazy from asdtool.media.encoding import (
    AAC_BITS_PER_SAMPLE,
    AUDIO_ENCODER_OPTIONS,
    VIDEO_ENCODER_OPTIONS,
)

SAMPLE_RATE = 48_000


def decode_video(path):
    """Decode and discard every video frame."""
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def transcode_video(path):
    """Re-encode video and audio with the settings of `--video`, without drawing anything."""
    with av.open(path) as source, av.open(os.devnull, "w", format="mp4") as output:
        source_stream = source.streams.video[0]
        source_stream.codec_context.thread_type = "AUTO"
        video_stream = output.add_stream(
            "libx264", source_stream.average_rate, VIDEO_ENCODER_OPTIONS
        )
        video_stream.codec_context.width = source_stream.codec_context.width
        video_stream.codec_context.height = source_stream.codec_context.height
        video_stream.codec_context.thread_type = "FRAME"
        audio_stream = output.add_stream("aac", SAMPLE_RATE, AUDIO_ENCODER_OPTIONS, layout="stereo")
        audio_stream.codec_context.bit_rate = round(AAC_BITS_PER_SAMPLE * SAMPLE_RATE * 2)
        for frame in source.decode(video=0, audio=0):
            if isinstance(frame, av.VideoFrame):
                frame.pict_type = 0
                output.mux(video_stream.encode(frame))
            else:
                frame.pts = None
                output.mux(audio_stream.encode(frame))
        output.mux([*video_stream.encode(None), *audio_stream.encode(None)])


BASELINES = {"decode": decode_video, "reencode": transcode_video}

if __name__ == "__main__":
    for video_path in sys.argv[2:]:
        BASELINES[sys.argv[1]](video_path)
