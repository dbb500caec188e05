"""Writes a fuzzer's first inputs to seeds/, and the networks that it loads to models/."""

import io
import itertools
import json
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

TESTS = Path(__file__).resolve().parents[1]
sys.path += [
    str(TESTS / folder) for folder in ("onnx", "e2e", "e2e/answers", "e2e/clients", "e2e/streams")
]

import footage  # noqa: E402
import known_models  # noqa: E402
import test_hub_configs  # noqa: E402
import test_onnx_batches  # noqa: E402
import test_onnx_operators  # noqa: E402
from harness import request, save_model, tensor  # noqa: E402
from picture_writers import bmp, bmp_rows, bmp_runs, tiff  # noqa: E402
from small_models import model, noise  # noqa: E402
from test_onnx_random import RandomGraph  # noqa: E402
from tritonclient.grpc.service_pb2 import ModelInferRequest  # noqa: E402

MODELS = Path("models")
PIXELS = np.random.default_rng(1).integers(0, 256, (18, 21, 3), np.uint8)


def npy_seeds():
    types = ["f2", "f4", ">f4", "f8", "g", "u1", ">u2", "u4", "u8", "i1", ">i2", "i4", "i8", "?"]
    shapes = [(), (0,), (3,), (2, 1, 3)]
    for index, (dtype, shape, order) in enumerate(itertools.product(types, shapes, "CF")):
        file = io.BytesIO()
        np.lib.format.write_array(file, np.ones(shape, dtype, order), (1 + index % 3, 0))
        yield file.getvalue()


def picture(mode, kind, **options):
    file = io.BytesIO()
    Image.fromarray(PIXELS).convert(mode).save(file, kind, **options)
    return file.getvalue()


def picture_seeds():
    for orientation, order in zip((3, 6), "<>", strict=True):
        exif = Image.Exif()
        exif.endian = order
        exif.update({0x010F: "maker", 0x0112: orientation})
        yield exif.tobytes().removeprefix(b"Exif\0\0")
        yield from (picture("RGB", kind, exif=exif) for kind in ("JPEG", "PNG"))
    for subsampling, optimize, restart in itertools.product((0, 1, 2), (False, True), (0, 2)):
        options = {"optimize": optimize, "restart_marker_blocks": restart}
        yield picture("RGB", "JPEG", subsampling=subsampling, quality=30 + 60 * optimize, **options)
    yield from (picture(mode, "JPEG", progressive=True) for mode in ("L", "RGB", "CMYK"))
    yield from (picture(mode, "PNG") for mode in ("1", "P", "LA", "RGBA"))
    yield picture("RGB", "JPEG", progressive=True, restart_marker_blocks=2)[:-2]
    yield picture("RGB", "JPEG")[:-2] + b"\0\0trailer"

    for mode, lossless in itertools.product(("RGB", "RGBA"), (False, True)):
        yield picture(mode, "WEBP", lossless=lossless)
    yield picture("RGB", "WEBP", exif=exif)
    yield picture("RGB", "WEBP", save_all=True, append_images=[Image.fromarray(PIXELS[::-1])])

    yield from (picture(mode, "BMP") for mode in ("1", "L", "P", "RGB", "RGBA"))
    wide, indices, masks = (
        np.uint16(PIXELS) * 251,
        PIXELS[..., 0] // 64,
        np.uint32([63488, 2016, 31]),
    )
    yield bmp(bmp_rows(wide[..., 0]), 21, -18, 16, 3, masks.tobytes())
    yield bmp(bmp_rows(indices), 21, 18, 8, table=bytes(range(12)), header_bytes=12)
    for bits, compression in ((8, 1), (4, 2)):
        yield bmp(
            b"\0\2\0\1" + bmp_runs(indices, bits), 21, 19, bits, compression, bytes(range(16))
        )

    yield from (picture(mode, "TIFF") for mode in ("1", "LA", "P", "RGBA", "CMYK", "YCbCr", "LAB"))
    for compression in ("tiff_lzw", "packbits", "jpeg", "zstd"):
        yield picture("RGB", "TIFF", compression=compression)
    yield picture("1", "TIFF", compression="group4")
    yield picture("L", "TIFF", big_tiff=True)
    for order, tile, planar in itertools.product("<>", (None, (16, 16)), (False, True)):
        yield tiff(wide, order, tile=tile, planar=planar, deflate=planar, tags={274: 6})
    yield tiff(wide[..., 0] >> 4, bits=12, tags={262: 0})


