"""The error types that all modules share."""

import pickle
from pathlib import Path

import pytest

from yolo3.errors import InvalidFileError, SourceLocation, UnusedOptionError, reject_unused_options
from yolo3.model.architecture import LayerError


def test_pickled_error_keeps_type_message_and_attributes():
    error = LayerError(3, "is invalid")
    restored = pickle.loads(pickle.dumps(error))
    assert type(restored) is LayerError
    assert str(restored) == str(error) == "layer 3: is invalid"
    assert restored.index == 3


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        (Path("a.txt"), "a.txt: cause"),
        (SourceLocation(Path("a.txt"), line=41), "a.txt:41: cause"),
        (SourceLocation(Path("a.json"), record="images[3]"), "a.json: images[3]: cause"),
    ],
)
def test_invalid_file_error_starts_with_location(location, expected):
    assert str(InvalidFileError(location, "cause")) == expected


def test_reject_unused_options_treats_zero_as_set():
    with pytest.raises(UnusedOptionError) as raised:
        reject_unused_options({"unset": None, "disabled": False, "timeout": 0}, "without `track`")
    assert raised.value.name == "timeout"
