"""A real RTSP server and ours, which both go away and return, and the camera's password."""

import contextlib
import itertools
import json
import logging
import signal
import socket
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import known_models
import pytest
from clips import FRAMES, PASSWORD, Camera, frame_of, free_port, number_of, write_clip
from harness import PATIENCE_SECONDS, Server, program, wait_until


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    known_models.write_all(folder)
    return folder


@pytest.fixture(params=["command", "python"])
def watch(request, convlane, tmp_path, caplog):
    """Opens an iterator of the tracked answers. `watch.log()` gives the client's messages."""
    errors = tmp_path / "errors"

    @contextlib.contextmanager
    def by_command(address, video):
        words = ["infer", "boxes", video, "--track", "--classes=red", "--json", "-s", address]
        with errors.open("w") as log:
            process = subprocess.Popen(
                [program("convlane"), *words, "-o", tmp_path / "out.mp4"],
                stdout=subprocess.PIPE,
                stderr=log,
                pipesize=4096,
            )

        def answers():
            gap = 0
            for line in map(json.loads, process.stdout):
                gap += line.get("gap", 0)
                if "result" in line:
                    yield {**line, **line["result"][0], "gap": gap}
                    gap = 0

        try:
            yield answers()
            if "://" in str(video):
                process.send_signal(signal.SIGINT)
            process.communicate(timeout=PATIENCE_SECONDS)
        finally:
            process.kill()
        assert process.returncode == 0, errors.read_text()
        with av.open(str(tmp_path / "out.mp4")) as drawn:
            assert sum(1 for _ in drawn.decode()) >= 15

    @contextlib.contextmanager
    def by_python(address, video):
        av.logging.set_level(av.logging.DEBUG)  # FFmpeg then repeats the URL.
        caplog.set_level(logging.DEBUG, "libav")
        with convlane.Client(address) as client:
            replies = client.watch("boxes", video, track=True, classes=["red"])
            yield ({**vars(reply), **vars(next(iter(reply.result)))} for reply in replies)
        av.logging.set_level(None)

    by_command.log, by_python.log = errors.read_text, lambda: caplog.text
    return by_command if request.param == "command" else by_python


def some(answers, count=5):
    found = list(itertools.islice(answers, count))
    assert len(found) == count
    return found


def after_the_gap(answers):
    return some(itertools.dropwhile(lambda answer: not answer["gap"], answers))


@pytest.mark.parametrize("encoder", ["libx264", "libx265"])
def test_a_watch_goes_on_when_the_camera_and_then_the_server_restart(
    watch, models, tmp_path, encoder
):
    flags = ["--models", models, f"--port={free_port()}", "--grace=0"]
    with contextlib.ExitStack() as stack:
        camera = stack.enter_context(Camera(write_clip(tmp_path / "clip.mp4", encoder)))
        first_server = stack.enter_context(Server(*flags, exit_code=-signal.SIGKILL))
        with watch(first_server.address, camera.url) as answers:
            spells = [some(answers)]
            camera.stop()
            camera.start()
            spells.append(after_the_gap(answers))
            told_the_server = first_server.scrape() + first_server.log()
            first_server.process.kill()
            first_server.process.wait()
            stack.enter_context(Server(*flags))
            spells.append(after_the_gap(answers))

    assert (spells[0][0]["frame"], spells[0][0]["time"]) == (0, 0)
    for spell in spells:
        assert len({(number_of(one["score"]) - one["frame"]) % FRAMES for one in spell}) == 1
        assert len({one["track_id"] for one in spell}) == 1
    assert spells[0][0]["track_id"] < spells[1][0]["track_id"] < spells[2][0]["track_id"]
    for earlier, later in itertools.pairwise(itertools.chain(*spells)):
        assert earlier["frame"] < later["frame"] and earlier["time"] < later["time"]
    assert f"rtsp://{camera.address}/door?***: going on after a gap of" in watch.log()
    assert watch.log().count("trying again") >= 2
    assert PASSWORD not in watch.log() + told_the_server


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0)])
def test_a_file_has_every_frame_answered_once_across_a_restart(watch, models, tmp_path, stop, code):
    count = 400  # More than the clients and a pipe read ahead.
    frames = [frame_of(n)[:24, :32] for n in range(count)]
    clip = write_clip(tmp_path / "clip.mp4", "libx265", frames)
    port = free_port()
    flags = ["--models", models, f"--port={port}"]
    with (
        ThreadPoolExecutor(1) as reader,
        Server(*flags, exit_code=code) as first,
        watch(first.address, clip) as answers,
    ):
        found = some(answers, 25)
        first.process.send_signal(stop)
        wait_until(lambda: stop == signal.SIGKILL or "drain" in first.log())
        rest = reader.submit(list, answers)
        first.process.wait()
        with socket.create_server(("127.0.0.1", port)) as listener:  # Two attempts fail.
            listener.settimeout(PATIENCE_SECONDS)
            for _ in range(2):
                listener.accept()[0].close()
        with Server(*flags):
            found += rest.result()
    assert watch.log().count("trying again") == 1
    assert [one["frame"] for one in found] == list(range(count))
    assert [number_of(one["score"]) for one in found] == [n % FRAMES for n in range(count)]


