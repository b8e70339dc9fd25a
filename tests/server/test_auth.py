"""Tokens, `--allow`, cross-site requests, and the URL that the server prints."""

import socket
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import run_cli, run_yolo3_server
from tests.support.http_clients import send_request
from yolo3.server.addresses import format_url, is_in_networks, parse_network

TOKEN = "secret"
ALLOWED_ADDRESS = "127.0.0.2"
PROTECTED_ROUTES = [
    ("POST", "/v1/detect"),
    ("POST", "/v1/vision/detection"),
    ("POST", "/v1/vision/custom/squares"),
    ("POST", "/v1/vision/custom/list"),
    ("GET", "/v1/models"),
    ("GET", "/metrics"),
]


@pytest.fixture(scope="module")
def url(square_weights):
    options = ["--allow", ALLOWED_ADDRESS, "--allow", "127.0.1.0/24", "--allow", "::ffff:127.0.0.5"]
    with run_yolo3_server("--model", square_weights, *options, YOLO3_TOKEN=TOKEN) as (address, _):
        yield address


@pytest.mark.parametrize(
    ("source", "status"),
    [(ALLOWED_ADDRESS, 200), ("127.0.1.77", 200), ("127.0.0.5", 200), ("127.0.0.1", 401), ("127.0.2.1", 401)],
)
def test_only_allowed_addresses_need_no_token(url, source, status):
    statuses = [
        send_request(url, target, method, source=source).status for method, target in PROTECTED_ROUTES
    ]
    assert statuses == [status] * len(PROTECTED_ROUTES)


def test_other_address_is_accepted_with_token(url):
    assert send_request(url, headers={"Authorization": f"Bearer {TOKEN}"}).status == 200


def test_allowed_address_may_send_outdated_token(url):
    assert send_request(url, headers={"Authorization": "Bearer old"}, source=ALLOWED_ADDRESS).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Forwarded-For": ALLOWED_ADDRESS},
        {"X-Real-IP": ALLOWED_ADDRESS},
        {"Forwarded": f"for={ALLOWED_ADDRESS}"},
        {"Host": ALLOWED_ADDRESS},
    ],
)
def test_header_cannot_claim_allowed_address(url, headers):
    assert send_request(url, headers=headers).status == 401


@pytest.mark.parametrize(
    "headers", [{"Origin": "https://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}]
)
def test_cross_site_request_from_allowed_address_is_rejected(url, headers):
    assert send_request(url, headers=headers, source=ALLOWED_ADDRESS).status == 403


@pytest.mark.parametrize("host", ["other.example:8000", "other.example.", "nas.local.other.example", "["])
def test_dns_rebinding_from_allowed_address_is_rejected(url, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    statuses = {
        send_request(url, target, method, headers, ALLOWED_ADDRESS).status
        for method, target in PROTECTED_ROUTES
    }
    assert statuses == {403}


@pytest.mark.parametrize("host", ["192.168.1.5:8000", "[fd00::5]:8000", "yolo3:8000", "NAS.local."])
def test_allowed_address_may_use_ip_address_or_private_name(url, host):
    assert send_request(url, headers={"Host": host}, source=ALLOWED_ADDRESS).status == 200


def test_allowed_address_may_use_public_name_with_token(url):
    headers = {"Host": "nas.example", "Authorization": f"Bearer {TOKEN}"}
    assert send_request(url, headers=headers, source=ALLOWED_ADDRESS).status == 200


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_dual_stack_listener_matches_ipv6_and_mapped_clients(square_weights):
    options = ["--host", "::", "--allow", "::1", "--allow", ALLOWED_ADDRESS]
    with run_yolo3_server("--model", square_weights, *options, YOLO3_TOKEN=None) as (url, _):
        assert urlsplit(url).hostname == "localhost"
        statuses = [
            send_request(url, source=source).status for source in ("::1", ALLOWED_ADDRESS, "127.0.0.1")
        ]
    assert statuses == [200, 200, 401]


@given(st.ip_addresses(v=4), st.ip_addresses(v=4), st.integers(0, 32))
def test_mapped_addresses_and_networks_equal_their_ipv4_forms(client, member, prefix_length):
    host_bit_count = 32 - prefix_length
    network_address = member - int(member) % 2**host_bit_count
    expected = int(client) >> host_bit_count == int(member) >> host_bit_count
    for network in (f"{network_address}/{prefix_length}", f"::ffff:{network_address}/{96 + prefix_length}"):
        for host in (str(client), f"::ffff:{client}"):
            assert is_in_networks(host, [parse_network(network)]) == expected


@pytest.mark.parametrize(
    ("host", "network", "expected"),
    [("fe80::1%eth0", "fe80::/64", True), ("::ffff:10.0.0.1", "::/0", False), ("::1", "0.0.0.0/0", False)],
)
def test_ipv6_membership(host, network, expected):
    assert is_in_networks(host, [parse_network(network)]) == expected


@pytest.mark.parametrize("text", ["nas.local", "192.168.1.5/24", "10.0.0.0/33", ""])
def test_invalid_network_is_usage_error(capfd, text):
    with pytest.raises(SystemExit) as raised:
        run_cli(capfd, "serve", "--allow", text)
    assert raised.value.code == 2


def test_allow_is_rejected_where_no_client_needs_token(square_weights, capfd, monkeypatch):
    monkeypatch.delenv("YOLO3_TOKEN", raising=False)
    monkeypatch.setattr("yolo3.server.listener.run_server", lambda app, listener: None)
    command = ["serve", "--model", square_weights, "--port", 0]
    assert run_cli(capfd, *command).status == 0
    assert run_cli(capfd, *command, "--allow", "192.168.1.5").status == 1


@pytest.mark.parametrize(
    ("host", "expected"),
    [("0.0.0.0", "localhost"), ("::", "localhost"), ("::1", "[::1]"), ("10.0.0.1", "10.0.0.1")],
)
def test_url_names_reachable_host(host, expected):
    assert format_url(host, 8000) == f"http://{expected}:8000/"


def test_invalid_query_without_token_gets_401(url):
    assert send_request(url, "/v1/detect?score=high").status == 401


def test_non_loopback_host_generates_token_for_all_routes_but_page_and_health(square_weights):
    with run_yolo3_server("--model", square_weights, "--host", "0.0.0.0", YOLO3_TOKEN=None) as (address, _):
        url, _, token = address.partition("#token=")
        assert len(token) > 20
        headers = {"Authorization": f"Bearer {token}", "Host": "nas.example"}
        assert send_request(url, "/v1/detect", headers=headers).status == 200
        assert send_request(url, "/v1/detect", headers={"Authorization": "Bearer wrong"}).status == 401
        assert [send_request(url, target, "GET").status for target in ("/", "/health")] == [200, 200]
        assert {send_request(url, target, method).status for method, target in PROTECTED_ROUTES} == {401}
