"""Video files, through the command and through Python."""

import asyncio
import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import av
import grpc
import numpy as np
import pytest
from clips import FRAMES, HEIGHT, RATE, WIDTH, CountingRelay, frame_of, number_of, write_clip
from harness import PATIENCE_SECONDS, ROOT, program

CLIPS = {
    "h264.mp4": "libx264",
    "h265.mp4": "libx265",
    "h264.mkv": "libx264",
    "h265.ts": "libx265",
    "h264.avi": "libx264",
    "bare.h264": "libx264",  # It has no time stamps.
    "mpeg4.avi": "mpeg4",  # The client decodes it.
}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return {name: write_clip(folder / name, encoder) for name, encoder in CLIPS.items()}


@pytest.fixture(params=["command", "python"])
def watch(request, command, convlane, address):
    """Gives the frame, time, score, box and track id of each answer of the model `boxes`."""

    def by_command(video, track=False, max_fps=None, server=address):
        flags = ["--track"] * track + ["--max-fps", max_fps] * bool(max_fps)
        output = command("infer", "boxes", video, "--classes=red", "--json", "-s", server, *flags)
        lines = [json.loads(line) for line in output.splitlines()]
        assert all(list(line) == ["frame", "time", "result"] for line in lines)
        return [{**line, **line["result"][0]} for line in lines]

    def by_python(video, server=address, **parameters):
        with convlane.Client(server) as client:
            replies = client.watch("boxes", video, classes=["red"], **parameters)
            return [{**vars(reply), **vars(next(iter(reply.result)))} for reply in replies]

    return by_command if request.param == "command" else by_python


def column(answers, key):
    return [answer[key] for answer in answers]


def numbers(answers):
    return [number_of(answer["score"]) for answer in answers]


def pictures_of(path):
    with av.open(str(path)) as video:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in video.decode(video=0)]


@pytest.mark.parametrize("name", CLIPS)
def test_every_frame_is_answered_in_order(watch, clips, name):
    Path("clip.jpg").symlink_to(clips[name])  # The contents decide.
    answers = watch("clip.jpg" if name == "h264.mp4" else clips[name], track=True)
    assert column(answers, "frame") == numbers(answers) == list(range(FRAMES))
    assert column(answers, "time") == pytest.approx(np.arange(FRAMES) / RATE, abs=1e-6)
    assert set(column(answers, "track_id")) == {1}


