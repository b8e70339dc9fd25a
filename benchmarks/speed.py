"""Compare the speed of yolo3 and its peers on the same work. docs/performance.md describes DATA."""

import argparse
import csv
import json
import math
import shutil
import statistics
import sys
import timeit
from dataclasses import dataclass, field
from pathlib import Path

import inputs
import numpy as np
from processes import BENCHMARKS_DIRECTORY, WORK_DIRECTORY, YOLO3, run_command, time_command

from yolo3 import YOLO, Detections, class_names
from yolo3.datasets import read_dataset
from yolo3.evaluation import Evaluation
from yolo3.media.charts import write_figure
from yolo3.media.images import read_image
from yolo3.model.architecture import get_conv_name

TINY, FULL = "yolov3-tiny", "yolov3"
ROWS_PATH = WORK_DIRECTORY / "rows.jsonl"
ROWS_OPTIONS = "--json", ROWS_PATH, "--overwrite"  # the peers write there too
PEERS = {
    "opencv": "OpenCV 4 DNN",
    "onnxruntime": "ONNX Runtime",
    "openvino": "Plain OpenVINO loop",
    "openvino_wide": "OpenVINO loop at 416x256",
    "keras": "Keras `predict`",
    "darknet": "Debian's Darknet",
}
OUR_VARIANTS = {"auto": "yolo3", "f32": "yolo3, f32", "int8": "yolo3, int8"}
# The slowest peers are timed on this many images, without their start-up, which favors them.
SAMPLE_SIZES = {
    TINY: {"keras": 60, "darknet": 10},
    FULL: {"opencv": 20, "onnxruntime": 40, "keras": 20, "darknet": 2},
}


