"""The HTTP port, among clients that say nothing and in a process with no descriptor left."""

import contextlib
import http.client
import os
import resource
import socket
import time
from pathlib import Path

import pytest
from harness import PATIENCE_SECONDS, Server, open_socket, wait_until


def cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rsplit(")")[-1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def descriptors(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def test_a_scrape_waits_for_no_silent_connection(server):
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(open_socket(server.metrics_address)) for _ in range(24)]
        silent[0].sendall(b"GET /metr")
        assert "convlane_requests_in_flight" in server.scrape()
        for each in silent:  # None had to be waited out.
            with pytest.raises(BlockingIOError):
                each.recv(1, socket.MSG_DONTWAIT)


def test_silent_connections_take_few_descriptors():
    with Server("--backend=cpu") as server, contextlib.ExitStack() as stack:
        before = descriptors(server)
        for _ in range(500):
            stack.enter_context(open_socket(server.metrics_address))
        assert "convlane_requests_in_flight" in server.scrape()
        assert descriptors(server) <= before + 130


def test_with_no_descriptor_left_it_answers_and_does_not_spin():
    with Server("--backend=cpu") as server, contextlib.ExitStack() as stack:
        limit = descriptors(server) + 20
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (limit, limit))
        for _ in range(60):
            stack.enter_context(open_socket(server.address))
        wait_until(lambda: descriptors(server) >= limit)
        for _ in range(5):
            stack.enter_context(open_socket(server.metrics_address))
        before = cpu_seconds(server)
        time.sleep(2)
        assert cpu_seconds(server) - before < 0.2
        for _ in range(3):
            assert "convlane_requests_in_flight" in server.scrape()


def test_methods_paths_and_keeping_alive(server):
    connection = http.client.HTTPConnection(server.metrics_address, timeout=PATIENCE_SECONDS)

    def ask(method, path, **options):
        connection.request(method, path, **options)
        reply = connection.getresponse()
        return reply.status, bool(reply.read())

    assert ask("HEAD", "/metrics") == (200, False)
    first = connection.sock
    assert ask("GET", "/metrics?name=value") == (200, True)
    assert ask("GET", "/") == (404, True)
    assert ask("DELETE", "/metrics") == (405, True)
    assert connection.sock is first
    connection.close()
    with open_socket(server.metrics_address) as raw:
        raw.sendall(b"nonsense\r\n\r\n")
        assert raw.makefile("rb").readline().split()[1] == b"400"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "::1", "localhost"])
def test_both_ports_listen_on_the_same_addresses(host):
    def reached_at(address):
        port = int(address.rsplit(":")[-1])
        found = set()
        for family, ip in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            with socket.socket(family) as probe:
                if probe.connect_ex((ip, port)) == 0:
                    found.add(ip)
        return found

    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with Server("--backend=cpu", "--host", host) as server:
        assert reached_at(server.metrics_address) == reached_at(server.address) != set()
