"""Writes media files with PyAV alone, so that their content is known independently of asdtool."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fractions import Fraction

import av
import numpy as np
from av.stream import Disposition

WIDTH, HEIGHT = 128, 64
TIME_BASE = Fraction(1, 90_000)
_BIT_COUNT = 8
_AUDIO_FRAME_SAMPLES = 1024
_FAST_ENCODER_OPTIONS = {
    "libx264": {"preset": "superfast", "crf": "18"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=1:crf=18"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "20", "b": "0"},
    "libsvtav1": {"preset": "12", "crf": "20", "svtav1-params": "lp=1"},
    "mpeg2video": {"bf": "2", "qmax": "3", "b": "8M"},
    "mpeg4": {"bf": "2", "qmax": "3", "b": "8M"},
    "aac": {"aac_coder": "fast"},
}


@dataclass
class SyntheticVideo:
    """A video stream of BGR `images`, shown at `times` or else at a constant `frame_rate`."""

    images: Sequence[np.ndarray]
    frame_rate: Fraction | int = 25
    times: Sequence[float] | None = None
    transform: Callable[[np.ndarray], np.ndarray] = np.asarray  # applied before encoding
    codec: str = "libx264"
    pixel_format: str = "yuv420p"
    options: dict[str, str] = field(default_factory=dict)
    codec_attributes: dict[str, object] = field(default_factory=dict)
    rotation: tuple[int, bool] | None = None  # degrees anticlockwise, and whether it is mirrored
    has_decode_order_pts: bool = False  # the nth packet has the nth frame's timestamp
    disposition: Disposition | None = None
    tags: dict[str, str] = field(default_factory=dict)

    def add_stream(self, container):
        options = _FAST_ENCODER_OPTIONS.get(self.codec, {}) | self.options
        stream = container.add_stream(self.codec, self.frame_rate, options)
        codec = stream.codec_context
        codec.height, codec.width = self.transform(self.images[0]).shape[:2]
        codec.pix_fmt, codec.thread_count = self.pixel_format, 1
        if self.times is not None:
            codec.time_base = TIME_BASE
        for name, value in self.codec_attributes.items():
            setattr(codec, name, value)
        if self.rotation is not None:
            stream.set_display_rotation(self.rotation[0], hflip=self.rotation[1])
        return stream

    def generate_frames(self):
        colorspace = self.codec_attributes.get("colorspace")
        for index, image in enumerate(map(self.transform, self.images)):
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(image), "bgr24" if image.dtype == np.uint8 else "bgr48le"
            )
            frame = frame.reformat(format=self.pixel_format, dst_colorspace=colorspace, threads=1)
            if self.times is None:
                frame.pts, frame.time_base = index, 1 / Fraction(self.frame_rate)
            else:
                frame.pts, frame.time_base = round(self.times[index] / TIME_BASE), TIME_BASE
            yield frame


@dataclass
class SyntheticAudio:
    """An audio stream of (channels, samples) or (samples,). Packets within `gap` are dropped."""

    samples: np.ndarray
    sample_rate: int = 16_000
    start_seconds: float = 0.0
    codec: str = "aac"
    layout: str | None = None
    gap: tuple[float, float] | None = None
    disposition: Disposition | None = None
    tags: dict[str, str] = field(default_factory=dict)

    def add_stream(self, container):
        self.samples = np.atleast_2d(self.samples)
        self.layout = self.layout or {1: "mono", 2: "stereo", 6: "5.1"}[len(self.samples)]
        options = _FAST_ENCODER_OPTIONS.get(self.codec, {})
        return container.add_stream(self.codec, self.sample_rate, options, layout=self.layout)

    def generate_frames(self):
        for start in range(0, self.samples.shape[1], _AUDIO_FRAME_SAMPLES):
            block = self.samples[:, start : start + _AUDIO_FRAME_SAMPLES]
            interleaved = np.ascontiguousarray(block.T.astype(np.float32).reshape(1, -1))
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", self.layout)
            frame.sample_rate, frame.time_base = self.sample_rate, Fraction(1, self.sample_rate)
            frame.pts = round(self.start_seconds * self.sample_rate) + start
            yield frame


def write_media_file(path, *streams, retime=None, options=None):
    """Encode the synthetic `streams` into `path`, with muxer `options`, and return `path`.

    `retime` maps each packet's time in seconds to the time that is stored.
    """
    # When run as root, the AV1 encoder gives its calling thread real-time priority. Threads started
    # from that one inherit it and starve the machine, so encode in a thread that ends here.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_encode_streams, path, streams, retime, options).result()


def _encode_streams(path, sources, retime, options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path.absolute()), "w", container_options=options or {}) as container:
        streams = [source.add_stream(container) for source in sources]
        packets = []
        for source, stream in zip(sources, streams, strict=True):
            stream.metadata.update(source.tags)
            if source.disposition is not None:
                stream.disposition = source.disposition
            encoded = [*stream.encode(frame) for frame in [*source.generate_frames(), None]]
            if getattr(source, "has_decode_order_pts", False):
                for packet, pts in zip(encoded, sorted(p.pts for p in encoded), strict=True):
                    packet.pts = packet.dts = pts
            gap_start, gap_end = getattr(source, "gap", None) or (0, 0)
            packets += [p for p in encoded if not gap_start <= p.pts * p.time_base < gap_end]
        for packet in sorted(packets, key=lambda packet: packet.dts * packet.time_base):
            if retime is not None:
                packet.pts, packet.dts = (
                    round(retime(float(timestamp * packet.time_base)) / packet.time_base)
                    for timestamp in (packet.pts, packet.dts)
                )
            container.mux(packet)
    return path


def write_concatenated_file(path, *recordings):
    """Encode each recording, a list of streams, as MPEG-TS, and remux them in turn into `path`."""
    ts_path = path.with_suffix(".ts")
    ts_path.write_bytes(b"".join(write_media_file(ts_path, *r).read_bytes() for r in recordings))
    if path == ts_path:
        return path
    with av.open(ts_path) as source, av.open(path, "w") as container:
        output_streams = [container.add_stream_from_template(stream) for stream in source.streams]
        next_dts = [0] * len(output_streams)
        for packet in (packet for packet in source.demux() if packet.size):
            shift = next_dts[packet.stream_index] - packet.dts
            next_dts[packet.stream_index] += packet.duration
            packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
            packet.stream = output_streams[packet.stream_index]
            container.mux(packet)
    return path


def make_numbered_images(count, first_number=0, width=WIDTH, height=HEIGHT):
    """Return BGR images that each show their number in binary, as vertical bars."""
    bit_indices = np.arange(width) * _BIT_COUNT // width
    numbers = range(first_number, first_number + count)
    rows = (40 + 170 * (number >> bit_indices & 1) for number in numbers)
    return [np.tile(row.astype(np.uint8)[None, :, None], (height, 1, 3)) for row in rows]


def read_frame_number(frame):
    """Return the number that a decoded `Frame` of `make_numbered_images` shows."""
    bits = frame.to_gray((_BIT_COUNT * 4, 4))[2, 2::4] > 125
    return int(bits @ (1 << np.arange(_BIT_COUNT)))


def make_beeps(duration_seconds, intervals, sample_rate=16_000, frequency_hz=440, amplitude=0.2):
    """Return samples with a sine tone in each (start, end) of `intervals`, and otherwise zeros."""
    times = np.arange(round(duration_seconds * sample_rate)) / sample_rate
    gate = sum(((start <= times) & (times < end) for start, end in intervals), np.zeros(len(times)))
    return amplitude * gate * np.sin(2 * np.pi * frequency_hz * times)


def write_minimal_clip(path, frame_count=5, first_number=0):
    """Write a tiny valid video with a beep and no face. `first_number` varies its content."""
    video = SyntheticVideo(make_numbered_images(frame_count, first_number))
    return write_media_file(path, video, SyntheticAudio(make_beeps(frame_count / 25, [(0, 1)])))
