"""Starting, stopping, overload and metrics."""

import json
import os
import queue
import re
import signal
import subprocess

import numpy as np
import pytest
from grpc import StatusCode
from harness import PATIENCE_SECONDS, ROOT, Server, program, refusal, request, tensor, wait_until

FOCUS = {"focus": {}}
IMAGE = np.ones((8, 8, 1), np.float32)


def slow_request(**fields):
    """Small both ways, but a long time's work for a CPU beside the time that it takes to send."""
    return request(
        IMAGE,
        {"upsample_nearest": {"scales": [128]}},
        {"filter": {"taps": tensor(np.ones((63, 63), np.float32))}},
        {"max_pool": {"kernel": [1], "strides": [128]}},
        backend="cpu",
        **fields,
    )


def run_server(*flags, env=None):
    """For a server that is expected to exit by itself."""
    return subprocess.run(
        [program("convlane-server"), "--port=0", "--metrics-port=0", "--backend=cpu", *flags],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=PATIENCE_SECONDS,
    )


def test_it_listens_on_loopback_and_says_so(server, client):
    assert re.fullmatch(
        r'convlane-server \S+ ready: grpc=127\.0\.0\.1:\d+ metrics=127\.0\.0\.1:\d+ backend=\w+ device=".+" jpeg=\w+ models=0/0\n',  # noqa: E501
        server.line,
    )
    assert client.is_serving()


def test_reflection_lists_the_services(client):
    ask = client.channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
    list_services, file_of_operations = b"\x3a\x00", b"\x22\x16convlane.v1.Operations"
    unknown, huge = b"\x22\x04none", b"\x78\x00" * 40_000
    services, file, *refusals = ask(iter([list_services, file_of_operations, unknown, huge]))
    assert b"convlane.v1.Operations" in services
    assert b"inference.GRPCInferenceService" in services
    assert b"UpsampleNearest" in file
    assert b"no such file" in refusals[0]
    assert b"the limit is 65536" in refusals[1]
    assert refusal(client.channel.unary_unary("/none/None"), b"").code() == StatusCode.UNIMPLEMENTED


def test_a_port_in_use_is_an_error(server):
    for flag, address in (("--port", server.address), ("--metrics-port", server.metrics_address)):
        second = run_server(f"{flag}={address.split(':')[1]}")
        assert second.returncode == 1
        assert f"{address}: the port is in use" in second.stderr


def test_unix_socket(tmp_path):
    path = tmp_path / "convlane.sock"
    with Server("--backend=cpu", "--unix-socket", path) as server:
        assert "is in use" in run_server(f"--unix-socket={path}").stderr
        assert server.connect(f"unix:{path}").run(IMAGE, FOCUS).shape == (4, 4, 4)
    assert not path.exists()


def test_variables_stand_in_for_flags():
    env = {"CONVLANE_MAX_OUTPUT": "100", "CONVLANE_BACKEND": "cudnn", "CONVLANE_PORT": "tcp://x:1"}
    with Server("--backend=cpu", env=env) as server:
        assert server.backend == "cpu"
        assert "--max-output is 100" in refusal(server.connect().run, IMAGE, FOCUS).details()
    mistaken = run_server(env={"CONVLANE_GPU_LANES": "0"})
    assert mistaken.returncode != 0
    assert "--gpu-lanes" in mistaken.stderr


def test_numbers_are_decimal_and_may_have_fractions():
    for given, meant in (("0100", 100), ("0.1KB", 100), (".125 Ki", 128)):
        with Server("--backend=cpu", "--reload-interval=0.1", f"--max-output={given}") as server:
            error = refusal(server.connect().run, IMAGE, FOCUS)
            assert error.details().endswith(f"--max-output is {meant}")


@pytest.mark.parametrize(
    ("flag", "value", "wanted"),
    [
        ("--grace", "0.5", "a whole number from 0 to 86400"),
        ("--port", "65536", "a whole number from 0 to 65535"),
        ("--max-work", "nan", "a number from"),
        ("--reload-interval", "1s", "a number from 0"),
        ("--max-message", "2GiB", "a size such as 64MiB or 2GB, from 1 byte to 2047MiB"),
        ("--plan-cache", "4 gigs", "a size"),
    ],
)
def test_a_wrong_number_is_told_what_it_must_be(flag, value, wanted):
    assert f"{flag} is '{value}'; it must be {wanted}" in run_server(flag, value).stderr


