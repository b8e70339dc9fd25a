"""Serve models over HTTP: a JSON API, DeepStack's protocol, and a page to try them on."""

import argparse
import os
import secrets
from importlib.util import find_spec
from typing import TYPE_CHECKING

from yolo3.cli import arguments, console, models
from yolo3.errors import InvalidOptionError, MissingExtraError, Yolo3Error, reject_unused_options
from yolo3.server import addresses

if TYPE_CHECKING:
    from yolo3.detector import YOLO

_REQUIRED_MODULES = ("fastapi", "uvicorn", "python_multipart", "prometheus_client")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on; any but loopback needs a token, from $YOLO3_TOKEN or generated "
        "(default: %(default)s)",
    )
    parser.add_argument("--port", type=int, default=8000, help="0 selects a free port (default: %(default)s)")
    parser.add_argument(
        "--allow",
        type=_parse_allowed_network,
        action="append",
        default=[],
        metavar="ADDRESS_OR_NETWORK",
        help="clients that need no token, such as 192.168.1.20 or 192.168.1.0/24. Repeat it for several",
    )
    parser.add_argument(
        "--queue",
        type=int,
        metavar="N",
        help="the maximum number of requests in flight (default on a CPU: 32)",
    )
    arguments.add_model_classes_argument(parser)
    arguments.add_detector_arguments(parser, repeat_help="Repeat it for several, and name one as NAME=MODEL")
    arguments.add_postprocess_arguments(
        parser.add_argument_group("post-processing (a request can override the score and the IoU)")
    )
    parser.set_defaults(font=None)  # The server draws nothing.


def _parse_allowed_network(text: str) -> addresses.Network:
    try:
        return addresses.parse_network(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(
            f"{error}; expected an address such as 192.168.1.20 or a network such as 192.168.1.0/24"
        ) from None


def run(args: argparse.Namespace) -> int:
    if not all(map(find_spec, _REQUIRED_MODULES)):
        raise MissingExtraError(
            "serve", "serve", "For the lean install: pip install -r requirements-serve.txt"
        )

    from yolo3.server.app import create_app
    from yolo3.server.auth import TOKEN_VARIABLE, AccessPolicy
    from yolo3.server.listener import open_listener, run_server
    from yolo3.server.service import DetectionService

    if args.queue is not None and args.queue < 1:
        raise InvalidOptionError("queue", args.queue, "1 or more")
    with open_listener(args.host, args.port) as listener:
        host, port, *_ = listener.getsockname()
        token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        if not token and addresses.is_loopback(host):
            reject_unused_options(
                {"allow": bool(args.allow)},
                f"with --host {args.host}, which accepts only local clients and needs no token; "
                "to accept other machines, add --host 0.0.0.0",
            )
        service = DetectionService(_create_detectors(args), args.queue)
        url = addresses.format_url(host, port)
        if not token and not addresses.is_loopback(host):
            token = secrets.token_urlsafe(24)
            console.print_message(f"The token is {token}\nTo keep one from run to run, set {TOKEN_VARIABLE}.")
            url += f"#token={token}"
        app = create_app(service, AccessPolicy(token, tuple(args.allow)))
        console.print_result(f"Serving {', '.join(service.models)} at {url}")
        run_server(app, listener)
    return 0


def _create_detectors(args: argparse.Namespace) -> dict[str, YOLO]:
    """Return a detector for each --model [NAME=]MODEL, by its name, which defaults to the file's stem."""
    detectors: dict[str, YOLO] = {}
    for model_args in models.split_by_model(args, "anchors", "anchor_masks", "classes"):
        name = ""
        if model_args.model and "=" in model_args.model and not os.path.exists(model_args.model):
            name, model_args.model = model_args.model.split("=", 1)
        model = models.open_model(model_args)
        name = name or model.path.stem
        hint = f"choose another with --model NAME={model_args.model}"
        if name in detectors:
            raise Yolo3Error(f"two models have the name {name!r}; {hint}")
        if name == "list" or "/" in name:
            raise Yolo3Error(f"the model name {name!r} cannot be used in /v1/vision/custom/NAME; {hint}")
        detectors[name] = models.create_detector(
            model_args, model, score=args.score, agnostic_nms=args.agnostic_nms
        )
        models.print_engine("Detecting", model, detectors[name])
    return detectors
