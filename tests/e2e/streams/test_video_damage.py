"""Streams that start late, lose packets or suffer on their way."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from footage import (
    GOP,
    START_CODE,
    decode,
    distance,
    encode,
    exchange,
    play,
    read_clip,
    request_of,
)

REFERENCE = GOP + 1  # The packet of the P-frame after the second key frame. B-frames follow it.


@pytest.fixture(params=["h264", "h265"])
def codec(request):
    return request.param


def right_answers(replies, packets):
    """The pictures that were answered, each of which must be the undamaged stream's."""
    pictures = list(decode(packets))
    answered = [reply for reply in replies if reply.outputs]
    assert [r.index for r in answered if distance(r.outputs["image"], pictures[r.index]) > 1] == []
    assert {reply.state for reply in replies} <= {"answered", "damaged", "no_picture"}
    return [reply.index for reply in answered]


def after_loss(packets, **parameters):
    return [replace(packets[0], parameters=packets[0].parameters | parameters), *packets[1:]]


@pytest.mark.parametrize("tuning", ["", "open-gop=1"])
def test_a_start_between_key_frames(client, codec, tuning):
    packets = encode(codec, tuning=f"keyint=11:{tuning}")
    replies = play(client, packets[3:])
    assert replies[0].state == "no_picture"
    assert right_answers(replies, packets) == list(range(11, 3 * GOP))


@pytest.mark.parametrize("is_told", [True, False])
def test_a_lost_packet_damages_all_until_the_next_key_frame(client, codec, is_told):
    packets = encode(codec)
    replies = play(client, packets[:REFERENCE] + after_loss(packets[REFERENCE + 1 :], lost=is_told))
    assert right_answers(replies, packets) == [*range(GOP + 1), *range(2 * GOP, 3 * GOP)]
    assert {reply.state for reply in replies} == {"answered", "damaged"}


@pytest.mark.parametrize("tuning", ["", "open-gop=1", "bframes=0"])
def test_the_loss_of_any_packet(client, codec, tuning):
    packets = encode(codec, 26, (64, 64), f"keyint=11:{tuning}")
    last_key = max(place for place, packet in enumerate(packets) if packet.is_key)
    for lost in range(1, last_key):
        rest = packets[:lost] + after_loss(packets[lost + 1 :], lost=True)
        replies = exchange(client, [request_of("mirror", packet) for packet in rest])
        answered = right_answers(replies, packets)
        assert len(replies) == len(rest)
        assert answered == sorted(answered)
        assert answered[-4:] == list(range(22, 26))


@pytest.mark.parametrize("place", [GOP, REFERENCE])
def test_a_packet_that_was_cut_short(client, codec, place):
    packets = encode(codec, size=(320, 192), tuning="wpp=0" if codec == "h265" else "")
    data = packets[place].data
    cut = replace(packets[place], data=data[: (data.rindex(START_CODE) + len(data)) // 2])
    replies = play(client, [*packets[:place], cut, *packets[place + 1 :]])
    assert right_answers(replies, packets) == [*range(place), *range(2 * GOP, 3 * GOP)]


@pytest.mark.parametrize("place", [1, 5])
def test_a_cut_in_a_picture_that_hardly_changes(client, place):
    *before, whole = read_clip("people.mp4")[: place + 1]
    unnoticed = []
    for length in range(5, len(whole.data) - 3):
        stream = [*before, replace(whole, data=whole.data[:length])]
        replies = exchange(client, [request_of("still", each, max_fps=1e-3) for each in stream])
        if next(reply for reply in replies if reply.index == whole.index).state != "damaged":
            unnoticed.append(length)
    assert unnoticed == []


def test_a_garbled_packet_leaves_whole_pictures_in_their_places(client, codec):
    packets = encode(codec)
    for place in range(GOP + 1, 2 * GOP):
        garbled = replace(packets[place], data=b"garbled")
        stream = [*packets[:place], garbled, *packets[place + 1 :]]
        replies = exchange(client, [request_of("mirror", packet) for packet in stream])
        places = [number for number, reply in enumerate(replies) if reply.outputs]
        assert right_answers(replies, packets) == places


def test_a_lost_slice_damages_b_frames_that_are_shown_before_it(client, codec):
    packets = encode(codec, tuning="slices=3" if codec == "h264" else "slices=3:wpp=1:pools=1")
    whole = packets[REFERENCE]
    assert whole.index > packets[REFERENCE + 1].index
    assert whole.data.count(START_CODE) >= 3
    cut = replace(whole, data=whole.data[: whole.data.rindex(START_CODE)])
    replies = play(client, [cut if packet is whole else packet for packet in packets])
    assert right_answers(replies, packets) == [*range(GOP + 1), *range(2 * GOP, 3 * GOP)]


def test_a_stream_that_refreshes_in_strips_and_has_no_key_frames(client):
    packets = encode("h264", 5 * GOP, tuning="bframes=0:intra-refresh=1:ref=1")
    for stream in packets[3:], packets[:3] + after_loss(packets[4:], lost=True):
        answered = right_answers(play(client, stream), packets)
        assert answered[-2 * GOP :] == list(range(3 * GOP, 5 * GOP))


def test_a_refused_packet_counts_as_lost(client, codec):
    packets = encode(codec, tuning="bframes=0")
    requests = [request_of("mirror", packet) for packet in packets]
    requests[3].model_name = "missing"
    states = [reply.state for reply in exchange(client, requests)]
    assert "missing" in states.pop(3)
    assert states == ["answered"] * 3 + ["damaged"] * (GOP - 4) + ["answered"] * 2 * GOP


def test_ruined_streams_leave_another_right(server, codec, rng):
    packets = encode(codec)

    def ruined(packet):
        data = bytearray(packet.data[: rng.integers(1, 2 * len(packet.data))])
        for place in rng.integers(0, len(data), 3):
            data[place] = rng.integers(256)
        return replace(packet, data=bytes(data))

    def play_ruined(stream):
        return exchange(server.connect(), [request_of("still", packet) for packet in stream])

    streams = [[ruined(p) if rng.random() < 0.3 else p for p in packets] for _ in range(20)]
    with ThreadPoolExecutor(2) as pool:
        outcomes = pool.map(play_ruined, streams)
        assert right_answers(play(server.connect(), packets), packets) == list(range(3 * GOP))
        for replies in outcomes:
            assert sorted(int(reply.id) for reply in replies) == list(range(3 * GOP))
