"""Conversion of a decoded frame to standard RGB, whatever its color matrix and dynamic range."""

from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter

from yolo3.arrays import Pixels, SizeHW

_HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG

# Color matrices, by their numbers in H.273.
_UNSPECIFIED = 2
_YCGCO = 8
_BT2020 = 9
# FFmpeg's scaler rejects these matrices, so each is replaced by the nearest one that it supports.
_SUBSTITUTE_MATRICES = {3: _UNSPECIFIED, 10: _BT2020, 12: _BT2020, 13: _BT2020, _YCGCO: _UNSPECIFIED}
_YCGCO_TO_RGB = np.array([[1, -1, 1, 0], [1, 1, 0, -128], [1, -1, -1, 256]], np.float32)

_FULL_CHROMA_FORMATS = {"yuv420p": "yuv444p", "yuvj420p": "yuvj444p", "yuv420p10le": "yuv444p10le"}
_MIN_DOWNSCALE_RATIO = 9  # of the pixel counts. Below it, FFmpeg converts the whole frame as fast.


def downscale_frame(frame: av.VideoFrame, size_hw: SizeHW) -> av.VideoFrame:
    """Return `frame` at `size_hw` if that makes its conversion to RGB faster, and else unchanged.

    OpenCV resizes each plane as it would an image. FFmpeg's own scaling is slower.
    """
    height, width = size_hw
    is_large = frame.height * frame.width >= _MIN_DOWNSCALE_RATIO * height * width
    if not is_large or frame.format.name not in _FULL_CHROMA_FORMATS:
        return frame
    downscaled = av.VideoFrame(width, height, _FULL_CHROMA_FORMATS[frame.format.name])
    for name in ("colorspace", "color_range", "color_trc", "color_primaries"):
        setattr(downscaled, name, getattr(frame, name))
    dtype = np.uint16 if frame.format.components[0].bits > 8 else np.uint8
    for source, target in zip(frame.planes, downscaled.planes, strict=True):
        cv2.resize(_view_plane(source, dtype), (width, height), _view_plane(target, dtype))
    return downscaled


def can_convert_to_rgb(frame: av.VideoFrame) -> bool:
    """Return whether the pixel format and the color matrix of `frame` are supported."""
    sample = av.VideoFrame(2, 2, frame.format.name)
    sample.colorspace = frame.colorspace
    try:
        convert_to_rgb(sample, VideoReformatter())
    except OSError:
        return False
    return True


def convert_to_rgb(frame: av.VideoFrame, reformatter: VideoReformatter) -> Pixels:
    """Return `frame` as 8-bit RGB. HDR is tone-mapped to BT.709."""
    is_ycgco = frame.colorspace == _YCGCO
    frame.colorspace = _SUBSTITUTE_MATRICES.get(frame.colorspace, frame.colorspace)
    if is_ycgco:
        planes = reformatter.reformat(frame, format="yuv444p", dst_color_range=ColorRange.JPEG).to_ndarray()
        return np.asarray(cv2.transform(cv2.merge(list(planes)), _YCGCO_TO_RGB), np.uint8)
    if frame.color_trc in _HDR_TRANSFERS:  # Tone mapping is slow enough to need every core.
        rgb = reformatter.reformat(
            frame, format="rgb24", dst_color_trc=ColorTrc.BT709, dst_color_primaries=ColorPrimaries.BT709
        )
    else:
        rgb = reformatter.reformat(frame, format="rgb24", threads=1)
    return np.asarray(rgb.to_ndarray(), np.uint8)


def _view_plane(plane: Any, dtype: Any) -> np.ndarray:
    """Return an array that shares the memory of `plane`, without the padding of its rows."""
    return np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1)[:, : plane.width]
