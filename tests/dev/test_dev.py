"""./dev and the build on machines with other GPUs, whose programs are mocks."""

import os
import shutil
import subprocess

import pytest
from harness import ROOT, program

# Like the real solver, it refuses CUDA 13 beside an older driver, and --quiet hides why.
MICROMAMBA = """
refuse() { [[ $arguments == *--quiet* ]] || echo "$1"; exit 1; }
arguments=$*
[[ -z $SOLVER_ERROR ]] || refuse "$SOLVER_ERROR"
if [[ $CONDA_OVERRIDE_CUDA == 12.* ]] && grep -q cuda-version "${@: -1}"; then refuse __cuda; fi
mkdir -p .env/conda-meta .env/etc/conda/activate.d && echo false >.env/etc/conda/activate.d/a.sh
"""


def nvidia_smi(driver, *capabilities):
    def rows(text):
        return "; ".join(f"echo {text.format(each)}" for each in capabilities)

    return f"""case $1 in
      --query-gpu=driver_version) {rows(driver)} ;;
      --query-gpu=compute_cap,name) {rows("{}, Mock GPU")} ;;
      --query-gpu=compute_cap) {rows("{}")} ;;
    esac"""


def mock(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def dev(tmp_path):
    """Runs a copy of ./dev whose cmake only prints its arguments."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in ("dev", "environment.yml"):
        shutil.copy(ROOT / name, tmp_path)
    mock(tmp_path / "scripts/demo.sh", "")
    mock(tmp_path / "mocks/micromamba", MICROMAMBA)

    def dev(command, gpu, cmake='echo "$@"', **variables):
        mock(tmp_path / "mocks/nvidia-smi", gpu)
        mock(tmp_path / "mocks/cmake", cmake)
        env = {"PATH": f"{tmp_path}/mocks:/usr/bin:/bin", **variables}
        return subprocess.run(
            ["./dev", command], cwd=tmp_path, env=env, capture_output=True, text=True
        )

    return dev


@pytest.mark.parametrize("command, preset", [("demo", "cpu"), ("build", "default")])
@pytest.mark.parametrize(
    "gpu, cause",
    [
        (nvidia_smi("570.86.15", "8.9"), "version 570.86.15, and CUDA 13 needs 580"),
        (nvidia_smi("580.65.06", "6.1"), "Mock GPU has compute capability 6.1"),
        ("echo Driver/library version mismatch; exit 18", "version mismatch"),
    ],
    ids=["old driver", "old card", "broken driver"],
)
def test_a_gpu_of_no_use_is_explained_and_stops_nothing(dev, command, preset, gpu, cause):
    result = dev(command, gpu, CONDA_OVERRIDE_CUDA="12.8")
    assert result.returncode == 0, result.stderr
    assert "on the CPU" in result.stderr and cause in result.stderr
    assert f"--preset {preset}" in result.stdout


def test_the_demo_takes_a_gpu_that_it_can_use(dev):
    result = dev("demo", nvidia_smi("580.65.06", "6.1", "12.0"))
    assert result.returncode == 0 and "--preset cuda" in result.stdout
    assert result.stderr.startswith("Installing") and result.stderr.count("\n") == 1


def test_the_package_managers_error_is_shown(dev):
    result = dev("build", nvidia_smi("580.65.06", "8.0"), SOLVER_ERROR="No space left on device")
    assert result.returncode == 1 and "No space left on device" in result.stderr


def test_a_step_that_fails_in_silence_is_named(dev):
    result = dev("build", nvidia_smi("580.65.06", "8.0"), cmake="exit 3")
    assert result.returncode == 3 and "exit status 3 from: cmake" in result.stderr


@pytest.mark.parametrize(
    "gpu, added",
    [
        (nvidia_smi("580", "8.0"), ";80-real"),
        (nvidia_smi("580", "8.9", "8.9", "12.0"), ";89-real;120-real"),
        (nvidia_smi("580", "6.1", "7.5", "9.0"), ""),
        (nvidia_smi("900", "99.0"), ";121-virtual"),
        ("echo NVML library version: 580.6; exit 18", ""),
    ],
    ids=["A100", "several", "nothing new", "newer than nvcc", "broken driver"],
)
def test_the_build_has_code_for_the_gpus_that_are_present(tmp_path, gpu, added):
    mock(tmp_path / "nvidia-smi", gpu)
    settings = [
        f"-DCMAKE_CUDA_COMPILER={program('nvcc')}",
        "-DCMAKE_CUDA_ARCHITECTURES=75;90a-real",
    ]
    output = subprocess.check_output(
        ["cmake", *settings, "-P", ROOT / "cmake/local_gpus.cmake"],
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        text=True,
    )
    assert output == f"-- CUDA architectures: 75;90a-real{added}\n"
