"""A call to this machine, whose token may be in the clear, goes through no proxy."""

import select
import socket

import pytest
from harness import Server


@pytest.fixture(params=["http_proxy", "https_proxy", "grpc_proxy", "GRPC_ADDRESS_HTTP_PROXY"])
def port(request, command, tmp_path, monkeypatch):
    """Of a server that wants the file `token`. Nobody may call the proxy that is set."""
    (tmp_path / "token").write_text("open-sesame")
    with (
        Server("--backend=cpu", "--token-file", "token") as server,
        socket.create_server(("127.0.0.1", 0)) as proxy,
    ):
        scheme = "http://" if request.param.islower() else ""
        for name in ("no_proxy", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(request.param, f"{scheme}127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("GRPC_ADDRESS_HTTP_PROXY_ENABLED_ADDRESSES", "127.0.0.0/8")
        yield server.address.split(":")[1]
        assert select.select([proxy], [], [], 0)[0] == []


def test_no_client_takes_the_proxy(command, convlane, port):
    for address in (f"localhost:{port}", f"127.0.0.1:{port}"):
        with convlane.Client(address, token_file="token", timeout=20) as client:
            assert client.models() == []
        command("models", "-s", address, "--token-file", "token")
    load = ["load", "--op", "focus", "--size", "8x8", "-d", 0.2, "--warmup", 0, "--max-loss", 0]
    command(*load, "-s", address, "--token-file", "token")


def test_a_name_that_only_starts_like_a_local_one_gets_no_token(command, convlane, tmp_path):
    (tmp_path / "token").write_text("open-sesame")
    address = "localhost:1.invalid:2"
    assert "unencrypted" in command("models", "-s", address, "--token-file", "token", status=1)
    with pytest.raises(ValueError, match="unencrypted"):
        convlane.Client(address, token_file="token")
