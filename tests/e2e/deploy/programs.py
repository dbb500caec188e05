"""Runs other people's programs, on loopback and away from the user's own settings."""

import os
import socket
import subprocess
from contextlib import contextmanager

from harness import PATIENCE_SECONDS, ROOT, program, wait_until

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "chart"


def free_addresses(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    for each in sockets:
        each.close()
    return addresses


def port_of(address):
    return int(address.rpartition(":")[2])


def bare_environment(home, **variables):
    """With no proxy, no KUBECONFIG and no CONVLANE_ variable."""
    return {"PATH": os.environ["PATH"], "HOME": str(home)} | variables


def run(*words, fails=False, **options):
    """Returns the standard output, or the error of a command that must fail."""
    done = subprocess.run(
        [*map(str, words)], capture_output=True, text=True, timeout=5 * PATIENCE_SECONDS, **options
    )
    assert (done.returncode != 0) == fails, done.stdout + done.stderr
    return done.stderr if fails else done.stdout


@contextmanager
def daemon(name, *flags, folder, ready, **variables):
    """Runs a program for the `with` block, which starts once `ready()` is true."""
    log = folder / f"{name}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [program(name), *map(str, flags)],
            cwd=folder,
            env=bare_environment(folder, **variables),
            stdout=output,
            stderr=output,
        )
    try:
        wait_until(lambda: process.poll() is not None or ready())
        assert process.poll() is None, log.read_text()
        yield
    finally:
        process.kill()
        process.wait()


def listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port_of(address))) == 0