def test_a_server_that_stalls_builds_no_backlog(watch, models, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", rate=500)
    with Camera(clip) as camera, Server("--models", models) as server:  # noqa: SIM117
        with watch(server.address, camera.url) as answers:
            last = some(answers, 15)[-1]
            server.process.send_signal(signal.SIGSTOP)
            camera.wait_for_frames(400)
            server.process.send_signal(signal.SIGCONT)
            first = after_the_gap(answers)[0]
    assert "trying again" not in watch.log()
    # Those that were left out are counted, and what follows them is whole.
    assert first["frame"] > last["frame"]
    assert (number_of(first["score"]) - first["frame"]) % FRAMES == (
        number_of(last["score"]) - last["frame"]
    ) % FRAMES


SECRET_URLS = {
    "rtsp://admin:hunter2@{}/gate": "rtsp://{}/gate",
    "rtsp://admin:hun@ter2@{}/gate": "rtsp://{}/gate",
    "rtsp://{}/gate?user=admin&password=hunter2": "rtsp://{}/gate?***",
    "rtsp://{}/user=admin_password=hunter2_channel=1": "rtsp://{}/user=***",
    "rtsp://{}/gate?password=hun@ter2": "rtsp://***",
    "rtsp://admin:hun#ter2@{}/gate": "rtsp://{}/gate: the port is not a number, or a /, ? or #",
    "rtsp://admin:/hunter2@{}/gate": "rtsp://{}/gate: the port is not a number, or a /, ? or #",
    "http://admin:hunter2@{}/gate": "http://{}/gate: a camera's URL starts with rtsp://",
    " rtsp://admin:hunter2@{}/gate": "{}/gate: a camera's URL starts with rtsp://",
    "rtsp:/admin:hunter2@{}/gate": "{}/gate: a camera's URL starts with rtsp://",
    "admin:hunter2@{}/gate": "{}/gate: a camera's URL starts with rtsp://",
    "rtsp//{}/gate?password=hunter2": "rtsp//{}/gate?***: a camera's URL starts with rtsp://",
}


def test_no_message_shows_a_password(command, convlane, address):
    with (
        Camera(write_clip(Path("clip.mp4").absolute())) as camera,
        convlane.Client(address) as client,
    ):
        for url, shown in SECRET_URLS.items():
            url = url.format(camera.address)
            with pytest.raises((convlane.Error, ValueError)) as caught:
                next(client.watch("boxes", url))
            assert caught.value.__context__ is None
            raised = "".join(traceback.format_exception(caught.value))
            for text in [raised, command("infer", "boxes", url, status=1)]:
                assert shown.format(camera.address) in text and "ter2" not in text
        for status, words in [
            (1, ["infer", camera.url, "boxes"]),
            (1, ["infer", "boxes", camera.url, "clip.mp4", "--json"]),
            (1, ["load", "boxes", f"--input={camera.url}", "--cameras", 1]),
            (1, ["focus", camera.url, "-o", "out.npy"]),
            (2, ["models", camera.url]),
        ]:
            assert PASSWORD not in command(*words, status=status)
