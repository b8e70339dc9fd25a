"""Ranks clients by how far they lag in sending, so that a full server drops the stalled ones first."""

import time

_MIN_BYTES_PER_SECOND = 10_000


class TransferProgress:
    """`on_schedule_until` is the time up to which the received bytes sustain the minimum transfer rate.

    It never passes the current time, so a client cannot send a burst and then stall on that credit.
    """

    def __init__(self) -> None:
        self.on_schedule_until = time.monotonic()

    def add_bytes(self, byte_count: int) -> None:
        """Record that `byte_count` bytes have arrived."""
        credit_seconds = byte_count / _MIN_BYTES_PER_SECOND
        self.on_schedule_until = min(self.on_schedule_until + credit_seconds, time.monotonic())
