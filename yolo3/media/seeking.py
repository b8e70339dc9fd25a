"""Seeking to a time without decoding the frames before it, while keeping each frame's index."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from yolo3.media.demuxer import Demuxer, Packet

_MAX_BUFFERED_BYTES = 2**27  # between two keyframes. Beyond this, the remaining frames are decoded.
_PROGRESSIVE = 1  # in FFmpeg's AVFieldOrder, where 0 is unknown and higher values are interlaced


def seek_to_keyframe(
    demuxer: Demuxer, packets: Iterator[Packet], time: Fraction
) -> tuple[int, Iterator[Packet]]:
    """Return the frame index of the last keyframe up to `time`, and the `packets` from that keyframe on.

    No packet may have been read yet. If frames cannot be counted by their packets, nothing is skipped.
    """
    stream = demuxer.stream
    if not stream.time_base or not _can_count_frames_by_packets(demuxer):
        return 0, packets
    target_pts = time / stream.time_base
    has_jumped = _seek_by_index(demuxer, int(target_pts))
    skipped_count = None
    keyframe_pts = None
    buffered: list[Packet] = []  # from the latest keyframe on
    buffered_frame_count = 0
    buffered_bytes = 0
    for packet in packets:
        if packet.stream is stream:
            if packet.pts is None or packet.pts > target_pts or buffered_bytes > _MAX_BUFFERED_BYTES:
                buffered.append(packet)
                break
            if skipped_count is None:
                skipped_count = _count_frames_before(demuxer, packet) if has_jumped else 0
            frame_count = 0 if packet.is_discard else 1
            if packet.is_keyframe:
                if keyframe_pts is not None:  # The packets before a cut's first keyframe give no frames.
                    skipped_count += buffered_frame_count
                buffered = [
                    other
                    for other in buffered
                    if other.stream is not stream and _is_ending_after(other, time)
                ]
                buffered_frame_count = 0
                buffered_bytes = 0
                keyframe_pts = packet.pts
            elif keyframe_pts is not None and packet.pts < keyframe_pts:  # It needs the previous keyframe.
                skipped_count += frame_count
                continue
            buffered_frame_count += frame_count
        buffered.append(packet)
        buffered_bytes += packet.size
    return skipped_count or 0, itertools.chain(buffered, packets)


def _can_count_frames_by_packets(demuxer: Demuxer) -> bool:
    """Return whether each video packet is one frame, and has its true presentation time."""
    codec = demuxer.stream.codec_context
    has_synthetic_timestamps = demuxer.format == "avi" and codec.has_b_frames
    return not (has_synthetic_timestamps or codec.name == "vp8" or codec.field_order > _PROGRESSIVE)


def _seek_by_index(demuxer: Demuxer, target_pts: int) -> bool:
    """Seek to a keyframe before `target_pts` in a local MP4 file, and return whether that was possible.

    Such a file lists all of its frames, so the bytes before the keyframe need not be read.
    """
    entries = demuxer.stream.index_entries
    if (
        not demuxer.format.startswith("mov")
        or len(entries) != demuxer.stream.frames
        or not isinstance(demuxer.location, Path)
    ):
        return False
    # The entries have decoding times, by which the last keyframe may be one too late.
    last_keyframe = entries.search_timestamp(target_pts)
    if last_keyframe <= 0:
        return False
    previous_keyframe = entries.search_timestamp(entries[last_keyframe].timestamp - 1)
    if previous_keyframe <= 0:
        return False
    demuxer.container.seek(entries[previous_keyframe].timestamp, stream=demuxer.stream)
    return True


def _count_frames_before(demuxer: Demuxer, packet: Packet) -> int:
    """Return the number of frames before `packet`, without those that an edit list hides."""
    entries = demuxer.stream.index_entries
    entry_index = entries.search_timestamp(packet.dts or 0, any_frame=True)
    return sum(not entry.is_discard for entry in itertools.islice(entries, entry_index))


def _is_ending_after(packet: Packet, time: Fraction) -> bool:
    end_ticks = (packet.pts or 0) + (packet.duration or 0)
    return bool(packet.time_base and end_ticks * packet.time_base > time)
