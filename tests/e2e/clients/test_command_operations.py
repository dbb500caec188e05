import numpy as np
import pytest
import reference
from PIL import Image


@pytest.fixture
def run(command, pixels):
    Image.fromarray(pixels).save("in.png")

    def run(name, *flags):
        command(name, "in.png", *flags, "-o", "out.npy")
        return np.load("out.npy")

    return run


def test_conv(run, pixels):
    random = np.random.default_rng(0)
    weights, bias = random.normal(0, 0.01, (5, 3, 3, 2)), random.normal(size=5)
    np.save("oihw.npy", weights)
    np.save("hwio.npy", weights.transpose(2, 3, 1, 0))
    np.save("bias.npy", bias)
    (sums,) = reference.convolve(pixels[None], weights, bias, (2, 1), (1, 2), (1, 2, 3, 0))
    flags = ["--bias", "bias.npy", "--strides", "2,1", "--dilations", "1,2", "--pads", "1,2,3,0"]
    silu = run("conv", "--weights", "oihw.npy", *flags, "--activation", "silu")
    np.testing.assert_allclose(silu, sums / (1 + np.exp(-sums)), atol=1e-5)
    flags += ["--weight-layout", "hwio", "--activation", "clip", "--min", "-1", "--max", "2"]
    np.testing.assert_allclose(
        run("conv", "--weights", "hwio.npy", *flags), sums.clip(-1, 2), atol=1e-5
    )


def test_depthwise_conv_with_auto_pad(run, pixels):
    np.save("ones.npy", np.ones((3, 1, 2, 2), int))
    result = run("conv", "--weights", "ones.npy", "--groups", 3, "--auto-pad", "SAME-LOWER")
    (expected,) = reference.convolve(pixels[None], np.load("ones.npy"), pads=(1, 1, 0, 0), groups=3)
    np.testing.assert_array_equal(result, expected)


def test_filter_takes_a_file_or_the_taps_themselves(run, pixels):
    taps = np.array([[-1, 0, 2], [4, 1, -3]]) / 4
    np.save("taps.npy", taps)
    (expected,) = reference.filter_image(pixels[None], taps, "reflect")
    for given in ["taps.npy", "-1,0,2; 4,1,-3 / 4"]:
        np.testing.assert_array_equal(
            run("filter", "--taps", given, "--border", "reflect"), expected
        )


def test_a_picture_is_rounded_and_saturated(command, run, pixels):
    command("filter", "in.png", "--taps", "1.5", "-o", "out.png")
    np.testing.assert_array_equal(Image.open("out.png"), np.rint(pixels * 1.5).clip(0, 255))


def test_pools(run, pixels):
    (largest,) = reference.pool(pixels[None], (5, 5))
    (smallest,) = reference.pool(pixels[None], (5, 5), np.nanmin, (2, 2))
    np.testing.assert_array_equal(run("maxpool", "--kernel", 5), largest)
    np.testing.assert_array_equal(run("minpool", "--kernel", 5, "--strides", 2), smallest)


def test_leading_zeros_are_decimal(run, pixels):
    (expected,) = reference.pool(pixels[None], (9, 9), np.nanmax, (10, 10))
    np.testing.assert_array_equal(run("maxpool", "--kernel", "09", "--strides", "010"), expected)
    np.testing.assert_array_equal(run("chain", "maxpool --kernel 09 --strides 010,010"), expected)


def test_chain(run, pixels):
    result = run("chain", "upsample", "focus", "filter --taps '2'")
    np.testing.assert_array_equal(result, np.tile(pixels, 4) * 2.0)


def test_channels_first(command, run, pixels):
    batch = pixels.transpose(2, 0, 1)[None]
    np.save("in.npy", batch)
    flags = ["--layout", "channels_first", "--result-type", "fp16", "-o", "out.npy"]
    assert "FP16" in command("upsample", "in.npy", *flags)
    np.testing.assert_array_equal(np.load("out.npy"), batch.repeat(2, 2).repeat(2, 3))
    assert "channels come last" in command("upsample", "in.png", *flags, status=1)


def test_only_an_array_can_be_signals_or_a_volume(command, run, pixels):
    np.save("in.npy", pixels)
    np.save("1d.npy", np.ones((3, 3, 3)))
    np.save("3d.npy", np.ones((1, 1, 3, 3, 3)))
    for name, *flags, message in [
        ("conv", "--weights", "1d.npy", "in.png: --weights has the shape [3, 3, 3]"),
        ("conv", "--weights", "3d.npy", "in.png: --weights has the shape [1, 1, 3, 3, 3]"),
        ("minpool", "--kernel", "3,3,3", "in.png: --kernel has 3 sizes"),
    ]:
        assert message in command(name, "in.png", *flags, "-o", "out.npy", status=1)
        command(name, "in.npy", *flags, "-o", "out.npy")


@pytest.mark.parametrize(
    "words, status, message",
    [
        (["focus"], 1, "even"),
        (["maxpool", "--kernel", 33], 1, "33"),
        (["chain", "upsample", "focus"], 1, "a .npy file holds any tensor"),
        (["filter", "--taps", "1,2;3"], 1, "equal rows"),
        (["filter", "--taps", "1/0"], 1, "equal rows"),
        (["upsample", "--server", "unix:absent"], 1, "no server answers at unix:absent"),
        (["maxpool"], 2, "--kernel is required"),
        (["chain", "maxpool"], 2, '"maxpool": --kernel is required'),
        (["chain", "blur"], 2, "an operation is conv"),
    ],
)
def test_refusals(command, run, words, status, message):
    assert message in command(words[0], "in.png", *words[1:], "-o", "out.png", status=status)
