"""A camera sleeps while nothing moves, and loses no cow by it."""

import time

import cv2
import numpy as np
import pytest

from barnyard import DAY_1, coatprint, read_events
from coatprint import state
from coatprint.clips import stored_clips
from coatprint.frame import Frame
from coatprint.times import parse_time
from coatprint.video import ffmpeg
from coatprint.video.decoders import Decoders
from coatprint.video.decoding import ALL_FRAMES, Calm
from coatprint.video.health import Health, Link, Monitor
from coatprint.video.recording import Recording
from quiet_lane import FPS, SIZE, Scene, crossing, record, record_scene
from servers import StreamingCamera, wait_for

RUNS_ACROSS = {"speed": 2.7, "heading": 90, "key_seconds": 4, "after": 3}
PRINT_LOOKS = """
from coatprint.tracking.tracker import Tracker
update = Tracker.update
Tracker.update = lambda self, time, *rest: print(time) or update(self, time, *rest)
"""
CALM = Calm((0.22, 0.22))


@pytest.fixture
def decoded(monkeypatch):
    """Lists the packets that the stream's own decoder is given."""
    packets, decode = [], ffmpeg.FfmpegDecoder._pictures
    monkeypatch.setattr(
        ffmpeg.FfmpegDecoder,
        "_pictures",
        lambda self, packet: (packets.append(packet), decode(self, packet))[1],
    )
    return packets


def frames(path, calm=CALM, decoder="software"):
    demand = ALL_FRAMES._replace(calm=lambda _: calm)
    return {
        round(each.time, 2): each
        for each in Recording("lane", path, 0, 5, 0.22).frames(Decoders(decoder), demand)
    }


@pytest.mark.parametrize(
    "scene",
    [
        Scene(key_seconds=10, before=11),
        Scene(flicker=True, before=3.1),
        Scene(dark=True),
        Scene("libx265", key_seconds=1, before=3.1),
        *(
            Scene(**RUNS_ACROSS, before=4.1 + delay, dark=dark)
            for delay in (0, 0.5, 1.2)
            for dark in (False, True)
        ),
        Scene("libx265", **RUNS_ACROSS, before=4.6, dark=True),
    ],
    ids=str,
)
def test_every_frame_that_shows_her_is_analysed_as_it_would_be_awake(tmp_path, scene):
    first, last = record_scene(tmp_path / "clip.mp4", scene)
    asleep, awake = frames(tmp_path / "clip.mp4"), frames(tmp_path / "clip.mp4", None)
    assert {time for time in awake if first <= time <= last} <= asleep.keys()
    assert all(np.array_equal(asleep[time].luma, awake[time].luma) for time in asleep)
    assert list(asleep) == sorted(asleep)
    assert np.diff(list(asleep)).max() < 4.5
    assert len(asleep) < 0.75 * len(awake)


@pytest.mark.parametrize(("codec", "key_seconds"), [("libx264", 1), ("libx264", 4), ("libx265", 1)])
def test_an_empty_lane_is_hardly_decoded_but_still_heard_from(tmp_path, decoded, caplog, codec, key_seconds):
    path = record(tmp_path / "clip.mp4", [crossing(1, 0, False)[0][0]] * 13 * FPS, codec, key_seconds)
    times = [*frames(path), 13]
    assert sum(1 < time < 12.5 for time in times) <= 4
    assert np.diff(times).max() < 4.5
    assert len(decoded) < 3 * FPS
    assert not caplog.text


def test_hardware_decoders_sleep_lightly(tmp_path):
    first, last = record_scene(tmp_path / "clip.mp4", Scene(**RUNS_ACROSS))
    times = np.array(list(frames(tmp_path / "clip.mp4", decoder="gstreamer")))
    assert np.count_nonzero((first <= times) & (times <= last)) >= 4
    assert np.count_nonzero((times > 1) & (times < 6)) <= 1


def test_what_happens_far_from_the_region_wakes_nobody(tmp_path):
    record_scene(tmp_path / "clip.mp4", Scene(**RUNS_ACROSS))
    aside, middle = ([(x, 0), (x + 0.1, 0), (x + 0.1, 1), (x, 1)] for x in (0, 0.45))
    assert len(frames(tmp_path / "clip.mp4", CALM._replace(region=aside))) <= 9
    assert len(frames(tmp_path / "clip.mp4", CALM._replace(region=middle))) > 12


