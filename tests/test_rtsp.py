"""Live cameras through mediamtx, to an independent subscriber of Mosquitto."""

import itertools
import signal
import time
from contextlib import closing

import numpy as np
import pytest

from barnyard import error_line, make_clip, read_events
from coatprint.clock import Clock
from coatprint.config import Camera
from coatprint.messaging.embedded import free_port
from coatprint.simulation.lane import Lane
from coatprint.times import parse_time
from coatprint.video import live
from coatprint.video.decoders import Decoders
from coatprint.video.ffmpeg import FfmpegDecoder
from coatprint.video.lateness import StreamClock
from coatprint.video.live import LiveCameras
from servers import HOST, PASSWORD, Mediamtx, StreamingCamera, wait_for


def live_cameras(url):
    return closing(LiveCameras({"lane": Camera(source=url)}, 5, Decoders(), Clock()))


@pytest.mark.parametrize("decoder", ["software", "gstreamer"])
def test_identities_reach_a_subscriber(decoder, mediamtx, mosquitto, subscriber, loops, running, background):
    for name, codec in (("h264", "libx264"), ("h265", "libx265")):
        running(StreamingCamera(mediamtx, name, loops[codec]))
    cameras = [f"--camera={name}={mediamtx.url(name)}" for name in ("h264", "h265")]
    box = background("run", "--box", "barn", "--decoder", decoder, "--broker", mosquitto.url, *cameras)

    def named(camera):
        return {e["cow"] for e in subscriber.on(f"camera/{camera}/identity") if e["cow"] and not e["ended"]}

    wait_for(lambda: len(named("h264")) == len(named("h265")) == 2, "two names on each camera", 90)
    box.send_signal(signal.SIGTERM)
    assert box.wait(20) == 0
    wait_for(lambda: not subscriber.on("status")[-1]["online"], "the box to say goodbye")

    assert len(named("h264") | named("h265")) == len(subscriber.on("herd/cow")) == 4
    identities = subscriber.on("camera/+/identity")
    assert {e["track"] for e in identities} == {e["track"] for e in identities if e["ended"]}
    assert abs(parse_time(identities[-1]["time"]) - time.time()) < 60
    assert subscriber.on("status")[0]["decoder"] == decoder
    assert subscriber.on("status")[0]["device"].startswith("CPU")
    assert "healthy" in subscriber.states("h264")
    assert subscriber.states("h264")[-1] == "stopped"
    assert "marker" not in box.log.read_text() + str([message.payload for message in subscriber.messages])


def test_cameras_fail_and_return_alone(mediamtx, mosquitto, subscriber, loops, running, background):
    running(StreamingCamera(mediamtx, "steady", loops["libx264"]))
    cameras = {
        "steady": mediamtx.url("steady"),
        "flaky": mediamtx.url("flaky"),
        "locked": mediamtx.url("steady", "marker"),
    }
    box = background(
        "run", "--broker", mosquitto.url, *(f"--camera={name}={url}" for name, url in cameras.items())
    )

    subscriber.await_state("locked", "login_refused")
    subscriber.await_state("steady", "healthy")
    for _ in range(2):
        subscriber.await_state("flaky", "unreachable")
        camera = running(StreamingCamera(mediamtx, "flaky", loops["libx265"]))
        subscriber.await_state("flaky", "healthy")
        camera.stop()
    steady = subscriber.states("steady")
    assert set(steady[steady.index("healthy") :]) <= {"healthy", "overloaded"}

    mediamtx.process.send_signal(signal.SIGSTOP)  # The socket stays open, and says nothing.
    subscriber.await_state("steady", "stalled")
    mediamtx.process.send_signal(signal.SIGCONT)
    subscriber.await_state("steady", "healthy")
    mediamtx.kill()
    subscriber.await_state("steady", "unreachable")
    assert abs(parse_time(subscriber.on("camera/steady/status")[-1]["last_frame"]) - time.time()) < 60
    box.send_signal(signal.SIGTERM)
    assert box.wait(20) == 0
    assert box.log.read_text().count("refused the login") == 1
    assert "marker" not in box.log.read_text()


def test_a_wrong_camera_password_is_one_line(mediamtx, mosquitto, loops, running):
    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    line = error_line(
        "run", "--broker", mosquitto.url, "--camera", f"lane={mediamtx.url('lane', 'wr@ng-marker')}"
    )
    assert "refused the login" in line
    assert "marker" not in line


def test_a_settings_file_gives_the_login_for_rtsps(
    tmp_path, mediamtx, mosquitto, loops, running, background, certificate
):
    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    (tmp_path / "secret").write_text(f"{PASSWORD}\r\n")
    (tmp_path / "farm.toml").write_text(f"""
        events = "events.jsonl"
        broker.url = "{mosquitto.url}"
        [cameras.lane]
        source = "rtsps://{HOST}:{mediamtx.tls_port}/lane"
        user = "viewer"
        password_file = "secret"
        ca_file = "{certificate[0]}"
        [cameras.untrusted]
        source = "rtsps://viewer:{PASSWORD}@{HOST}:{mediamtx.tls_port}/lane"
    """)
    box = background("run", tmp_path / "farm.toml")
    wait_for(lambda: "Camera untrusted: TLS" in box.log.read_text(), "the refusal")
    assert (
        wait_for(lambda: read_events(tmp_path / "events.jsonl", "sighting"), "a sighting")[0]["camera"]
        == "lane"
    )


