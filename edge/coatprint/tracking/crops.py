"""Chooses when a track gets a new crop: only a whole, sharp, free-standing torso, and not often."""

from collections.abc import Sequence

import cv2
import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.frame import Frame, Picture, as_grey
from coatprint.tracking.coat import MARGIN, MAX_CROP_PIXELS, MAX_SHOTS, SHOTS_TO_ENROL, without_margin
from coatprint.tracking.geometry import Torso, covered, in_view, resize
from coatprint.tracking.track import Track

MIN_TORSO_PIXELS = 40
MIN_IN_VIEW = 0.98
MAX_COVERED = 0.12  # Boxes of cows that stand flank to flank overlap a little at the corners.
MIN_HEAD_EVIDENCE = 2.0
MAX_BLUR = 0.82


def take_crop(frame: Frame, track: Track, neighbours: Sequence[Torso], sure_score: float) -> Image | None:
    """Return a crop with its margin if the track needs one and this frame gives a good one."""
    torso = track.torso
    if not (
        track.seen == frame.time
        and _is_due(track, neighbours)
        and track.score >= sure_score
        and track.head_evidence >= MIN_HEAD_EVIDENCE
        and torso.length * frame.size[0] >= MIN_TORSO_PIXELS
        and in_view(torso, frame.aspect) >= MIN_IN_VIEW
        and sum(covered(torso, other) for other in neighbours) <= MAX_COVERED
    ):
        return None
    crop = with_margin(frame, torso)
    return crop if blur(without_margin(crop)) <= MAX_BLUR else None


def with_margin(picture: Picture, torso: Torso) -> Image:
    box = torso.grown(MARGIN)
    length = min(MAX_CROP_PIXELS, box.length * picture.size[0])
    return picture.colour(box, (round(length), max(8, round(length * box.width / box.length))))


def _is_due(track: Track, neighbours: Sequence[Torso]) -> bool:
    """A name is wanted quickly, then from varied views, and after that only checked."""
    coat, torso = track.coat, track.torso
    if coat.is_wanting or track.found_again > coat.shots[-1].time:
        return True
    if len(coat.shots) < SHOTS_TO_ENROL:
        wait = 0.35
    elif track.moving:  # Only beside another cow can a track slip over to her.
        wait = 0.75 if any(torso.distance(other) < torso.length for other in neighbours) else 1.3
    else:
        wait = 0.75 if len(coat.shots) < MAX_SHOTS else 5
    return track.seen - coat.shots[-1].time >= wait


def blur(crop: Image) -> float:
    """Return the share of edge strength that survives blurring: near 1 if there was no detail to lose."""
    grey = resize(as_grey(crop), (96, 48)).astype(np.float32)
    softer = cv2.GaussianBlur(grey, (0, 0), 1.5)
    return max(_edges(softer, shift) / (_edges(grey, shift) + 1e-3) for shift in ((1, 0), (0, 1)))


def _edges(grey: Floats, shift: tuple[int, int]) -> float:
    moved = grey[shift[0] :, shift[1] :]
    return cv2.norm(moved, grey[: moved.shape[0], : moved.shape[1]], cv2.NORM_L2SQR) / moved.size