def with_typed_lists(proto):
    """The mutator changes numbers in typed fields, but only bytes in raw data."""
    for each in proto.graph.initializer:
        array = onnx.numpy_helper.to_array(each)
        if array.size <= 8:
            each.CopyFrom(onnx.helper.make_tensor(each.name, each.data_type, array.shape, array))
    return proto.SerializeToString()


def onnx_seeds():
    protos = [*test_onnx_operators.CASES.values(), *test_onnx_batches.BATCHABLE.values()]
    protos += [RandomGraph(seed).model for seed in range(20)]
    for kind, shape in itertools.product(
        ("float", "float16", "uint8", "int8", "int32", "int64", "bool"),
        ("[1,2,4,4]", "[n,2,h,w]", "[2,3]", "[4]"),
    ):
        protos.append(model(f"{kind}{shape} x", "y = Identity (x)", output=kind))
    for equation in ("ij,jk", "...ij,...jk->...ik", "ab,ab->b", "ij,kl->"):
        protos.append(model("float[2,2] x", f'y = Einsum <equation="{equation}"> (x, x)'))
    yield from map(with_typed_lists, protos)

    external = model("float[1,4] x", "y = Add (x, w)", {"w": (4,)})
    (MODELS / "weights").write_bytes(noise(8).tobytes())
    onnx.external_data_helper.set_external_data(external.graph.initializer[0], "weights", 4, 16)
    external.graph.initializer[0].ClearField("raw_data")
    yield external.SerializeToString()


def operations_requests():
    weights = tensor(noise(4, 2, 3, 3))
    operations = [
        {"convolve": {"weights": weights, "bias": tensor(noise(4)), "pads": [1], "strides": [2]}},
        {
            "convolve": {
                "weights": weights,
                "dilations": [1, 2],
                "activation": {"kind": 2, "max": 6},
            }
        },
        {"convolve": {"weights": tensor(noise(3, 3, 1, 2)), "groups": 2, "weight_layout": 1}},
        {"filter": {"taps": tensor(noise(3, 5)), "border": 2}},
        {"focus": {}},
        {"upsample_nearest": {"scales": [2, 3]}},
        {"max_pool": {"kernel": [3]}},
        {"min_pool": {"kernel": [2, 3], "strides": [2], "auto_pad": 1}},
    ]
    for operation, dtype in itertools.product(operations, ("f4", "f2", "u1", "u2")):
        yield request(PIXELS[:6, :8, :2].astype(dtype), operation, id="frame")
    yield request(noise(2, 2, 6, 8), *operations[2:], layout=1, describe_steps=True)
    for axes in (1, 3, 4):
        yield request(
            noise(*[3] * axes, 2), {"convolve": {"weights": tensor(noise(*[2] * (axes + 2)))}}
        )
    padded = tensor(PIXELS[:4, :4])
    padded.shape[1], padded.row_stride_bytes = 2, 12
    yield request(padded, {"focus": {}})


