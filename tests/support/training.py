"""Small datasets, networks and jobs for the tests that train."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo3.demo.files import create_small_cfg, write_scenes
from yolo3.formats import open_model
from yolo3.training import RECIPES, Job

NO_GEOMETRIC_AUGMENTATION = {"mosaic": 0, "zoom": 0, "stretch": 0, "shift": 0, "flip": False}

_CONV = "[convolutional]\nbatch_normalize=1\nfilters=4\nsize=3\nstride={}\npad=1\nactivation=leaky\n"
# Too small to learn much, but its graph builds quickly. Its head has stride 16.
TINY_CFG = (
    "[net]\nwidth=64\nheight=64\nchannels=3\n"
    + "".join(_CONV.format(stride) for stride in (2, 2, 4))
    + "[convolutional]\nfilters=9\nsize=1\nactivation=linear\n[yolo]\nanchors=12,12\nnum=1\nclasses=4\n"
)


def write_training_files(directory, image_count=40):
    """Write train.txt, tiny.cfg and small.cfg, and return `directory`. An epoch of 40 images has 5 steps."""
    write_scenes(directory, "train", image_count, np.random.default_rng(0))
    (directory / "tiny.cfg").write_text(TINY_CFG)
    (directory / "small.cfg").write_text(create_small_cfg(size=96))
    return directory


def make_job(directory, cfg_name="tiny.cfg", recipe=RECIPES["default"], **settings):
    """Return a job that trains `cfg_name` from scratch on the files of `write_training_files`."""
    recipe = replace(recipe, **settings)
    return Job(directory / "train.txt", model=directory / cfg_name, from_scratch=True, recipe=recipe)


def make_train_arguments(directory, *options, cfg_name="tiny.cfg"):
    """Return the command line that corresponds to `make_job`."""
    return ["train", directory / "train.txt", "--model", directory / cfg_name, "--from-scratch", *options]


def take_steps(training, step_count):
    """Take `step_count` steps of `training`, then interrupt it, which saves a checkpoint."""
    steps = training.steps()
    for _ in range(step_count):
        next(steps)
    steps.close()


def read_log(run_path):
    with Path(run_path, "log.csv").open() as file:
        return list(csv.DictReader(file))


def read_flat_weights(model_path):
    weights = open_model(model_path).load().weights
    return np.concatenate([array.ravel() for arrays in weights.values() for array in arrays])
