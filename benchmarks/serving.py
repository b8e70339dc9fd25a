"""Measure the server's speed, and its behavior under invalid requests and overload.

The clients share its cores.

python benchmarks/serving.py DATA [speed|latency|soak|overload|memory ...]
"""

import asyncio
import http.client
import json
import random
import socket
import statistics
import struct
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from inputs import ensure_environment, prepare_mixed_photos
from large_images import ENCODERS, encode_large_image
from processes import BENCHMARKS_DIRECTORY, WORK_DIRECTORY, YOLO3, time_command

from yolo3 import YOLO

CLIENTS, ROUNDS = 8, 3
TINY = "darknet/yolov3-tiny.weights"


@contextmanager
def run_server(*command: object) -> Iterator[tuple[int, int]]:
    """Run `command` with a free port as its last argument, and yield the port and the process id."""
    with socket.create_server(("127.0.0.1", 0)) as unused_socket:
        port = unused_socket.getsockname()[1]
    with subprocess.Popen([*map(str, command), str(port)], stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionError), open_connection(port) as client:
                    client.request("GET", "/health")
                    client.getresponse()
                    break
                time.sleep(0.1)
            yield port, process.pid
        finally:
            process.terminate()


def run_yolo3_server(data: Path):
    return run_server(*YOLO3, "serve", "--model", data / TINY, "--port")


def open_connection(port: int):
    return closing(http.client.HTTPConnection("127.0.0.1", port))


def post(client: http.client.HTTPConnection, body: bytes) -> tuple[int, bytes]:
    client.request("POST", "/v1/detect", body)
    response = client.getresponse()
    return response.status, response.read()


def read_photos(data: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted((data / "coco-val/images").iterdir())]


def measure_rate(port: int, photos: list[bytes]) -> float:
    def send(batch: list[bytes]) -> None:
        with open_connection(port) as client:
            assert {post(client, photo)[0] for photo in batch} == {200}

    start = time.perf_counter()
    list(ThreadPoolExecutor(CLIENTS).map(send, [photos[first::CLIENTS] for first in range(CLIENTS)]))
    return len(photos) / (time.perf_counter() - start)


def measure_speed(data: Path) -> None:
    photos, rows = read_photos(data), []
    python = ensure_environment("server-peer", "opencv-python-headless<5", "fastapi", "uvicorn[standard]")
    detect = *YOLO3, "detect", "--model", data / TINY, "--json", WORK_DIRECTORY / "served.jsonl"
    with (
        run_yolo3_server(data) as (port, _),
        run_server(python, BENCHMARKS_DIRECTORY / "peers/server.py", data / TINY) as (peer, _),
    ):
        measure_rate(port, photos), measure_rate(peer, photos[:16])
        for _ in range(ROUNDS):
            short, long = (
                time_command(*detect, prepare_mixed_photos(data, copies)).seconds for copies in (1, 5)
            )
            rows.append(
                [4 * len(photos) / (long - short), measure_rate(port, 4 * photos), measure_rate(peer, photos)]
            )
        command, server, peer_rate = np.median(rows, axis=0)
        print(
            f"Photos a second: detect {command:.1f}, server {server:.1f}, FastAPI and OpenCV {peer_rate:.1f}"
        )
        print(
            f"The server has {server / command:.0%} of detect's rate and {server / peer_rate:.1f}x the peer's"
        )


def measure_latency(data: Path) -> None:
    """Compare one client with `YOLO.detect`, alternating in batches of ten photos after a warm-up pass."""
    photos, yolo = read_photos(data), YOLO(data / TINY)
    batches = [photos[first : first + 10] for first in range(0, 260, 10)]
    with run_yolo3_server(data) as (port, _):
        measure_rate(port, photos)
        with open_connection(port) as client:
            sides = yolo.detect, lambda photo: post(client, photo)
            times = [[_measure_median_ms(function, batch) for function in sides] for batch in batches * 7]
    direct, served = np.mean(times[len(batches) :], axis=0)
    print(f"One client: {served:.1f} ms, against {direct:.1f} ms for YOLO.detect")


def _measure_median_ms(function, photos: list[bytes]) -> float:
    times = [time.perf_counter(), *((function(photo), time.perf_counter())[1] for photo in photos)]
    return 1000 * statistics.median(np.diff(times))


