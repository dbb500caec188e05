"""Whole streams: their pixels, their order and their parameters."""

import queue
from dataclasses import replace

import numpy as np
import pytest
import tritonclient.grpc as triton
from footage import (
    FULL_RANGE,
    GOP,
    PERIOD_US,
    START_CODE,
    OpenStream,
    Packet,
    call,
    decode,
    distance,
    encode,
    exchange,
    play,
    read_clip,
    reply_of,
    request_of,
    scene,
    with_parameters,
)
from harness import PATIENCE_SECONDS, infer_request, refusal

CODECS = pytest.mark.parametrize("codec", ["h264", "h265"])
BT709, BT2020 = 1, 9


def assert_pictures(replies, pictures):
    for reply, picture in zip(replies, pictures, strict=True):
        assert reply.state == "answered"
        assert (reply.parameters["height"], reply.parameters["width"]) == picture.shape[:2]
        assert distance(reply.outputs["image"], picture) <= 1


@CODECS
@pytest.mark.parametrize("tuning", ["", "bframes=0", "open-gop=1", "bframes=7:b-pyramid=1"])
def test_pictures_come_in_display_order(client, codec, tuning):
    packets = encode(codec, tuning=tuning)
    assert_pictures(play(client, packets), decode(packets))


@CODECS
@pytest.mark.parametrize(
    "options",
    [
        {"colorspace": BT709},
        {"colorspace": BT709, "color_range": FULL_RANGE},
        {"color_range": FULL_RANGE},
        {"colorspace": BT2020, "pixels": "yuv420p10le"},
        {"pixels": "yuv422p"},
        {"pixels": "yuv444p", "size": (75, 67), "colorspace": BT709},
        {"pixels": "gray"},
        {"size": (70, 66)},
    ],
    ids=str,
)
def test_formats(client, codec, options):
    packets = encode(codec, 4, **options)
    assert_pictures(play(client, packets), decode(packets))


def without_reorder_depth(packet):
    """Ends x264's sequence parameter set before its bitstream restrictions, as many encoders do."""
    units = packet.data.split(START_CODE)
    for place, unit in enumerate(units):
        if unit.startswith(b"\x67"):
            bits = "".join(f"{byte:08b}" for byte in unit)
            bits = bits[: bits.rindex("0001111")] + "00001" + "0" * 7
            units[place] = bytes(int(bits[i : i + 8], 2) for i in range(0, len(bits) - 7, 8))
    return replace(packet, data=START_CODE.join(units))


def test_a_file_that_does_not_say_how_it_reorders_loses_no_picture(client):
    packets = encode("h264", tuning="bframes=3:b-pyramid=normal")
    assert_pictures(play(client, list(map(without_reorder_depth, packets))), decode(packets))


def test_low_delay_holds_back_only_what_is_reordered(client):
    first, *rest = map(without_reorder_depth, encode("h264", tuning="b-pyramid=none"))
    stream = OpenStream(client)
    stream.send(request_of("mirror", first, low_delay=True))
    stream.send(*(request_of("mirror", packet) for packet in rest))
    states = [stream.receive().state for _ in rest]
    assert states[GOP:] == ["answered"] * (len(rest) - GOP)
    assert len(stream.close()) == 1


def test_interlaced(client):
    packets = encode("h264", tuning="interlaced=1")
    assert [reply.state for reply in play(client, packets)] == ["answered"] * len(packets)


