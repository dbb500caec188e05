"""With --stock-sockets, the server does without gRPC's experimental interfaces."""

import os

import numpy as np
import pytest
from certificates import Identity
from grpc import StatusCode
from harness import PATIENCE_SECONDS, Server, array, program, refusal, request, save_model

FLAGS = ("--backend=cpu", "--stock-sockets")
FOCUS = {"focus": {}}

pytestmark = pytest.mark.skipif(
    "tsan" in program("convlane-server").split(os.sep),
    reason="ThreadSanitizer cannot see the locks of gRPC's own sockets",
)


def test_both_apis_answer_as_on_our_sockets(tmp_path, client, rng):
    save_model(tmp_path / "models/negate.onnx", "(float[N, 4] x) => (float[N, 4] y) { y = Neg(x) }")
    frame = rng.integers(0, 256, (1080, 1920, 3), np.uint8)
    expected = client.run(frame, FOCUS, backend="cpu")
    x = np.float32([[1, 2, 3, 4]])
    socket = tmp_path / "socket"
    with Server(*FLAGS, "--models", tmp_path / "models", "--unix-socket", socket) as server:
        for stock in (server.connect(), server.connect(f"unix:{socket}")):
            assert stock.is_serving()
            assert stock.ask("ModelReady", name="negate").ready
            np.testing.assert_array_equal(stock.infer("negate", x=x)["y"], -x)
            np.testing.assert_array_equal(stock.run(frame, FOCUS), expected)
            first, second = stock.stream(iter([request(frame, FOCUS), request(frame)]))
            np.testing.assert_array_equal(array(second.response.output), expected)
            assert first.code == 0


def test_certificates_and_the_token_are_still_required(tmp_path):
    own, authority, stranger = (Identity(tmp_path, n) for n in ("own", "authority", "stranger"))
    (token := tmp_path / "token").write_text("secret")
    message = request(np.ones((2, 2, 1), np.float32), FOCUS)
    bearer = [("authorization", "Bearer secret")]
    access = [*own.flags, "--tls-client-ca", authority.certificate, "--token-file", token]
    with Server(*FLAGS, *access) as server:
        known = server.connect(credentials=own.trusted(Identity(tmp_path, "client", authority)))
        assert known.call(message, PATIENCE_SECONDS, metadata=bearer).output.data
        assert refusal(known.call, message).code() == StatusCode.UNAUTHENTICATED
        for credentials in (None, own.trusted(), own.trusted(stranger)):
            other = server.connect(credentials=credentials)
            error = refusal(other.call, message, PATIENCE_SECONDS, metadata=bearer)
            assert error.code() == StatusCode.UNAVAILABLE
