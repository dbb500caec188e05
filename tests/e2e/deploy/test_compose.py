"""The Compose files, as far as Compose checks them with no engine."""

import json
import re
from pathlib import Path

import pytest
import yaml
from harness import ROOT, Server, program
from programs import DEPLOY, bare_environment, run


@pytest.fixture
def services(tmp_path, models):
    def services(*names):
        files = [f"--file={DEPLOY / 'compose' / name}" for name in names]
        words = [program("docker-compose"), *files, "--profile=load", "config", "--format=json"]
        env = bare_environment(tmp_path, MODELS=str(models))
        return json.loads(run(*words, env=env))["services"]

    return services


@pytest.mark.parametrize("overrides", [[], ["gpu.yaml"]])
def test_ports_are_private_and_what_is_named_exists(services, overrides):
    found = services("compose.yaml", *overrides)
    assert set(found) == {"server", "prometheus", "grafana", "load"}
    for service in found.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or Path(volume["source"]).exists()
    assert found["load"]["image"] == found["server"]["image"]
    build = found["server"]["build"]
    assert Path(build["context"]) == ROOT
    assert build["target"] in re.findall(
        r"^FROM .* AS (.+)", (ROOT / "Dockerfile").read_text(), re.M
    )


def test_the_override_insists_on_a_gpu(services):
    server = services("compose.yaml", "gpu.yaml")["server"]
    assert server["environment"]["CONVLANE_BACKEND"] == "cuda"
    (device,) = server["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu", "compute", "utility", "video"]
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video\n" in (ROOT / "Dockerfile").read_text()


@pytest.mark.parametrize("has_broken_model", [False, True])
def test_the_images_health_check(tmp_path, has_broken_model):
    words = json.loads(re.search(r"CMD (\[.*)", (ROOT / "Dockerfile").read_text())[1])
    if has_broken_model:
        (tmp_path / "m.onnx").write_text("broken")
    with Server("--backend=cpu", "--models", tmp_path) as server:
        port = server.metrics_address.split(":")[1]
        env = bare_environment(tmp_path, CONVLANE_METRICS_PORT=port)
        run(*words, env=env, fails=has_broken_model)


def test_grafana_is_given_the_dashboard(services):
    volumes = services("compose.yaml")["grafana"]["volumes"]
    files = {Path(volume["target"]): Path(volume["source"]) for volume in volumes}
    provisioning = files[Path("/etc/grafana/provisioning/dashboards/convlane.yaml")]
    (provider,) = yaml.safe_load(provisioning.read_text())["providers"]
    assert json.loads(files[Path(provider["options"]["path"], "convlane.json")].read_text())[
        "panels"
    ]


def test_the_load_profile_runs(services):
    load = services("compose.yaml")["load"]
    words = load["entrypoint"] + load["command"]
    words[words.index("--duration") + 1] = "0.3"
    with Server() as server:
        run(*words, "--warmup=0", "--max-loss=0", f"--server={server.address}")
