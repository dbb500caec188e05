"""Runs Triton's perf_analyzer against a server."""

import csv
import os
import shutil
import subprocess

import pytest
from harness import PATIENCE_SECONDS

# Three short windows, however unsteady: this is about the protocol, not the speed. --request-count
# would be simpler, but it discards the replies that come before its window opens, and then waits
# for them for ever. This way too, a reply that the server loses keeps perf_analyzer from ending.
WINDOWS = "--measurement-interval 100 --stability-percentage 1000000 --max-trials 1000"


def check_perf_analyzer(server, protocol, model, folder, *flags):
    if shutil.which("perf_analyzer") is None:
        pytest.skip("perf_analyzer is not on the PATH; ./dev test installs it")
    address = server.http_address if protocol == "http" else server.address
    failures = server.metric("nv_inference_request_failure", model=model)
    load = f"-i {protocol} -u {address} -m {model} -b 2 --concurrency-range 4 {WINDOWS}"
    subprocess.run(
        ["perf_analyzer", *load.split(), *flags, "-f", folder / "report.csv"],
        check=True,
        timeout=PATIENCE_SECONDS,
        env=os.environ | {"no_proxy": "*"},
    )
    [row] = csv.DictReader((folder / "report.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    assert "Server Compute Infer" in row
    assert server.metric("nv_inference_request_failure", model=model) == failures