def infer_requests():
    def infer(name, inputs, *raw, **fields):
        return ModelInferRequest(model_name=name, inputs=inputs, raw_input_contents=raw, **fields)

    parameters = {
        "timing": {"bool_param": True},
        "backend": {"string_param": "cpu"},
        "timeout": {"uint64_param": 10**9},
    }
    frame = {"name": "frame", "datatype": "UINT8", "shape": [6, 8, 3]}
    file = {"name": "frame", "datatype": "BYTES", "shape": [1]}
    own = {
        "colours": {"top_k": {"int64_param": 2}},
        "boxes": {
            "score_threshold": {"double_param": 0.1},
            "classes": {"string_param": '[0, "blue"]'},
        },
    }
    for name in ("colours", "boxes", "regions", "negative"):
        given = parameters | own.get(name, {})
        yield infer(name, [frame], PIXELS[:6, :8].tobytes(), parameters=given)
        yield infer(name, [frame | {"shape": [2, 1, 1, 3], "contents": {"uint_contents": [9] * 6}}])
        png = picture("P", "PNG")
        yield infer(name, [file], len(png).to_bytes(4, "little") + png, model_version="1")
        yield infer(name, [file | {"contents": {"bytes_contents": [picture("RGB", "JPEG")]}}])

    def shared(size, offset):
        return {
            "shared_memory_region": {"string_param": "region"},
            "shared_memory_byte_size": {"int64_param": size},
            "shared_memory_offset": {"uint64_param": offset},
        }

    for side in (2, 600):  # The larger is read in place.
        size = side * side * 3
        pixels = frame | {"shape": [side, side, 3], "parameters": shared(size, (1 << 21) - size)}
        yield infer("colours", [pixels], outputs=[{"name": "labels", "parameters": shared(64, 1)}])
    pair = [{"name": name, "datatype": "FP32", "shape": [2, 4]} for name in "ab"]
    best = {"name": "product", "parameters": {"classification": {"int64_param": 2}}}
    yield infer("pair", pair, bytes(32), bytes(32), outputs=[best])
    yield infer("pair", [each | {"contents": {"fp32_contents": [1] * 8}} for each in pair])
    yield infer("negative", [{"name": "x", "datatype": "FP32", "shape": [1, 3, 2, 2]}], bytes(48))


def request_seeds():
    known_models.write_all(MODELS)
    for api, messages in enumerate((operations_requests(), infer_requests())):
        for index, message in enumerate(messages):
            yield bytes([(2 * index + api) * 7 % 256]) + message.SerializeToString()


def http_seeds():
    known_models.write_all(MODELS)
    file = io.BytesIO()
    Image.new("RGB", (4, 3), "red").save(file, "PNG")
    png = file.getvalue()

    def post(path, body, *headers):
        lines = [f"POST {path} HTTP/1.1", "Content-Length: $BODY", *headers, "", ""]
        return "\r\n".join(lines).encode() + body

    def infer(name, request, binary=b""):
        header = ["Inference-Header-Content-Length: $JSON"] if binary else []
        return post(f"/v2/models/{name}/infer", json.dumps(request).encode() + binary, *header)

    a = {"name": "a", "datatype": "FP32", "shape": [1, 4], "data": [[1, 2.5, -3, 4e9]]}
    b = {"name": "b", "datatype": "FP32", "shape": [1, 4], "parameters": {"binary_data_size": 16}}
    best = {"name": "product", "parameters": {"classification": 2, "binary_data": True}}
    frame = {"name": "frame", "datatype": "UINT8", "shape": [1, 2, 3], "data": [0, 9, 255] * 2}
    text = {"name": "frame", "datatype": "BYTES", "shape": [1], "data": ["BM"]}
    part = b'--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'
    form = part % (b"image", png) + part % (b"min_confidence", b"0.5") + b"--b--\r\n"
    chunks = b"Transfer-Encoding: chunked\r\n\r\n%x;a=b\r\n%s\r\n0\r\nA: b\r\n\r\n" % (
        len(png),
        png,
    )
    place = {"shared_memory_region": "region", "shared_memory_byte_size": 16}
    shared = {"parameters": place | {"shared_memory_offset": (1 << 21) - 16}}
    regions = "/v2/systemsharedmemory"
    requests = [
        infer("pair", {"inputs": [a, b | shared], "outputs": [best | {"parameters": place}]}),
        # The fuzzer starts this body, with the key.
        post(f"{regions}/region/other/register", b'"offset": 4096, "byte_size": 100}'),
        post(f"{regions}/region/region/unregister", b""),
        f"GET {regions}/status HTTP/1.1\r\n\r\n".encode(),
        infer("pair", {"id": "7", "inputs": [a, b], "outputs": [best]}, bytes(16)),
        infer("boxes", {"inputs": [frame], "parameters": {"classes": [0], "timing": True}}),
        infer(
            "regions/versions/1", {"inputs": [frame], "parameters": {"binary_data_output": True}}
        ),
        infer("negative", {"inputs": [text]}),
        post(
            "/v1/models/colours?top_k=1&timing=true",
            png,
            "Host: [::1]:80",
            "Origin: http://[::1]:80",
        ),
        post("/v1/vision/detection", form, "Content-Type: multipart/form-data; boundary=b"),
        post("/v1/vision/custom/list", b""),
        post("/v2/repository/index", b'{"ready": true}'),
        post("/v2/repository/models/pair/load", b'{"parameters": {"config": "{}"}}'),
        b"POST /v1/models/regions HTTP/1.1\r\n" + chunks,
        *(
            b"GET /v2/models/%%70air/%s HTTP/1.0\r\n\r\n" % last
            for last in (b"config", b"stats", b"")
        ),
    ]
    for index, message in enumerate(requests):
        yield bytes([index * 37 % 256]) + message


