"""Infer a split from the name of a file or a directory. All layouts and segmentation datasets share this."""

import re
from collections.abc import Iterable

TRAIN = "train"
VAL = "val"
TEST = "test"
SPLITS = (TRAIN, VAL, TEST)

_SPLITS_BY_WORD = {
    **dict.fromkeys(["train", "training", "trainval", "trainset"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "valset", "eval", "evaluation"], VAL),
    **dict.fromkeys(["test", "testing", "testset"], TEST),
}
_STOP_WORDS = {"data", "dataset", "set", "images", "img", "labels", "annotations", "coco", "list", "v"}
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
_WIDER_FACE_FILE = re.compile(r"wider_face_(train|val|test)_")


def parse_split_name(name: str) -> str | None:
    """Return the split of a `name` that has no other word, such as `valid`, `Train` or `val2017`."""
    words = _split_words(name)
    return _SPLITS_BY_WORD.get(words[0]) if len(words) == 1 else None


def infer_split(names: Iterable[str]) -> str | None:
    """Return the split that `names`, the components of a path from the outermost, indicate.

    A plain split name takes precedence, so `test_rig/train` is training. Among plain names, training has the
    lowest precedence, so `train/val` is validation.
    """
    names = list(names)
    if plain_splits := list(filter(None, map(parse_split_name, names))):
        return next((split for split in plain_splits if split != TRAIN), TRAIN)
    return next(filter(None, map(_find_split_word, names)), None)


def _find_split_word(name: str) -> str | None:
    """Return the split that the last or first word of `name` indicates.

    `instances_val2017` and `obj_train_data` indicate one, and `covid_test_kits` does not.
    """
    if match := _WIDER_FACE_FILE.match(name):
        return match[1]
    words = [word for word in _split_words(name) if word not in _STOP_WORDS]
    if not words:
        return None
    return _SPLITS_BY_WORD.get(words[-1]) or _SPLITS_BY_WORD.get(words[0])


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name.replace("TrainVal", "trainval"))]
