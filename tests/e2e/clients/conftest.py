import importlib
import subprocess
import sys

import known_models
import numpy as np
import pytest
from harness import PATIENCE_SECONDS, ROOT, Server, program


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    """Of a server with the known models."""
    models = tmp_path_factory.mktemp("models")
    known_models.write_all(models)
    with Server("--models", models) as server:
        yield server.address


@pytest.fixture
def command(address, tmp_path, monkeypatch):
    """Runs `convlane` in an empty folder, checks its exit status and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONVLANE_SERVER", address)

    def run(*words, status=0):
        done = subprocess.run(
            [program("convlane"), *map(str, words)],
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture(scope="session")
def convlane(tmp_path_factory):
    """The Python client, from a wheel that pip builds."""
    folder = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--quiet"]
    subprocess.run(
        [*install, "--no-build-isolation", "--target", folder, ROOT / "client/python"], check=True
    )
    sys.path.insert(0, str(folder))
    return importlib.import_module("convlane")


@pytest.fixture
def pixels(rng):
    return rng.integers(0, 256, (37, 71, 3), np.uint8)


@pytest.fixture
def client_of(convlane):
    clients = []
    yield lambda server: clients.append(convlane.Client(server.address)) or clients[-1]
    for client in clients:
        client.close()


@pytest.fixture
def predict(serving, client_of, backend):
    """On the test module's own server, on each back end."""
    client = client_of(serving)
    return lambda *arguments, **more: client.predict(*arguments, backend=backend, **more)
