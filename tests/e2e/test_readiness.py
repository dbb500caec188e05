"""What probes and Prometheus are told of the models."""

import os
import signal
import urllib.error

from harness import NO_PROXY, PATIENCE_SECONDS, Server, save_model, wait_until

GRAPH = "(float[1] x) => (float[1] y) { y = Neg(x) }"


def http_status(server, path):
    try:
        with NO_PROXY.open(f"http://{server.metrics_address}{path}") as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code


def readiness(server, client):
    """As each kind of probe has it."""
    over_http = http_status(server, "/v2/health/ready") == 200
    return {client.is_serving(), client.ask("ServerReady").ready, over_http}


def test_a_server_is_not_ready_while_none_of_its_models_loads(tmp_path):
    (tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    with Server("--backend=cpu", "--models", tmp_path, "--reload-interval=0.02") as server:
        client = server.connect()
        assert readiness(server, client) == {False}
        assert client.ask("ServerLive").live and http_status(server, "/v2/health/live") == 200
        check = client.channel.unary_unary("/grpc.health.v1.Health/Check")
        assert check(b"\n\x16convlane.v1.Operations", PATIENCE_SECONDS) == b"\x08\x01"

        save_model(tmp_path / "good.onnx", GRAPH)
        wait_until(lambda: readiness(server, client) == {True})
        os.remove(tmp_path / "good.onnx")
        wait_until(lambda: readiness(server, client) == {False})
        os.remove(tmp_path / "m.onnx")
        wait_until(lambda: readiness(server, client) == {True})


def test_unloading_is_no_failure_and_stopping_is_not_ready(tmp_path):
    save_model(tmp_path / "m.onnx", GRAPH)
    flags = ["--backend=cpu", "--models", tmp_path, "--model-control", "--drain-delay=5"]
    with Server(*flags) as server:
        client = server.connect()
        client.ask("RepositoryModelUnload", model_name="m")
        assert readiness(server, client) == {True}
        assert server.metric("convlane_model_load_failed") == 0
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: readiness(server, client) == {False})
        server.process.wait(PATIENCE_SECONDS)


def test_metrics_show_which_models_failed(tmp_path):
    save_model(tmp_path / "good.onnx", GRAPH)
    (tmp_path / 'b"ad.onnx').write_text("broken")
    with Server("--backend=cpu", "--models", tmp_path, "--reload-interval=0.02") as server:

        def state(model):
            names = ("convlane_model_ready", "convlane_model_load_failed")
            return [server.metric(name, model=model, version=1) for name in names]

        assert (state("good"), state('b\\"ad')) == ([1, 0], [0, 1])
        (tmp_path / "good.onnx").write_text("broken too")
        wait_until(lambda: state("good") == [1, 1])
        os.remove(tmp_path / 'b"ad.onnx')
        wait_until(lambda: 'b\\"ad' not in server.scrape())
