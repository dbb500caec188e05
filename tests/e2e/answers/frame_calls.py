"""Sends frames with parameters, and checks models that are expected not to load."""

import io
import struct
import subprocess

import numpy as np
from harness import PATIENCE_SECONDS, infer_request, outputs_of, program
from PIL import Image


def mirror(shape="N, 3, H, W"):
    """A network that gives back its input."""
    return f"(float[{shape}] x) => (float[{shape}] y) {{ y = Identity(x) }}"


def ask(client, model, frame, **parameters):
    """`frame` is an array, or a list of frames that may differ in size. Text comes as lists."""
    if isinstance(frame, list):
        message = infer_request(model)
        message.inputs.add(name="frame", datatype="BYTES", shape=[len(frame)])
        files = map(_png, frame)
        message.raw_input_contents.append(b"".join(struct.pack("<I", len(f)) + f for f in files))
    else:
        message = infer_request(model, frame=frame)
    for key, value in parameters.items():
        message.parameters[key].string_param = str(value)
    outputs = outputs_of(client.call_model(message, PATIENCE_SECONDS))
    return {name: _texts(x) if isinstance(x, bytes) else x for name, x in outputs.items()}


def check(file):
    """Whether the model loads, and what --check says of it."""
    command = [program("convlane-server"), "--backend=cpu", "--check", file]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.returncode == 0, result.stdout + result.stderr


def assert_refused(file, words):
    loads, report = check(file)
    assert not loads
    assert words in report


def _png(frame):
    file = io.BytesIO()
    Image.fromarray(np.asarray(frame)).save(file, "PNG")
    return file.getvalue()


def _texts(data):
    texts = []
    while data:
        end = 4 + struct.unpack_from("<I", data)[0]
        texts.append(data[4:end].decode())
        data = data[end:]
    return texts
