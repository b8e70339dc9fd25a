from dataclasses import replace

import pytest

from tests.pipeline.helpers import ScriptedCamera
from yolo3.media.read_options import StreamTiming
from yolo3.pipeline.processor import Processor
from yolo3.pipeline.sinks.row_sinks import RowFileSink
from yolo3.pipeline.sources import Source


@pytest.fixture
def interrupt_after(monkeypatch):
    """Return a function that makes the next run stop, as on Ctrl-C, after this many writes to row files."""
    write = RowFileSink.write
    remaining_count = None

    def write_or_interrupt(sink, result):
        nonlocal remaining_count
        if remaining_count == 0:
            remaining_count = None
            raise KeyboardInterrupt
        if remaining_count:
            remaining_count -= 1
        write(sink, result)

    def set_write_count(count):
        nonlocal remaining_count
        remaining_count = count

    monkeypatch.setattr(RowFileSink, "write", write_or_interrupt)
    return set_write_count


@pytest.fixture
def set_stream_timing(monkeypatch):
    """Return a function that sets the `StreamTiming` of every source that this process opens."""
    get_read_options = Processor.get_read_options

    def set_timing(**values):
        defaults = {"reconnect_timeout": 0.3, "recording_reconnect_timeout": 0.3, "retry_interval": 0.01}
        timing = StreamTiming(**defaults | values)
        monkeypatch.setattr(
            Processor, "get_read_options", lambda self: replace(get_read_options(self), timing=timing)
        )

    return set_timing


@pytest.fixture
def scripted_cameras(monkeypatch):
    """Make every camera number open a `ScriptedCamera`."""
    open_source = Source.open

    def open_camera_or_source(source, options):
        return ScriptedCamera() if isinstance(source.location, int) else open_source(source, options)

    monkeypatch.setattr(Source, "open", open_camera_or_source)
