"""Benchmark inputs: copies of a clip with a longer duration, higher resolution or frame rate."""

from fractions import Fraction
from pathlib import Path

import av


def loop_video(source_path: Path, output_path: Path, duration_seconds: float) -> Path:
    """Repeat the source's packets without re-encoding. Return `output_path`, which is cached."""
    if output_path.exists():
        return output_path
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        streams = video_stream, audio_stream = source.streams.video[0], source.streams.audio[0]
        output_streams = {
            stream.index: output.add_stream_from_template(stream) for stream in streams
        }
        period_seconds = video_stream.duration * video_stream.time_base
        for repetition in range(int(duration_seconds / period_seconds) + 1):
            offset_seconds = repetition * period_seconds
            source.seek(0)
            for packet in source.demux(streams):
                if packet.dts is None or (packet.stream is audio_stream and packet.pts < 0):
                    continue
                seconds = packet.dts * packet.time_base
                is_in_period = seconds < period_seconds - packet.time_base
                if is_in_period and offset_seconds + seconds < duration_seconds:
                    offset_pts = int(offset_seconds / packet.time_base)
                    packet.pts, packet.dts = packet.pts + offset_pts, packet.dts + offset_pts
                    packet.stream = output_streams[packet.stream.index]
                    output.mux(packet)
    return output_path


def transcode_video(
    source_path: Path,
    output_path: Path,
    height: int,
    frame_rate: int,
    duration_seconds: float,
    bit_rate_kbps: int,
) -> Path:
    """Re-encode the video and copy the audio. Return `output_path`, which is cached.

    Choose a camera's `bit_rate_kbps`, because decoding time depends on it.
    """
    if output_path.exists():
        return output_path
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        video_stream = output.add_stream(
            "libx264", frame_rate, {"preset": "veryfast"}, bit_rate=bit_rate_kbps * 1000
        )
        decoder = source.streams.video[0].codec_context
        width = round(height * decoder.width / decoder.height / 2) * 2
        video_stream.width, video_stream.height = width, height
        audio_stream = output.add_stream_from_template(source.streams.audio[0])
        frame_count = 0
        for packet in source.demux(video=0, audio=0):
            if packet.stream.type == "video":
                for frame in packet.decode():
                    while frame_count <= min(frame.time, duration_seconds) * frame_rate:
                        scaled = frame.reformat(width, height, "yuv420p")
                        scaled.pts, scaled.time_base = frame_count, Fraction(1, frame_rate)
                        scaled.pict_type = 0
                        output.mux(video_stream.encode(scaled))
                        frame_count += 1
            elif packet.dts is not None and packet.dts * packet.time_base < duration_seconds:
                packet.stream = audio_stream
                output.mux(packet)
        output.mux(video_stream.encode(None))
    return output_path


def read_duration_seconds(path: Path) -> float:
    """Return the duration in the container's header."""
    with av.open(path) as container:
        return container.duration / av.time_base