@pytest.mark.parametrize(("dark", "rest"), [(False, 24), (True, 6)])
def test_a_resting_cow_is_reported_lets_the_camera_sleep_and_is_followed_when_she_leaves(
    tmp_path, dark, rest
):
    walk = crossing(1, 0, dark)[0]
    half, head = (
        len(walk) // 2,
        np.s_[SIZE[1] // 2 - 25 : SIZE[1] // 2 + 25, SIZE[0] // 2 + 62 : SIZE[0] // 2 + 110],
    )

    def fidgeting(index):
        breath = np.float32([[1, 0, 0], [0, 1, np.sin(index / 5)]])
        picture = cv2.warpAffine(walk[half], breath, SIZE, borderMode=cv2.BORDER_REPLICATE)
        picture[head] = np.roll(picture[head], round(14 * np.sin(index / 4)), axis=0)
        return picture

    path = record(tmp_path / "clip.mp4", [*walk[:half], *map(fidgeting, range(rest * FPS)), *walk[half:]])
    result = coatprint(
        "run",
        "--state",
        tmp_path / "state",
        "--events",
        tmp_path / "events",
        f"--camera=lane={path}",
        first=PRINT_LOOKS,
    )
    resting = [float(each) - DAY_1 - half / FPS for each in result.stdout.split()]
    assert sum(4 < each < rest for each in resting) <= 12  # Awake, there would be 50.

    (sighting,) = read_events(tmp_path / "events", "sighting")
    places = [point[1] for point in sighting["path"]]
    assert places[0] < 0.1 < 0.9 < places[-1]
    assert np.diff(places).max() < 0.16  # Two sweeps are up to 0.6 s, or 0.13 of the picture, apart.
    assert (
        np.diff([parse_time(each["time"]) for each in read_events(tmp_path / "events", "identity")]).max()
        <= 5.01
    )


def test_a_cow_who_stands_throughout_is_named_at_once_and_followed_to_the_end(tmp_path):
    walk = crossing(1, 0, False)[0]
    record(tmp_path / "walks.mp4", walk), record(tmp_path / "stands.mp4", [walk[len(walk) // 2]] * 11 * FPS)
    coatprint("run", f"--camera=lane={tmp_path / 'walks.mp4'}", "--start", "2026-08-13T12:00:00Z")
    coatprint("run", f"--camera=lane={tmp_path / 'stands.mp4'}", "--events", tmp_path / "events")
    named = [parse_time(e["time"]) - DAY_1 for e in read_events(tmp_path / "events", "identity") if e["cow"]]
    assert named[0] < 2
    assert named[-1] > 10.5


def test_a_sleeping_camera_that_loses_a_frame_is_not_stalled():
    monitor = Monitor(link := Link(Health("healthy")))
    monitor.take(Frame("lane", 0, np.full((60, 60), 99, np.uint8), None, True), now=100)
    for slept, now, state_now in ((108, 108, "idle"), (102, 108, "stalled"), (116, 116, "stalled")):
        link.slept = slept
        assert monitor.health(now).state == state_now


def test_a_sleeping_camera_still_adds_to_the_sample_of_frames(tmp_path):
    path = record(tmp_path / "clip.mp4", [crossing(1, 0, False)[0][0]] * 14 * FPS)
    coatprint("run", "--state", tmp_path / "state", f"--camera=lane={path}")
    with state.reading(tmp_path / "state") as database:
        assert [clip.kind for clip in stored_clips(database)] == ["empty"]


def test_a_live_camera_wakes_in_time_and_with_her_whole_path(
    tmp_path, mediamtx, mosquitto, subscriber, running, background
):
    record_scene(tmp_path / "clip.mp4", Scene(key_seconds=4, before=10.5, after=2))
    running(StreamingCamera(mediamtx, "lane", tmp_path / "clip.mp4"))
    background("run", "--broker", mosquitto.url, f"--camera=lane={mediamtx.url('lane')}")

    def woken():  # The first cow may have been in view as the box started.
        return [
            each
            for each in subscriber.on("camera/lane/sighting")
            if each["path"][0][1] < 0.1 < 0.9 < each["path"][-1][1]
        ]

    wait_for(woken, "a whole path", 90)
    heard = min(
        message.timestamp
        for message in subscriber.messages
        if woken()[0]["track"].encode() in message.payload
    )
    assert heard + time.time() - time.monotonic() < parse_time(woken()[0]["end"])
    assert not {"stalled", "frozen"} & {*subscriber.states("lane")}
