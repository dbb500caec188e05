"""Certificates and the token are renewed while the server runs, and refusals reach the log."""

import os
import queue
import re
import shutil
import subprocess
import threading
import time
from datetime import timedelta

import grpc
import numpy as np
from certificates import Identity
from grpc import StatusCode
from harness import PATIENCE_SECONDS, Server, open_socket, program, refusal, request, wait_until

FOCUS = {"focus": {}}
IMAGE = np.ones((8, 8, 1), np.float32)
MESSAGE = request(IMAGE, FOCUS)


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def is_let_in(server, credentials=None, token=""):
    client = server.connect(credentials=credentials)
    try:
        return bool(client.call(MESSAGE, PATIENCE_SECONDS, metadata=bearer(token)).output.data)
    except grpc.RpcError:
        return False
    finally:
        client.channel.close()


def open_stream(client, **options):
    """Returns a function that sends a frame on it and gives the reply."""
    frames = queue.Queue()
    replies = client.stream(iter(frames.get, None), **options)

    def exchange():
        frames.put(MESSAGE)
        return next(replies)

    assert exchange().code == 0
    return exchange


def wait_for_entry(server, pattern):
    wait_until(lambda: re.search(pattern, server.log()))


def test_a_new_token_ends_the_old_ones_calls_and_streams(tmp_path):
    token = tmp_path / "token"
    token.write_text("old")
    with Server("--backend=cpu", "--token-file", token) as server:
        old_stream = open_stream(server.connect(), metadata=bearer("old"))
        token.write_text("\ufeffnew\r\n")
        wait_for_entry(server, "refused the rest of a stream")
        assert refusal(old_stream).code() == StatusCode.UNAUTHENTICATED
        assert not is_let_in(server, token="old")

        new_stream = open_stream(server.connect(), metadata=bearer("new"))
        token.write_text("")
        wait_for_entry(server, "ERROR the old token stays in use: .* is empty")
        assert not is_let_in(server)
        assert new_stream().code == 0


def test_a_token_from_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "token")
    threading.Thread(target=pipe.write_text, args=["piped"], daemon=True).start()
    with Server("--backend=cpu", "--grace=3600", "--token-file", pipe) as server:
        assert is_let_in(server, token="piped")


def test_a_certificate_is_renewed_once_its_key_has_come_too(tmp_path):
    served, old, new = (Identity(tmp_path, name) for name in ("served", "old", "new"))
    shutil.copy(old.certificate, served.certificate)
    shutil.copy(old.key, served.key)
    with Server("--backend=cpu", *served.flags) as server:
        stream = open_stream(server.connect(credentials=old.trusted()))
        shutil.copy(new.certificate, served.certificate)
        wait_for_entry(server, "ERROR .* the key is not the certificate's")
        assert is_let_in(server, old.trusted())
        shutil.copy(new.key, served.key)
        wait_until(lambda: is_let_in(server, new.trusted()))
        assert not is_let_in(server, old.trusted())
        assert stream().code == 0


def test_a_removed_authority_loses_its_open_connections(tmp_path):
    own, kept, removed, added = (Identity(tmp_path, n) for n in ("own", "kept", "removed", "added"))
    authorities = tmp_path / "authorities.pem"

    def client_of(authority):
        return own.trusted(Identity(tmp_path, "client", authority))

    authorities.write_text(kept.certificate.read_text() + removed.certificate.read_text())
    with Server("--backend=cpu", *own.flags, "--tls-client-ca", authorities) as server:
        assert not is_let_in(server, client_of(added))
        wait_for_entry(server, "refused a connection from 127.0.0.1.* the client's certificate")
        assert not is_let_in(server, own.trusted())
        stays, goes = (
            open_stream(server.connect(credentials=client_of(a))) for a in (kept, removed)
        )

        authorities.write_text(kept.certificate.read_text() + added.certificate.read_text())
        wait_for_entry(server, "cut off .* no longer trusted")
        assert refusal(goes).code() == StatusCode.UNAVAILABLE
        assert stays().code == 0
        assert is_let_in(server, client_of(added))
        assert not is_let_in(server, client_of(removed))
        assert server.metric("convlane_connections_cut_off_total", reason="untrusted") == 1


