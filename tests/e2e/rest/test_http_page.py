"""The page at /, in a real browser."""

import shutil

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


def test_every_kind_of_answer_is_shown(serving, visit):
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