@dataclass
class SpeedBenchmark:
    data: Path
    models: dict[str, Path]
    repeats: int
    rates: dict[str, dict[str, float]] = field(default_factory=dict)

    def get_model_options(self, network: str, precision: str) -> list[object]:
        weights = self.models[network]
        if precision == "int8":
            return ["--model", inputs.get_int8_path(weights)]
        return ["--model", weights, "--precision", precision]

    def get_peer_command(self, runtime: str, network: str, source: Path) -> list[object]:
        python = inputs.get_opencv_4_python() if runtime == "opencv" else sys.executable
        return [
            python,
            BENCHMARKS_DIRECTORY / "peers/loop.py",
            runtime,
            self.models[network],
            source,
            "--json",
            ROWS_PATH,
        ]

    def measure_our_rate(
        self, network: str, precision: str, *arguments: object, repeats: int = 1
    ) -> tuple[float, float]:
        run = time_command(
            *YOLO3,
            "detect",
            *arguments,
            *self.get_model_options(network, precision),
            *ROWS_OPTIONS,
            repeats=repeats,
        )
        return _count_rows() / run.seconds, run.peak_mb

    def measure_peer_rate(self, command: list[object], sample: int | None = None, repeats: int = 1) -> float:
        if sample:
            return sample / (
                time_command(*command, "--limit", sample + 1).seconds
                - time_command(*command, "--limit", 1).seconds
            )
        seconds = time_command(*command, repeats=repeats).seconds
        return _count_rows() / seconds

    def measure_video(self) -> None:
        """Measure video to JSON, in frames a second."""
        clip = self.data / "videos/car-detection.mp4"
        for network in self.models:
            rounds = [
                {
                    name: self.measure_our_rate(network, precision, clip)[0]
                    for precision, name in OUR_VARIANTS.items()
                }
                | {
                    name: self.measure_peer_rate(
                        self.get_peer_command(runtime, network, clip), SAMPLE_SIZES[network].get(runtime)
                    )
                    for runtime, name in list(PEERS.items())[: 4 if round_index else None]
                }
                for round_index in range(self.repeats)  # Interleave the programs, so that noise affects all.
            ]
            self.rates[network] = rates = {
                name: statistics.median(row[name] for row in rounds if name in row) for name in rounds[0]
            }
            _print_header(network, "Frames/s", *(f"{name} is" for name in OUR_VARIANTS.values()))
            for name, rate in rates.items():
                _print_row(
                    name,
                    f"{rate:.3g}",
                    *(f"{rates[variant] / rate:.2f}x" for variant in OUR_VARIANTS.values()),
                )

    def measure_accuracy(self) -> None:
        """Measure the AP of tiny on the COCO images."""
        labels, photos = self.data / "coco-val/instances.json", self.data / "coco-val/images"
        dataset = read_dataset(labels).prepare_for_evaluation(class_names.COCO, "the model")
        commands = {
            **{
                n: [*YOLO3, "detect", photos, *self.get_model_options(TINY, p), *ROWS_OPTIONS]
                for p, n in OUR_VARIANTS.items()
            },
            **{
                name: self.get_peer_command(runtime, TINY, photos)
                for runtime, name in PEERS.items()
                if runtime != "openvino_wide"
            },
        }
        _print_header("Runtime", "AP", "AP50")
        for name, command in commands.items():
            run_command(*command, "--score", 0.005)
            rows = {Path(row["source"]).name: row["detections"] for row in map(json.loads, ROWS_PATH.open())}
            scores = Evaluation(
                dataset, [_parse_detections(rows[sample.path.name]) for sample in dataset.samples]
            )
            _print_row(name, f"{100 * scores.ap:.1f}", f"{100 * scores.ap50:.1f}")

    def measure_annotated_video(self) -> None:
        """Measure 720p video to annotated video, in frames a second."""
        clip, annotated_path = inputs.prepare_720p_video(self.data), WORK_DIRECTORY / "drawn.mp4"
        _print_header("Network", "OpenCV loop", "yolo3", "yolo3, f32")
        for network in self.models:
            command = [*self.get_peer_command("opencv", network, clip), "--output", annotated_path]
            peer_value = self.measure_peer_rate(command, SAMPLE_SIZES[network].get("opencv"))
            options = clip, "--output", annotated_path, "--no-show"
            _print_comparison(
                network, peer_value, [self.measure_our_rate(network, p, *options)[0] for p in ("auto", "f32")]
            )

    def measure_single_photo(self) -> None:
        """Time `YOLO.detect` on one JPEG file, and the fraction of that time outside the network."""
        path = self.data / "photos/dog.jpg"
        _print_header("Network", "OpenCV DNN", "yolo3", "yolo3, f32", "yolo3, from an array")
        for network, weights in self.models.items():
            run_command(
                *self.get_peer_command("opencv", network, path), "--repeat", 100 if network == TINY else 15
            )
            peer_value, cells = json.loads(ROWS_PATH.read_text()), []
            for precision, photo in (("auto", path), ("f32", path), ("auto", read_image(path))):
                total_seconds, engine_seconds = _time_detection(YOLO(weights, precision=precision), photo)
                ratio = f"{peer_value / total_seconds:.1f}x, " if photo is path else ""
                cells.append(f"{1e3 * total_seconds:.1f} ms, {ratio}{1 - engine_seconds / total_seconds:.0%}")
            _print_row(network, f"{1e3 * peer_value:.1f} ms", *cells)

    def measure_directories(self) -> None:
        """Measure directories to JSON, in images a second. YOLOv3 gets a tenth of each."""
        _print_header(
            "Network and directory",
            "OpenCV loop",
            "yolo3",
            "yolo3, f32",
            "Peak MB",
            "With a tenth of the photos",
        )
        for network in self.models:
            for kind, prepare_directory in (
                ("mixed", inputs.prepare_mixed_photos),
                ("12-megapixel", inputs.prepare_large_photos),
            ):
                directory = prepare_directory(self.data, 10 if network == TINY else 1)
                peer_value = self.measure_peer_rate(
                    self.get_peer_command("opencv", network, directory), 199 if network == TINY else 19
                )
                (rate, peak), (f32_rate, _) = (
                    self.measure_our_rate(network, p, directory) for p in ("auto", "f32")
                )
                title = f"{network}, {_count_rows():,} {kind}"
                small_peak_mb = (
                    f"{self.measure_our_rate(network, 'auto', prepare_directory(self.data, 1))[1]:.0f}"
                    if network == TINY
                    else ""
                )
                _print_comparison(title, peer_value, [rate, f32_rate], f"{peak:.0f}", small_peak_mb)

    def measure_startup(self) -> None:
        """Time whole processes that are mostly start-up."""
        photo = self.data / "photos/dog.jpg"
        print(f"--help: {time_command(*YOLO3, '--help', repeats=9).seconds:.2f} s")
        _print_header("Network", "`convert`", "First result", "First result, f32")
        for network, weights in self.models.items():
            model = WORK_DIRECTORY / "converted.keras"
            detect = [*YOLO3, "detect", photo, "--model", model, *ROWS_OPTIONS]
            runs = [time_command(*YOLO3, "convert", weights.with_suffix(".cfg"), weights, model)]
            runs += [
                time_command(*detect, "--precision", precision, repeats=5) for precision in ("auto", "f32")
            ]
            _print_row(network, *(f"{run.seconds:.2f} s, {run.peak_mb:.0f} MB" for run in runs))

    def measure_evaluation(self) -> None:
        """Compare `eval` with `detect` on the COCO images."""
        _print_header("Precision", "`detect`", "`detect --score 0.001`", "`eval`")
        for precision in ("auto", "f32"):
            model = self.get_model_options(TINY, precision)
            detect = [*YOLO3, "detect", self.data / "coco-val/images", *model, *ROWS_OPTIONS]
            commands = [detect, [*detect, "--score", 0.001], [*YOLO3, "eval", self.data / "coco-val", *model]]
            seconds = [time_command(*command, repeats=self.repeats).seconds for command in commands]
            _print_row(precision, *(f"{value:.2f} s, {value / seconds[0]:.2f}x" for value in seconds))

    def measure_training(self) -> None:
        """Measure training tiny on BCCD after the first validation, in images a second."""
        peer_value = float(
            run_command(
                sys.executable, BENCHMARKS_DIRECTORY / "peers/fit.py", self.models[TINY].with_suffix(".keras")
            )
        )
        _print_header("Precision", "Plain `fit`", "yolo3", "Waiting for data")
        for precision in ("auto", "f32"):
            shutil.rmtree(run := WORK_DIRECTORY / "run", ignore_errors=True)
            data = self.data / "bccd/ImageSets/Main/train.txt"
            recipe = "--size", 416, "--epochs", 12
            run_command(
                *YOLO3, "train", data, *self.get_model_options(TINY, precision), *recipe, "--out", run
            )
            log = [{k: float(v) for k, v in row.items()} for row in csv.DictReader((run / "log.csv").open())]
            seconds, steps = (log[-1][key] - log[0][key] for key in ("seconds", "step"))
            wait_fraction = sum(row["data_wait_seconds"] for row in log[1:]) / seconds
            _print_comparison(precision, peer_value, [8 * steps / seconds], f"{wait_fraction:.1%}")

    def measure_arithmetic(self) -> None:
        """Convert the video rates to GFLOP a second."""
        _print_header("Network", "GFLOP at 416x256", *OUR_VARIANTS.values())
        for network, rates in self.rates.items():
            architecture = YOLO(self.models[network]).model.spec.architecture
            shapes = architecture.compute_shapes((256, 416))
            gflop = 2e-9 * sum(
                math.prod(shapes[i][:2]) * math.prod(architecture.weight_shapes[get_conv_name(i)][0])
                for i in architecture.conv_indices
            )
            _print_row(
                network, f"{gflop:.1f}", *(f"{gflop * rates[name]:.0f}" for name in OUR_VARIANTS.values())
            )

    def draw_chart(self, path: Path) -> None:
        with write_figure(path) as figure:
            figure.set_size_inches(10, 3.2)
            for index, (network, rates) in enumerate(self.rates.items(), 1):
                axes = figure.add_subplot(1, len(self.rates), index, title=network, xlabel="Frames a second")
                names = sorted(rates, key=rates.get)
                colors = ["#1f6fb4" if name in OUR_VARIANTS.values() else "#b0b0b0" for name in names]
                bars = axes.barh(
                    [name.replace("`", "") for name in names], list(map(rates.get, names)), color=colors
                )
                axes.bar_label(bars, fmt="%.3g", padding=3)
                axes.spines[["top", "right"]].set_visible(False)
                axes.margins(x=0.12)


