"""Who may call the coordinator's service, what is refused, and what its operator sees."""

import json
import re
import socket
import ssl
from contextlib import suppress

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from mivfl_flwr import MIVFLError
from tests.serving.answers import IDS, ask, statuses

TOKEN = "0123456789abcdef"


def test_callers_need_the_token_or_a_certificate(lending):
    (file := lending.folder / "token").write_text(f"{TOKEN}\n")
    client = lending.serve(f"--token-file={file}", *lending.identity("coordinator"))
    for wrong in ("", "Bearer", f"Bearer {TOKEN}0", f"Basic {TOKEN}"):
        client.headers["Authorization"] = wrong
        ask(client, IDS, 401)
    codes = [client.get(path).status_code for path in ("/metrics", "/health", "/openapi.json")]
    assert codes == [401, 200, 200]
    client.headers["Authorization"] = f"Bearer {TOKEN}"
    assert statuses(client, IDS[:1]) == ["ok"]

    authority = lending.certificates / "ca.crt"
    client = lending.serve(f"--client-ca={authority}", *lending.identity("coordinator"))
    with pytest.raises(httpx.TransportError):
        ask(client, IDS)
    tls = ssl.create_default_context(cafile=authority)
    tls.load_cert_chain(lending.certificates / "caller.pem", lending.certificates / "caller.key")
    with httpx.Client(base_url=client.base_url, verify=tls, trust_env=False) as known:
        assert statuses(known, IDS[:1]) == ["ok"]


def test_neither_service_goes_beyond_loopback_without_tls_and_authentication(lending, monkeypatch):
    monkeypatch.setattr("mivfl_flwr.serving.hosting.listen", lambda *_: pytest.fail("It listened."))
    (file := lending.folder / "token").write_text(TOKEN)
    tls = lending.identity("coordinator")
    for flags in ([], tls, [f"--token-file={file}"]):
        with pytest.raises(MIVFLError, match="needs TLS and authentication"):
            lending.serve("--host=0.0.0.0", *flags)
    for flags in ([], tls):
        with pytest.raises(MIVFLError, match="needs TLS and authentication"):
            lending.hosts.start("serve-party", "--node-config=", "--host=::", *flags)
    file.write_text("short")
    with pytest.raises(MIVFLError, match="at least 16"):
        lending.serve(f"--token-file={file}")
    monkeypatch.setattr("mivfl_flwr.serving.links.is_loopback", lambda _: False)
    monkeypatch.setattr("socket.create_connection", lambda *_: pytest.fail("It would connect."))
    with pytest.raises(MIVFLError, match="must begin with https"):
        lending.serve(bank="http://127.0.0.1")


def test_bad_and_oversized_requests_are_refused_with_their_cause(lending, monkeypatch):
    client = lending.serve()
    for ids, fields, cause in (
        ([], {}, "at least 1"),
        ("17", {}, "valid list"),
        (["1"] * 1001, {}, "at most 1000"),
        (["1" * 257], {}, "at most 256"),
        (IDS, {"k": 99}, "Choose k from"),
        (IDS, {"toward": "sideways"}, "no outcome"),
        (IDS, {"towards": "default"}, "towards"),
    ):
        assert cause in ask(client, ids, 422, **fields)["detail"]
    headers = {"Content-Type": "application/json"}
    for content, status in (
        (b" " * 2**20 + b"{}", 413),
        (iter([b" " * 2**19] * 3), 413),
        (b"[" * 100_000, 400),
        (b"\xff\xfe{", 400),
        (b'{"ids": ["\\ud800"], "\\ud800": NaN}', 422),
        (b'{"ids": ["1"], "rows": {"bank": [{"id": "1", "debt": Infinity}]}}', 422),
    ):
        assert client.post("/v1/explain", content=content, headers=headers).status_code == status
    monkeypatch.setattr("mivfl_flwr.serving.service.MOST_AT_ONCE", 0)
    ask(client, IDS, 429)


