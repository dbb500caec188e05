"""Calls an identity model through tritonclient, in the ways that `convlane load` has not."""

import contextlib
import os
from collections.abc import Callable, Iterator

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import shared_memory

Call = Callable[[], object]


@contextlib.contextmanager
def identity_call(protocol: str, address: str, x: np.ndarray, shared: bool) -> Iterator[Call]:
    """A call that has been checked. With `shared`, both tensors lie in shared memory."""
    api = tritonclient.http if protocol == "HTTP" else tritonclient.grpc
    given, wanted = api.InferInput("x", list(x.shape), "UINT8"), api.InferRequestedOutput("y")
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(api.InferenceServerClient(address))

        def call() -> object:
            return client.infer("identity", [given], outputs=[wanted])

        if shared:
            key = f"/convlane-measure-{os.getpid()}"
            region = shared_memory.create_shared_memory_region("both", key, 2 * x.size)
            stack.callback(shared_memory.destroy_shared_memory_region, region)
            shared_memory.set_shared_memory_region(region, [x])
            client.register_system_shared_memory("both", key, 2 * x.size)
            stack.callback(client.unregister_system_shared_memory, "both")
            given.set_shared_memory("both", x.size)
            wanted.set_shared_memory("both", x.size, x.size)
            call()
            y = shared_memory.get_contents_as_numpy(region, x.dtype, x.shape, x.size).copy()
        else:
            given.set_data_from_numpy(x)
            y = client.infer("identity", [given], outputs=[wanted]).as_numpy("y")
        np.testing.assert_array_equal(y, x)
        yield call