def _time_detection(yolo: YOLO, photo: Path | np.ndarray) -> tuple[float, float]:
    """Return the median seconds of `detect`, and of the engine within it."""
    run, engine_seconds = yolo.engine.run, []

    def run_timed(*arguments: object, **options: object) -> object:
        start = timeit.default_timer()
        outputs = run(*arguments, **options)
        engine_seconds.append(timeit.default_timer() - start)
        return outputs

    yolo.engine.run = run_timed
    total_seconds = timeit.repeat(lambda: yolo.detect(photo), number=1, repeat=60)
    return statistics.median(total_seconds), statistics.median(engine_seconds)


def _parse_detections(rows: list[dict]) -> Detections:
    xyxy, scores, class_ids = ([row[key] for row in rows] for key in ("box", "score", "class_id"))
    return Detections(
        np.float32(xyxy).reshape(-1, 4), np.float32(scores), np.intp(class_ids), class_names.COCO
    )


def _count_rows() -> int:
    return ROWS_PATH.read_bytes().count(b"\n")


def _print_header(*titles: str) -> None:
    print()
    _print_row(*titles)
    _print_row(*["---"] * len(titles))


def _print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _print_comparison(title: str, peer_value: float, our_values: list[float], *more: str) -> None:
    _print_row(
        title, f"{peer_value:.3g}", *(f"{rate:.3g}, {rate / peer_value:.1f}x" for rate in our_values), *more
    )


def main() -> None:
    parts = {
        "video": SpeedBenchmark.measure_video,
        "arithmetic": SpeedBenchmark.measure_arithmetic,
        "accuracy": SpeedBenchmark.measure_accuracy,
        "annotated": SpeedBenchmark.measure_annotated_video,
        "photo": SpeedBenchmark.measure_single_photo,
        "directories": SpeedBenchmark.measure_directories,
        "start": SpeedBenchmark.measure_startup,
        "evaluation": SpeedBenchmark.measure_evaluation,
        "training": SpeedBenchmark.measure_training,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--networks", nargs="+", choices=[TINY, FULL], default=[TINY, FULL])
    parser.add_argument("--repeats", type=int, default=3, help="the number of runs of each short measurement")
    parser.add_argument("--chart", type=Path, help="an image file for a chart of the video rates")
    args = parser.parse_args()
    WORK_DIRECTORY.mkdir(exist_ok=True)
    models = {name: inputs.prepare_model_files(args.data, name) for name in args.networks}
    benchmark = SpeedBenchmark(args.data, models, args.repeats)
    for name in args.parts:
        print(f"\n## {parts[name].__doc__}")
        parts[name](benchmark)
    if args.chart:
        benchmark.draw_chart(args.chart)


if __name__ == "__main__":
    main()
