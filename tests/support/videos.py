"""Making and inspecting small videos."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from tests.support.squares import make_scene

TONE_START = 0.2  # seconds of silence before the tone in a clip's audio

_TONE_SAMPLE_RATE = 48_000
_SAMPLES_PER_FRAME = _TONE_SAMPLE_RATE // 25


def make_square_frames(count, scale=1, color="red"):
    """Return `count` frames of a square that moves right by one cell a frame, and wraps around."""
    return (make_scene(scale, **{color: (index % 8, 1)}) for index in range(count))


def write_clip(
    path,
    frames,
    *,
    times_ms=None,
    audio_codec=None,
    rotation=None,
    mirror=False,
    options=None,
    tags=None,
    audio_rate=48_000,
):
    """Write H.264 to `path`, at 25 frames a second or at `times_ms`, and return `path`.

    With `audio_codec`, the clip has a tone. `options` are the container's, and `tags` describe the colors.
    """
    with av.open(str(path), "w", options=options or {}) as container:
        video = container.add_stream("libx264", 25, {"crf": "5", "preset": "veryfast", "g": "10"})
        codec = video.codec_context
        video.time_base = codec.time_base = Fraction(1, 1000)
        audio = container.add_stream(audio_codec, audio_rate, layout="mono") if audio_codec else None
        if rotation is not None:
            video.set_display_rotation(rotation, hflip=mirror)
        for index, pixels in enumerate(frames):
            if index == 0:
                codec.height, codec.width = pixels.shape[:2]
                codec.pix_fmt = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
                for name, value in (tags or {}).items():
                    setattr(codec, name, value)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24").reformat(
                format=codec.pix_fmt,
                dst_colorspace=(tags or {}).get("colorspace"),
                dst_color_range=(tags or {}).get("color_range", 1),
            )
            frame.pts = times_ms[index] if times_ms else 40 * index
            frame.time_base = Fraction(1, 1000)
            container.mux(video.encode(frame))
            if audio:
                container.mux(audio.encode(_make_tone_frame(index)))
        container.mux(video.encode())
        if audio:
            container.mux(audio.encode())
    return path


def read_clip(path):
    """Return the codec's name, the frames' times and their pixels."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
        codec = container.streams.video[0].codec_context.name
    return codec, [frame.time for frame in frames], [frame.to_ndarray(format="rgb24") for frame in frames]


def measure_tone_span(path):
    """Return when the tone starts and ends, in seconds from the first frame."""
    start = read_clip(path)[1][0]
    with av.open(str(path)) as container:
        tone_times = [
            frame.time + np.flatnonzero(np.abs(frame.to_ndarray()[0]) > 0.2) / frame.sample_rate
            for frame in container.decode(audio=0)
        ]
    times = np.concatenate(tone_times) - start
    return times[0], times[-1]


def _make_tone_frame(index):
    times = (index * _SAMPLES_PER_FRAME + np.arange(_SAMPLES_PER_FRAME)) / _TONE_SAMPLE_RATE
    samples = (0.5 * np.sin(2 * np.pi * 880 * times) * (times >= TONE_START)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
    frame.sample_rate = _TONE_SAMPLE_RATE
    frame.pts = index * _SAMPLES_PER_FRAME
    frame.time_base = Fraction(1, _TONE_SAMPLE_RATE)
    return frame


def write_mjpeg(path, frames):
    path.write_bytes(b"".join(map(encode_jpeg, frames)))
    return path


def encode_jpeg(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=95)
    return file.getvalue()


def write_planes(path, planes, pixel_format, **tags):
    """Write three lossless frames of the YUV `planes`, and return `path`."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("ffv1", 25)
        codec = video.codec_context
        codec.height, codec.width = planes.shape[1:]
        codec.pix_fmt = pixel_format
        for name, value in tags.items():
            setattr(codec, name, value)
        frame = av.VideoFrame(codec.width, codec.height, pixel_format)
        for plane, values in zip(frame.planes, planes, strict=True):
            plane.update(np.ascontiguousarray(values).tobytes())
        for index in range(3):
            frame.pts = index
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


def write_hls(directory, frame_count, **options):
    """Write a playlist with segments of 10 frames, and return its files' contents by URL path."""
    directory.mkdir()
    options = {"hls_time": "0.4", "hls_list_size": "0", **options}
    write_clip(directory / "index.m3u8", make_square_frames(frame_count), options=options)
    return {f"/{path.name}": path.read_bytes() for path in directory.iterdir()}


def make_noise_frames(count):
    """Return frames that do not compress, so that their file is larger than any read buffer."""
    return np.random.default_rng(0).integers(0, 255, (count, 128, 256, 3), np.uint8)
