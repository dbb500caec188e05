import pytest
from footage import save_mirror
from harness import Server, save_model


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_mirror(folder)
    # Finds the same box in every frame.
    graph = "(float[1, 3, 8, 8] x) => (float[1, 2, 6] y)"
    graph += " { m = ReduceMean<keepdims = 0>(x) z = Mul(m, slope) y = Add(z, rows) }"
    rows = [[[2, 2, 6, 6, 0.9, 0], [0, 0, 0, 0, 0, 0]]]
    slope = [1e-9, 0, 0, 0, 0, 0]
    save_model(folder / "still.onnx", graph, "detect { head: END_TO_END }", slope=slope, rows=rows)
    save_model(folder / "bare.onnx", "(float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")
    return folder


@pytest.fixture(scope="module")
def server(models):
    with Server("--models", models) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return server.connect()