def test_chains_are_sent_and_an_intermediate_may_be_the_clients_authority(tmp_path):
    root = Identity(tmp_path, "root")
    middle = Identity(tmp_path, "middle", root)
    own, client = (Identity(tmp_path, name, middle) for name in ("own", "client"))
    own.certificate.write_text(own.certificate.read_text() + middle.certificate.read_text())
    with Server("--backend=cpu", *own.flags, "--tls-client-ca", middle.certificate) as server:
        assert is_let_in(server, root.trusted(client))
        assert not is_let_in(server, root.trusted(Identity(tmp_path, "other", root)))
        assert not is_let_in(server)


def test_sigterm_does_not_wait_for_a_handshake(tmp_path):
    own = Identity(tmp_path, "own")
    with Server("--backend=cpu", "--grace=3600", *own.flags) as server, open_socket(server.address):
        assert is_let_in(server, own.trusted())
        server.process.terminate()
        assert server.process.wait(PATIENCE_SECONDS) == 0


def test_secrets_that_cannot_be_used_stop_the_start(tmp_path):
    own, expired = Identity(tmp_path, "own"), Identity(tmp_path, "old", lifetime=timedelta(days=-1))
    torn, locked = tmp_path / "torn.pem", tmp_path / "locked.key"
    torn.write_text(own.certificate.read_text() + own.certificate.read_text()[:200])
    lock = ["openssl", "pkey", "-in", own.key, "-aes256", "-passout", "pass:word", "-out", locked]
    subprocess.run(lock, check=True)
    for flags, words in (
        (expired.flags, "the certificate expired at 2"),
        ([*own.flags, "--tls-key", expired.key], "the key is not the certificate's"),
        ([*own.flags, "--tls-key", locked], "without a password"),
        ([*own.flags, "--tls-cert", torn], "the certificate is not a list of PEM"),
        ([*own.flags, "--tls-client-ca", own.key], "the clients' authority is not"),
        ([*own.flags, "--tls-client-ca", ""], "'' is empty or cannot be read"),
        (["--token-file", ""], "'' is empty or cannot be read"),
        (["--token-file", tmp_path], "is empty or cannot be read"),
    ):
        command = [program("convlane-server"), "--port=0", "--metrics-port=0", *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert done.returncode == 1
        assert words in done.stderr


def test_an_empty_variable_does_not_turn_the_token_off():
    command = [program("convlane-server"), "--port=0", "--metrics-port=0"]
    env = os.environ | {"CONVLANE_TOKEN_FILE": ""}
    done = subprocess.run(command, env=env, capture_output=True, timeout=PATIENCE_SECONDS)
    assert (done.returncode, b"'' is empty" in done.stderr) == (1, True)


def test_a_certificate_that_expires_while_it_is_served_is_logged(tmp_path):
    own = Identity(tmp_path, "own", lifetime=timedelta(seconds=10))
    with Server("--backend=cpu", *own.flags) as server:
        wait_for_entry(server, "ERROR the certificate expired")
        assert (
            0 < time.time() - server.metric("convlane_certificate_expiry_timestamp_seconds") < 999
        )


def test_refusals_are_logged_at_a_bounded_rate(tmp_path):
    (tmp_path / "token").write_text("right")
    with Server("--backend=cpu", "--token-file", tmp_path / "token") as server:
        client, start, wrong = server.connect(), time.monotonic(), request(IMAGE[1:], FOCUS)
        for _ in range(200):
            message = refusal(client.call, wrong, metadata=bearer("right")).details()
        time.sleep(1.1)
        refusal(client.call, wrong, metadata=bearer("right"))
        seconds = time.monotonic() - start
        refusal(client.call, MESSAGE, metadata=bearer("guessed"))
    entries = re.findall(r"WARNING refused a request from 127.0.0.1:\d+: (.*)", server.log())
    assert entries[0] == f"INVALID_ARGUMENT: {message}"
    assert len(entries) <= seconds + 1
    assert len(entries) + sum(map(int, re.findall(r"and (\d+) more", server.log()))) == 201
    assert "UNAUTHENTICATED" in server.log()
    assert "guessed" not in server.log()
