"""Sends a server mixed requests whose shapes keep changing, checks each reply and watches memory.

Exits with 1 after a wrong reply, or if memory grew. `./dev soak --help` lists the options.
"""

import argparse
import collections
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from pathlib import Path

import cases
import grpc
import models
import numpy as np
import streams
from harness import INFERENCE, MESSAGES, PATIENCE_SECONDS, Client, InferResponse, Server, pb

MIB = 1 << 20
LIVE_CASES = 48  # Of each client.
ROUND = 128  # Requests, of which most go on two streams: a unary call costs several times more.
UNARY_CALLS = 8
# From the run's second quarter, by when the caches are full, to its last.
ALLOWED_GROWTH = 0.05
# Each for operations, then for models.
UNARY = [
    ("/convlane.v1.Operations/Run", pb.RunResponse),
    (f"{INFERENCE}/ModelInfer", InferResponse),
]
STREAMING = [
    ("/convlane.v1.Operations/RunStream", pb.RunStreamResponse),
    (f"{INFERENCE}/ModelStreamInfer", MESSAGES["inference.ModelStreamInferResponse"]),
]
CODES = {code.value[0]: code for code in grpc.StatusCode}


class Sender:
    """One client. Each case is sent `repeats` times on average, and then gives way to a new one."""

    def __init__(self, address, seed, makers, repeats):
        self._address = address
        self._rng = np.random.default_rng(seed)
        self._makers = makers
        self._repeats = repeats
        self.counts = collections.Counter()
        self._connect()
        self._cases = [self._new_case() for _ in range(len(makers) * 2)]

    def _connect(self):
        self._client = Client(self._address)
        self._streams = streams.Connection(self._address)
        self._unary = [
            self._client.channel.unary_unary(path, None, reply.FromString) for path, reply in UNARY
        ]

    def _new_case(self):
        self.counts["(distinct requests)"] += 1
        return self._makers[self._rng.integers(len(self._makers))](self._rng, self._client)

    def _judge(self, case, code, text, response):
        self.counts[case.kind] += 1
        try:
            if code == grpc.StatusCode.OK:
                assert case.check, "it was not refused"
                case.check(response)
            else:
                assert code == case.refusal, f"{code.name}: {text}"
        except AssertionError as error:
            raise AssertionError(f"wrong reply to '{case.kind}': {error}") from None

    def _call(self, case, timeout=PATIENCE_SECONDS):
        try:
            response = self._unary[case.for_model](case.data, timeout)
        except grpc.RpcError as error:
            if timeout < PATIENCE_SECONDS and error.code() != case.refusal:
                self.counts["(expired calls)"] += 1
            else:
                self._judge(case, error.code(), error.details(), None)
        else:
            self._judge(case, grpc.StatusCode.OK, "", response)

    def _send_stream(self, sent, read):
        if not sent:
            return
        path, reply_type = STREAMING[sent[0].for_model]
        replies = self._streams.replies(path, [case.data for case in sent])
        for case in sent[:read]:
            reply = reply_type.FromString(next(replies))
            response = reply.infer_response if case.for_model else reply.response
            code = response.parameters["status_code"].int64_param if case.for_model else reply.code
            self._judge(case, CODES[code], reply.error_message, response)
        if read < len(sent):
            self.counts["(cancelled streams)"] += 1
            replies.close()
        else:
            assert next(replies, None) is None, "a reply too many"

    def send_some(self):
        """Returns how many replies it checked."""
        rng, before = self._rng, self.checked()
        for _ in range(rng.binomial(ROUND, 1 / self._repeats)):
            self._cases = [*self._cases[1 - LIVE_CASES :], self._new_case()]
        chosen = [self._cases[i] for i in rng.integers(len(self._cases), size=ROUND)]
        self._call(chosen.pop(), timeout=rng.uniform(0, 0.002))
        for _ in range(UNARY_CALLS):
            self._call(chosen.pop())
        for for_model in (False, True):
            sent = [case for case in chosen if case.for_model == for_model]
            self._send_stream(
                sent, len(sent) if rng.random() < 0.9 else 1 + rng.integers(ROUND // 4)
            )
        if rng.random() < 0.1:
            self.counts["(new connections)"] += 1
            self._client.channel.close()
            self._streams.close()
            self._connect()
        return self.checked() - before

    def checked(self):
        return sum(count for kind, count in self.counts.items() if not kind.startswith("("))


def share(*values):
    global checked, stop
    checked, stop = values


def send(address, seed, is_camera):
    # A camera's frame takes far longer to make than to send.
    sender = Sender(address, seed, *((cases.CAMERAS, 64) if is_camera else (cases.SMALL, 24)))
    while not stop.is_set():
        count = sender.send_some()
        with checked.get_lock():
            checked.value += count
    return sender.counts


def soak(options, server, folder):
    """Returns the counts by kind, and samples of (progress, host bytes, GPU bytes)."""
    spawn = multiprocessing.get_context("spawn")
    shared = checked, stop = spawn.Value("q"), spawn.Event()
    roles = [False] * options.clients + [True] * options.cameras
    control, samples, start = server.connect(), [], time.monotonic()
    with ProcessPoolExecutor(len(roles), spawn, share, shared) as pool:
        senders = [
            pool.submit(send, server.address, [options.seed, i], role)
            for i, role in enumerate(roles)
        ]
        try:
            while not wait(senders, 0.25, FIRST_EXCEPTION).done:
                elapsed = time.monotonic() - start
                progress = (
                    elapsed / options.seconds
                    if options.seconds
                    else checked.value / options.requests
                )
                if progress >= 1:
                    break
                gpu_bytes = server.metric("convlane_gpu_memory_used_bytes")
                if samples and int(progress * 10) > int(samples[-1][0] * 10):
                    print(f"{checked.value} replies, {server.memory() // MIB} MiB", flush=True)
                samples.append((progress, server.memory(), gpu_bytes))
                if len(samples) % 2 == 0:
                    models.write_edition(folder, len(samples) // 2 + 1)
                action = "Unload" if len(samples) % 4 == 0 else "Load"
                control.ask(f"RepositoryModel{action}", model_name="guest")
        finally:
            stop.set()
        counts = sum((sender.result() for sender in senders), collections.Counter())
    counts["(reloads)"] = int(control.ask("ModelMetadata", name="edition").versions[0]) - 1
    print(f"{checked.value} replies checked in {time.monotonic() - start:.0f} s, all right")
    return counts, samples


def is_flat(name, samples):
    def median(begin, end):
        return statistics.median([size for at, size in samples if begin <= at < end] or [np.nan])

    tenths = " ".join(f"{median(i / 10, (i + 1) / 10) / MIB:.0f}" for i in range(10))
    growth = median(0.75, 1) / median(0.25, 0.5) - 1
    print(f"{name} memory by tenths, MiB: {tenths}; second quarter to last: {growth:+.1%}")
    return growth <= ALLOWED_GROWTH


def parse_options(arguments=None):
    parser = argparse.ArgumentParser("./dev soak", description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=1_000_000, help="replies to check")
    parser.add_argument("--seconds", type=float, help="run this long instead")
    parser.add_argument("--clients", type=int, default=2, help="processes that send small inputs")
    parser.add_argument(
        "--cameras",
        type=int,
        default=0,
        help="processes that send frames up to 1080p, to YOLOX-Nano too; needs $CONVLANE_SHARED",
    )
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--plan-cache", default="64MiB", help="small enough to fill early")
    parser.add_argument("--program", default="convlane-server")
    parser.add_argument("--seed", type=int, default=1)
    return parser.parse_args(arguments)


def run(options):
    with tempfile.TemporaryDirectory() as folder:
        models.write_all(Path(folder), with_detector=options.cameras > 0)
        flags = ["--backend", options.backend, "--plan-cache", options.plan_cache]
        flags += ["--models", folder, "--model-control", "--reload-interval=0.1"]
        with Server(*flags, name=options.program) as server:
            print(server.line, end="")
            counts, samples = soak(options, server, Path(folder))
            batches = server.metric("convlane_batch_size_count")
            counts["(batches of several images)"] = int(
                batches - server.metric("convlane_batch_size_bucket", le="1")
            )
    for kind, count in sorted(counts.items()):
        print(f"{count:10} {kind}")
    return samples


def main():
    samples = run(parse_options())
    flat = is_flat("host", [(at, host) for at, host, _ in samples])
    if samples[-1][2] > 0:
        flat &= is_flat("GPU", [(at, gpu) for at, _, gpu in samples])
    sys.exit(0 if flat else "memory grew")


if __name__ == "__main__":
    main()