def exchange(client, *parts):
    """Send raw bytes, and return all that comes back before the service hangs up."""
    with socket.create_connection((client.base_url.host, client.base_url.port), 30) as connection:
        for part in parts:
            connection.sendall(part)
        answer = b""
        with suppress(ConnectionResetError):
            while part := connection.recv(2**16):
                answer += part
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d+)", answer)]


def test_headers_have_limits_of_size_and_time(lending, monkeypatch):
    client, large = lending.serve(), b"x: " + b"x" * 2**15
    get, post = b"GET /metrics HTTP/1.1\r\n", b"POST /v1/explain HTTP/1.1\r\n"
    chunked = post + b"transfer-encoding: chunked\r\n\r\n1\r\n{\r\n0\r\n"
    assert exchange(client, get + large[:30_000] + b"\r\nconnection: close\r\n\r\n") == [200]
    for request in (
        get + large + b"\r\n\r\n",
        get + b"x: x\r\n" * 6000,
        b"GET /" + b"x" * 2**15,
        chunked + large + large[3:],  # after the body
    ):
        assert exchange(client, request) == [431]
    monkeypatch.setattr("mivfl_flwr.serving.hosting.REQUEST_WAIT", 0.05)
    for request in (b"", b"\r\n", get, chunked, post + b"content-length: 9\r\n\r\n{"):
        assert exchange(client, request) == [408]
    assert exchange(client, get + b"\r\n" + get)[-1] == 408  # the second on its connection


def test_an_unknown_path_method_or_type_is_named(lending):
    client = lending.serve()
    assert (client.get("/v1").status_code, client.get("/v1/explain").status_code) == (404, 405)
    assert client.head("/health").status_code == 200
    assert "Send JSON" in client.post("/v1/explain", data={"ids": "1"}).json()["detail"]


def test_decisions_are_counted_and_logged_or_else_not_given(lending):
    log = lending.folder / "decisions.log"
    client = lending.serve(f"--log={log}", "--cutoff=0.000001")
    answer = ask(client, [IDS[0], 7])
    ask(client, [], 422)
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    for line, result in zip(lines, answer["results"], strict=True):
        assert line.items() >= {"model": answer["model"], **result}.items()
    assert log.stat().st_mode & 0o777 == 0o600
    assert {
        'mivfl_requests_total{status="200"} 1.0',
        'mivfl_requests_total{status="422"} 1.0',
        'mivfl_results_total{outcome="flagged"} 1.0',
        'mivfl_results_total{outcome="unscored"} 1.0',
        "mivfl_request_seconds_count 2.0",
    } < set(client.get("/metrics").text.splitlines())
    log.unlink()
    log.mkdir()
    assert "cannot be logged" in ask(client, IDS, 503)["detail"]


@pytest.mark.parametrize("mode", GenerationMode)
def test_schemathesis_finds_no_server_error(lending, mode):
    client = lending.serve()
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())

    @settings(max_examples=30, suppress_health_check=list(HealthCheck))
    @given(schema["/v1/explain"]["POST"].as_strategy(mode))
    def check(case):
        checks = [schemathesis.checks.not_a_server_error]
        case.call_and_validate(base_url=str(client.base_url), checks=checks)

    check()


def test_no_cell_of_a_request_causes_a_server_error(lending):
    client = lending.serve()
    cells = st.none() | st.booleans() | st.integers() | st.text()
    cells |= st.floats(allow_nan=False, allow_infinity=False)
    cells |= st.sampled_from(["1,5", "12%", "$3", "2024-01-31", "1e999", "inf"])

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(cells, cells, cells)
    def check(plan, calls, region):
        rows = {"telco": [{"id": IDS[0], "plan": plan, "calls": calls, "region": region}]}
        response = client.post("/v1/explain", json={"ids": IDS[:1], "rows": rows})
        assert response.status_code in (200, 422), response.text

    check()
