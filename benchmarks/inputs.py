"""The models, videos and image directories that the benchmarks run on. Each is created once, in .work."""

import json
import shutil
import venv
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image
from processes import WORK_DIRECTORY, YOLO3, run_command

from yolo3.formats import darknet_weights, open_model
from yolo3.formats.darknet import PJREDDIE_VERSION
from yolo3.formats.darknet_cfg import read_cfg


def get_opencv_4_python() -> Path:
    """Return a Python with OpenCV 4. OpenCV 5 has no Darknet reader, so that peer has its own environment."""
    return ensure_environment("peers", "opencv-python-headless<5")


def ensure_environment(name: str, *packages: str) -> Path:
    python = WORK_DIRECTORY / name / "bin/python"
    if not python.exists():
        venv.create(WORK_DIRECTORY / name, with_pip=True)
        run_command(python, "-m", "pip", "install", *packages)
    return python


def prepare_model_files(data_directory: Path, name: str) -> Path:
    """Return the path of Darknet weights, with the same network beside them in every peer's format."""
    cfg = data_directory / f"darknet/{name}.cfg"
    weights = WORK_DIRECTORY / f"{name}.weights"
    if not weights.with_suffix(".json").exists():
        shutil.copyfile(cfg, weights.with_suffix(".cfg"))
        if cfg.with_suffix(".weights").exists():
            shutil.copyfile(cfg.with_suffix(".weights"), weights)
        else:
            _write_random_weights(cfg, weights)
        run_command(*YOLO3, "convert", cfg, weights, weights.with_suffix(".keras"))
        export = [*YOLO3, "export", "--model", weights, "--format"]
        for format in ("onnx", "openvino"):
            run_command(*export, format, "--size", 416, "--output", WORK_DIRECTORY / name)
        run_command(
            *export,
            "openvino",
            "--output",
            get_int8_path(weights),
            "--int8",
            "--calibrate",
            _prepare_calibration_photos(data_directory),
        )
        anchors = [head.masked_anchors.tolist() for head in open_model(weights).spec.architecture.heads]
        weights.with_suffix(".json").write_text(json.dumps(anchors))
    return weights


def get_int8_path(weights: Path) -> Path:
    return weights.with_name(f"{weights.stem}-int8.xml")


def prepare_720p_video(data_directory: Path) -> Path:
    """Return a video that repeats the 38 frames of the highway clip ten times."""
    if not (path := WORK_DIRECTORY / "720p.mp4").exists():
        with av.open(data_directory / "videos/highway_720p.mp4") as source, av.open(path, "w") as target:
            frames = [frame.to_ndarray() for frame in source.decode(video=0)]
            stream = target.add_stream("libx264", 25, {"preset": "fast"}, width=1280, height=720)
            for planes in frames * 10:
                target.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
            target.mux(stream.encode())
    return path


def prepare_mixed_photos(data_directory: Path, copies: int) -> Path:
    return _link_copies(
        sorted((data_directory / "coco-val/images").iterdir()), copies, WORK_DIRECTORY / f"mixed-{copies}"
    )


def prepare_large_photos(data_directory: Path, copies: int) -> Path:
    """Return a directory of twenty photos, enlarged to 12 megapixels and given noise to reach 3 MB each."""
    if not (directory := WORK_DIRECTORY / "large").exists():
        directory.mkdir()
        grain = np.random.default_rng(0).integers(0, 12, (3000, 4000, 1), np.uint8).repeat(3, axis=2)
        for path in sorted((data_directory / "coco-val/images").iterdir())[:20]:
            pixels = cv2.add(np.asarray(Image.open(path).convert("RGB").resize((4000, 3000))), grain)
            Image.fromarray(pixels).save(directory / path.name, quality=92)
    return _link_copies(sorted(directory.iterdir()), copies, WORK_DIRECTORY / f"large-{copies}")


def _prepare_calibration_photos(data_directory: Path) -> Path:
    """Return a directory of images without labels, so that the export spends no time on evaluation."""
    return _link_copies(
        sorted((data_directory / "coco-train/images").rglob("*.jpg")), 1, WORK_DIRECTORY / "calibration"
    )


def _link_copies(photos: list[Path], copies: int, directory: Path) -> Path:
    if not directory.exists():
        directory.mkdir()
        for copy in range(copies):
            for photo in photos:
                (directory / f"{copy}-{photo.name}").symlink_to(photo.resolve())
    return directory


def _write_random_weights(cfg: Path, path: Path) -> None:
    """Write weights that take as long to run as trained ones, and detect nothing."""
    architecture = read_cfg(cfg).architecture
    rng = np.random.default_rng(0)
    weights = {}
    for name, (first, *others) in architecture.weight_shapes.items():
        if name.startswith("norm"):
            weights[name] = [np.full(first, value) for value in (1, 0, 0, 1)]
        else:
            kernel = rng.standard_normal(first, np.float32) / np.sqrt(np.prod(first[:3]))
            weights[name] = [kernel, *(np.full(shape, -20) for shape in others)]
    darknet_weights.write_weights(path, architecture, weights, PJREDDIE_VERSION)


def repeat_video(source_path: Path, output_path: Path, repeat_count: int) -> Path:
    """Return `output_path`, which holds the packets of `source_path` `repeat_count` times."""
    if output_path.exists():
        return output_path
    with av.open(source_path) as template, av.open(output_path, "w") as target:
        stream = target.add_stream_from_template(template.streams.video[0])
        for repeat in range(repeat_count):
            offset = repeat * template.streams.video[0].duration
            with av.open(source_path) as source:
                for packet in source.demux(video=0):
                    if packet.size:
                        packet.pts += offset
                        packet.dts += offset
                        packet.stream = stream
                        target.mux(packet)
    return output_path
