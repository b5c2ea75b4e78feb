"""The tracker and the choice of crops, on scripted detections."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coatprint.frame import Frame
from coatprint.tracking.coat import Coat, Shot
from coatprint.tracking.crops import take_crop
from coatprint.tracking.geometry import Detection, Torso, turn
from coatprint.tracking.tracker import Tracker

LENGTH, ASPECT = 0.2, 0.5625


def cow(x, y=0.28, heading=0, score=0.9, certainty=0.9, coat=0):
    return Detection(Torso(x, y, LENGTH, 0.085, heading), score, certainty), coat


def picture(cows, width=320):
    """Coat 1 is white in front, coat -1 behind, and coat 0 is plain."""
    grey = np.full((round(width * ASPECT), width), 40, np.uint8)
    for found, coat in cows:
        if coat:
            half = found.torso._replace(x=found.torso.x + coat * LENGTH / 4, length=LENGTH / 2)
            cv2.fillConvexPoly(grey, half.scaled(width).corners().astype(np.int32), 240)
    return grey


def follow(script, seconds, hz=5, region=None):
    tracker, ended = Tracker("lane", "t", 0.5, region), []
    for time in np.arange(0, seconds, 1 / hz).tolist():
        cows = script(time)
        ended += tracker.update(time, [found for found, _ in cows], picture(cows))
    return ended + tracker.close()


@given(st.integers(0, 999), st.floats(0.3, 2.2), st.sampled_from([5, 10, 25]))
def test_a_queue_in_two_files_gives_one_track_for_each_cow(seed, speed, hz):
    rng = np.random.default_rng(seed)
    places = [(-behind, y) for behind in (0, 0.31, 0.62) for y in (0.235, 0.325)]

    def script(time):
        walked = [(x + speed * LENGTH * time, y) for x, y in places]
        seen = [(x, y) for x, y in walked if 0 <= x <= 1 and (x < 0.15 or rng.random() > 0.1)]
        return [cow(*rng.normal(place, 0.004), heading=rng.normal(0, 3) % 360) for place in seen]

    tracks = follow(script, 1.7 / (speed * LENGTH), hz)
    assert len(tracks) == 6
    assert all(np.ptp([torso.y for _, torso in track.path]) < 0.04 for track in tracks)
    assert all(track.torso.x - track.path[0][1].x > 0.65 for track in tracks)


@pytest.mark.parametrize("halts", [True, False])
def test_a_cow_hidden_for_two_seconds_keeps_her_track(halts):
    def script(time):
        walked = time - (min(max(time - 2, 0), 2) if halts else 0)
        return [] if 2 < time < 4 else [cow(0.15 + 0.12 * walked, coat=1)]

    assert len(follow(script, 6)) == 1


def test_another_cow_in_her_place_does_not_inherit_the_track():
    assert len(follow(lambda time: [] if 2 < time < 4 else [cow(0.5, coat=1 if time < 3 else -1)], 6)) == 2


def test_weak_detections_continue_a_track_and_never_start_one():
    assert not follow(lambda time: [cow(0.1 + 0.1 * time, score=0.3)], 6)
    (track,) = follow(lambda time: [cow(0.1 + 0.1 * time, score=0.9 if time < 1 else 0.3)], 6)
    assert track.seen == pytest.approx(5.8)


def test_something_that_hovers_around_the_sure_score_is_no_cow():
    assert not follow(lambda time: [cow(0.1 + 0.1 * time, score=0.58 if time % 1 < 0.5 else 0.4)], 8)


def test_a_flicker_is_no_cow():
    assert not follow(lambda time: [cow(0.5)] if time % 2 < 0.3 else [], 20)


def test_walking_corrects_a_reversed_heading_for_the_whole_path():
    (track,) = follow(lambda time: [cow(0.1 + 0.2 * time, heading=180, certainty=0.7)], 4)
    assert all(abs(turn(0, torso.heading)) < 5 for _, torso in track.path)


def test_a_step_backwards_does_not_turn_her_round():
    (track,) = follow(lambda time: [cow(0.2 + 0.15 * min(time, 3) - 0.1 * max(time - 3, 0))], 5)
    assert abs(turn(0, track.torso.heading)) < 5


def test_a_path_is_dense_while_she_moves_and_empty_while_she_stands():
    (track,) = follow(lambda time: [cow(0.2 + 0.05 * min(time, 8))], 60)
    times = np.array([time for time, _ in track.whole_path()])
    assert np.diff(times[times < 8]).max() <= 1
    assert (times > 10).sum() == 1


@pytest.mark.parametrize(("speed", "crops", "share"), [(0.1, 3, 0.4), (0.1, 0, 1), (0.3, 3, 1)])
def test_only_a_steady_walking_cow_with_her_crops_is_carried(speed, crops, share):
    tracker, detected = Tracker("lane", "t", 0.5), []
    for time in (step / 5 for step in range(14)):
        detected.append(not tracker.can_carry(time))
        if detected[-1]:
            cows = [cow(0.12 + speed * time)]
            tracker.update(time, [cows[0][0]], picture(cows))
        for track in tracker.tracks:
            track.coat.shots = [shot(0, 0)] * crops
    assert np.mean(detected[4:]) == share


def test_between_sweeps_only_a_cow_in_need_is_sought_and_a_part_of_her_neighbour_counts_for_nothing():
    tracker = Tracker("lane", "t", 0.5)
    for time in (0, 0.2, 0.4, 0.6, 0.8, 1.0):
        cows = [cow(0.2 + 0.1 * time), cow(0.6 + 0.1 * time)]
        tracker.update(time, [each for each, _ in cows], picture(cows))
    wanting, settled = tracker.tracks
    settled.coat.shots = [shot(0, 0)] * 3
    assert (tracker.carried(1.2), tracker.carried(1.6)) == ([settled], [])
    assert max(torso.x for torso in tracker.whereabouts(1.2, [settled])) < 0.4
    cows = [cow(0.32), cow(0.63)]
    tracker.update(1.2, [each for each, _ in cows], picture(cows), [settled])
    assert (wanting.seen, settled.seen, settled.missed) == (1.2, 1.0, False)
    assert len(tracker.whereabouts(1.4)) == 4
    assert settled.place_at(1.2).x == pytest.approx(0.72, abs=0.005)


@pytest.mark.parametrize("fps", [7, 7.5, 12.5, 29.97])
def test_a_slow_cow_who_is_carried_has_a_point_each_second_and_is_never_taken_for_lost(fps):
    tracker, frames = Tracker("lane", "t", 0.5), np.arange(0.1, 12, 1 / fps)
    for time in frames[np.unique(frames // 0.2, return_index=True)[1]].tolist():
        if not tracker.can_carry(time):
            cows = [cow(0.2 + 0.04 * time)]
            tracker.update(time, [cows[0][0]], picture(cows))
        for track in tracker.tracks:
            track.coat.shots = [shot(0, 0)] * 3
    assert np.diff([time for time, _ in track.path]).max() < 0.95
    assert track.found_again < 0


def test_a_weak_find_does_not_draw_back_a_cow_who_has_walked_out_of_view():
    def scene(time):
        found, coat = cow(min(0.5 + 0.2 * time, 0.99))
        return [(found, coat) if time < 2.5 else (cow(0.92)[0]._replace(score=0.3), coat)]

    (track,) = follow(scene, 4)
    assert track.torso.x > 0.95


def test_only_the_region_is_tracked():
    region = [(0.3, 0), (0.7, 0), (0.7, 0.6), (0.3, 0.6)]
    (track,) = follow(lambda time: [cow(0.2 * time), cow(0.2 * time, y=0.45)], 5, region=region)
    assert all(0.29 < torso.x < 0.71 and torso.y < 0.3 for _, torso in track.whole_path())


@pytest.mark.parametrize("jump", [-3600, 3600])
def test_a_jump_in_time_ends_tracks(jump):
    tracker, cows = Tracker("lane", "t", 0.5), [cow(0.5)]
    ended = [tracker.update(time, [cows[0][0]], picture(cows)) for time in (0, 0.2, 0.4, jump)]
    assert [track.seen for track in ended[-1]] == [0.4]


def shot(time, kind):
    return Shot(time, np.zeros((8, 16, 3), np.uint8), np.eye(4)[kind])


@pytest.mark.parametrize(
    ("kinds", "kept", "changed"),
    [("00010", "0000", False), ("000111", "000", True), ("1000", "000", False), ("000123", "000", False)],
)
def test_a_coat_tells_an_odd_crop_from_another_cow(kinds, kept, changed):
    coat = Coat()
    for time, kind in enumerate(kinds):
        coat.add(shot(time, int(kind)), same_track=0.4)
    assert "".join(str(each.vector.argmax()) for each in coat.shots) == kept
    assert coat.has_changed == changed


@pytest.mark.parametrize("stride", [0.04, 0])
def test_a_split_gives_each_cow_her_own_coat_and_time(stride):
    tracker = Tracker("lane", "t", 0.5)
    for step in range(20):
        cows = [cow(0.1 + stride * step)]
        tracker.update(step / 5, [cows[0][0]], picture(cows))
    (track,) = tracker.tracks
    for time, kind in ((1, 0), (1.5, 0), (2, 0), (3, 1), (3.4, 1), (3.8, 1)):
        track.coat.add(shot(time, kind), 0.4)
    successor = tracker.split(track)
    assert tracker.tracks == [successor]
    assert successor.id != track.id
    assert (track.start, track.seen, successor.seen) == (0, 2, 3.8)
    assert successor.arrived == successor.start >= 3
    assert not track.coat.is_doubtful
    assert successor.coat.vector.argmax() == 1


def crop_of(cows, blur=0, width=640):
    tracker, grey = Tracker("lane", "t", 0.5), picture(cows, width)
    for time in (0, 0.2, 0.4):
        tracker.update(time, [found for found, _ in cows], picture(cows))
    neutral = np.full((2, 2), 128, np.uint8)
    frame = Frame(
        "lane", 0.4, cv2.GaussianBlur(grey, (0, 0), blur) if blur else grey, (neutral, neutral), True
    )
    track = tracker.tracks[0]
    return take_crop(frame, track, tracker.neighbours(track, 0.4), 0.5)


def test_a_crop_has_a_margin_and_the_resolution_of_its_source():
    assert crop_of([cow(0.5, coat=1)]).shape == (65, 154, 3)
    assert crop_of([cow(0.5, coat=1)], width=2560).shape == (163, 384, 3)


def test_no_crop_of_a_cow_that_is_cut_off_overlapped_blurred_or_of_unknown_heading():
    assert crop_of([cow(0.07, coat=1)]) is None
    assert crop_of([cow(0.5, coat=1), cow(0.5, y=0.345)]) is None
    assert crop_of([cow(0.5, coat=1)], blur=6) is None
    assert crop_of([cow(0.5, coat=1, certainty=0.55)]) is None