@pytest.mark.parametrize("name", ["h265.mp4", "bare.h264", "mpeg4.avi"])
def test_max_fps_leaves_frames_out(watch, clips, name):
    answers = watch(clips[name], max_fps=5)
    assert column(answers, "frame") == numbers(answers) == list(range(0, FRAMES, RATE // 5))


def test_a_files_name_may_resemble_a_url(watch, clips):
    Path("12:30@door.mp4").symlink_to(clips["h264.mp4"])
    assert len(watch("12:30@door.mp4")) == FRAMES


def test_frames_that_were_trimmed_off_are_not_answered(watch, clips):
    trim = ["-v", "error", "-ss", "0.12", "-i", clips["h264.mp4"], "-c", "copy", "trimmed.mp4"]
    subprocess.run([program("ffmpeg"), *trim], check=True)
    answers = watch("trimmed.mp4")
    assert numbers(answers) == list(range(3, FRAMES))
    assert (answers[0]["frame"], answers[0]["time"]) == (0, 0)


@pytest.mark.parametrize("encoder", ["libx264", "mpeg4"])
@pytest.mark.parametrize(
    ("rotation", "mirrored"),
    [(90, False), (180, False), (270, False), (0, True), (90, True), (180, True), (270, True)],
)
def test_a_phones_video_is_turned_upright(command, convlane, address, encoder, rotation, mirrored):
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[:32, :32] = 255
    write_clip("phone.mp4", encoder, [pixels], rotation, mirrored=mirrored)
    upright = np.rot90(pixels, -rotation // 90).astype(int)[:, :: -1 if mirrored else 1]
    with convlane.Client(address) as client:
        (reply,) = client.watch("negative", "phone.mp4")
    assert (reply.height, reply.width) == upright.shape[:2]
    assert np.abs(255 - upright - reply.result.pixels).mean() < 2
    for model, expected in [("negative", 255 - upright), ("boxes", upright)]:
        command("infer", model, "phone.mp4", "-o", "out.mp4")
        ((_, written),) = pictures_of("out.mp4")
        assert np.abs(expected - written).mean() < 2


@pytest.mark.parametrize("encoder, output", [("libx265", "out.mp4"), ("mpeg4", "out.MKV")])
def test_results_are_drawn_on_their_own_frames(command, rng, encoder, output):
    is_red = rng.random(FRAMES) < 0.5
    colours = [(200, 0, 0) if red else (0, 0, 200) for red in is_red]
    write_clip("clip.mp4", encoder, [np.full((HEIGHT, WIDTH, 3), c, np.uint8) for c in colours])
    command("infer", "boxes", "clip.mp4", "-o", output)
    times, pictures = zip(*pictures_of(output), strict=True)
    assert times == pytest.approx(np.arange(FRAMES) / RATE)
    for picture, colour, red in zip(pictures, colours, is_red, strict=True):
        change = np.abs(picture.astype(int) - colour).max(axis=2)
        # A red frame has a box on the left, and a blue one on the right.
        left, right = change[70:80, 14:19].max(), change[70:80, 110:115].max()
        assert (left > 30, right > 30) == (red, not red)


def test_regions_are_named_and_outlined(command):
    write_clip("clip.mp4", frames=[np.zeros((HEIGHT, WIDTH, 3), np.uint8)])
    regions = ["--region=8,8,56,88", "--region=72,8,120,88"]
    assert "region 1:" in command("infer", "boxes", "clip.mp4", *regions, "-o", "out.mp4")
    ((_, picture),) = pictures_of("out.mp4")
    assert picture[40:60, 70:75].max() > 100
    assert "one --region" in command(
        "infer", "negative", "clip.mp4", *regions, "-o", "two.mp4", status=1
    )


def test_damage_is_reported_and_ends_at_the_next_key_frame(command, convlane, address, clips):
    with av.open(str(clips["h264.mp4"])) as whole, av.open("holed.mp4", "w") as holed:
        stream = holed.add_stream_from_template(whole.streams.video[0])
        for index, packet in enumerate(whole.demux()):
            if packet.size > 0 and index != 11:  # The first picture that refers to frame 10.
                packet.stream = stream
                holed.mux(packet)
    lines = [json.loads(line) for line in command("infer", "boxes", "holed.mp4", "--json").split()]
    answered = [round(line["time"] * RATE) for line in lines if "result" in line]
    assert answered == [*range(11), *range(20, FRAMES)]
    assert sum(line.get("damaged", False) for line in lines) == 8
    with convlane.Client(address) as client:
        replies = list(client.watch("boxes", "holed.mp4"))
    assert [number_of(reply.result.scores[0]) for reply in replies] == answered
    assert [reply.damaged for reply in replies if reply.damaged] == [8]


def test_frames_keep_their_times_around_a_garbled_packet(command, convlane, address, clips):
    with av.open(str(clips["h264.mp4"])) as whole, av.open("merged.mp4", "w") as merged:
        stream = merged.add_stream_from_template(whole.streams.video[0])
        for index, packet in enumerate(list(whole.demux())[:-1]):
            copy = av.Packet(bytes(packet) * (3 if index == 24 else 1))
            copy.pts, copy.dts, copy.time_base = packet.pts, packet.dts, packet.time_base
            copy.stream, copy.is_keyframe = stream, packet.is_keyframe
            merged.mux(copy)
    lines = map(json.loads, command("infer", "boxes", "merged.mp4", "--json").split())
    printed = [(line["time"], line["result"][0]["score"]) for line in lines if "result" in line]
    with convlane.Client(address) as client:
        given = [(one.time, one.result.scores[0]) for one in client.watch("boxes", "merged.mp4")]
    for answers in (printed, given):
        shown = [number_of(score) for _, score in answers]
        assert shown == [round(time * RATE) for time, _ in answers]
        assert shown == [*range(24), *range(30, FRAMES)]


def test_a_file_that_is_cut_short_fails_after_its_last_frame(command, convlane, address, clips):
    copy = ["-v", "error", "-i", clips["h264.mp4"], "-c", "copy", "-movflags", "faststart"]
    subprocess.run([program("ffmpeg"), *copy, "cut.mp4"], check=True)
    with av.open("cut.mp4") as clip:
        end = list(clip.demux())[20].pos
    os.truncate("cut.mp4", end)
    assert "cut.mp4: the file is cut short" in command(
        "infer", "boxes", "cut.mp4", "-o", "out.mp4", status=1
    )
    frames = []
    with convlane.Client(address) as client, pytest.raises(convlane.Error, match="is cut short"):
        frames += (reply.frame for reply in client.watch("boxes", "cut.mp4"))
    assert len(pictures_of("out.mp4")) == len(frames) == 20


@pytest.mark.parametrize("name", ["h264.mkv", "h264.avi", "mpeg4.avi"])
def test_other_files_that_are_cut_short_fail_too(command, convlane, address, clips, name):
    with av.open(str(clips[name])) as clip:
        end = list(clip.demux())[20].pos
    Path(name).write_bytes(clips[name].read_bytes()[:end])
    assert "the file is cut short" in command("infer", "boxes", name, status=1)
    with convlane.Client(address) as client, pytest.raises(convlane.Error, match="is cut short"):
        list(client.watch("boxes", name))


@pytest.mark.parametrize("container", ["matroska", "avi"])
def test_a_recording_that_was_never_closed_is_read(watch, clips, container):
    with open("recording", "wb") as file:
        copy = ["-v", "error", "-i", clips["h264.avi"], "-c:v", "mpeg4", "-f", container, "-"]
        subprocess.run([program("ffmpeg"), *copy], stdout=file, check=True)
    assert len(watch("recording")) == FRAMES


def test_an_avis_own_times_count(watch):
    with av.open("slow.avi", "w") as clip:  # It claims four times its rate.
        stream = clip.add_stream("libx264", 4 * RATE, {"bf": "0"}, width=WIDTH, height=HEIGHT)
        for number in range(FRAMES):
            frame = av.VideoFrame.from_ndarray(frame_of(number))
            frame.pts = 4 * number + number // 20
            clip.mux(stream.encode(frame))
        clip.mux(stream.encode())
    times = [(4 * number + number // 20) / (4 * RATE) for number in range(FRAMES)]
    assert column(watch("slow.avi"), "time") == pytest.approx(times)


def test_bare_motion_jpeg_is_a_video(watch, clips):
    convert = ["-v", "error", "-i", clips["h264.mp4"], "-q:v", "1", "-f", "mjpeg", "clip.mjpg"]
    subprocess.run([program("ffmpeg"), *convert], check=True)
    assert numbers(watch("clip.mjpg")) == list(range(FRAMES))


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv"])
def test_a_drawn_video_keeps_the_shape_of_its_pixels(command, clips, output):
    widen = ["-v", "error", "-i", clips["h264.mp4"], "-c", "copy", "-aspect", "8:3", "wide.mp4"]
    subprocess.run([program("ffmpeg"), *widen], check=True)
    command("infer", "boxes", "wide.mp4", "-o", output)
    with av.open(output) as video:
        assert video.streams.video[0].sample_aspect_ratio == 2


def test_interlaced_video_is_drawn(command, clips):
    interlace = ["-vf", "setfield=tff", "-flags", "+ildct+ilme", "-c:v", "mpeg2video", "tv.mpg"]
    subprocess.run(
        [program("ffmpeg"), "-v", "error", "-i", clips["h264.mp4"], *interlace], check=True
    )
    command("infer", "boxes", "tv.mpg", "-o", "out.mp4")
    assert len(pictures_of("out.mp4")) == FRAMES


def test_the_wire_carries_little_more_than_the_packets(watch, address, rng):
    noise = rng.integers(0, 256, (FRAMES, HEIGHT // 8, WIDTH // 8), np.uint8)
    frames = np.zeros((FRAMES, HEIGHT, WIDTH, 3), np.uint8)
    frames[..., 0] = 200 + noise.repeat(8, 1).repeat(8, 2) // 8
    with av.open(str(write_clip("noise.mp4", "libx264", frames))) as video:
        stream_bytes = sum(packet.size for packet in video.demux())
    with CountingRelay(address) as relay:
        assert len(watch("noise.mp4", track=True, server=relay.address)) == FRAMES
    assert stream_bytes < sum(relay.pieces) <= 1.1 * stream_bytes + 200 * FRAMES


def test_asyncio_watches_too(convlane, address, clips):
    async def frames():
        async with convlane.AsyncClient(address) as client:
            return [reply.frame async for reply in client.watch("boxes", clips["h264.mp4"])]

    assert asyncio.run(frames()) == list(range(FRAMES))


def test_a_stream_of_frames_is_tracked(convlane, address):
    frames = [np.full((32, 32, 3), (250, 0, 0), np.uint8)] * 3
    with convlane.Client(address) as client:
        replies = client.predict_stream("boxes", frames, track=True)
        assert [reply.result.track_ids.tolist() for reply in replies] == [[1]] * 3


def test_a_terminal_shows_progress(command, clips):
    ours, theirs = pty.openpty()
    words = [program("convlane"), "infer", "boxes", clips["h264.mp4"]]
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert b"[##########          ] 0.8 of 1.6 s" in os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("how", ["interrupt", "closed pipe"])
def test_an_early_end_leaves_a_playable_video(command, how):
    write_clip("long.mp4", frames=[np.full((16, 16, 3), 200, np.uint8)] * 400)
    words = [program("convlane"), "infer", "boxes", "long.mp4", "--json", "-o", "out.mp4"]
    # Its lines are more than a pipe holds, so it cannot finish first.
    with subprocess.Popen(words, stdout=subprocess.PIPE, pipesize=4096) as process:
        lines = [process.stdout.readline() for _ in range(3)]
        if how == "interrupt":
            process.send_signal(signal.SIGINT)
            lines += process.stdout.readlines()
        process.stdout.close()
        assert process.wait(PATIENCE_SECONDS) == (130 if how == "interrupt" else 1)
    written = len(pictures_of("out.mp4"))
    assert written == len(lines) if how == "interrupt" else 3 <= written < 400
    assert sorted(os.listdir()) == ["long.mp4", "out.mp4"]


def test_the_commands_mistakes_are_explained(command, clips):
    clip = Path("clip.mp4")
    clip.write_bytes(clips["h264.mp4"].read_bytes())
    Path("cut.mp4").write_bytes(clip.read_bytes()[:500])
    Path("old.mp4").write_text("kept")
    np.save("frame.npy", np.zeros((8, 8, 3), np.uint8))
    for words, message in [
        (["boxes", clip, "-o", "out.png"], "out.png: for a video, the name must end in .mp4"),
        (["boxes", clip, "-o", clip], "clip.mp4"),
        (["boxes", clip, "-o", "none/out.mp4"], "none/out.mp4: No such file"),
        (["boxes", "cut.mp4", "-o", "old.mp4"], "cut.mp4: Invalid data"),
        (["boxes", "absent.mp4", "--track"], "absent.mp4: No such file"),
        (["boxes", "frame.npy", "--track"], "are for one video file or camera"),
        (["boxes", "old.mp4", "--track"], "old.mp4: it is not a"),
        (["pair", clip], "a video needs a model with frame settings"),
        (["colours", clip, "--track"], "track"),
    ]:
        assert message in command("infer", *words, status=1)
    assert Path("old.mp4").read_text() == "kept"
    assert clip.read_bytes() == clips["h264.mp4"].read_bytes()
    assert sorted(os.listdir()) == ["clip.mp4", "cut.mp4", "frame.npy", "old.mp4"]


def test_pythons_mistakes_are_explained(convlane, address, clips, tmp_path):
    (tmp_path / "notes.mp4").write_text("no video")
    with convlane.Client(address) as client:
        with pytest.raises(FileNotFoundError):
            next(client.watch("boxes", tmp_path / "absent.mp4"))
        with pytest.raises(convlane.Error, match="notes.mp4: Invalid data"):
            next(client.watch("boxes", tmp_path / "notes.mp4"))
        with pytest.raises(convlane.Error) as caught:
            next(client.watch("absent", clips["h264.mp4"]))
        assert caught.value.code == grpc.StatusCode.NOT_FOUND
        with pytest.raises(convlane.Error, match="score_treshold"):
            next(client.watch("boxes", clips["h264.mp4"], score_treshold=0.5))


def test_ffmpeg_is_loaded_only_for_video(command, clips, monkeypatch):
    monkeypatch.setenv("LD_DEBUG", "files")
    np.save("frame.npy", np.zeros((8, 8, 3), np.uint8))
    assert "libavcodec" not in command("infer", "boxes", "frame.npy")
    assert "libavcodec" in command("infer", "boxes", clips["h264.mp4"])


@pytest.mark.parametrize("name", ["h264.mp4", "h265.mp4", "mpeg4.avi"])
def test_load_plays_the_clip_in_a_loop(command, clips, name):
    briefly = ["--fps", 100, "--duration", 0.6, "--warmup", 0.1, "--json", "load.json"]
    command("load", "boxes", "--input", clips[name], "--cameras", 3, "--track", *briefly)
    report = json.loads(Path("load.json").read_text())
    assert ("packets" in report["payload"]) == (name != "mpeg4.avi")
    (run,) = report["runs"]
    assert (run["sent"], run["answered"], run["errors"]) == (180, 180, {})


def test_load_does_not_count_what_max_fps_leaves_out(command, clips):
    rates = ["--fps", 100, "--max-fps", 20, "--duration", 0.6, "--warmup", 0.1, "--max-loss", 0]
    command("load", "boxes", "-i", clips["h264.mp4"], "--cameras", 1, *rates, "--json", "load.json")
    assert json.loads(Path("load.json").read_text())["runs"][0]["answered"] == 12


def test_load_searches_with_a_video(command, clips):
    clip = ["--input", clips["h265.mp4"], "--duration", 0.3, "--warmup", 0]
    output = command("load", "boxes", *clip, "--search", "--max-p99", 1e5, "--max-cameras", 2)
    assert "ms: 2 (the search's limit)" in output
    assert "A video requires --cameras or --search" in command("load", "boxes", *clip, status=2)


def test_the_demo_takes_a_video(command, clips):
    demo = [ROOT / "scripts/demo.sh", "demo", clips["h264.mp4"]]
    subprocess.run(demo, check=True, timeout=PATIENCE_SECONDS)
    assert len(pictures_of("demo/sketch.mp4")) == FRAMES