def test_a_client_may_correct_the_colours(client):
    replies = play(client, encode("h264", 2), matrix="bt709", range="full")
    assert_pictures(replies, decode(encode("h264", 2, colorspace=BT709, color_range=FULL_RANGE)))


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv444p"])
@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_rotation_is_clockwise(client, rotation, pixels):
    packets = encode("h264", 2, (70, 66), pixels=pixels)
    turned = [np.rot90(picture, -rotation // 90) for picture in decode(packets)]
    assert_pictures(play(client, packets, rotation=rotation), turned)


def test_size_and_codec_may_change(client):
    kinds = [("h264", (128, 96)), ("h264", (64, 80)), ("h265", (96, 64)), ("h265", (160, 128))]
    parts = [encode(codec, 6, size) for codec, size in kinds]
    packets = [replace(p, index=p.index + 6 * i) for i, part in enumerate(parts) for p in part]
    assert_pictures(play(client, packets), [each for part in parts for each in decode(part)])


@pytest.mark.parametrize(("name", "count"), [("cars.mp4", 40), ("people.mp4", 40), ("shop.mp4", 6)])
def test_real_footage(client, name, count):
    packets = read_clip(name)[:count]
    replies = call(client, (request_of("mirror", packet) for packet in packets))
    assert_pictures(map(reply_of, replies), decode(packets))


@CODECS
def test_without_b_frames_each_packet_is_answered_before_the_next(client, codec):
    stream = OpenStream(client)
    for packet in map(without_reorder_depth, encode(codec, 12, tuning="bframes=0")):
        stream.send(request_of("mirror", packet))
        assert stream.receive().outputs
    assert stream.close() == []


@CODECS
def test_parameter_sets_may_come_alone_and_once(client, codec):
    packets = encode(codec)
    types = {"h264": lambda byte: byte & 31 in (7, 8), "h265": lambda byte: 32 <= byte >> 1 <= 34}

    def only(packet, are_sets):
        units = [unit for unit in packet.data.split(START_CODE)[1:]]
        return b"".join(START_CODE + u for u in units if types[codec](u[0]) == are_sets)

    sets = Packet(only(packets[0], True), -1, False, {"codec": codec})
    rest = [replace(packet, data=only(packet, False), parameters={}) for packet in packets]
    first, *replies = play(client, [sets, *rest])
    assert first.state == "no_picture"
    assert_pictures(replies, decode(packets))
    assert "parameter sets" in play(client, rest, codec=codec)[0].error


@pytest.mark.parametrize(
    ("max_fps", "step"), [(5, 5), (12.5, 2), (25, 1), (100, 1), ("0.001", 3 * GOP)]
)
def test_max_fps(client, max_fps, step):
    replies = play(client, encode("h264"), "still", max_fps=max_fps)
    wanted = ["rate" if index % step else "answered" for index in range(3 * GOP)]
    assert [reply.state for reply in replies] == wanted
    assert all(bool(reply.outputs) == (reply.state == "answered") for reply in replies)


def test_max_fps_bears_jitter_and_jumps_in_a_stream_of_frames(client, rng):
    def answered(times, max_fps):
        frame = scene(0, 8, 8)
        requests = [
            with_parameters(infer_request("still", frame=frame), time_us=int(t), max_fps=max_fps)
            for t in times
        ]
        return sum(reply.state == "answered" for reply in exchange(client, requests))

    steady = np.arange(50) * PERIOD_US
    assert answered(steady + rng.integers(-5000, 5000, 50), 25) == 50
    assert answered(steady, 10) == 20
    assert answered([*steady, *steady, *(steady + 2**62)], 5) == 30


def test_tritons_client_sends_packets(server):
    packets, replies = encode("h265", 6), queue.SimpleQueue()
    with triton.InferenceServerClient(server.address) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        for packet in packets:
            data = triton.InferInput("packet", [len(packet.data)], "UINT8")
            data.set_data_from_numpy(np.frombuffer(packet.data, np.uint8))
            client.async_stream_infer("mirror", [data], parameters={"codec": "h265"})
        client.stop_stream()
    for picture in decode(packets):
        assert distance(replies.get(timeout=PATIENCE_SECONDS).as_numpy("image"), picture) <= 1


@pytest.mark.parametrize(
    ("change", "parameters", "words"),
    [
        ({"parameters": {}}, {}, "first packet needs the parameter codec"),
        ({"parameters": {}}, {"low_delay": True}, "low_delay needs the parameter codec"),
        ({}, {"codec": "vp9"}, "must be one of h264, h265"),
        ({}, {"codec": "h265"}, "codec is h265, but the packet is H.264"),
        ({"data": b"\0\0\0\x09" + b"e" * 9}, {}, "Annex B"),
        ({}, {"rotation": 45}, "must be one of 0, 90, 180, 270"),
        ({}, {"time_us": "noon"}, "must be an integer"),
        ({}, {"max_fps": 0}, "max_fps is 0"),
        ({}, {"format": "nv12"}, "for a frame of raw pixels"),
        ({}, {"track": True}, "for a detector"),
        ({}, {"top_k": 3}, "top_k does not apply"),
    ],
)
def test_mistakes_are_named(client, change, parameters, words):
    packet = replace(encode("h264", 1)[0], **change)
    assert words in play(client, [packet], **parameters)[0].error


def test_mistakes_of_other_kinds(client):
    packets = encode("h264")
    assert "only its own tensors" in play(client, packets[:1], "bare")[0].error
    whole_file = replace(packets[0], data=b"".join(packet.data for packet in packets))
    assert "holds 30 pictures" in play(client, [whole_file])[0].error
    assert (
        "ModelStreamInfer" in refusal(client.call_model, request_of("mirror", packets[0])).details()
    )
    for parameters, words in [({"lost": True}, "a video packet"), ({"max_fps": 1}, "time_us")]:
        frame = with_parameters(infer_request("mirror", frame=scene(0, 8, 8)), **parameters)
        assert words in exchange(client, [frame])[0].error
