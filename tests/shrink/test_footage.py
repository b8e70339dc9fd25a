"""Frame sampling and pseudo-labels."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.squares import CELL_SIZE, make_scene
from tests.support.videos import write_clip
from yolo3 import YOLO
from yolo3.formats import open_model
from yolo3.pipeline.sources import SourceFinder
from yolo3.shrink import footage
from yolo3.shrink.data import ShrinkInputs
from yolo3.shrink.pseudo_labels import TooFewObjectsError, create_pseudo_labels, label_frames


def skip_progress(completed, total):
    pass


def sample_clips(*paths):
    finder = SourceFinder()
    sources = [source for path in paths for source in finder.find(path)]
    return footage.sample_frames(sources, Path("frames"), 256, skip_bad=False, on_progress=skip_progress)


def get_frame_numbers(samples):
    return [int(sample.path.stem) for sample in samples]


@pytest.fixture
def teacher(teacher_path):
    return YOLO(teacher_path)


@pytest.fixture
def clip_with_blue_at_start():
    frames = [make_scene(red=(index % 8, 0), blue=(1, 3)) for index in range(32)]
    frames += [make_scene(red=(index % 8, 0)) for index in range(32, 50)]
    return write_clip("a.mp4", frames)


def test_end_of_each_video_is_for_validation_after_a_gap(teacher, clip_path):
    labels = create_pseudo_labels(sample_clips(clip_path, clip_path), teacher, None, Path(), skip_progress)
    assert labels.class_ids == [0, 2]
    assert get_frame_numbers(labels.train) == [*range(1, 31), *range(41, 71)]
    assert get_frame_numbers(labels.val) == [*range(33, 41), *range(73, 81)]


def test_long_footage_is_sampled_evenly_and_still_frames_once(teacher, monkeypatch):
    monkeypatch.setattr(footage, "_MAX_SAMPLED_FRAMES", 10)
    columns = [0] * 12 + [index // 4 for index in range(4, 32)]
    [paths] = sample_clips(write_clip("a.mp4", [make_scene(red=(column, 0)) for column in columns]))
    sampled_columns = [round(detections.xyxy[0, 0] / CELL_SIZE) for detections in teacher.detect_many(paths)]
    assert sampled_columns == list(range(8))


def test_truncated_video_gives_its_readable_frames(caplog):
    path = Path(write_clip("a.mkv", [make_scene(red=(index % 8, index // 8 % 4)) for index in range(100)]))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    [paths] = sample_clips(path)
    assert 0 < len(paths) < 100
    assert any(record.levelname == "WARNING" and "a.mkv" in record.message for record in caplog.records)


def test_pseudo_labels_lie_on_the_objects_in_every_view(teacher, clip_path):
    [paths] = sample_clips(clip_path)
    [sample] = label_frames(teacher, {paths[1]: teacher.detect(paths[1])}, [0], skip_progress)
    assert sample.valid_mask.any()
    centers = sample.xyxy.reshape(-1, 2, 2).mean(axis=1)
    np.testing.assert_allclose(centers, np.broadcast_to([24, 8], centers.shape), atol=12)


def test_requested_class_must_be_in_both_splits(run_shrink, clip_with_blue_at_start):
    with pytest.raises(TooFewObjectsError) as raised:
        run_shrink(clip_with_blue_at_start, only=["red", "blue"])
    assert raised.value.class_names == ["blue"]


def test_class_in_only_one_split_is_dropped(run_shrink, clip_with_blue_at_start):
    result = run_shrink(clip_with_blue_at_start, speedup=5)
    assert open_model(result.path).spec.class_names == ("red",)


def test_directory_with_only_a_zip_archive_is_labeled_data(dataset_path):
    shutil.make_archive("exports/dataset", "zip", dataset_path)
    assert ShrinkInputs("exports").find_footage() == []
