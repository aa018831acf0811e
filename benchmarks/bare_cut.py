"""The lower bound on the cost of reframing: FFmpeg's libraries centre-crop, scale and encode.

    python benchmarks/bare_cut.py VIDEO usual|alike

`usual` selects the encoder options of asdtool's other videos, and `alike` those of a reframed
video, which has a cheaper motion search.
"""

import os
import sys
from itertools import count

import av

from asdtool.media.encoding import (
    AUDIO_ENCODER_OPTIONS,
    UPSCALED_VIDEO_ENCODER_OPTIONS,
    VIDEO_ENCODER_OPTIONS,
)

ENCODER_OPTIONS = {"usual": VIDEO_ENCODER_OPTIONS, "alike": UPSCALED_VIDEO_ENCODER_OPTIONS}

video_path, encoder_options = sys.argv[1], ENCODER_OPTIONS[sys.argv[2]]
with av.open(video_path) as source, av.open(os.devnull, "w", format="mp4") as output:
    source_stream = source.streams.video[0]
    source_stream.codec_context.thread_type = "AUTO"
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(template=source_stream),
        graph.add("crop", "ih*9/16:ih"),
        graph.add("scale", "1080:1920"),
        graph.add("buffersink"),
    ).configure()
    video_stream = output.add_stream("libx264", source_stream.guessed_rate, encoder_options)
    codec = video_stream.codec_context
    codec.width, codec.height, codec.thread_type = 1080, 1920, "FRAME"
    codec.time_base, frame_indices = 1 / source_stream.guessed_rate, count()
    audio_stream = output.add_stream("aac", 48_000, AUDIO_ENCODER_OPTIONS)
    for frame in source.decode(video=0, audio=0):
        if isinstance(frame, av.AudioFrame):
            output.mux(audio_stream.encode(frame))
        else:
            frame.pict_type = 0  # otherwise the encoder copies the source's frame types
            graph.push(frame)
            scaled_frame = graph.pull()
            scaled_frame.pts, scaled_frame.time_base = next(frame_indices), codec.time_base
            output.mux(video_stream.encode(scaled_frame))
    output.mux([*video_stream.encode(None), *audio_stream.encode(None)])
