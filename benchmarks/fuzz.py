"""Fuzz the parsers with mutated files: python -m benchmarks.fuzz SECONDS [SEED]

Any exception other than a `Yolo3Error` is printed once, with the input that caused it.
"""

import functools
import json
import logging
import os
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from tests.support import label_exports, labels, legacy, networks, squares
from yolo3 import Line, Yolo3Error, Zone
from yolo3._util.output_records import read_manifest
from yolo3._util.overwriting import OverwritePolicy
from yolo3.class_names import COCO, ClassMapping
from yolo3.cli import notation
from yolo3.datasets import DatasetReader, read_dataset
from yolo3.formats import open_model, read_model
from yolo3.formats.lists import read_anchors, read_class_names
from yolo3.media.image_headers import read_upright_size
from yolo3.media.images import read_image
from yolo3.media.sampling import Sampling
from yolo3.model.spec import ModelSpec
from yolo3.pipeline.journal import FrameRecord, JobIdentity, Journal
from yolo3.pipeline.resume import resume_job
from yolo3.server.uploads import MULTIPART, URL_ENCODED, parse_form
from yolo3.shrink.latency import Latency
from yolo3.shrink.validation import Comparison
from yolo3.shrink.workspace import Workspace

type Targets = dict[Path, Callable[[], object]]  # each valid seed file, with a function that parses it

REPLACEMENT_TOKENS = [
    *b"0 -1 1e999 nan inf 99999999999999999999 0.5 -0 null true".split(),
    *b'[] {} "" [[1]] , ; = [ ] < > &a; *a ../ ~'.split(),
    *(b"", b" ", b"\n", b"\r", b"\0", b"\xff", b"\xef\xbb\xbf", "²٣".encode()),
    *(b"9" * 5000, b"[" * 5000, b"a" * 300),
]
TRUNCATION_PROBABILITY = 0.05


def write_seed(name: str, text: str) -> Path:
    Path(name).write_bytes(text.encode())
    return Path(name)


def create_model_targets() -> Targets:
    networks.make_network("routes")
    weights_path = squares.write_model(Path())
    spec_path = write_seed("spec.json", open_model("net.weights").spec.to_json())
    anchors_path = write_seed("anchors.txt", "10,14, 23,27\n")
    graph_path = write_seed("graph.json", json.dumps(legacy.make_small_graph(has_loss=True)))

    def load_keras2_model() -> None:
        try:
            graph = json.loads(graph_path.read_bytes())
        except ValueError, RecursionError:
            graph = "not a graph"
        read_model(legacy.write_keras2_file(legacy.SMALL_NETWORK, config=graph)).load()

    return {
        Path("net.cfg"): lambda: open_model("net.weights").load(),
        Path("squares.cfg"): lambda: open_model(weights_path).load(),
        weights_path: lambda: open_model(weights_path).load(),
        Path("squares.names"): lambda: read_class_names(Path("squares.names")),
        anchors_path: lambda: read_anchors(anchors_path),
        spec_path: lambda: ModelSpec.from_json(spec_path.read_bytes()),
        graph_path: load_keras2_model,
    }


def create_dataset_targets() -> Targets:
    keras_file, voc_root, coco_file, yolo_root, config_file = (write() for write in labels.DATASET_WRITERS)
    return {
        keras_file: lambda: read_dataset(keras_file),
        voc_root / "Annotations/b.xml": lambda: read_dataset(voc_root),
        coco_file: lambda: read_dataset(coco_file),
        yolo_root / "labels/b.txt": lambda: read_dataset(yolo_root),
        config_file: lambda: read_dataset(config_file),
    }


def create_label_export_targets() -> Targets:
    """Return a target for each label file, list, config and archive of an export in every format."""
    annotations = label_exports.make_annotations("p", 2)
    for write_labels in (
        *label_exports.LABEL_WRITERS,
        label_exports.write_kitti,
        label_exports.write_wider_face,
    ):
        format_name = write_labels.__name__.removeprefix("write_")
        label_exports.write_export(write_labels, f"exports/{format_name}/train", annotations)
    extra_files = {
        "yolo/obj.data": "train = data/train.txt\nnames = train/classes.txt",
        "yolo/train.txt": "data/train/p0.png\ndata/train/p1.png",
        "voc/ImageSets/Main/train.txt": "p0\np1",
        "poses/a.txt": "0 .5 .5 .5 .5 .4 .4 1 0 0 0\n0 .3 .7 .2 .6 .1 .65 0 .8 .25 1",
        "poses/data.yaml": "train: .\nkpt_shape: [2, 3]\nnames: [tiger]",
    }
    for name, text in extra_files.items():
        label_exports.write_file(f"exports/{name}", text)
    label_exports.write_images("exports/poses", ["a"])
    shutil.make_archive("exports/archive/voc", "zip", "exports/voc")

    def read_export(file: Path) -> None:
        DatasetReader(Path(*file.parts[:2])).read_splits()

    files = (file for file in sorted(Path("exports").rglob("*.*")) if file.suffix != ".png")
    return {file: functools.partial(read_export, file) for file in files}


def create_image_targets() -> Targets:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    ramp = np.arange(48).reshape(6, 8)
    dtypes = {"a.jpg": np.uint8, "a.png": np.uint16, "a.tif": np.float32, "a.webp": np.uint8}
    for name, dtype in dtypes.items():
        Image.fromarray(ramp.astype(dtype)).save(name, exif=exif)
    cv2.imwrite("floats.tif", np.dstack([ramp] * 3).astype(np.float32))

    def decode(path: Path) -> None:
        read_upright_size(path)
        read_image(path)

    return {path: functools.partial(decode, path) for path in map(Path, [*dtypes, "floats.tif"])}


