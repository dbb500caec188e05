"""The command finds a folder's files by their contents, and never destroys one."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE_SECONDS, program
from known_pictures import saved, scene

PHOTO = saved(scene(), "PNG")
BRIEFLY = ["-d", 0.2, "--warmup", 0]
SKIPPED = {
    ".hidden.png": "it is hidden",
    "clip.mp4": "it is an MP4 video",
    "more": "it is a folder",
    "notes.txt": "it is not a JPEG",
    "pipe": "it is not a regular file",
    "spinner.gif": "it is a GIF",
}


@pytest.fixture(autouse=True)
def photo(command):
    Path("in.png").write_bytes(PHOTO)


@pytest.fixture
def mixed(command):
    """The names of the pictures in a folder that also holds SKIPPED."""
    folder = Path("mixed")
    (folder / "more").mkdir(parents=True)
    formats = {"x": "PNG", "x.bmp": "BMP", "x.jfif": "JPEG", "x.tif": "TIFF", "x.webp": "WEBP"}
    for name, format in (formats | {".hidden.png": "PNG", "spinner.gif": "GIF"}).items():
        (folder / name).write_bytes(saved(scene(40, 30), format))
    (folder / "clip.mp4").write_bytes(b"\0\0\0\x20ftypisom")
    (folder / "notes.txt").write_text("BMW")
    os.mkfifo(folder / "pipe")
    return list(formats)


def assert_skips_are_reported(output):
    assert output.count("skipped") == len(SKIPPED)
    for name, reason in SKIPPED.items():
        assert f"skipped mixed/{name}: {reason}" in output


def test_infer_goes_by_contents(command, mixed):
    output = command("infer", "colours", "mixed", "--json", "-o", "drawn")
    lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert [line["file"] for line in lines] == [f"mixed/{name}" for name in mixed]
    assert sorted(os.listdir("drawn")) == sorted(f"{name}.png" for name in mixed)
    assert_skips_are_reported(output)


@pytest.mark.parametrize("subject", [["colours"], ["--op", "focus"]])
def test_load_goes_by_contents(command, mixed, subject):
    assert_skips_are_reported(command("load", *subject, "-i", "mixed", *BRIEFLY))


def test_an_array_under_any_name(command):
    Path("arrays").mkdir()
    with open("arrays/x.bin", "wb") as file:
        np.save(file, np.ones((3, 2, 2)))
    command("infer", "negative", "arrays", "-o", "results")
    assert (np.load("results/x.bin.npy") == 254).all()


@pytest.mark.parametrize("output", ["in.png", "./in.png", "link.png", "twin.png", "new/../in.png"])
@pytest.mark.parametrize("words", [["infer", "negative"], ["upsample"]])
def test_a_result_never_replaces_its_input(command, words, output):
    os.symlink("in.png", "link.png")
    os.link("in.png", "twin.png")
    assert "would replace it" in command(*words, "in.png", "-o", output, status=1)
    assert Path("in.png").read_bytes() == PHOTO


@pytest.mark.parametrize(
    "words",
    [
        ["conv", "in.png", "--weights", "w.npy", "-o", "w.npy"],
        ["chain", "in.png", "conv --weights w.npy", "-o", "w.npy"],
        ["infer", "pair", "--input", "a=a.npy", "--input", "b=y.product.npy", "-o", "y.npy"],
        ["load", "colours", "-i", "in.png", "--json", "in.png", *BRIEFLY],
        ["load", "colours", "--token-file", "token", "--svg", "token", *BRIEFLY],
        ["load", "--op", "conv --weights w.npy", "--svg", "w.npy", *BRIEFLY],
    ],
)
def test_nor_any_other_file_that_it_was_made_from(command, words):
    np.save("w.npy", np.ones((1, 3, 1, 1)))
    np.save("a.npy", [1, 2, 3, 4])
    np.save("y.product.npy", [1, 2, 3, 4])
    Path("token").write_text("made-up")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "would replace it" in command(*words, status=1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_nor_another_input(command):
    Path("drawn").mkdir()
    Path("other.png").write_bytes(PHOTO)
    os.symlink("../other.png", "drawn/in.png")
    output = command("infer", "negative", "in.png", "other.png", "-o", "drawn", status=1)
    assert "other.png is an input" in output
    assert Path("other.png").read_bytes() == PHOTO


def test_nor_another_result(command):
    for name in ("x.bmp", "x.bmp.png"):
        Path(name).write_bytes(PHOTO)
    output = command("infer", "negative", "x.bmp", "x.bmp.png", "-o", "drawn", status=1)
    assert "both x.bmp and x.bmp.png would be saved as drawn/x.bmp.png" in output
    os.symlink("report", "chart")
    output = command("load", "colours", "--json", "report", "--svg", "chart", *BRIEFLY, status=1)
    assert "both --json and --svg" in output


@pytest.mark.parametrize("output", ["old.png", "old.npy", "new.png"])
def test_a_failed_write_leaves_what_was_there(output):
    for name in ("old.png", "old.npy"):
        Path(name).write_text("an earlier result")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = subprocess.run(
        ["prlimit", "--fsize=10000", program("convlane"), "upsample", "in.png", "-o", output],
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert (done.returncode, done.stderr) == (1, f"convlane: {output}: File too large\n")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_result_goes_through_a_link_and_keeps_permissions(command):
    Path("private.png").touch(0o600)
    os.symlink("private.png", "link.png")
    command("upsample", "in.png", "-o", "link.png")
    assert Path("link.png").is_symlink()
    assert Path("private.png").read_bytes().startswith(b"\x89PNG")
    assert Path("private.png").stat().st_mode & 0o777 == 0o600


def test_a_report_goes_to_the_standard_output(command):
    assert '"passed": true' in command("load", "colours", "--json", "/dev/stdout", *BRIEFLY)