def test_an_absent_default_back_end_stops_the_start_with_a_json_log():
    result = run_server("--backend=cuda", "--log-format=json", env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    entry = json.loads(result.stderr.splitlines()[-1])
    assert entry["level"] == "ERROR"
    assert "cuda" in entry["message"]


def test_the_manual_has_every_flag():
    flags = set(re.findall(r"--[a-z][a-z-]+", run_server("--help").stdout))
    manual = set(re.findall(r"--[a-z][a-z-]+", (ROOT / "docs/server.md").read_text()))
    assert flags - manual == set()


def test_metrics():
    with Server("--backend=cpu") as server:
        client = server.connect()
        for _ in range(3):
            client.run(IMAGE, FOCUS)
        client.run(IMAGE, FOCUS, FOCUS)
        refusal(client.run, IMAGE[1:], FOCUS)
        refusal(client.run, IMAGE, FOCUS, backend="chosen-by-a-client")

        focus = {"operation": "focus", "backend": "cpu"}
        assert server.metric("convlane_requests_total", **focus, status="OK") == 3
        assert server.metric("convlane_requests_total", **focus, status="INVALID_ARGUMENT") == 1
        assert server.metric("convlane_requests_total", operation="chain") == 1
        for stage in ("request", "queue", "compute"):
            assert server.metric(f"convlane_{stage}_duration_seconds_count", **focus) == 3
        assert server.metric("convlane_received_bytes_total") > 5 * IMAGE.nbytes
        assert server.metric("convlane_sent_bytes_total") > 4 * IMAGE.nbytes
        assert "convlane_requests_in_flight 0\n" in server.scrape()
        assert "chosen-by-a-client" not in server.scrape()

        manual = (ROOT / "docs/metrics.md").read_text()
        assert [
            n for n in re.findall(r"TYPE (convlane\w+)", server.scrape()) if n not in manual
        ] == []


def test_gpu_memory_is_reported_with_a_gpu(server, client, backend):
    if backend == "cpu":
        pytest.skip("the cpu back end has no GPU memory")
    used = server.metric("convlane_gpu_memory_used_bytes")
    assert 0 < used < server.metric("convlane_gpu_memory_total_bytes")


def test_the_newest_frame_wins(client):
    ids = [str(index) for index in range(40)]
    replies = list(client.stream(slow_request(id=name, newest_wins=True) for name in ids))
    assert [reply.response.id for reply in replies] == ids
    assert any(reply.dropped for reply in replies)
    assert not replies[-1].dropped
    for reply in replies:
        assert reply.code == (StatusCode.ABORTED if reply.dropped else StatusCode.OK).value[0]
        assert reply.response.HasField("output") != reply.dropped


def test_overload_is_refused_and_leaves_room_for_others():
    with Server("--backend=cpu", "--max-requests=4") as server:
        greedy, other = server.connect(), server.connect()
        calls = [greedy.call.future(slow_request()) for _ in range(30)]
        assert other.run(IMAGE, FOCUS).shape == (4, 4, 4)
        assert {call.code() for call in calls} == {StatusCode.OK, StatusCode.RESOURCE_EXHAUSTED}
        assert all("--max-requests" in call.details() for call in calls if call.exception())


def test_cancelled_requests_do_not_run():
    with Server("--backend=cpu") as server:
        client = server.connect()
        calls = [client.call.future(slow_request()) for _ in range(200)]
        wait_until(lambda: server.metric("convlane_requests_in_flight") > 100)
        for call in calls:
            call.cancel()
        wait_until(lambda: server.metric("convlane_requests_in_flight") == 0)
        assert server.metric("convlane_requests_total", status="CANCELLED") > 50
        assert server.metric("convlane_batch_size_count") < 150


@pytest.mark.parametrize("unix", [False, True])
def test_a_client_that_never_reads_harms_only_itself(tmp_path, unix):
    path = tmp_path / "convlane.sock"
    with Server("--backend=cpu", "--max-unsent=8MiB", "--unix-socket", path) as server:
        address = f"unix:{path}" if unix else server.address
        deaf = server.connect(address, options=[("grpc.http2.bdp_probe", 0)])
        unread = deaf.stream(iter([request(IMAGE, {"upsample_nearest": {"scales": [256]}})]))
        wait_until(lambda: server.metric("convlane_unsent_bytes") > 8 << 20)

        assert "--max-unsent" in refusal(deaf.run, IMAGE, FOCUS).details()
        assert server.connect(address).run(IMAGE, FOCUS).shape == (4, 4, 4)
        assert server.metric("convlane_requests_in_flight") == 0
        unread.cancel()
        wait_until(lambda: server.metric("convlane_unsent_bytes") == 0)


def test_the_weights_that_a_stream_keeps_count_as_admitted():
    weights = np.ones((100_000, 1, 1, 1), np.float32)
    first = request(IMAGE[:1, :1], {"convolve": {"weights": tensor(weights)}})
    with Server("--backend=cpu") as server:
        frames = queue.Queue()
        replies = server.connect().stream(iter(frames.get, None))
        frames.put(first)
        assert next(replies).code == 0
        assert server.metric("convlane_admitted_bytes") == pytest.approx(weights.nbytes, abs=100)
        frames.put(None)
        wait_until(lambda: server.metric("convlane_admitted_bytes") == 0)


def test_a_full_server_keeps_a_streams_short_list():
    first = request(IMAGE, {"convolve": {"weights": tensor(np.ones((500, 1, 1, 1), np.float32))}})
    with Server("--backend=cpu", "--max-admitted=1000") as server:
        replies = server.connect().stream(iter([first, request(IMAGE)]))
        for reply in [next(replies), next(replies)]:
            assert reply.code == StatusCode.RESOURCE_EXHAUSTED.value[0]
            assert "no room for a request" in reply.error_message


def test_sigterm_finishes_what_was_admitted_and_ends_idle_streams():
    # With this grace, a server that waited for idle streams would outlast the test's patience.
    with Server("--backend=cpu", "--grace=3600") as server:
        client = server.connect()
        frames = queue.Queue()
        idle = client.stream(iter(frames.get, None))
        frames.put(request(IMAGE, FOCUS))
        next(idle)
        watcher = client.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        next(watcher)
        calls = [client.call.future(slow_request()) for _ in range(5)]
        wait_until(
            lambda: (
                sum(call.done() for call in calls) + server.metric("convlane_requests_in_flight")
                >= len(calls)
            )
        )

        server.process.send_signal(signal.SIGTERM)
        assert [call.code() for call in calls] == [StatusCode.OK] * len(calls)
        assert refusal(next, idle).code() == StatusCode.UNAVAILABLE
        assert server.process.wait(PATIENCE_SECONDS) == 0
        frames.put(None)


def test_it_says_why_it_runs_on_the_cpu():
    with Server(env={"CUDA_VISIBLE_DEVICES": "-1"}) as server:
        assert server.backend == "cpu"
        assert "on the CPU, because the cuda back end is not available: " in server.log()


def test_it_serves_but_is_not_ready_during_the_drain_delay():
    server = Server("--backend=cpu", "--drain-delay=3600")
    try:
        client = server.connect()
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not client.is_serving())
        assert not client.ask("ServerReady").ready
        assert client.run(IMAGE, FOCUS).shape == (4, 4, 4)
    finally:
        server.process.kill()
        server.process.communicate()


def test_a_token_guards_everything_but_health(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfopen-sesame\r\n")
    with Server("--backend=cpu", "--token-file", tmp_path / "token") as server:
        client = server.connect()
        message = request(IMAGE, FOCUS)
        index = client.channel.unary_unary("/inference.GRPCInferenceService/RepositoryIndex")
        for call in (
            lambda **options: client.call(message, **options),
            lambda **options: next(client.stream(iter([message]), **options)),
            lambda **options: index(b"", **options),
        ):
            call(metadata=[("authorization", "Bearer open-sesame")])
            for wrong in ([], [("authorization", "Bearer open-sesamf")]):
                assert refusal(call, metadata=wrong).code() == StatusCode.UNAUTHENTICATED
        assert client.is_serving()
        assert "sesame" not in server.log() + server.line
