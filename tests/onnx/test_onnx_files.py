"""Files that are unsupported, damaged, or spread over several."""

import numpy as np
import onnx
import pytest
from backend_cases import assert_pass, run, write_data
from small_models import model, noise, save

X = "float[1,2,4,4] x"


def problem(folder, verdict):
    (outcome,) = run([folder])
    assert outcome.verdict == verdict, outcome.details
    return outcome.details


def test_everything_unsupported_is_reported_at_once(tmp_path):
    nodes = """
        [first] a = Atan (x)
        [second] b = Atan (a)
        [odd] c = Relu <alpha=1.0> (b)
        [blocks] d = DepthToSpace <mode="RCD", blocksize=1.0> (c)
        [pool] e, i = MaxPool <kernel_shape=[2,2]> (d)
        [fused] y = com.microsoft.nchwc.Conv (e, i)
    """
    save(model(X, nodes), tmp_path)
    assert problem(tmp_path, "REFUSED").split(" | ") == [
        'DepthToSpace: attribute blocksize is of kind float; it must be int (node "blocks")',
        'DepthToSpace: mode "RCD" is not supported, only DCR, CRD (node "blocks")',
        'MaxPool: output 1 is not supported (node "pool")',
        'Relu: attribute "alpha" is not supported (node "odd")',
        'operator "Atan" is not supported; express it by supported operators, or cut the model'
        ' before it with onnx.utils.extract_model (nodes "first", "second")',
        'operator "com.microsoft.nchwc.Conv" is not supported; use the model as it was before ONNX'
        ' Runtime optimised it, or save it at the extended level or below (node "fused")',
    ]


@pytest.mark.parametrize(
    ("proto", "message"),
    [
        (model(X, "y = Relu (x)", opset=99), "the opset is 99"),
        (model("double[2] x", "y = Cast <to=1> (x)"), 'input "x": the type DOUBLE'),
        (model("float[] x", "y = Relu (x)"), "number of axes is not stated"),
        (model(X, "y = Add (x, w)", {"w": np.ones(1, np.uint32)}), 'initializer "w": the type'),
        (model(X, "y = Cast <to=12> (x)"), "UINT32 is not supported; export the model with INT32"),
        (model(X, "y = TRT.EfficientNMS_TRT (x, x)"), "export the detector without its NMS"),
        (model(X, "y = Unique (x)"), "Where or TopK in its place"),
        (model(X, "y = com.microsoft.MatMulNBits (x, x)"), "before it was quantised"),
        (model(X, "y = mine.Thing (x)"), "standard operators in place of custom ones"),
        (model(X, "y = Celu <alpha=-1.0> (x)"), "alpha above 0"),
        (model(X, "y = Conv (x)"), "input 1 is missing"),
        (model("int32[2,2] x", "y = MatMul (x, x)"), "the type INT32"),
        (
            model("int32[1,1,2,2] x", 'y = Resize <mode="linear"> (x, , , s)', {"s": [1, 1, 4, 4]}),
            "only in the nearest mode",
        ),
    ],
)
def test_refusals(tmp_path, proto, message):
    save(proto, tmp_path)
    assert message in problem(tmp_path, "REFUSED")


@pytest.mark.parametrize(
    ("nodes", "weights", "message"),
    [
        ("y = Add (x, z)", {}, 'the value "z" must be defined'),
        ("a = Add (x, y) y = Relu (a)", {}, "cycle"),
        ("y = Relu (x) y = Neg (x)", {}, "defined twice"),
        ("y = Conv (x, w)", {"w": (2, 3, 1, 1)}, 'Conv (node "y"): the input has 2 channels'),
        ("y = Conv <strides=[1]> (x, w)", {"w": (2, 2, 1, 1)}, "strides has 1 values"),
        ("y = ConvTranspose <strides=[0,1]> (x, w)", {"w": (2, 2, 1, 1)}, "out of range"),
        ("y = Add (x, w)", {"w": (3,)}, "do not broadcast"),
        ("y = Reshape (x, s)", {"s": [5, -1]}, "cannot become [5, -1]"),
        ("y = Gather (x, i)", {"i": [1]}, "an index is 1"),
        ("y = Transpose <perm=[0,0,1,2]> (x)", {}, "named twice"),
        ("y = Softmax <axis=4> (x)", {}, "axis is 4"),
        ("y, z = Split <axis=2> (x, s)", {"s": [1, 2]}, "do not split 4"),
        ("y = Tile (x, r)", {"r": [1, 1, 2**62, 1]}, "more than 2147483647 elements"),
        ("y = Resize (x, , s)", {"s": [1, 1, 1e12, 1]}, "the limit is"),
        ("y = Resize (x, , s)", {"s": [1, 1, np.nan, 1]}, "the limit is"),
        ("y = Range (a, b, c)", {"a": [0], "b": [2**60], "c": [1]}, "the limit is"),
    ],
)
def test_wrong_graphs(tmp_path, nodes, weights, message):
    save(model(X, nodes, weights), tmp_path)
    assert message in problem(tmp_path, "INVALID")