@pytest.mark.parametrize("slow", ["analysis", "decoding"])
def test_a_slow_box_skips_frames_and_stays_live(slow, mediamtx, loops, running, monkeypatch):
    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    if slow == "decoding":
        decode = FfmpegDecoder._pictures
        monkeypatch.setattr(FfmpegDecoder, "_pictures", lambda *given: (time.sleep(0.3), decode(*given))[1])
    with live_cameras(mediamtx.url("lane")) as cameras:
        wait_for(lambda: cameras.take(1), "a frame")
        time.sleep(8)  # Ten frames a second pile up, if anything lets them.
        (frame,) = cameras.take(10)
    assert time.time() - frame.time < 4
    assert cameras.links["lane"].skipped or cameras.links["lane"].lagged > 0


def test_a_short_stall_does_not_cost_the_wait_for_a_key_frame(mediamtx, loops, running, monkeypatch):
    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    monkeypatch.setattr(live, "CATCH_UP_SECONDS", 4)  # Ample, also on a busy machine.
    decode, stamps = FfmpegDecoder._pictures, []
    monkeypatch.setattr(
        FfmpegDecoder, "_pictures", lambda self, packet: (stamps.append(packet.pts), decode(self, packet))[1]
    )
    with live_cameras(mediamtx.url("lane")) as cameras:
        wait_for(lambda: len(stamps) > 20 and cameras.take(1), "frames")
        mediamtx.process.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        mediamtx.process.send_signal(signal.SIGCONT)
        wait_for(lambda: len(stamps) > 70, "more frames")
    # Only the frame just before a key frame may go undecoded.
    assert {after - before for before, after in itertools.pairwise(stamps[15:])} <= {9000, 18000}


def test_a_stream_without_pictures_is_reported(mediamtx, loops, running, monkeypatch):
    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    monkeypatch.setattr(live, "MAX_SECONDS_WITHOUT_PICTURE", 1)
    monkeypatch.setattr(FfmpegDecoder, "_pictures", lambda *_: [])
    with live_cameras(mediamtx.url("lane")) as cameras:
        wait_for(lambda: "no picture" in cameras.links["lane"].health.detail, "the report")


def test_a_camera_that_takes_the_connection_and_sends_nothing_usable(tmp_path, loops, running, monkeypatch):
    monkeypatch.setattr(live, "TIMEOUTS", (2, 1))
    server = running(Mediamtx(tmp_path / "mediamtx", readTimeout="10m")).start()
    camera = running(StreamingCamera(server, "lane", loops["libx264"]))
    time.sleep(0.5)
    camera.is_silent = True
    with live_cameras(server.url("lane")) as cameras:
        link = cameras.links["lane"]
        wait_for(lambda: link.health.state == "stalled", "the stall")
        camera.is_silent, camera.sends_key_frames = False, False
        wait_for(lambda: link.health.state == "waiting_for_key_frame", "packets")
        assert not cameras.take(1)
        camera.sends_key_frames = True
        assert cameras.take(30)


def test_a_recorders_channels_share_the_few_tries_of_a_wrong_password(mediamtx, loops, running, monkeypatch):
    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    opened, real = [], live.av.open
    monkeypatch.setattr(
        live.av, "open", lambda *given, **more: (opened.append(str(given)), real(*given, **more))[1]
    )
    time.sleep(0.5)
    channels = {f"c{number}": Camera(source=mediamtx.url(f"lane?c={number}", "wrong")) for number in range(8)}
    with closing(LiveCameras(channels, 5, Decoders(), Clock())) as cameras:
        wait_for(
            lambda: {link.health.state for link in cameras.links.values()} == {"login_refused"}, "refusals"
        )
    assert sum("wrong" in url for url in opened) == 3


def test_a_change_of_size_keeps_torsos_in_place(tmp_path, mediamtx, herd, running, background):
    clips = [
        make_clip(tmp_path / f"{width}.mp4", Lane(seed=1, speed=1.5, size=(width, height)), herd, [0])
        for width, height in ((640, 360), (960, 540))
    ]
    (tmp_path / "farm.toml").write_text(
        f'events = "events.jsonl"\nbroker.url = "mqtt://{HOST}:{free_port()}"'
    )
    box = background("run", tmp_path / "farm.toml", "--camera", f"lane={mediamtx.url('lane')}")

    def named():
        return [each for each in read_events(tmp_path / "events.jsonl", "sighting") if each["cow"]]

    for clip in clips:
        before, camera = len(named()), running(StreamingCamera(mediamtx, "lane", clip.path))
        wait_for(lambda: len(named()) > before + 1, "two passes")  # noqa: B023
        camera.stop()
    assert "now sends 960x540" in box.log.read_text()
    assert len({each["cow"] for each in named()}) == 1
    first, last = (np.median(each["path"], axis=0)[2:5] for each in (named()[0], named()[-1]))
    assert first == pytest.approx(last, abs=0.03)


def test_a_burst_after_a_stall_keeps_its_spacing():
    clock = StreamClock()
    delays = [
        clock.observe(stamp, arrival) for stamp, arrival in ((0, 100), (0.2, 100.2), (0.4, 103), (0.6, 103))
    ]
    assert delays == pytest.approx([0, 0, 2.6, 2.4], abs=0.01)
    assert clock.captured(0.6) == pytest.approx(100.6, abs=0.01)


@pytest.mark.parametrize("rate", [0.999, 1.001])
def test_drifting_and_wrapping_timestamps_never_look_like_delay(rate):
    clock = StreamClock()
    assert max(clock.observe(second * rate % 47_721, second) for second in range(100_000)) < 0.01
