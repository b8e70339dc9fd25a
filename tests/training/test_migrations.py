"""Resuming the interrupted runs that earlier releases wrote."""

import functools
import json
import os
import shutil
import sys
from contextlib import chdir

import pytest

from tests.support import label_exports
from tests.support.commands import run_subprocess
from tests.support.releases import get_release_path
from tests.support.training import TINY_CFG, read_log
from yolo3.training import Training
from yolo3.training.resume import DataChangedError

pytestmark = pytest.mark.slow

VERSION_1_COMMITS = ["42acc4d", "07393db"]
COMMITS = [*VERSION_1_COMMITS, "6734424"]

# Takes 3 steps, and prints the labels of both splits.
INTERRUPTED_RUN = """
import json
from yolo3.training import Job, Recipe, Training

recipe = Recipe(epochs=4, batch=4, seed=1)
training = Training.start(Job("voc", model="tiny.cfg", from_scratch=True, recipe=recipe), "run")
steps = training.steps()
for _ in range(3):
    next(steps)
steps.close()
print(json.dumps([
    {s.path.name: [s.xyxy.tolist(), [split.class_names[i] for i in s.class_ids]] for s in split.samples}
    for split in (training.train, training.val)
]))
"""


def write_voc_with_image_sets():
    """Version 1 trained on the trainval list and held out a tenth. Now, train and val are the splits."""
    train = label_exports.make_annotations("train", 6)
    val = label_exports.make_annotations("val", 6)
    label_exports.write_images("voc/JPEGImages", train | val)
    label_exports.write_voc("voc/Annotations", train | val)
    for name, stems in (("train", train), ("val", val), ("trainval", train | val)):
        label_exports.write_file(f"voc/ImageSets/Main/{name}.txt", "\n".join(stems))


def get_labels(dataset):
    return {
        sample.path.name: [sample.xyxy.tolist(), [dataset.class_names[i] for i in sample.class_ids]]
        for sample in dataset.samples
    }


@pytest.fixture(scope="module")
def write_old_run(tmp_path_factory):
    """Return a function that has a commit write its run, once. It returns the run's path and labels."""

    @functools.cache
    def write_run(commit):
        directory = tmp_path_factory.mktemp(commit)
        (directory / "tiny.cfg").write_text(TINY_CFG)
        with chdir(directory):
            write_voc_with_image_sets()
            result = run_subprocess(
                sys.executable, "-c", INTERRUPTED_RUN, PYTHONPATH=get_release_path(commit)
            )
        assert result.status == 0, result.stderr
        return directory / "run", json.loads(result.stdout)

    return write_run


@pytest.mark.parametrize("commit", COMMITS)
def test_old_run_resumes_to_the_end(write_old_run, commit):
    run_path, _ = write_old_run(commit)
    training = Training.resume(shutil.copytree(run_path, "run"))
    assert training.progress.step == 3
    assert training.run().exists()
    assert read_log("run")[-1]["epoch"] == "4"
    _, (update_count, *_) = training.directory.read_training_state()
    assert update_count == training.total_steps  # so the first 3 updates were restored


@pytest.mark.parametrize("commit", COMMITS)
def test_old_run_keeps_its_splits(write_old_run, commit):
    run_path, expected_labels = write_old_run(commit)
    shutil.copytree(run_path, "run")
    for _ in range(2):  # the second reads the migrated recipe.json
        training = Training.resume("run")
        assert [get_labels(training.train), get_labels(training.val)] == expected_labels


@pytest.mark.parametrize("commit", VERSION_1_COMMITS)
def test_old_run_rejects_labels_that_are_newer_than_it(write_old_run, commit):
    run_path, _ = write_old_run(commit)
    shutil.copytree(run_path, "run")
    os.utime("run/recipe.json", (0, 0))
    with pytest.raises(DataChangedError):
        Training.resume("run")
