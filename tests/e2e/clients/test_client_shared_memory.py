"""Our own clients, with their inputs in shared memory."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import known_models
import numpy as np
import pytest
from harness import Server, wait_until
from numpy.testing import assert_array_equal
from PIL import Image

COLOURS = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def sharing(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    known_models.write_all(models)
    socket = tmp_path_factory.mktemp("socket") / "s"
    with Server("--models", models, "--shared-memory", "--unix-socket", socket) as server:
        server.socket = f"unix:{socket}"
        yield server


@pytest.fixture
def server(sharing):
    """It checks that no frame came in a request, and that nothing is left behind."""
    before = sharing.metric("convlane_received_bytes_total")
    yield sharing
    assert 0 < sharing.metric("convlane_received_bytes_total") - before < frame_of(0).nbytes
    maps = Path(f"/proc/{sharing.process.pid}/maps")
    wait_until(lambda: "/dev/shm/convlane" not in maps.read_text())


def regions_of(server):
    return server.connect().ask("SystemSharedMemoryStatus").regions


def frame_of(index, side=640):
    return np.full((side, side, 3), np.roll([200, 0, 0], index), np.uint8)


def test_the_command(server, command):
    for index in range(6):  # Each outgrows the last one's region.
        np.save(f"{index}.npy", frame_of(index, 640 + 100 * index))
    for index, address in enumerate((server.address, server.socket)):
        said = command("infer", "colours", f"{index}.npy", "--shared-memory", "-s", address)
        assert said.index(COLOURS[index]) < said.index(COLOURS[1 - index])
    words = ["infer", "colours", *(f"{i}.npy" for i in range(6)), "--json", "--shared-memory"]
    shared = command(*words, "-s", server.address)
    assert shared == command(*words[:-1])
    assert not regions_of(server)


@pytest.mark.parametrize("mode", [[], ["--stream"]])
def test_the_load_tester(server, command, mode):
    flags = "--size 1280x720 --cameras 2 --fps 20 --duration 0.3 --warmup 0 --json report.json"
    command("load", "colours", "--shared-memory", "-s", server.address, *flags.split(), *mode)
    [run] = json.loads(Path("report.json").read_text())["runs"]
    assert run["answered"] == run["sent"] > 0
    assert not regions_of(server)


def test_where_it_does_not_apply(command, convlane, address):
    Image.fromarray(frame_of(0, 8)).save("red.png")
    off = "start the server with --shared-memory"
    assert off in command("infer", "colours", "red.png", "--shared-memory", status=1)
    assert "not for --op" in command("load", "--op", "focus", "--shared-memory", status=1)
    with (
        convlane.Client(address, shared_memory=True) as client,
        pytest.raises(convlane.Error, match=off),
    ):
        client.predict("colours", frame_of(0))


def test_python(server, convlane):
    a, b = np.float32([[1, 2, 3, 4]]), np.float32([[5, 6, 7, 8]])
    with convlane.Client(server.address, shared_memory=True) as client:
        assert_array_equal(client.infer("pair", {"a": a, "b": b})["product"], a * b)
        for index in range(3):
            assert client.predict("colours", frame_of(index)).labels[0] == COLOURS[index]
            with pytest.raises(convlane.Error, match="unknown model"):
                client.predict("absent", frame_of(index))
        [region] = regions_of(server).values()
        assert not Path("/dev/shm", region.key[1:]).exists()

        server.connect().ask("SystemSharedMemoryUnregister")  # As perf_analyzer does.
        assert client.predict("colours", frame_of(1)).labels[0] == "green"

        replies = client.predict_stream("colours", map(frame_of, range(60)))
        assert [reply.result.labels[0] for reply in replies] == COLOURS * 20
        assert len(regions_of(server)) <= 8
    assert not regions_of(server)


def test_asyncio(server, convlane):
    async def frames():
        for index in range(30):
            yield frame_of(index)

    async def main():
        async with convlane.AsyncClient(server.address, shared_memory=True) as client:
            await client.predict("colours", frame_of(0))
            server.connect().ask("SystemSharedMemoryUnregister")
            found = await client.predict("colours", [frame_of(index) for index in range(3)])
            return found + [
                each.result async for each in client.predict_stream("colours", frames())
            ]

    assert [each.labels[0] for each in asyncio.run(main())] == COLOURS * 11


def test_more_calls_at_once_than_regions(sharing, convlane):
    async def main():
        async with convlane.AsyncClient(sharing.address, shared_memory=True) as client:
            calls = [client.predict("colours", frame_of(index, 8)) for index in range(150)]
            return await asyncio.gather(*calls), len(regions_of(sharing))

    found, regions = asyncio.run(main())
    assert [each.labels[0] for each in found] == COLOURS * 50
    assert regions <= 32


def test_a_killed_clients_regions_are_freed(server, convlane):
    script = f"""
import convlane, numpy
client = convlane.Client("{server.address}", shared_memory=True)
print(client.predict("colours", numpy.zeros((9, 9, 3), "uint8")).labels, flush=True)
input()"""
    site = Path(convlane.__file__).parents[1]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=site, **pipes) as child:
        child.stdout.readline()
        assert len(regions_of(server)) == 1
        child.kill()
