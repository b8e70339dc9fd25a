"""RTSP cameras on loopback, which send stored H.264 frames in a loop. For Debian's Python, with GStreamer.

python3 cameras.py FRAMES.pickle PORT RATE
"""

import itertools
import pickle
import sys
from pathlib import Path

import gi

gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

FRAMES, PORT, RATE = pickle.loads(Path(sys.argv[1]).read_bytes()), sys.argv[2], int(sys.argv[3])


def send(_, media):
    source, frames = media.get_element().get_by_name("source"), itertools.cycle(FRAMES)
    GLib.timeout_add(
        1000 // RATE,
        lambda: source.emit("push-buffer", Gst.Buffer.new_wrapped(next(frames))) == Gst.FlowReturn.OK,
    )


Gst.init(None)
server, camera = GstRtspServer.RTSPServer(address="127.0.0.1", service=PORT), GstRtspServer.RTSPMediaFactory()
camera.set_launch(
    "appsrc name=source is-live=1 do-timestamp=1 format=time "
    f"caps=video/x-h264,stream-format=byte-stream,alignment=au,framerate={RATE}/1 ! rtph264pay name=pay0"
)
camera.connect("media-configure", send)
server.get_mount_points().add_factory("/camera", camera)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
