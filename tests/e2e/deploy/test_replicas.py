"""Three servers, behind Traefik or behind one name."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import grpc
import numpy as np
import pytest
from harness import PATIENCE_SECONDS, Client, Server, program, request, wait_until
from programs import DEPLOY, daemon, free_addresses, port_of, run

FRAME = np.arange(48 * 64 * 3, dtype=np.float32).reshape(48, 64, 3)
UPSAMPLE = {"upsample_nearest": {}}


@contextmanager
def replicas(*flags):
    """Gives three servers, and a function that restarts one on its port."""
    stacks = [ExitStack() for _ in range(3)]
    with stacks[0], stacks[1], stacks[2]:
        servers = [stack.enter_context(Server(*flags)) for stack in stacks]

        def restart(i):
            stacks[i].close()
            port = f"--port={port_of(servers[i].address)}"
            servers[i] = stacks[i].enter_context(Server(*flags, port))

        yield servers, restart


@contextmanager
def steady_load(address):
    """Four clients, none of which tries a call again. Leaving the block raises any failure."""
    stop = threading.Event()
    expected = FRAME.repeat(2, axis=0).repeat(2, axis=1)

    def send():
        client = Client(address)
        deadline = time.monotonic() + 2 * PATIENCE_SECONDS
        with closing(client.channel):
            while not stop.wait(0.01) and time.monotonic() < deadline:
                assert np.array_equal(client.run(FRAME, UPSAMPLE), expected)

    with ThreadPoolExecutor(4) as pool:
        senders = [pool.submit(send) for _ in range(4)]
        try:
            yield lambda: any(sender.done() for sender in senders)
        finally:
            stop.set()
        for sender in senders:
            sender.result()


def answers(address):
    client = Client(address)
    try:
        return client.is_serving()
    except grpc.RpcError:
        return False
    finally:
        client.channel.close()


def answered(server):
    return server.metric("convlane_requests_total", status="OK")


@pytest.fixture
def balanced(tmp_path):
    """Traefik's address, the servers behind it, and the function that restarts one."""
    with replicas("--drain-delay=3") as (servers, restart):
        (address,) = free_addresses(1)
        with daemon(
            "traefik",
            f"--providers.file.filename={DEPLOY / 'traefik.yaml'}",
            f"--entrypoints.grpc.address={address}",
            "--entrypoints.grpc.transport.respondingtimeouts.readtimeout=0",
            "--global.checknewversion=false",
            "--global.sendanonymoususage=false",
            folder=tmp_path,
            ready=lambda: answers(address),
            REPLICAS=",".join(server.address for server in servers),
        ):
            yield address, servers, restart


def test_no_call_fails_while_replicas_restart_in_turn(balanced):
    address, servers, restart = balanced
    with steady_load(address) as failed:
        for i in range(3):
            wait_until(lambda: failed() or all(answered(server) >= 20 for server in servers))
            restart(i)
        wait_until(lambda: failed() or answered(servers[2]) >= 20)

    frames = [request(FRAME, UPSAMPLE)] * 3
    replies = servers[0].connect(address).stream(iter(frames), PATIENCE_SECONDS)
    assert [list(reply.response.output.shape) for reply in replies] == [[96, 128, 3]] * 3


def test_a_client_spreads_its_calls_over_the_addresses_of_a_name():
    """As with a headless Service, and while the servers keep asking it to reconnect."""
    with replicas("--max-connection-age=1") as (servers, _):
        name = "ipv4:" + ",".join(server.address for server in servers)
        load = ["load", "--op=focus", "--size=64x48", "--cameras=1", "--fps=50", "--duration=2.5"]
        run(program("convlane"), *load, "--warmup=0", "--max-loss=0", f"--server={name}")
        assert all(answered(server) > 0 for server in servers)
