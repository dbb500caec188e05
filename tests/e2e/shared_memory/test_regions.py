"""Triton's system shared-memory extension, through Triton's own clients."""

import contextlib
import mmap
import os
import queue
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import known_models
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from analyzer import check_perf_analyzer
from harness import Server, save_model
from numpy.testing import assert_array_equal
from tritonclient.utils import InferenceServerException, np_to_triton_dtype
from tritonclient.utils import shared_memory as triton_memory
from web import fetch, picture

# perf_analyzer makes its keys from the tensors' names, and other runs share /dev/shm.
X, Y = f"x{os.getpid()}", f"y{os.getpid()}"
SMALL, LARGE = (2, 8), (2, 300_000)  # The server copies the first, and reads the second in place.
NOBODY = 65534


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    known_models.write_all(root)
    graph = f"(float[N, M] {X}) => (float[N, M] {Y}) {{ {Y} = Neg({X}) }}"
    save_model(root / "neg.onnx", graph, "max_batch_size: 4")
    return root


@pytest.fixture(scope="module")
def serving(folder):
    limits = ["--max-message=8MiB", "--max-shared-memory=64MiB"]
    with Server("--models", folder, "--http-port=0", "--shared-memory", *limits) as running:
        yield running


class Triton:
    """A client of Triton's, and the objects that it has made."""

    def __init__(self, server, protocol):
        self.api = getattr(tritonclient, protocol)
        address = server.http_address if protocol == "http" else server.address
        self.client = self.api.InferenceServerClient(address)
        self.register = self.client.register_system_shared_memory
        self.files = []

    def make(self, size):
        self.files.append(Path(f"/dev/shm/convlane-test-{uuid.uuid4().hex}"))
        self.files[-1].touch(0o600)
        os.truncate(self.files[-1], size)
        return self.files[-1]

    def region(self, name, data):
        file = self.make(0)
        file.write_bytes(data)
        self.register(name, f"/{file.name}", len(data))
        return file

    def input(self, name, like, region, offset=0):
        tensor = self.api.InferInput(name, list(like.shape), np_to_triton_dtype(like.dtype))
        return tensor.set_shared_memory(region, like.nbytes, offset)

    def output(self, name, region, size, offset=0):
        tensor = self.api.InferRequestedOutput(name)
        tensor.set_shared_memory(region, size, offset)
        return tensor

    def status(self, name=""):
        found = self.client.get_system_shared_memory_status(name)
        if isinstance(found, list):
            return sorted((r["name"], r["key"], r["offset"], r["byte_size"]) for r in found)
        return sorted((r.name, r.key, r.offset, r.byte_size) for r in found.regions.values())


@pytest.fixture(params=["grpc", "http"])
def triton(request, serving):
    made = Triton(serving, request.param)
    yield made
    made.client.unregister_system_shared_memory()
    made.client.close()
    for file in made.files:
        file.unlink()


only_grpc = pytest.mark.parametrize("triton", ["grpc"], indirect=True)


def refused(words):
    return pytest.raises(InferenceServerException, match=words)


def test_tritons_own_example(triton, rng):
    x = rng.random(SMALL, np.float32)
    key = f"/convlane-test-{uuid.uuid4().hex}"
    handle = triton_memory.create_shared_memory_region("both", key, 2 * x.nbytes)
    try:
        triton_memory.set_shared_memory_region(handle, [x])
        triton.register("both", key, 2 * x.nbytes)
        outputs = [triton.output(Y, "both", x.nbytes, x.nbytes)]
        result = triton.client.infer("neg", [triton.input(X, x, "both")], outputs=outputs)
        y = triton_memory.get_contents_as_numpy(handle, x.dtype, x.shape, x.nbytes).copy()
    finally:
        triton_memory.destroy_shared_memory_region(handle)
    assert_array_equal(y, -x)
    described = result.get_output(Y)
    assert (described["shape"] if isinstance(described, dict) else described.shape) == [2, 8]


@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_odd_offsets_and_nothing_written_beside_the_output(triton, rng, shape):
    x = rng.random(shape, np.float32)
    file = triton.make(0)
    file.write_bytes(b"." * 5001 + x.tobytes() + b"." * (x.nbytes + 20))
    triton.register("part", f"/{file.name}", 2 * x.nbytes + 10, offset=4998)
    outputs = [triton.output(Y, "part", x.nbytes + 4, x.nbytes + 6)]
    triton.client.infer("neg", [triton.input(X, x, "part", 3)], outputs=outputs)
    assert file.read_bytes() == b"." * 5001 + x.tobytes() + b"..." + (-x).tobytes() + b"." * 17


