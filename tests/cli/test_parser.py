"""Repeated options, intermixed arguments and usage errors."""

import pytest

from yolo3.cli import VERBS, main
from yolo3.cli.dispatch import create_parser


def parse_arguments(verb, command_line):
    return create_parser(VERBS[verb]).parse_command_line(command_line.split())


@pytest.mark.parametrize(
    ("verb", "valid", "repeated"),
    [
        ("detect", "a.png --model a", "--model b"),
        ("detect", "a.png --model a", "--model_path=b"),
        ("detect", "a.png --only car", "--only bus"),
        ("detect", "a.png --every 1", "--every 1"),
        ("detect", "--image a.png", "--image b.png"),
        ("train", "data --epochs 1", "--epochs 2"),
        ("export", "--model a --format onnx", "--format darknet"),
        ("serve", "--port 1", "--port 2"),
    ],
)
def test_repeated_single_value_option_is_rejected(verb, valid, repeated):
    parse_arguments(verb, valid)
    with pytest.raises(SystemExit) as raised:
        parse_arguments(verb, f"{valid} {repeated}")
    assert raised.value.code == 2


def test_repeatable_options_and_intermixed_sources_keep_every_value():
    args = parse_arguments("detect", "a.png --line 0,0,1,1 b.png --track --line 1,1,2,2 --track c.png")
    assert (args.sources, len(args.line)) == (["a.png", "b.png", "c.png"], 2)
    assert parse_arguments("eval", "data --model a --model b").model == ["a", "b"]


@pytest.mark.parametrize("prefix", [[], ["convert", "a", "b", "c"], ["detect", "--every"]])
def test_usage_error_hides_url_secrets(capsys, prefix):
    with pytest.raises(SystemExit):
        main([*prefix, "rtsp://admin:hunter 2@camera.invalid/live?p=hunter3"])
    message = capsys.readouterr().err
    assert "camera.invalid" in message
    assert "hunter" not in message
