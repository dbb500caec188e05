"""The Helm chart, installed into a real kube-apiserver. With no kubelet, no pod runs."""

import json
import os
import secrets
import subprocess

import grpc
import numpy as np
import pytest
import yaml
from harness import NO_PROXY, Server, program, refusal, request
from programs import CHART, bare_environment, daemon, free_addresses, listens, port_of, run

LEAST = {
    "image": {"repository": "convlane"},
    "models": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}},
}
MOST = LEAST | {
    "autoscaling": {"enabled": True},
    "monitoring": {"enabled": True, "dashboard": True, "labels": {"release": "monitoring"}},
    "tls": {"secretName": "tls", "clientAuth": True},
    "tokenSecretName": "token",
    "flags": {"max-admitted": 8_000_000_000, "model-control": True, "max-work": 2.5},
    "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
}


def make_certificate(folder):
    """Signed by itself, so it also stands for the authority and the client."""
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = "-addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt"
    run("openssl", *words.split(), *names.split(), cwd=folder)


def stand_in_definition(kind):
    """Admits the Prometheus operator's kind, without checking its fields."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


class Cluster:
    def __init__(self, folder, address):
        token = secrets.token_hex()
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        cluster = {"server": f"https://{address}", "certificate-authority": "tls.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        self.env = bare_environment(folder, KUBECONFIG=str(folder / "kubeconfig"))

    def is_ready(self):
        words = [program("kubectl"), "get", "--raw=/readyz"]
        return subprocess.run(words, env=self.env, capture_output=True).returncode == 0

    def kubectl(self, *words, given=None):
        return run(program("kubectl"), *words, env=self.env, input=json.dumps(given))

    def helm(self, *words, values):
        return run(program("helm"), *words, "--values=-", env=self.env, input=json.dumps(values))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    store, peers, address = free_addresses(3)
    make_certificate(folder)
    cluster = Cluster(folder, address)
    etcd = [
        f"--listen-client-urls=http://{store}",
        f"--advertise-client-urls=http://{store}",
        f"--listen-peer-urls=http://{peers}",
        f"--initial-advertise-peer-urls=http://{peers}",
        f"--initial-cluster=default=http://{peers}",
    ]
    apiserver = [
        f"--etcd-servers=http://{store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port_of(address)}",
        "--tls-cert-file=tls.crt",
        "--tls-private-key-file=tls.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        "--service-account-key-file=tls.crt",
        "--service-account-signing-key-file=tls.key",
        "--service-cluster-ip-range=10.0.0.0/24",
    ]
    with (
        daemon("etcd", *etcd, folder=folder, ready=lambda: listens(store)),
        daemon(
            "kube-apiserver",
            *apiserver,
            folder=folder,
            ready=lambda: listens(address) and cluster.is_ready(),
        ),
    ):
        for kind in ["ServiceMonitor", "PrometheusRule"]:
            cluster.kubectl("create", "--filename=-", given=stand_in_definition(kind))
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        cluster.kubectl("create", "serviceaccount", "default")
        restricted = "pod-security.kubernetes.io/enforce=restricted"
        cluster.kubectl("label", "namespace", "default", restricted)
        yield cluster


@pytest.fixture
def render(tmp_path):
    def render(values, fails=False):
        words = [program("helm"), "template", "test", CHART, "--values=-"]
        text = run(*words, input=json.dumps(values), env=bare_environment(tmp_path), fails=fails)
        return text if fails else list(yaml.safe_load_all(text))

    return render


def one(objects, kind):
    (found,) = [each for each in objects if each["kind"] == kind]
    return found


def container_of(objects):
    return one(objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]


def selects(selector, metadata):
    return selector.items() <= metadata["labels"].items()


def test_it_installs_and_upgrades_and_its_pods_are_admitted(cluster):
    for values in [LEAST | {"backend": "cpu"}, LEAST, MOST]:
        cluster.helm("lint", "--strict", CHART, values=values)
        cluster.helm("upgrade", "--install", "test", CHART, values=values)
        kinds = "deployment,service,pdb,hpa,servicemonitor,prometheusrule,configmap"
        found = cluster.kubectl("get", kinds, "-l", "app.kubernetes.io/instance=test", "-ojson")
        objects = json.loads(found)["items"]
        pod = one(objects, "Deployment")["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
        pod["metadata"]["name"] = "test"
        cluster.kubectl("create", "--dry-run=server", "--filename=-", given=pod)

    services = [each for each in objects if each["kind"] == "Service"]
    assert all(selects(service["spec"]["selector"], pod["metadata"]) for service in services)
    budget = one(objects, "PodDisruptionBudget")["spec"]
    assert selects(budget["selector"]["matchLabels"], pod["metadata"])
    scaled = one(objects, "HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]["name"]
    assert scaled == one(objects, "Deployment")["metadata"]["name"]

    monitor = one(objects, "ServiceMonitor")["spec"]
    (scraped,) = [s for s in services if selects(monitor["selector"]["matchLabels"], s["metadata"])]
    assert scraped["spec"]["clusterIP"] == "None"
    assert scraped["metadata"]["labels"][monitor["jobLabel"]] == "convlane"
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in scraped["spec"]["ports"]]
    rules = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert one(objects, "PrometheusRule")["spec"] == rules
    assert json.loads(one(objects, "ConfigMap")["data"]["convlane.json"])["panels"]


def test_the_api_server_knows_every_field(cluster, render):
    everything = {"apiVersion": "v1", "kind": "List", "items": render(MOST)}
    cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", given=everything)


@pytest.fixture
def local_flags(tmp_path, models):
    """A container's arguments, with its volumes in folders here and its ports on loopback."""
    make_certificate(tmp_path)
    (tmp_path / "ca.crt").symlink_to("tls.crt")
    (tmp_path / "token").write_text("open-sesame")

    def local_flags(container):
        flags = container["args"]
        for mount in container["volumeMounts"]:
            folder = models if mount["name"] == "models" else tmp_path
            flags = [flag.replace(f"={mount['mountPath']}", f"={folder}") for flag in flags]
        return [
            *flags,
            "--host=127.0.0.1",
            "--port=0",
            "--http-port=0",
            "--metrics-port=0",
            "--drain-delay=0",
        ]

    return local_flags


