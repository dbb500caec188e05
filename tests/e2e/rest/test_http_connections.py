"""Who may call the HTTP port, and what becomes of odd, slow and huge requests."""

import http.client
import signal
import socket
import ssl
import subprocess
import time

import numpy as np
import pytest
from certificates import Identity
from harness import PATIENCE_SECONDS, Server, open_socket, program, save_model, wait_until
from web import fetch, picture, post_form

BOXES = "/v1/models/boxes"


def header(length, *more):
    lines = [f"POST {BOXES} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *more]
    return "\r\n".join([*lines, "", ""]).encode()


def connect(server):
    connection = open_socket(server.http_address)
    connection.settimeout(PATIENCE_SECONDS)
    return connection


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, reply.read()


def test_it_is_off_without_the_flag(server):
    assert server.http_address is None


def test_a_port_in_use_stops_the_start(serving):
    port = serving.http_address.split(":")[1]
    command = [program("convlane-server"), "--port=0", "--metrics-port=0", f"--http-port={port}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert (done.returncode, "cannot serve HTTP" in done.stderr) == (1, True)


def test_paths_and_methods(serving):
    assert fetch(serving, "/v3").says(404, "nothing at '/v3'")
    wrong = fetch(serving, BOXES)
    assert wrong.says(405, "only POST") and wrong.headers["Allow"] == "POST"
    head = fetch(serving, "/", method="HEAD")
    assert (head.body, int(head.headers["Content-Length"])) == (b"", len(fetch(serving, "/").body))
    assert fetch(serving, BOXES, picture(), {"Content-Encoding": "gzip"}).says(415, "compressed")


def test_a_request_may_come_in_any_pieces(serving):
    file = picture(size=(900, 900), kind="BMP")
    expected = fetch(serving, BOXES, file).body
    assert (
        fetch(serving, BOXES, (file[at : at + 999] for at in range(0, len(file), 999))).body
        == expected
    )
    with connect(serving) as connection:
        for byte in header(len(file), "Expect: 100-continue"):
            connection.sendall(bytes([byte]))
        assert connection.recv(100).startswith(b"HTTP/1.1 100 Continue")
        connection.sendall(file)
        assert reply_on(connection) == (200, expected)


def test_requests_that_are_sent_together_are_all_answered(serving):
    request = b"GET /v2/health/live HTTP/1.1\r\n\r\n"
    with connect(serving) as connection:
        connection.sendall(request * 2000 + b"GET /v3 HTTP/1.0\r\n\r\n")
        replies = connection.makefile("rb").read()
    assert (replies.count(b"HTTP/1.1 200"), replies.count(b"HTTP/1.1 404")) == (2000, 1)


@pytest.mark.parametrize(
    ("start", "status"),
    [
        (header(65 << 20), 413),
        (header(2**64 - 1), 413),
        (b"POST /v2/repository/index HTTP/1.1\r\nContent-Length: 70000\r\n\r\n", 413),
        (
            b"POST /v2/repository/index HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nFFFFF\r\n"
            + bytes(70_000),
            413,
        ),
        (
            f"POST {BOXES} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
            + b"1;padding=%s\r\nx\r\n" % (b"a" * 1000) * 70,
            400,
        ),
        (header(5, "Transfer-Encoding: chunked"), 400),
        (b"GET / HTTP/1.1\r\nCookie: " + b"x" * 100_000, 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
    ],
    ids=lambda value: "",
)
def test_what_is_too_large_or_broken_is_refused_before_the_rest_comes(serving, start, status):
    with connect(serving) as connection:
        connection.sendall(start)
        assert reply_on(connection)[0] == status
        assert connection.recv(1) == b""


def test_stalled_requests_are_cut_off_and_hold_up_nobody(serving):
    stalled = [connect(serving) for _ in range(60)]
    for index, connection in enumerate(stalled):
        connection.sendall(header(1 << 20) + bytes(1000) if index % 2 else b"GET / HT")
    with connect(serving) as idle:
        assert fetch(serving, BOXES, picture()).status == 200
        for connection in stalled:
            with connection:
                assert connection.recv(1) == b""
        assert "it came too slowly" in serving.log()
        idle.sendall(header(len(picture())) + picture())
        assert reply_on(idle)[0] == 200


def test_stopping_answers_what_has_begun(models):
    with Server("--models", models, "--http-port=0", "--grace=3600") as server:
        with connect(server) as idle, connect(server) as busy:
            busy.sendall(header(len(picture()), "Expect: 100-continue"))
            assert busy.recv(100).startswith(b"HTTP/1.1 100")
            server.process.send_signal(signal.SIGTERM)
            assert idle.recv(1) == b""
            busy.sendall(picture())
            assert reply_on(busy)[0] == 200
            assert busy.recv(1) == b""
        wait_until(lambda: server.process.poll() is not None)


def test_stopping_delivers_a_reply_that_is_not_yet_read(models):
    count = 1 << 20
    question = b"""{"parameters": {"binary_data_output": true}, "inputs": [{"name": "x",
        "datatype": "UINT8", "shape": [%d], "parameters": {"binary_data_size": %d}}]}""" % (
        count,
        count,
    )
    start = header(len(question) + count, f"Inference-Header-Content-Length: {len(question)}")
    with Server("--models", models, "--http-port=0", "--grace=3600") as server:
        with connect(server) as slow, connect(server) as idle:
            idle.sendall(header(len(picture())) + picture())
            assert reply_on(idle)[0] == 200
            slow.sendall(
                start.replace(BOXES.encode(), b"/v2/models/uint8/infer") + question + bytes(count)
            )
            assert slow.recv(1, socket.MSG_PEEK)
            server.process.send_signal(signal.SIGTERM)
            assert idle.recv(1) == b""
            slow.sendall(b"GET")  # A closed socket would answer this with a reset.
            assert reply_on(slow)[1].endswith(bytes(count))
        wait_until(lambda: server.process.poll() is not None)


def test_requests_of_clients_that_have_gone_do_not_run(tmp_path):
    graph = """(float[1, 3, 512, 512] x) => (float[1, 64] y) {
        wide = Conv(x, first)  slow = Conv(wide, second)
        y = ReduceMean<axes=[2, 3], keepdims=0>(slow) }"""
    weights = {"first": np.ones((64, 3, 3, 3)), "second": np.ones((64, 64, 3, 3))}
    save_model(tmp_path / "boxes.onnx", graph, "max_batch_size: 1 classify {}", **weights)
    with Server("--models", tmp_path, "--http-port=0", "--backend=cpu") as server:
        for _ in range(100):
            with connect(server) as connection:
                connection.sendall(header(len(picture())) + picture())
        wait_until(lambda: server.metric("convlane_requests_total") == 100)
        assert server.metric("convlane_requests_total", status="CANCELLED") > 50


def test_an_old_connection_ends_with_its_next_reply(models):
    with (
        Server("--models", models, "--http-port=0", "--max-connection-age=1") as server,
        connect(server) as connection,
    ):
        connection.sendall(header(len(picture()), "Expect: 100-continue"))
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        time.sleep(1.1)
        connection.sendall(picture())
        assert reply_on(connection)[0] == 200
        assert connection.recv(1) == b""


def test_another_sites_page_is_refused(serving, models):
    def status(server, **headers):
        reply = fetch(server, BOXES, picture(), headers)
        assert "Access-Control-Allow-Origin" not in reply.headers
        return reply.status

    assert status(serving, Origin=f"http://{serving.http_address}") == 200
    assert status(serving, Host="localhost:9", Origin="http://localhost:9") == 200
    assert status(serving, Host="[::1]:9") == 200
    for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
        assert status(serving, Origin=origin) == 403
    # A site whose name has been made to lead here.
    assert status(serving, Host="other.example", Origin="http://other.example") == 403
    assert fetch(serving, "/v2", headers={"Host": "other.example"}).says(403, "--http-names")
    with Server("--models", models, "--http-port=0", "--http-names=a.example,b.example") as named:
        assert status(named, Host="b.example:80", Origin="http://b.example:80") == 200
        assert status(named, Origin="https://a.example") == 200
        assert status(named, Host="other.example") == 403


def test_the_token_guards_all_but_health_and_the_page(models, tmp_path):
    (token := tmp_path / "token").write_text("secret")
    with Server("--models", models, "--http-port=0", "--token-file", token) as server:
        for path in ("/", "/page.js", "/v2/health/live", "/v2/health/ready"):
            assert fetch(server, path).status == 200
        for path, body in [("/v2", None), ("/v2/repository/index", b""), (BOXES, picture())]:
            assert fetch(server, path, body).says(401, "Bearer")
            assert fetch(server, path, body, {"Authorization": "Bearer guess"}).says(401, "wrong")
            assert fetch(server, path, body, {"Authorization": "Bearer secret"}).status == 200

        def detect(model, headers=None, **fields):
            path = f"/v1/vision/custom/{model}"
            return post_form(server, path, headers, image=picture(), **fields).status

        assert (
            detect("boxes", api_key="secret")
            == detect("boxes", {"Authorization": "Bearer secret"})
            == 200
        )
        assert detect("boxes") == detect("boxes", api_key="guess") == detect("absent") == 401
        assert detect("boxes", {"Authorization": "Bearer guess"}) == 401


def test_tls_and_clients_certificates(models, tmp_path):
    own, authority = Identity(tmp_path, "own"), Identity(tmp_path, "authority")
    flags = [*own.flags, "--tls-client-ca", authority.certificate]
    with Server("--models", models, "--http-port=0", *flags) as server:
        tls = ssl.create_default_context(cafile=own.certificate)
        tls.set_alpn_protocols(["h2", "http/1.1"])
        for context in (None, tls):
            with pytest.raises((OSError, http.client.HTTPException)):
                fetch(server, "/v2", tls=context)
        client = Identity(tmp_path, "client", authority)
        tls.load_cert_chain(client.certificate, client.key)
        assert len(fetch(server, BOXES, picture(size=(900, 900), kind="BMP"), tls=tls).json) == 2