def settings_seeds():
    known_models.write_all(MODELS)
    triton = b"""max_batch_size: 4 input { name: "x" data_type: TYPE_FP32 dims: [3, 32, 32] }
        output { name: "means" dims: 3 reshape { shape: 3 } label_filename: "labels.txt" }
        dynamic_batching { max_queue_delay_microseconds: 1 } version_policy { latest {} }"""
    others = [
        triton,
        b'preset: "yolox"',
        b'\xef\xbb\xbflabel_filename: "labels.txt"\r\nclassify {}',
    ]
    for path in sorted(MODELS.glob("*.pbtxt")):
        for settings in (path.read_bytes(), *others):
            yield b"\0".join([path.stem.encode(), settings, b"red\r\ngreen\r\nblue\r\n\r\n"])

    hub = test_hub_configs
    save_model(MODELS / "means.onnx", hub.MEANS)
    save_model(MODELS / "detr.onnx", hub.DETR)
    detector = hub.CLASSIFIER | {"architectures": ["DetrForObjectDetection"], "model_type": "detr"}
    exports = [("means", hub.TIMM, None)]
    for name, (fields, *_) in hub.PROCESSORS.items():
        processor = {"image_processor_type": name, **fields}
        exports += [("means", hub.CLASSIFIER, processor), ("detr", detector, processor)]
    for network, *files in exports:
        texts = [json.dumps(fields) if fields else "" for fields in files]
        texts[0] += " " * ((len(network) + len("".join(texts))) % 2)  # A folder of its own.
        yield "\0".join([network, "", "", *texts]).encode()


def video_seeds():
    for number, codec in enumerate(["h264", "h265"]):
        for pixels in ["yuv420p", "yuv444p", "yuv420p10le", "gray"]:
            for tuning in ["keyint=4", "keyint=4:open-gop=1", "bframes=0:intra-refresh=1"]:
                packets = footage.encode(codec, 7, (70, 66), f"crf=45:{tuning}", pixels)
                yield bytes([number]) + b"PACKET".join(packet.data for packet in packets)


if __name__ == "__main__":
    for folder in (MODELS, Path("seeds")):
        folder.mkdir(exist_ok=True)
    for number, seed in enumerate(globals()[f"{sys.argv[1]}_seeds"]()):
        Path("seeds", str(number)).write_bytes(seed)