def test_with_no_gpu_the_server_fails(render, local_flags):
    container = container_of(render(LEAST))
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 1}
    assert {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility,video"} in container[
        "env"
    ]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    error = run(program("convlane-server"), *local_flags(container), env=env, fails=True)
    assert "the cuda back end is not available" in error


def test_the_server_takes_the_charts_flags_and_secrets(render, local_flags, tmp_path):
    container = container_of(render(MOST | {"backend": "cpu"}))
    assert "limits" not in container["resources"] and "env" not in container
    pems = [(tmp_path / name).read_bytes() for name in ["ca.crt", "tls.key", "tls.crt"]]
    call = request(np.zeros((2, 2, 1), np.float32), {"focus": {}})
    with Server(*local_flags(container)) as server:
        assert "models=5/6" in server.line
        for kind, path in (("startup", "live"), ("liveness", "live"), ("readiness", "ready")):
            probe = container[f"{kind}Probe"]["httpGet"]
            assert probe == {"path": f"/v2/health/{path}", "port": "metrics"}
            NO_PROXY.open(f"http://{server.metrics_address}{probe['path']}").close()
        client = server.connect(credentials=grpc.ssl_channel_credentials(*pems))
        assert client.call(call, metadata=[("authorization", "Bearer open-sesame")]).output.data
        assert refusal(client.call, call).code() == grpc.StatusCode.UNAUTHENTICATED
        stranger = server.connect(credentials=grpc.ssl_channel_credentials(pems[0]))
        assert refusal(stranger.call, call).code() == grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image": LEAST["image"]}, "models.volume"),
        ({"models": LEAST["models"]}, "image.repository"),
        (LEAST | {"backend": "auto"}, "backend"),
        (LEAST | {"flags": {"backend": "auto"}}, "flags.backend"),
        (LEAST | {"tls": {"clientAuth": True}}, "tls.secretName"),
        (LEAST | {"tokenSecret": "misspelt"}, "tokenSecret"),
    ],
)
def test_wrong_values_are_named(render, values, named):
    assert named in render(values, fails=True)
