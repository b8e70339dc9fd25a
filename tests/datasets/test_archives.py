"""Zip archives as data."""

import shutil
import stat
import zipfile
from pathlib import Path

import pytest

from tests.support import label_exports
from tests.support.label_exports import (
    make_annotations,
    read_annotations,
    write_export,
    write_file,
    write_images,
)
from yolo3.datasets import archives, read_dataset
from yolo3.datasets.archives import ArchiveError

TRAIN = make_annotations("p", 2)
VAL = make_annotations("v", 1)
SPLITS = {"train": TRAIN, "val": VAL}


@pytest.fixture(autouse=True)
def _isolate_cache(_enter_empty_directory, monkeypatch):
    monkeypatch.setenv("YOLO3_CACHE", str(Path("cache").absolute()))


def write_zip(path, directory, rename=str):
    Path(path).parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(Path(directory).rglob("*.*")):
            archive.writestr(rename(file.relative_to(directory).as_posix()), file.read_bytes())
    return Path(path)


@pytest.fixture
def archive():
    write_export(label_exports.write_yolo, "source/train", TRAIN)
    write_export(label_exports.write_coco, "source/valid", VAL)
    return write_zip("downloads/toys.zip", "source")


@pytest.mark.parametrize("rename", [str, "toys/v1/{}".format, lambda name: name.replace("/", "\\")])
@pytest.mark.parametrize("data", ["downloads/toys.zip", "downloads"])
def test_archive_reads_like_its_extracted_directory(archive, data, rename):
    write_zip(archive, "source", rename)
    write_file("downloads/README.txt", "Thanks for downloading.")
    assert read_annotations(data) == SPLITS


@pytest.mark.parametrize("data", ["d", ["d/train.zip", "d/valid.zip"]])
def test_reads_an_archive_for_each_split(archive, data):
    write_zip("d/train.zip", "source/train")
    write_zip("d/valid.zip", "source/valid")
    assert read_annotations(data) == SPLITS


@pytest.mark.parametrize("write_labels", [label_exports.write_voc, label_exports.write_coco])
@pytest.mark.parametrize("zipped", [["images"], ["labels"], ["images", "labels"]])
def test_reads_separate_archives_of_images_and_labels(write_labels, zipped):
    write_images("d/images", TRAIN)
    write_labels("d/labels", TRAIN)
    for name in zipped:
        write_zip(f"d/{name}.zip", f"d/{name}")
        shutil.rmtree(f"d/{name}")
    assert read_annotations("d") == {"train": TRAIN}


def test_images_option_accepts_an_archive():
    write_images("photos", TRAIN)
    label_exports.write_voc("d", TRAIN)
    assert read_annotations("d", images=write_zip("photos.zip", "photos")) == {"train": TRAIN}


def test_an_archive_beside_a_dataset_is_not_extracted(archive):
    write_export(label_exports.write_voc, "downloads", VAL)
    dataset = read_dataset("downloads")
    assert label_exports.get_annotations(dataset) == VAL
    assert list(dataset.unused_files) == [archive.absolute()]
    assert not Path("cache").exists()


def test_input_paths_include_the_archive(archive):
    assert archive.absolute() in read_dataset(archive).input_paths


def test_reuses_an_extraction(archive):
    image = read_dataset(archive).samples[0].path
    inode = image.stat().st_ino
    assert read_dataset(archive).samples[0].path.stat().st_ino == inode


def test_completes_an_interrupted_extraction(archive):
    read_dataset(archive).samples[0].path.unlink()
    assert read_annotations(archive) == SPLITS


def test_extracts_a_changed_archive_again(archive):
    read_annotations(archive)
    changed = {"p0": TRAIN["p1"], "p1": TRAIN["p0"]}
    label_exports.write_yolo("source/train", changed)
    assert read_annotations(write_zip(archive, "source"))["train"] == changed


def test_decodes_utf8_names_without_the_flag():
    write_export(label_exports.write_voc, "d", {"cafXX": TRAIN["p0"]})
    archive = write_zip("d.zip", "d")
    archive.write_bytes(archive.read_bytes().replace(b"cafXX", "café".encode()))
    assert read_annotations(archive) == {"train": {"café": TRAIN["p0"]}}


@pytest.mark.parametrize(
    "name", ["../../../escaped.txt", "a/../../escaped.txt", "..\\escaped.txt", "{cwd}/escaped.txt"]
)
def test_rejects_a_path_outside_the_output_directory(archive, name):
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr(name.format(cwd=Path.cwd()), "x")
    with pytest.raises(ArchiveError) as error:
        read_annotations(archive)
    assert error.value.member.endswith("escaped.txt")
    assert not list(Path().rglob("escaped.txt"))


@pytest.mark.parametrize(
    ("attribute", "value"), [("external_attr", stat.S_IFLNK << 16), ("compress_type", zipfile.ZIP_BZIP2)]
)
def test_rejects_an_unsupported_member(archive, attribute, value):
    member = zipfile.ZipInfo("member")
    setattr(member, attribute, value)
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr(member, "train")
    with pytest.raises(ArchiveError) as error:
        read_annotations(archive)
    assert error.value.member == "member"


@pytest.mark.parametrize(("limit", "value"), [("RATIO_EXEMPT_BYTES", 1000), ("MAX_MEMBER_COUNT", 3)])
def test_rejects_an_archive_over_a_limit_before_extracting(archive, monkeypatch, limit, value):
    with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as file:
        file.writestr("zeros", bytes(2**23))
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(ArchiveError):
        read_annotations(archive)
    assert not Path("cache").exists()


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-100], lambda data: data[:60] + bytes(20) + data[80:]]
)
def test_rejects_a_corrupt_archive(archive, corrupt):
    archive.write_bytes(corrupt(archive.read_bytes()))
    with pytest.raises(ArchiveError) as error:
        read_annotations(archive)
    assert error.value.location.path == archive.absolute()


def test_rejects_other_archive_formats(archive):
    with pytest.raises(ArchiveError):
        read_annotations(shutil.make_archive("toys", "gztar", "source"))
