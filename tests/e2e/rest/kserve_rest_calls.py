"""Drives a server with KServe's REST client, which cannot share a process with tritonclient."""

import asyncio
import sys

import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig


async def main(url):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await client.is_server_live(url)
    assert await client.is_server_ready(url)
    assert await client.is_model_ready(url, "means")
    assert not await client.is_model_ready(url, "absent")
    for binary in (False, True):
        tensor = InferInput("x", list(x.shape), "FP32")
        tensor.set_data_from_numpy(x, binary_data=binary)
        request = InferRequest("means", [tensor], request_id="7")
        reply = await client.infer(url, request, model_name="means")
        assert reply.id == "7"
        np.testing.assert_allclose(reply.outputs[0].as_numpy(), x.mean(axis=(2, 3)))


asyncio.run(main(sys.argv[1]))
