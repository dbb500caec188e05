"""Regions and tiles, beside what a client gets by cutting the frame up itself."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from harness import SHARED, Server, wait_until
from PIL import Image
from pipeline_models import link_shared, save_doubler, save_means, save_mirror, save_spots, spotted

REGIONS = [(7, 5, 135, 69), (101, 33, 165, 97), (250, 100, 400, 300)]


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_spots(folder / "spots.onnx")
    save_spots(folder / "tiled.onnx", 'tiles {} then { model: "means" }')
    save_means(folder / "means.onnx")
    save_means(folder / "ranks.onnx", "classify {}")
    save_means(folder / "own.onnx", "frames {}")
    save_mirror(folder / "mirror.onnx")
    save_mirror(folder / "map.onnx", "frames { fit: LETTERBOX_CENTRED } segment {}")
    save_mirror(folder / "dense.onnx", "dense {}")
    save_mirror(folder / "cropping.onnx", "frames { fit: CENTRE_CROP } segment {}")
    save_doubler(folder / "doubler.onnx", "frames {} image {} tiles {}")
    with Server("--models", folder) as server:
        yield server


@pytest.mark.parametrize(
    ("model", "read"),
    [
        ("means", lambda answer: answer.embedding),
        ("ranks", lambda answer: answer.scores),
        ("own", lambda answer: answer["y"].ravel()),
        ("mirror", lambda answer: answer.pixels),
        ("map", lambda answer: answer.classes),
        ("dense", lambda answer: answer.values),
    ],
)
def test_a_region_is_answered_as_its_crop_is(predict, rng, model, read):
    frame = spotted(rng, 300, 200)
    for answer, (x1, y1, x2, y2) in zip(
        predict(model, frame, regions=REGIONS), REGIONS, strict=True
    ):
        np.testing.assert_allclose(read(answer), read(predict(model, frame[y1:y2, x1:x2])), 1e-5)


def test_a_regions_coordinates_are_the_frames(predict, rng):
    frame = spotted(rng, 300, 200, red=(111, 41, 125, 55))
    first, second, third = predict("spots", frame, regions=REGIONS)
    assert first.boxes.tolist() == second.boxes.tolist() == [[111, 41, 125, 55]]
    assert len(third) == 0
    [alone] = predict("map", frame, regions=REGIONS[1:2])
    assert alone.region == REGIONS[1]


def test_a_region_of_nv12_may_start_at_an_odd_pixel(predict, rng):
    frame = rng.integers(0, 256, (24, 24), np.uint8)
    nv12 = {"format": "nv12", "matrix": "bt709", "range": "limited"}
    large = np.pad(frame[:16], [(4, 12), (8, 2)]), np.pad(frame[16:], [(2, 6), (8, 2)])
    [moved] = predict("mirror", np.vstack(large), regions=[(7, 3, 31, 19)], **nv12)
    expected = predict("mirror", frame, **nv12).pixels
    np.testing.assert_array_equal(moved.pixels[1:, 1:], expected[:-1, :-1])


def test_tiles_find_what_is_too_small_whole_and_join_what_a_seam_cuts(predict, rng):
    boxes = {"red": (97, 145, 99, 147), "green": (96, 168, 128, 200)}
    frame = spotted(rng, 512, 512, **boxes)
    assert predict("spots", frame).labels == ["green"]
    assert {each.label: each.box for each in predict("spots", frame, tile=64)} == boxes
    found = predict("tiled", frame)
    assert {each.label: each.box for each in found} == boxes
    assert [each.then["means"].embedding.argmax() for each in found] == [0, 1]
    assert predict("tiled", frame, tile=0).labels == ["green"]
    [region] = predict("tiled", frame, regions=[(80, 100, 144, 164)])
    assert region.boxes.tolist() == [list(boxes["red"])]


@pytest.mark.parametrize("size", [(32, 32), (33, 95), (100, 20), (5, 3), (301, 203)])
@pytest.mark.parametrize("overlap", [0, 0.2, 0.5])
def test_an_image_is_stitched_from_its_tiles(predict, rng, size, overlap):
    frame = rng.integers(0, 256, (size[1], size[0], 3), np.uint8)
    enlarged = predict("doubler", frame, overlap=overlap).pixels
    np.testing.assert_array_equal(enlarged, frame.repeat(2, 0).repeat(2, 1))


def test_maps_are_stitched_in_the_networks_proportions(predict, rng):
    frame = rng.integers(0, 256, (70, 101, 3), np.uint8)
    stitched = predict("map", frame, tile=24)
    np.testing.assert_array_equal(stitched.classes, frame.argmax(2))
    assert stitched.region == (0, 0, 101, 70)
    np.testing.assert_array_equal(predict("dense", frame, tile=24).values, frame)
    assert predict("map", frame, tile=48, frame_size=True).classes.shape == (70, 101)


@pytest.mark.parametrize(
    ("model", "parameters", "message"),
    [
        ("spots", {"regions": "1,2,3"}, "each region is x1,y1,x2,y2"),
        ("spots", {"regions": "0,0,nan,4"}, "each region is x1,y1,x2,y2"),
        ("spots", {"regions": "50,50,20,20"}, "holds no pixel"),
        ("spots", {"regions": "2000,0,2100,9"}, "outside the frame, which is 2000x1000"),
        ("spots", {"regions": ";".join(["0,0,9,9"] * 257)}, "the number of regions is 257"),
        ("spots", {"region": "0,0,9,9"}, "did you mean 'regions'"),
        ("spots", {"overlap": 0.2}, "overlap does not apply"),
        ("spots", {"tile": 64, "overlap": 1}, "overlap"),
        ("spots", {"tile": 4}, "a tile's size is 4"),
        ("spots", {"tile": 16}, "the limit is 1024"),
        ("spots", {"tile": 640, "conf": 0.5}, "no parameter 'conf'"),
        ("ranks", {"tile": 64}, "this one's task is classify"),
        ("cropping", {"tile": 640}, "would leave gaps"),
    ],
)
def test_mistakes_are_refused(serving, client_of, convlane, model, parameters, message):
    with pytest.raises(convlane.Error, match="INVALID_ARGUMENT") as caught:
        client_of(serving).predict(model, np.zeros((1000, 2000), np.uint8), **parameters)
    assert message in caught.value.message


@pytest.mark.parametrize("batch", ["N", 1, 3])
def test_regions_of_several_clients_keep_their_answers_in_a_gpus_batches(
    tmp_path, client_of, rng, batch
):
    save_mirror(tmp_path / "mirror.onnx", batch=batch)
    frames = [spotted(rng, 64, 16) for _ in range(4)]
    with Server("--models", tmp_path, name="fake-gpu-server") as server:

        def check(client, frame):
            answers = client.predict(
                "mirror", frame, regions=[(x, 0, x + 24, 16) for x in range(11)]
            )
            for x, answer in enumerate(answers):
                np.testing.assert_array_equal(answer.pixels, frame[:, x : x + 24])

        def is_batched():
            with ThreadPoolExecutor(4) as callers:
                list(callers.map(check, clients, frames))
            sizes = "convlane_batch_size"
            return batch != "N" or server.metric(f"{sizes}_sum") > 3 * server.metric(
                f"{sizes}_count"
            )

        clients = [client_of(server) for _ in frames]
        wait_until(is_batched)


def test_what_tiles_make_counts_against_the_servers_memory(tmp_path, client_of, convlane):
    save_doubler(tmp_path / "doubler.onnx")
    with Server("--models", tmp_path, "--max-admitted", "8MiB") as server:
        client = client_of(server)
        with pytest.raises(convlane.Error, match="RESOURCE_EXHAUSTED"):
            client.predict("doubler", np.zeros((800, 800), np.uint8), tile=32)
        assert (
            client.predict("doubler", np.zeros((80, 80), np.uint8), tile=32).pixels.shape[0] == 160
        )


def test_espcn_enlarges_a_whole_photo(tmp_path, client_of, backend):
    link_shared(tmp_path, "espcn", "espcn_x3.onnx", "frames { std: 255 } image {} tiles {}")
    photo = np.asarray(Image.open(SHARED / "data/photos/chelsea.png").convert("L"))
    with Server("--models", tmp_path, "--backend", backend) as server:
        enlarged = client_of(server).predict("espcn", photo).pixels[..., 0]
    assert enlarged.shape == (900, 1353)
    # A tile of its own across the seams shows that they leave no mark.
    tile = np.float32(photo[None, None, 40:264, 100:324]) / 255
    [[[expected]]] = onnxruntime.InferenceSession(tmp_path / "espcn.onnx").run(
        None, {"input": tile}
    )
    error = enlarged[120:792, 300:972] - (expected * 255).clip(0, 255)
    assert np.abs(error[18:-18, 18:-18]).max() <= 0.51
