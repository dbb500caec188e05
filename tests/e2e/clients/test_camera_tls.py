"""Which certificates of an rtsps:// camera the two clients take."""

import json
import subprocess

import pytest
from certificates import Identity
from clips import PASSWORD, Camera, write_clip
from harness import program


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tls")


@pytest.fixture(scope="module")
def own(folder):
    return Identity(folder, "camera")


@pytest.fixture(scope="module")
def camera(folder, own):
    with Camera(write_clip(folder / "clip.mp4"), own) as running:
        yield running


@pytest.fixture(params=["command", "python"])
def outcome(request, convlane, address):
    """Gives "answered", or the error's text with the command's spelling of the options."""

    def by_command(url, camera_ca=None, camera_insecure=False):
        words = [program("convlane"), "infer", "boxes", url, "--json", "-s", address]
        if camera_ca:
            words += ["--camera-ca", camera_ca]
        if camera_insecure:
            words.append("--camera-insecure")
        with subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as run:
            answered = any("result" in json.loads(line) for line in run.stdout)
            run.kill()
            return "answered" if answered else run.stderr.read()

    def by_python(url, **trust):
        with convlane.Client(address) as client:
            try:
                next(client.watch("boxes", url, **trust))
            except (convlane.Error, ValueError, OSError) as error:
                assert error.__context__ is None
                return str(error).replace("camera_", "--camera-")
        return "answered"

    return by_command if request.param == "command" else by_python


def test_a_certificate_must_be_trusted(outcome, camera, own, tmp_path):
    assert outcome(camera.tls_url, camera_ca=own.certificate) == "answered"
    for trust in [{}, {"camera_ca": Identity(tmp_path, "camera").certificate}]:
        refusal = outcome(camera.tls_url, **trust)
        assert "not trusted" in refusal and "--camera-ca" in refusal and PASSWORD not in refusal


def test_a_certificate_for_another_host_needs_the_check_turned_off(outcome, camera, own):
    url = camera.tls_url.replace("127.0.0.1", "localhost")
    assert "does not name this address" in outcome(url, camera_ca=own.certificate)
    assert outcome(url, camera_insecure=True) == "answered"


def test_mistakes(outcome, camera, own):
    assert "for an rtsps:// URL" in outcome(camera.url, camera_ca=own.certificate)
    assert "for an rtsps:// URL" in outcome(camera.url, camera_insecure=True)
    assert "missing.pem" in outcome(camera.tls_url, camera_ca="missing.pem")
    assert "excludes" in outcome(camera.tls_url, camera_ca=own.certificate, camera_insecure=True)
    assert "Unauthorized" in outcome(
        camera.tls_url.replace(PASSWORD, "wrong"), camera_ca=own.certificate
    )