def create_option_targets() -> Targets:
    """Return a target for each command-line option that has a notation of its own."""
    parsers_by_example = {
        "1:02:03.5": lambda text: Sampling(start=notation.parse_seconds(text)),
        "door=0,400,640,400": lambda text: Line("door", *notation.parse_line(text).points),
        "yard=[[0, 0], [300, 0], [0.5, 200]]": lambda text: Zone(*notation.parse_zone(text)),
        "vehicle=car,bus,7": lambda text: ClassMapping(COCO, None, dict([notation.parse_group(text)])),
    }

    def parse_option(path: Path, parse: Callable[[str], object]) -> None:
        with suppress(ArgumentTypeError):
            parse(os.fsdecode(path.read_bytes()))

    targets: Targets = {}
    for index, (example, parse) in enumerate(parsers_by_example.items()):
        path = write_seed(f"option{index}", example)
        targets[path] = functools.partial(parse_option, path, parse)
    return targets


def create_form_targets() -> Targets:
    """Return a target for each encoding of a form that the server accepts."""
    template = (
        '--b\r\nContent-Disposition: form-data; name="{}"{}\r\nContent-Transfer-Encoding: {}\r\n\r\nYWJj\r\n'
    )
    fields = template.format("image", '; filename="a.jpg"', "base64") + template.format("api_key", "", "8bit")
    multipart_path = write_seed("multipart", f"{fields}--b--\r\n")
    query_path = write_seed("query", "api_key=a%20b&min_confidence=0.4")
    return {
        multipart_path: lambda: parse_form(f"{MULTIPART}; boundary=b", [multipart_path.read_bytes()]),
        query_path: lambda: parse_form(URL_ENCODED, [query_path.read_bytes()]),
    }


def create_state_targets() -> Targets:
    """Return a target for each file in which yolo3 keeps its own state, and which a crash can corrupt."""
    journal_path = Path("journal")
    identity = JobIdentity("id", {})
    with suppress(KeyboardInterrupt), Journal(journal_path, identity) as journal:
        journal.create()
        journal.append(FrameRecord(stem="a", name="a.mp4", positions={"json": 10}, frame_index=0))
        raise KeyboardInterrupt

    def resume_journal() -> None:
        with Journal(journal_path.copy(Path("journal-copy")), identity) as copy:
            resume_job(copy, [], [], OverwritePolicy("detect"))

    workspace = Workspace(Path("small.keras"), {"seed": 0})
    with suppress(KeyboardInterrupt), workspace.open(resume=False):
        workspace.begin_round(Latency(9, 2))
        (workspace.next_run.path / "last.keras").touch()
        workspace.end_round(Comparison(0.5, 0.8, 1.0, 0.5, 2.0, 0.9, 0.9, 11, 12, 32))
        raise KeyboardInterrupt

    def resume_shrink() -> None:
        with Workspace(Path("small.keras"), {"seed": 0}).open(resume=True):
            raise Yolo3Error("an error keeps the workspace for the next input")

    manifest_path = write_seed("manifest", '["ledger", "detect", "job", "finished", "00"]\n')
    return {
        journal_path: resume_journal,
        manifest_path: lambda: read_manifest(manifest_path, Path()),
        workspace.path / "shrink.json": resume_shrink,
    }


def create_targets() -> Targets:
    """Write all seed files to the working directory, and return their targets."""
    return (
        create_model_targets()
        | create_dataset_targets()
        | create_label_export_targets()
        | create_image_targets()
        | create_option_targets()
        | create_form_targets()
        | create_state_targets()
    )


def mutate_content(content: bytes, rng: random.Random) -> bytes:
    """Return `content` with one to three tokens replaced, and sometimes truncated."""
    tokens = re.split(rb"([\w.]+)", content)
    for _ in range(rng.randint(1, 3)):
        candidates = rng.choice([REPLACEMENT_TOKENS, REPLACEMENT_TOKENS, tokens, [rng.randbytes(4)]])
        tokens[rng.randrange(len(tokens))] = rng.choice(candidates)
    mutated = b"".join(tokens)
    return mutated[: rng.randrange(len(mutated) + 1)] if rng.random() < TRUNCATION_PROBABILITY else mutated


def describe_crash(error: Exception) -> str:
    """Return the type of `error` and the innermost line of yolo3 that it passed through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/yolo3/" in frame.filename]
    return f"{frames[-1].filename}:{frames[-1].lineno}: {type(error).__name__}"


def main(seconds: float, seed: int = 0) -> int:
    """Fuzz for `seconds`, and return the exit status: 1 if any input crashed a parser."""
    targets = list(create_targets().items())
    rng = random.Random(seed)
    crashes = set()
    input_count = 0
    logging.disable()
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", category=UserWarning, module="PIL")  # Pillow warns about corrupt tags.
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        path, parse = rng.choice(targets)
        original = path.read_bytes()
        mutated = mutate_content(original, rng)
        path.write_bytes(mutated)
        try:
            parse()
        except Yolo3Error:
            pass
        except Exception as error:
            crash = describe_crash(error)
            if crash not in crashes:
                crashes.add(crash)
                print(f"{crash}: {error!s:.100}\n  {path}: {mutated!r:.300}")
        path.write_bytes(original)
        input_count += 1
    print(f"{input_count:,} inputs, {len(crashes)} crashes")
    return 1 if crashes else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["YOLO3_CACHE"] = str(Path("cache").absolute())  # Zip archives are extracted there.
        sys.exit(main(*map(int, sys.argv[1:])))