def test_some_tensors_shared_and_some_sent(triton):
    a, b = np.float32([[1, 2, 3, 4]]), np.float32([[5, 6, 7, 8]])
    file = triton.region("a", a.tobytes())
    sent = triton.api.InferInput("b", [1, 4], "FP32").set_data_from_numpy(b)
    outputs = [triton.output("/sum:0", "a", 16), triton.api.InferRequestedOutput("product")]
    result = triton.client.infer("pair", [triton.input("a", a, "a"), sent], outputs=outputs)
    assert_array_equal(result.as_numpy("product"), a * b)
    assert file.read_bytes() == (a + b).tobytes()


def test_frames_of_pixels_and_of_files(triton):
    png = picture((10, 20, 40))
    pixels = np.full((720, 1280, 3), (10, 20, 40), np.uint8)
    triton.region("pixels", pixels.tobytes())
    triton.region("file", len(png).to_bytes(4, "little") + png)
    for frame in (
        triton.input("frame", pixels, "pixels"),
        triton.input("frame", np.frombuffer(png, np.uint8), "file", 4),
        triton.api.InferInput("frame", [1], "BYTES").set_shared_memory("file", 4 + len(png)),
    ):
        labels = triton.client.infer("colours", [frame]).as_numpy("labels")
        assert labels.ravel().tolist() == [b"blue", b"green"]


def test_status_and_unregistering(serving, triton):
    assert "system_shared_memory" in fetch(serving, "/v2").json["extensions"]
    key = triton.make(100).name
    triton.register("a é", key, 10, offset=7)
    triton.register("b", key, 100)
    with refused("already registered"):
        triton.register("b", key, 1)
    assert triton.status() == [("a é", key, 7, 10), ("b", key, 0, 100)]
    assert triton.status("b") == [("b", key, 0, 100)]
    triton.client.unregister_system_shared_memory("b")
    with refused("no shared memory region 'b'"):
        triton.status("b")
    assert len(triton.status()) == 1
    triton.client.unregister_system_shared_memory()
    assert triton.status() == []
    assert key not in Path(f"/proc/{serving.process.pid}/maps").read_text()


def test_wrong_regions(serving, triton, tmp_path):
    key = triton.make(100).name
    (tmp_path / "secret").write_bytes(bytes(100))
    link, pipe = triton.make(0), triton.make(0)
    link.unlink()
    link.symlink_to(tmp_path / "secret")
    pipe.unlink()
    os.mkfifo(pipe)
    for given, size, offset, words in [
        (key, 101, 0, "do not fit the object, which has 100"),
        (key, 1, 100, "do not fit"),
        (key, 2, 2**64 - 1, "do not fit"),
        (key, 2**64 - 1, 2, "--max-shared-memory"),
        (triton.make(65 << 20).name, 65 << 20, 0, "--max-shared-memory"),
        (key, 0, 0, "byte_size is 0"),
        (f"{key}-absent", 1, 0, "No such file"),
        (f"../..{tmp_path}/secret", 1, 0, "one name"),
        (f"{key}\0", 1, 0, "one name"),
        ("", 1, 0, "one name"),
        (link.name, 1, 0, "cannot open"),
        (pipe.name, 1, 0, "names no shared memory"),
    ]:
        with refused(words):
            triton.register("region", given, size, offset)
    assert triton.status() == []
    assert key not in serving.log()


def test_wrong_places(triton):
    x = np.zeros(SMALL, np.float32)
    key = triton.region("r", bytes(64)).name
    triton.region("large", bytes(9 << 20))
    good = triton.input(X, x, "r")
    for given, outputs, words in [
        (triton.input(X, x, "absent"), None, "no shared memory region 'absent'"),
        (triton.input(X, x, "r", 1), None, "do not fit shared memory region 'r', which has 64"),
        (triton.input(X, x, "r", 2**63 - 1), None, "shared_memory_offset"),
        (triton.input(X, x, "r", -1), None, "shared_memory_offset"),
        (triton.input(X, x, "r").set_shared_memory("r", -64), None, "shared_memory_byte_size"),
        (triton.input(X, x, "r").set_shared_memory("r", 60), None, "needs 64"),
        (triton.input(X, x, "r").set_shared_memory("large", 9 << 20), None, "--max-message"),
        (good, [triton.output(Y, "r", 63)], "has 64 bytes; its shared_memory_byte_size is 63"),
        (good, [triton.output(Y, "r", 64, 1)], "do not fit"),
    ]:
        with refused(words) as caught:
            triton.client.infer("neg", [given], outputs=outputs)
        assert key not in str(caught.value)


