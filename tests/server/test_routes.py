"""The routes of `yolo3 serve`, over real sockets."""

import http.client
import json
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest
import requests
from deepstack.core import DeepstackException, DeepstackObject
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import read_json_rows, run_yolo3_server, wait_until
from tests.support.http_clients import SCENE_PNG, encode_image, make_program, send_request
from tests.support.servers import run_http_server
from tests.support.squares import SCENE_BOXES, get_boxes_by_name, make_scene, save_scene
from yolo3.server.uploads import MAX_BODY_BYTES

NON_ASCII_TOKEN = "sésame"


@pytest.fixture(scope="module")
def url(square_weights):
    with run_yolo3_server("--model", square_weights, "--model", f"second={square_weights}") as (address, _):
        yield address


@pytest.fixture(scope="module")
def token_url(square_weights):
    with run_yolo3_server("--model", square_weights, YOLO3_TOKEN=NON_ASCII_TOKEN) as (address, _):
        yield address


def post_detect(url, body=SCENE_PNG, query="", **options):
    return requests.post(f"{url}v1/detect?{query}", body, **options)


def start_request(url, content_length, first_bytes):
    """Return a context manager for a connection that has sent only `first_bytes` of its request's body."""
    client = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    client.request("POST", "/v1/detect", first_bytes, {"Content-Length": content_length})
    return closing(client)


def make_oversized_tiff():
    """Return a TIFF that claims 9000x9000 pixels of float RGB, which Pillow leaves to OpenCV."""
    content = cv2.imencode(".tif", np.zeros((7, 7, 3), np.float32))[1].tobytes()
    for tag in (256, 257):
        content = content.replace(struct.pack("<HHIH", tag, 3, 1, 7), struct.pack("<HHIH", tag, 3, 1, 9000))
    return content


def create_deepstack_client(url, api_key=NON_ASCII_TOKEN, **options):
    return DeepstackObject(ip="127.0.0.1", port=urlsplit(url).port, api_key=api_key, **options)


def is_accepting_connections(url):
    try:
        return requests.get(f"{url}health").ok
    except requests.ConnectionError:
        return False


def test_response_equals_json_row_of_detect_command(url, detect):
    detect(save_scene(Path("a.png")), "--json", "a.jsonl")
    [row] = read_json_rows("a.jsonl")
    assert list(post_detect(url, None, files={"image": ("a.png", SCENE_PNG)}).json().items()) == list(
        row.items()
    )
    unnamed_row = row | {"source": "image"}
    curl_headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert post_detect(url, headers=curl_headers).json() == unnamed_row
    assert post_detect(url, None, files={"image": (None, SCENE_PNG)}).json() == unnamed_row
    assert post_detect(url, iter([SCENE_PNG[:99], SCENE_PNG[99:]])).json() == unnamed_row


def test_query_affects_only_its_own_request(url):
    cases = [("only=red", ["red"]), ("model=second", ["red", "blue"]), ("score=1", [])]

    def check_request(index):
        query, expected_names = cases[index % len(cases)]
        column = index % 8
        image = encode_image(make_scene(red=(column, 0), blue=(0, 3)))
        boxes = {"red": [16 * column, 0, 16 * (column + 1), 16], "blue": [0, 48, 16, 64]}
        detections = post_detect(url, image, query).json()["detections"]
        assert get_boxes_by_name(detections) == {name: boxes[name] for name in expected_names}

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(check_request, range(120)))


@pytest.mark.parametrize(
    ("query", "expected_names"),
    [
        ("model=&score=&iou=%20&only=", {"red", "blue"}),
        ("score=0,5", {"red", "blue"}),
        ("score=1,0", set()),
        ("only=green,red,", {"red"}),
        ("only=blue&only=green", {"blue"}),
    ],
)
def test_query_accepts_blank_values_decimal_commas_and_repeated_classes(url, query, expected_names):
    assert get_boxes_by_name(post_detect(url, query=query).json()["detections"]).keys() == expected_names


