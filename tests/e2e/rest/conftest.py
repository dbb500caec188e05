import known_models
import pytest
from harness import Server, save_model


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    known_models.write_all(folder)
    graph = (
        "(float[N, 3, 2, 2] x) => (float[N, 3] y) { y = ReduceMean<axes=[2, 3], keepdims=0>(x) }"
    )
    save_model(folder / "means.onnx", graph, 'max_batch_size: 8 labels: ["red", "green", "blue"]')
    for dtype in ("float", "float16", "uint8", "int8", "int32", "int64", "bool"):
        echo = f"({dtype}[N] x) => ({dtype}[N] y) {{ y = Identity(x) }}"
        save_model(folder / f"{dtype}.onnx", echo, "max_batch_size: 0")
    return folder


@pytest.fixture(scope="session")
def serving(models):
    with Server("--models", models, "--http-port=0", "--max-message=64MiB") as server:
        yield server
