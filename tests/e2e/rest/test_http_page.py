"""The page at /, in a real browser."""

import re
import shutil

import known_answers
import pytest
from harness import PATIENCE_SECONDS, Server, save_model
from playwright.sync_api import expect, sync_playwright
from web import picture

expect.set_options(timeout=PATIENCE_SECONDS * 1000)
PHOTO = {"name": "photo.png", "mimeType": "image/png", "buffer": picture(size=(320, 240))}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("chromium is not on the PATH")
    flags = [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        "--no-proxy-server",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def visit(browser):
    """Opens a server's page, and fails if it raises an error or loads anything from elsewhere."""
    faults = []
    page = browser.new_page(viewport={"width": 390, "height": 800})

    def open_page(server):
        url = f"http://{server.http_address}/"
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request))
        page.goto(url)
        return page

    yield open_page
    page.close()
    assert not faults


def pixel(page, x, y):
    script = f"[...canvas.getContext('2d').getImageData({x}, {y}, 1, 1).data.slice(0, 3)]"
    return tuple(page.evaluate(script))


def test_boxes_classes_maps_and_pictures_are_shown(serving, visit):
    page = visit(serving)
    found = page.locator("#found li")
    expect(page.get_by_role("button", name="broken")).to_contain_text("ONNX")
    page.set_input_files("#file", PHOTO)
    expect(found).to_have_text(["red 0.90", "blue 0.59"])
    assert pixel(page, 40, 170) != pixel(page, 80, 170) == (230, 0, 150)  # An edge, and inside it.
    expect(page.locator("#times")).to_contain_text("compute")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    page.fill("#threshold", "0.7")
    expect(found).to_have_text(["red 0.90"])
    expect(page.locator("#curl")).to_contain_text("/v1/models/boxes?score_threshold=0.7")
    page.get_by_role("button", name="colours").click()
    expect(found).to_contain_text(["red", "blue"])
    page.get_by_role("button", name="negative").click()
    expect(found).to_have_count(0)
    assert pixel(page, 9, 9) == (25, 255, 105)
    page.set_input_files("#file", PHOTO | {"buffer": picture((0, 200, 0))})
    page.get_by_role("button", name="regions").click()
    expect(found).to_have_text(["class 1"])
    assert pixel(page, 9, 9) != (0, 200, 0)

    page.set_input_files("#file", PHOTO | {"buffer": b"no picture"})
    expect(page.get_by_role("alert")).to_contain_text("cannot show")


def test_masks_text_poses_and_second_models_are_shown(visit, tmp_path):
    known_answers.write_all(tmp_path)
    with Server("--backend=cpu", "--models", tmp_path, "--http-port=0") as server:
        page = visit(server)
        page.set_input_files("#file", PHOTO | {"buffer": picture((200, 0, 0), size=(320, 320))})

        def drawn(model, lines, *points):
            page.get_by_role("button", name=re.compile(f"^{model} ")).click()
            expect(page.locator("#found li")).to_have_text(lines)
            return [pixel(page, x, y) != (200, 0, 0) for x, y in points]

        both = ["red 0.90", "blue 0.80"]
        assert drawn("turned", both[:1], (210, 210), (260, 250)) == [True, False]
        assert drawn("shapes", both, (80, 130), (80, 220), (240, 220)) == [True, False, True]
        assert drawn("joints", [], (160, 80), (80, 240), (160, 160)) == [True, True, False]
        assert drawn("depth", ["values from 66.67 to 66.67"], (9, 9)) == [True]
        drawn("reader", ["“é<” 0.83"])
        drawn("tint", ["an embedding of 3 values"])
        drawn("raw", ["y FP32 [1, 3]"])
        drawn("some", ["red 0.90 · é<", "blue 0.80 · red 0.92"])
        expect(page.get_by_role("status").last).to_contain_text("reader had too many objects")
        lines = [
            re.compile(line) for line in ["red 0.90 · red .* · é<", "values", "blue", "values"]
        ]
        assert drawn("everything", lines, (110, 230), (140, 230), (270, 230)) == [True, False, True]


def test_the_webcam(serving, visit):
    page = visit(serving)
    page.get_by_role("button", name="colours").click()
    page.get_by_role("button", name="Start the webcam").click()
    expect(page.locator("#found li").first).to_contain_text(
        "green"
    )  # As Chromium's pretend one is.
    page.get_by_role("button", name="Stop the webcam").click()
    expect(page.get_by_role("button", name="Start the webcam")).to_be_visible()


def test_a_token_is_asked_for_and_names_stay_text(visit, tmp_path):
    name = "<img src=x onerror=alert(1)>'#?"
    graph = (
        "(float[1, 3, 2, 2] x) => (float[1, 3] y) { y = ReduceMean<axes=[2, 3], keepdims=0>(x) }"
    )
    save_model(
        tmp_path / "models" / f"{name}.onnx",
        graph,
        'labels: ["<b>a</b>", "b", "c"] classify { top_k: 1 }',
    )
    (token := tmp_path / "token").write_text("secret")
    with Server("--models", tmp_path / "models", "--http-port=0", "--token-file", token) as server:
        page = visit(server)
        page.fill("#token", "secret")
        page.press("#token", "Enter")
        expect(page.locator("#models")).to_contain_text(name)
        page.set_input_files("#file", PHOTO)
        expect(page.locator("#found")).to_contain_text("<b>a</b>")
        expect(page.locator("img, b")).to_have_count(0)
        assert page.inner_text("#curl").count("'") == 2