def run_soak(data: Path) -> None:
    photos, yolo, memory = read_photos(data), YOLO(data / TINY), []
    expected = [detections.to_dicts() for detections in yolo.detect_many(photos)]
    oversized = bytearray(photos[0])
    oversized[(size_at := oversized.rindex(b"\xff\xc0\x00\x11") + 5) : size_at + 4] = struct.pack(
        ">HH", 60_000, 60_000
    )

    def send_invalid(kind: str, photo: bytes) -> object:
        with open_connection(port) as client:
            if kind in ("too many bytes", "dropped"):
                client.request(
                    "POST", "/v1/detect", photo, {"Content-Length": 2**26 if kind[0] == "t" else 2**20}
                )
                return "no answer" if kind == "dropped" else client.getresponse().status
            return post(
                client,
                {"cut off": photo[: len(photo) // 2], "too many pixels": oversized}.get(kind, photo[9:]),
            )[0]

    def send(seed: int) -> Counter:
        rng, outcomes = random.Random(seed), Counter()
        with open_connection(port) as client:
            for number in range(20_000 // CLIENTS):
                index = rng.randrange(len(photos))
                if number % 10 == 9:
                    kind = rng.choice(
                        ["cut off", "too many bytes", "too many pixels", "not an image", "dropped"]
                    )
                    outcomes[kind, send_invalid(kind, photos[index])] += 1
                else:
                    status, body = post(client, photos[index])
                    outcomes[
                        "right" if json.loads(body).get("detections") == expected[index] else "WRONG", status
                    ] += 1
                if not seed:
                    memory.append(_read_resident_mb(pid))
        return outcomes

    with run_yolo3_server(data) as (port, pid):
        print(sum(ThreadPoolExecutor(CLIENTS).map(send, range(CLIENTS)), Counter()))
        with open_connection(port) as client:
            client.request("GET", "/metrics")
            print(
                *(
                    line
                    for line in client.getresponse().read().decode().splitlines()
                    if "requests_total{" in line
                ),
                sep="\n",
            )
    print("MB in each tenth:", [round(np.median(part)) for part in np.array_split(memory, 10)])


def run_overload(data: Path) -> None:
    """Send requests for 20 s at ten times the measured rate, without waiting for responses."""
    photos, responses, idle = read_photos(data), [], []

    async def send(photo: bytes) -> None:
        start = time.perf_counter()
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        writer.write(
            b"POST /v1/detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"
            % (len(photo), photo)
        )
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
        responses.append((int(head.split()[1]), time.perf_counter() - start))
        if b"connection: close" not in head:
            idle.insert(0, (reader, writer))

    async def send_at_rate(per_second: float) -> list:
        start, tasks = time.perf_counter(), []
        for number in range(round(20 * per_second)):
            if (early := start + number / per_second - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            tasks.append(asyncio.create_task(send(photos[number % len(photos)])))
        return await asyncio.gather(*tasks, return_exceptions=True)

    with run_yolo3_server(data) as (port, pid):
        _, before = measure_rate(port, photos), measure_rate(port, 2 * photos)
        failures = Counter(
            type(result).__name__ for result in asyncio.run(send_at_rate(10 * before)) if result
        )
        for status in sorted({status for status, _ in responses}):
            times = 1000 * np.array(
                [seconds for response_status, seconds in responses if response_status == status]
            )
            print(f"{status}: {len(times)}, median and 99%: {np.quantile(times, [0.5, 0.99]).round()} ms")
        print(f"Failures: {dict(failures)}. Memory: {_read_resident_mb(pid):.0f} MB")
        print(
            f"Photos a second: {before:.1f} before, and {measure_rate(port, 2 * photos):.1f} straight after"
        )


def measure_peak_memory(data: Path) -> None:
    """Print the peak RSS of a new server that receives six 8192x8192 images at once, for each format."""

    def send_image(port: int, content: bytes) -> int:
        with open_connection(port) as client:
            return post(client, content)[0]

    for file_name in ENCODERS:
        content = encode_large_image(file_name)
        with run_yolo3_server(data) as (port, pid):
            statuses = Counter(ThreadPoolExecutor(6).map(send_image, [port] * 6, [content] * 6))
            peak_kb = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
        print(f"{file_name}, {len(content) // 1024} KB: {peak_kb // 1024} MB, statuses {dict(statuses)}")


def _read_resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) / 256


if __name__ == "__main__":
    WORK_DIRECTORY.mkdir(exist_ok=True)
    parts = {
        "speed": measure_speed,
        "latency": measure_latency,
        "soak": run_soak,
        "overload": run_overload,
        "memory": measure_peak_memory,
    }
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
