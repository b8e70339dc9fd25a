"""The validation split that a run holds out of its training data."""

from yolo3.training import Job, Recipe
from yolo3.training.detection import read_detection_splits


def read_split_paths(scenes, seed):
    splits = read_detection_splits(Job(scenes / "train.txt", recipe=Recipe(seed=seed)))
    return [{sample.path for sample in split.samples} for split in splits]


def test_split_depends_only_on_seed(scenes):
    assert read_split_paths(scenes, 0) == read_split_paths(scenes, 0) != read_split_paths(scenes, 1)


def test_validation_split_is_disjoint_tenth(scenes):
    train_paths, val_paths = read_split_paths(scenes, 0)
    assert train_paths.isdisjoint(val_paths)
    assert (len(train_paths), len(val_paths)) == (36, 4)
