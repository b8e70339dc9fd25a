"""Measure eight cameras at once, and an archive on Ray.

python benchmarks/many_sources.py DATA cameras [SECONDS]
python benchmarks/many_sources.py DATA archive
"""

import json
import pickle
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import av
import numpy as np
from inputs import repeat_video
from processes import BENCHMARKS_DIRECTORY, WORK_DIRECTORY, YOLO3, time_command

CAMERAS, RATE = 8, 25
WARM_UP, OUTAGE = 15, 20  # seconds


def measure_cameras(data: Path, seconds: str = "600") -> None:
    """Run eight cameras for `seconds`. The last is switched off briefly, a third of the way through."""
    detect = [*YOLO3, "detect", "--model", data / "darknet/yolov3-tiny.weights", "--track", "--json"]
    clip, frames = _encode_like_camera(data / "videos/car-detection.mp4")
    short, long = (
        time_command(
            *detect, WORK_DIRECTORY / "file.jsonl", repeat_video(clip, WORK_DIRECTORY / f"x{n}.mp4", n)
        )
        for n in (1, 9)
    )
    file_rate = 8 * len(pickle.loads(frames.read_bytes())) / (long.seconds - short.seconds)
    (rows := WORK_DIRECTORY / "cameras.jsonl").unlink(missing_ok=True)
    with ExitStack() as stack:

        def start(*command: object, **options: object) -> subprocess.Popen:
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), text=True, **options))
            stack.callback(process.kill)
            return process

        def serve(port: str) -> tuple[subprocess.Popen, str]:
            server = start(
                "/usr/bin/python3",
                BENCHMARKS_DIRECTORY / "peers/cameras.py",
                frames,
                port,
                RATE,
                stdout=subprocess.PIPE,
            )
            return server, server.stdout.readline().strip()

        servers = [serve("0") for _ in range(CAMERAS)]
        urls = [f"rtsp://127.0.0.1:{port}/camera" for _, port in servers]
        run = start(*detect, rows, *urls, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(WARM_UP)
        began, memory, third = time.time(), [], int(seconds) // 3
        for second in range(int(seconds)):
            if second == third:
                servers[-1][0].kill()
            if second == third + OUTAGE:
                serve(servers[-1][1])
            memory.append(int(Path(f"/proc/{run.pid}/statm").read_text().split()[1]) / 256)
            time.sleep(1)
        ended = time.time()
        run.send_signal(signal.SIGINT)
        run.wait()
    parsed_rows = [json.loads(line) for line in rows.read_text().splitlines()]
    clocks = [(row["source"], datetime.fromisoformat(row["clock"]).timestamp()) for row in parsed_rows]
    counts = Counter(source for source, clock in clocks if began <= clock < ended)
    rate = counts.total() / (ended - began)
    print(f"One file: {file_rate:.1f} frames a second. Cameras: {rate:.1f}, or {rate / file_rate:.0%}")
    for url in urls:
        gap = np.diff(
            [began, *(clock for source, clock in clocks if source == url and began <= clock < ended), ended]
        )
        print(f"  {counts[url] / (ended - began):.1f} a second, longest gap {gap.max():.2f} s")
    print("MB in each tenth:", [round(np.median(part)) for part in np.array_split(memory, 10)])


def measure_archive(data: Path) -> None:
    shutil.rmtree(directory := WORK_DIRECTORY / "archive", ignore_errors=True)
    directory.mkdir()
    for number in range(36):
        shutil.copyfile(data / "videos/car-detection.mp4", directory / f"{number}.mp4")
    detect = *YOLO3, "detect", directory, "--model", data / "darknet/yolov3-tiny.weights", "--track", "--json"
    plain_seconds = time_command(*detect, WORK_DIRECTORY / "plain.jsonl").seconds
    ray_seconds = time_command(*detect, WORK_DIRECTORY / "ray.jsonl", "--ray", "local").seconds
    rows = (WORK_DIRECTORY / "plain.jsonl").read_bytes()
    count, same = rows.count(b"\n"), rows == (WORK_DIRECTORY / "ray.jsonl").read_bytes()
    print(f"{count} frames: {plain_seconds:.1f} s, and {ray_seconds:.1f} s on Ray")
    print(f"Ray has {plain_seconds / ray_seconds:.0%} of the rate")
    print(f"Same rows: {same}. {len(rows) / count:.0f} bytes a row")


def _encode_like_camera(source: Path) -> tuple[Path, Path]:
    """Return a video with no B-frames and a keyframe every two seconds, and a pickle of its packets."""
    clip, frames = WORK_DIRECTORY / "camera.mp4", WORK_DIRECTORY / "camera.pickle"
    with av.open(source) as container, av.open(clip, "w") as target:
        size = container.streams.video[0].codec_context
        options = {"preset": "veryfast", "bf": "0", "g": str(2 * RATE)}
        stream = target.add_stream("libx264", RATE, options, width=size.width, height=size.height)
        for frame in container.decode(video=0):
            target.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(), "yuv420p")))
        target.mux(stream.encode())
    with av.open(clip) as container:
        annex_b = av.bitstream.BitStreamFilterContext("h264_mp4toannexb", container.streams.video[0])
        packets = [
            bytes(filtered)
            for packet in container.demux()
            if packet.size
            for filtered in annex_b.filter(packet)
        ]
    frames.write_bytes(pickle.dumps(packets))
    return clip, frames


if __name__ == "__main__":
    WORK_DIRECTORY.mkdir(exist_ok=True)
    {"cameras": measure_cameras, "archive": measure_archive}[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
