"""Drives a server with KServe's client, whose stubs cannot share a process with tritonclient's."""

import asyncio
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferInput, InferRequest


async def main(address):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)
    raw = InferInput("x", list(x.shape), "FP32")
    raw.set_data_from_numpy(x)
    typed = InferInput("x", list(x.shape), "FP32", data=x.ravel().tolist())
    frame = InferInput("frame", [2, 2, 3], "UINT8", data=[10, 250, 30] * 4)

    async with InferenceGRPCClient(address) as client:
        assert await client.is_server_live()
        assert await client.is_server_ready()
        assert await client.is_model_ready("means")
        assert not await client.is_model_ready("absent")
        for tensor in (raw, typed):
            reply = await client.infer(InferRequest("means", [tensor], request_id="7"))
            assert reply.id == "7"
            np.testing.assert_allclose(reply.outputs[0].as_numpy(), x.mean(axis=(2, 3)))

        reply = await client.infer(InferRequest("colours", [frame], parameters={"top_k": 1}))
        assert reply.get_output_by_name("classes").as_numpy().tolist() == [1]


asyncio.run(main(sys.argv[1]))
