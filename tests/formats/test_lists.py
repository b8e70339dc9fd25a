from pathlib import Path

import pytest

from yolo3.errors import InvalidFileError, SourceLocation
from yolo3.formats.lists import read_anchors, read_class_names


def write_list(text, encoding="utf-8"):
    Path("list.txt").write_bytes(text.encode(encoding))
    return Path("list.txt")


@pytest.mark.parametrize("text", ["a b\n猫", "\ufeffa b\r\n猫\r\n", " a b\t\n猫\n\n \n", "a b\r猫\r"])
def test_read_class_names_accepts_any_line_ending_and_bom(text):
    assert read_class_names(write_list(text)) == ("a b", "猫")


@pytest.mark.parametrize(
    "text", ["10,13, 16.5,30", "\ufeff10, 13\r\n16.5, 30\r\n", "10 13\t16.5 30,  # tiny"]
)
def test_read_anchors_accepts_any_separator(text):
    assert read_anchors(write_list(text)) == ((10, 13), (16.5, 30))


@pytest.mark.parametrize(
    ("read_list", "text", "encoding", "line", "cause"),
    [
        (read_class_names, "a\n\nb", "utf-8", 2, "blank line"),
        (read_class_names, "\n", "utf-8", None, "no class names"),
        (read_class_names, "a\ncafé", "cp1252", 2, "UTF-8"),
        (read_class_names, "a\nb", "utf-16", None, "UTF-8"),
        (read_class_names, "a,b", "utf-8", None, "1 class names.* has 2"),
        (read_anchors, "1,2\n3,x", "utf-8", 2, "'x'"),
        (read_anchors, "1,2,3", "utf-8", None, "3 numbers"),
        (read_anchors, "1,2", "utf-8", None, "1 anchors.* has 2"),
    ],
)
def test_invalid_list_is_rejected(read_list, text, encoding, line, cause):
    with pytest.raises(InvalidFileError, match=cause) as caught:
        read_list(write_list(text, encoding), expected_count=2)
    assert caught.value.location == SourceLocation(Path("list.txt"), line)
