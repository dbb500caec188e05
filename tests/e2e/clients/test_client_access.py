"""The command, its load tester and the Python client, against mutual TLS and a token."""

import subprocess
from pathlib import Path

import pytest
from harness import Server

TLS = ["--tls-ca", "own.pem", "--tls-cert", "own.pem", "--tls-key", "own.key"]


@pytest.fixture
def guarded(command):
    """One self-signed certificate stands for the authority, the server and the client."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = "-addext subjectAltName=IP:127.0.0.1 -keyout own.key -out own.pem"
    subprocess.run(["openssl", *request.split(), *names.split()], check=True)
    Path("token").write_text("\ufeffopen-sesame\r\n")
    with Server(*TLS[2:], "--tls-client-ca", "own.pem", "--token-file", "token") as server:
        yield server.address


def test_command(command, guarded):
    load = ["load", "-s", guarded, "--op", "focus", "--size", "8x8", "-d", 0.3, "--warmup", 0]
    for kind in [[], ["--stream"]]:
        command(*load, *kind, *TLS, "--token-file", "token", "--max-loss", 0)
    assert "Bearer" in command(*load, *TLS, status=1)
    assert "sesame" not in command(*load, *TLS[:2], "--token-file", "token", status=1)


def test_python_client(convlane, guarded):
    tls = convlane.Tls("own.pem", "own.key", "own.pem")
    with convlane.Client(guarded, tls=tls, token_file="token") as client:
        assert client.models() == []
        (reply,) = client.run_stream([[[1.0]]], convlane.upsample())
        assert reply.result.shape == (2, 2)
    with convlane.Client(guarded, tls=tls) as client, pytest.raises(convlane.Error, match="UNAUTH"):
        client.models()