@only_grpc
def test_mistakes_by_hand(serving, triton):
    triton.region("r", bytes(4))
    tensor = {"name": X, "datatype": "FP32", "shape": [1, 1]}
    place = {"shared_memory_region": "r", "shared_memory_byte_size": 4}
    for more, words in [
        ({"parameters": place, "data": [1]}, "use only one"),
        ({"parameters": {"shared_memory_region": "r"}}, "needs both"),
        ({"parameters": place | {"shared_memory_offset": 0.5}}, "whole number"),
        ({"parameters": place | {"shared_memory_ofset": 0}}, "no parameter"),
    ]:
        assert fetch(serving, "/v2/models/neg/infer", {"inputs": [tensor | more]}).says(400, words)
    register = "/v2/systemsharedmemory/region/r/register"
    assert fetch(serving, register, {"key": "k", "byte_size": 1}).says(409, "already")
    assert fetch(serving, register, {"size": 1}).says(400, "size")


@pytest.mark.parametrize("shape", [SMALL, LARGE])
@pytest.mark.parametrize("shrunken", ["in", "out"])
def test_a_shrunken_region_is_an_error_until_it_is_registered_again(triton, shape, shrunken):
    x = np.ones(shape, np.float32)
    files = {name: triton.region(name, x.tobytes()) for name in ("in", "out")}
    inputs, outputs = [triton.input(X, x, "in")], [triton.output(Y, "out", x.nbytes)]
    for size in (0, x.nbytes):
        os.truncate(files[shrunken], size)
        with refused(f"region '{shrunken}' has shrunk"):
            triton.client.infer("neg", inputs, outputs=outputs)
    triton.client.unregister_system_shared_memory(shrunken)
    files[shrunken] = triton.region(shrunken, x.tobytes())
    triton.client.infer("neg", inputs, outputs=outputs)
    assert files["out"].read_bytes() == (-x).tobytes()


@only_grpc
def test_unregistering_while_requests_wait(triton):
    x = np.ones(LARGE, np.float32)
    triton.region("in", x.tobytes())
    answers = queue.Queue()
    triton.client.start_stream(lambda result, error: answers.put(error or result))
    for _ in range(20):
        triton.client.async_stream_infer("neg", [triton.input(X, x, "in")])
    assert_array_equal(answers.get().as_numpy(Y), -x)
    triton.client.unregister_system_shared_memory("in")
    triton.client.stop_stream()
    assert answers.qsize() == 19
    for answer in answers.queue:
        if isinstance(answer, InferenceServerException):
            assert "no shared memory region 'in'" in answer.message()
        else:
            assert_array_equal(answer.as_numpy(Y), -x)


@only_grpc
def test_a_file_that_changes_while_it_is_read(triton):
    files = [picture(size=(side, side), kind="BMP").ljust(1_200_000) for side in (8, 600)]
    frame = triton.input("frame", np.frombuffer(files[0], np.uint8), "file")

    def call_often():
        for _ in range(50):
            with contextlib.suppress(InferenceServerException):
                triton.client.infer("colours", [frame])

    with (
        triton.region("file", files[0]).open("r+b") as file,
        mmap.mmap(file.fileno(), 0) as memory,
        ThreadPoolExecutor() as threads,
    ):
        calls = threads.submit(call_often)
        while not calls.done():
            files.reverse()
            memory[:] = files[0]
    assert triton.client.infer("colours", [frame]).as_numpy("labels")[0] == b"red"


@only_grpc
def test_the_number_of_regions_is_bounded(triton):
    key = triton.make(1).name
    for index in range(1024):
        triton.register(str(index), key, 1)
    with refused("1024 regions"):
        triton.register("more", key, 1)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
@only_grpc
def test_users_are_kept_apart(serving, triton):
    ours, theirs = triton.region("ours", bytes(4)), triton.make(4)
    os.chown(theirs, NOBODY, NOBODY)
    with refused("no shared memory of the client's user"):
        triton.register("theirs", theirs.name, 4)

    def as_nobody(path, body=None):
        os.seteuid(NOBODY)
        try:
            return fetch(serving, f"/v2/{path}", body)
        finally:
            os.seteuid(0)

    register = "systemsharedmemory/region/theirs/register"
    assert as_nobody(register, {"key": ours.name, "byte_size": 4}).says(403, "client's user")
    assert as_nobody(register, {"key": theirs.name, "byte_size": 4}).status == 200
    assert [each["name"] for each in as_nobody("systemsharedmemory/status").json] == ["theirs"]
    place = {"shared_memory_region": "ours", "shared_memory_byte_size": 4}
    tensor = {"name": X, "datatype": "FP32", "shape": [1, 1], "parameters": place}
    assert as_nobody("models/neg/infer", {"inputs": [tensor]}).says(404, "no shared memory region")
    assert as_nobody("systemsharedmemory/unregister", b"").status == 200
    assert [name for name, *_ in triton.status()] == ["ours"]


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_perf_analyzer(serving, tmp_path, capfd, protocol):
    flags = ["--shared-memory", "system", "--shape", f"{X}:100"]
    check_perf_analyzer(serving, protocol, "neg", tmp_path, *flags)
    assert "Unable to" not in capfd.readouterr().err
    assert fetch(serving, "/v2/systemsharedmemory/status").json == []
