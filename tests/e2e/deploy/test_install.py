"""The archive and the installed libraries, used from outside the checkout."""

import re
import shutil

import pytest
from harness import ROOT, Server
from PIL import Image
from programs import run

BUILD = ROOT / "build"
GLIBC = re.compile(r"lib(c|m|mvec|dl|rt|pthread|resolv)\.")


def test_the_archive_needs_nothing_from_the_environment(tmp_path, models, monkeypatch):
    run("tar", "--extract", f"--file={BUILD / 'convlane-default.tar.zst'}", cwd=tmp_path)
    programs = sorted((tmp_path / "bin").iterdir())
    assert [path.name for path in programs] == ["convlane", "convlane-server"]
    assert "Apache License" in (tmp_path / "licences/libgrpc/LICENSE").read_text()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:/usr/bin:/bin")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", *programs)):
        assert path.startswith(str(tmp_path)) or GLIBC.match(name)

    Image.new("RGB", (64, 48), "blue").save(tmp_path / "frame.jpg")
    with Server("--models", models) as server:
        infer = ["convlane", "infer", "colours", "frame.jpg", "--json", "--top=1", "-o", "out.png"]
        assert '"blue"' in run(*infer, f"--server={server.address}", cwd=tmp_path)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place, and moved to another."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "second")


def configure(source, prefix):
    run("cmake", "-GNinja", "-S", source, "-B", source / "build", f"-Dconvlane_ROOT={prefix}")


def test_an_application_calls_the_client_and_the_kernels(tmp_path, prefix, models, monkeypatch):
    source = shutil.copytree(ROOT / "examples/cmake", tmp_path / "application")
    configure(source, prefix)
    run("cmake", "--build", source / "build")

    monkeypatch.setenv("PATH", str(prefix / "bin"))
    with Server("--models", models) as server:
        assert run(source / "build/remote", server.address, "colours").startswith("red 0.96")
    # The pool spreads 256 over four of 32 x 32 pixels, and the network takes each channel's mean.
    assert run(source / "build/in-process", models / "colours.onnx").split() == ["1", "0", "0"]


def test_the_client_alone_needs_neither_cuda_nor_onednn(tmp_path, prefix):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.29)\n"
        "project(client_only LANGUAGES C CXX)\n"
        "find_package(convlane REQUIRED COMPONENTS client)\n"
    )
    configure(tmp_path, prefix)
    cache = (tmp_path / "build/CMakeCache.txt").read_text()
    assert "gRPC_DIR" in cache and "dnnl_DIR" not in cache and "CUDA_CUDART" not in cache
