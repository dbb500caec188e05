import grpc
import numpy as np
import pytest
from harness import Server


@pytest.fixture(scope="session")
def server():
    """A server with the default flags and no models."""
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    return server.connect()


@pytest.fixture(scope="session", params=["cpu", "cuda", "cudnn"])
def backend(request, client):
    try:
        client.run(np.zeros((2, 2, 1), np.float32), {"focus": {}}, backend=request.param)
    except grpc.RpcError as error:
        if request.param == "cpu" or error.code() != grpc.StatusCode.UNAVAILABLE:
            raise
        pytest.skip(error.details())
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(1)