@pytest.mark.parametrize(
    ("body", "status", "expected_text"),
    [
        pytest.param(b"", 400, "no image", id="empty"),
        pytest.param(b"<html>", 400, "not an image", id="html"),
        pytest.param(encode_image(make_scene(4), "JPEG")[:-900], 400, "cannot be", id="truncated"),
        pytest.param(b"dog.jpg", 400, "@", id="file name"),
        pytest.param(b"P6 9000 9000 255 ", 413, "9000x9000", id="large ppm"),
        pytest.param(b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\xff\xff\xff\xff\0\2", 413, "4294836225", id="large gif"),
        pytest.param(make_oversized_tiff(), 413, "9000x9000", id="large tiff"),
    ],
)
def test_invalid_image_gets_status_and_cause(url, body, status, expected_text):
    response = post_detect(url, body)
    assert response.status_code == status
    assert expected_text in response.json()["error"]


@pytest.mark.parametrize(
    ("query", "status", "expected_text"),
    [
        ("conf=0.9", 400, "'conf'"),
        ("score=30", 400, "score is '30'"),
        ("score=-0.1", 400, "score is '-0.1'"),
        ("iou=nan", 400, "iou is 'nan'"),
        ("score=high", 400, "score is 'high'"),
        ("only=redd", 400, "'red'"),
        ("model=../third", 404, "squares, second"),
    ],
)
def test_invalid_query_gets_status_and_cause(url, query, status, expected_text):
    response = post_detect(url, query=query)
    assert response.status_code == status
    body = response.json()
    assert expected_text in body.pop("error")
    assert body == {"success": False}


@pytest.mark.parametrize(
    ("files", "field_name"),
    [({"image": SCENE_PNG, "score": (None, "0.9")}, "'score'"), ([("image", SCENE_PNG)] * 2, "'image'")],
    ids=["unknown", "repeated"],
)
def test_form_field_that_would_be_ignored_is_rejected(url, files, field_name):
    response = post_detect(url, None, files=files)
    assert response.status_code == 400
    assert field_name in response.json()["error"]


@given(st.data())
def test_corrupt_form_never_causes_server_error(url, data):
    form = requests.Request("POST", url, files={"image": SCENE_PNG}, data={"min_confidence": 0.5}).prepare()
    start = data.draw(st.integers(0, len(form.body)))
    end = start + data.draw(st.integers(0, 200))
    body = form.body[:start] + data.draw(st.binary(max_size=4)) + form.body[end:]
    headers = {"Content-Type": form.headers["Content-Type"]}
    response = requests.post(f"{url}v1/vision/detection", body, headers=headers)
    assert response.status_code == (200 if response.json()["success"] else 400)


def test_content_length_over_limit_gets_413_before_body_arrives(url):
    with start_request(url, MAX_BODY_BYTES + 1, b"") as client:
        assert client.getresponse().status == 413


def test_chunked_body_over_limit_gets_413(url):
    chunks = (bytes(2**20) for _ in range(MAX_BODY_BYTES // 2**20 + 1))
    assert post_detect(url, chunks).status_code == 413


def test_header_limit_applies_to_each_request_of_a_connection(url):
    with requests.Session() as session:
        responses = [session.get(url, headers={"A": "a" * length}) for length in (40_000, 40_000, 70_000)]
    assert [response.status_code for response in responses] == [200, 200, 400]


def test_stalled_and_aborted_uploads_do_not_occupy_queue(url):
    with ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(start_request(url, 9999, b"a"))
        assert post_detect(url).ok
    assert post_detect(url).ok
    assert "yolo3_requests_in_hand 0.0" in requests.get(f"{url}metrics").text


def test_path_or_url_in_request_is_not_opened(url):
    with run_http_server({"/a.png": SCENE_PNG}) as (address, requested_paths):
        for name in (str(save_scene(Path("a.png")).resolve()), f"{address}/a.png"):
            assert post_detect(url, name).status_code == 400
            assert post_detect(url, None, files={"image": (None, name)}).status_code == 400
    assert requested_paths == []


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example"},
    ],
)
def test_cross_site_request_is_rejected(url, headers):
    assert post_detect(url, headers=headers).status_code == 403


def test_same_origin_request_is_accepted(url):
    assert post_detect(url, headers={"Origin": url.rstrip("/")}).ok


def test_health_reports_ok(url):
    assert requests.get(f"{url}health").json() == {"status": "ok"}


def test_models_are_listed_in_order_with_their_defaults(url):
    first, second = requests.get(f"{url}v1/models").json()["models"]
    assert list(first) == ["name", "classes", "score", "iou", "agnostic_nms", "engine", "precision"]
    assert (first["name"], second["name"]) == ("squares", "second")
    assert first["classes"] == ["red", "green", "blue"]


def test_metrics_are_labeled_by_route_and_not_by_requested_path(url):
    post_detect(url)
    requests.get(f"{url}secret")
    metrics = requests.get(f"{url}metrics").text
    assert 'yolo3_requests_total{route="/v1/detect",status="200"}' in metrics
    assert 'yolo3_request_seconds_count{route="/v1/detect"}' in metrics
    assert "secret" not in metrics


def test_early_rejections_are_counted_under_their_routes(square_weights):
    program = make_program(
        "from yolo3.server import service\n"
        "class FullService(service.DetectionService):\n"
        "    def __init__(self, *arguments):\n"
        "        super().__init__(*arguments)\n"
        "        self.in_flight_count = self.capacity\n"
        "service.DetectionService = FullService"
    )
    with run_yolo3_server("--model", square_weights, program=program) as (url, _):
        send_request(url, "//v1/detect")
        send_request(url, "/v1/vision/custom/squares", headers={"Origin": "null"})
        send_request(url, "/missing")
        metrics = send_request(url, "/metrics", "GET").body.decode().splitlines()
    assert {line for line in metrics if line.startswith("yolo3_requests_total")} == {
        'yolo3_requests_total{route="/v1/detect",status="503"} 1.0',
        'yolo3_requests_total{route="/v1/vision/custom/{name}",status="403"} 1.0',
        'yolo3_requests_total{route="other",status="503"} 1.0',
    }


def test_api_reference_describes_every_route_and_query_parameter(url):
    paths = requests.get(f"{url}openapi.json").json()["paths"]
    parameter_names = [parameter["name"] for parameter in paths["/v1/detect"]["post"]["parameters"]]
    assert "/v1/vision/custom/{name}" in paths
    assert parameter_names == ["model", "score", "iou", "only"]
    page = requests.get(f"{url}docs").text
    assert all(path in page for path in paths)
    assert all(f"?{name}=" in page for name in parameter_names)


def test_openapi_declares_bearer_token(url):
    components = requests.get(f"{url}openapi.json").json()["components"]
    assert components["securitySchemes"] == {"token": {"type": "http", "scheme": "bearer"}}


@pytest.mark.parametrize("model_name", ["", "squares"])
def test_deepstack_client_detects_with_api_key(token_url, model_name):
    predictions = create_deepstack_client(token_url, custom_model=model_name).detect(SCENE_PNG)
    box_keys = ("x_min", "y_min", "x_max", "y_max")
    boxes = {prediction["label"]: [prediction[key] for key in box_keys] for prediction in predictions}
    assert boxes == SCENE_BOXES


def test_deepstack_min_confidence_filters_predictions(token_url):
    assert create_deepstack_client(token_url, min_confidence=1).detect(SCENE_PNG) == []


@pytest.mark.parametrize(("text", "status"), [("0,5", 200), ("", 200), ("50", 400), ("nan", 400)])
def test_deepstack_min_confidence_is_validated(url, text, status):
    response = requests.post(
        f"{url}v1/vision/detection", {"min_confidence": text}, files={"image": SCENE_PNG}
    )
    assert response.status_code == status


def test_deepstack_client_with_wrong_api_key_gets_401(token_url):
    with pytest.raises(DeepstackException, match="401"):
        create_deepstack_client(token_url, api_key="wrong").detect(SCENE_PNG)


def test_deepstack_model_list_accepts_url_encoded_api_key(token_url):
    response = requests.post(f"{token_url}v1/vision/custom/list", {"api_key": NON_ASCII_TOKEN})
    assert response.json() == {"success": True, "models": ["squares"]}


def test_sigterm_finishes_requests_in_flight(square_weights):
    with (
        run_yolo3_server("--model", square_weights) as (url, process),
        start_request(url, len(SCENE_PNG), SCENE_PNG[:9]) as client,
    ):
        assert is_accepting_connections(url)  # The server has now accepted the earlier connection too.
        process.terminate()
        wait_until(lambda: not is_accepting_connections(url))
        client.send(SCENE_PNG[9:])
        assert get_boxes_by_name(json.load(client.getresponse())["detections"]) == SCENE_BOXES
        process.wait(60)