def test_names_stay_text(tmp_path):
    proto = model(X, "y = Atan (x)")
    proto.graph.node[0].name = "a\n\x1b[31m"
    save(proto, tmp_path)
    assert r'"a\n\x1b[31m"' in problem(tmp_path, "REFUSED")


@pytest.fixture
def adder(tmp_path):
    """A model with one weight, and a folder with its test data but not yet the model."""
    x, w = noise(1, 2, 4, 4), noise(4, 4)
    write_data(tmp_path / "model", [x], [x + w])
    return model(X, "y = Add (x, w)", {"w": w}), tmp_path / "model"


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "the file is empty"),
        (b"<!DOCTYPE html><html>", 'begins "<!DOCTYPE'),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_other_kinds_of_file(tmp_path, contents, message):
    (tmp_path / "model.onnx").write_bytes(contents)
    assert message in problem(tmp_path, "INVALID")


def test_a_file_cut_anywhere_is_refused(adder):
    proto, folder = adder
    whole = proto.SerializeToString()
    cuts = [folder / str(size) for size in range(len(whole))]
    for size, cut in enumerate(cuts):
        cut.mkdir()
        (cut / "model.onnx").write_bytes(whole[:size])
    assert all(outcome.details.startswith("the file is") for outcome in run(cuts))


def test_weights_must_fill_their_shape(adder):
    proto, folder = adder
    weight = proto.graph.initializer[0]
    weight.raw_data = weight.raw_data[:-4]
    save(proto, folder)
    assert 'initializer "w": the data has 60 bytes' in problem(folder, "INVALID")
    weight.ClearField("raw_data")
    weight.float_data.extend([1, 2])
    save(proto, folder)
    assert "there are 2 values" in problem(folder, "INVALID")


def test_an_initializer_listed_as_an_input_is_not_one(adder):
    proto, folder = adder
    proto.graph.input.append(
        onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [4, 4])
    )
    save(proto, folder)
    assert_pass([folder])


def move_out(proto, file, **fields):
    """Puts the weight in `file`, after 3 other bytes, and `fields` in its place."""
    weight = proto.graph.initializer[0]
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(b"abc" + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ({"offset": 3} | fields).items():
        weight.external_data.add(key=key, value=str(value))


def test_external_data(adder):
    proto, folder = adder
    move_out(proto, folder / "weights/data", location="weights/data", length=64)
    save(proto, folder)
    assert_pass([folder])


def test_external_data_in_a_hub_cache(adder):
    proto, folder = adder
    blobs = folder.with_name("blobs")
    move_out(proto, blobs / "1234", location="model.data")
    (folder / "model.onnx").symlink_to(save(proto, blobs))
    (folder / "model.data").symlink_to("../blobs/1234")
    assert_pass([folder])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"location": "../model2/data"}, "relative path"),
        ({"location": "{outside}"}, "relative path"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "folder/data"}, "outside the model's folder"),
        ({"location": "a/" * 3000}, "too long"),
        ({"location": "absent"}, "cannot find the file"),
        ({"location": "test_data_set_0"}, "cannot read the file"),
        ({"location": "data", "offset": 4}, "the file has 67 bytes"),
        ({"location": "data", "offset": 2**63 - 1}, "the file has 67 bytes"),
        ({"location": "data", "offset": "x"}, "must be a number"),
        ({"location": "data", "length": 60}, "the length is 60"),
    ],
)
def test_bad_external_data(adder, fields, message):
    proto, folder = adder
    outside = folder.with_name("model2") / "data"
    move_out(proto, outside, **fields | {"location": fields["location"].format(outside=outside)})
    (folder / "data").write_bytes(outside.read_bytes())
    (folder / "link").symlink_to(outside)
    (folder / "folder").symlink_to(outside.parent)
    save(proto, folder)
    assert message in problem(folder, "INVALID")
