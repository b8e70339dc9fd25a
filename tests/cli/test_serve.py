"""The errors of `yolo3 serve` at start-up. tests/server covers the running server."""

import socket

import pytest

from tests.support.commands import run_cli


def test_port_in_use_is_named(square_weights, capfd):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = run_cli(capfd, "serve", "--model", square_weights, "--port", port)
    assert result.status == 1
    assert f"port {port}: Address already in use" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("--model {weights} --model {weights}", "--model NAME="),
        ("--model list={weights}", "--model NAME="),
        ("--model {weights} --model b={weights} --classes a.txt", "--classes is for one model"),
        ("--model {weights} --model b={weights} --masks 0", "--masks is for one model"),
        ("--model {weights} --queue 0", "--queue is 0"),
    ],
)
def test_invalid_options_are_named(square_weights, capfd, arguments, expected_text):
    result = run_cli(capfd, "serve", "--port", 0, *arguments.format(weights=square_weights).split())
    assert result.status == 1
    assert expected_text in result.stderr
