"""`coatprint-train tracklets`: videos to a data set, with the box's own detector, tracker and herd."""

import csv
import itertools
import logging
import shutil
import sqlite3
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import cv2
import numpy as np

from coatprint import state
from coatprint.arrays import Floats
from coatprint.config import Settings
from coatprint.errors import CoatprintError
from coatprint.files import require_new_folder
from coatprint.frame import Frame
from coatprint.herd.store import HerdStore
from coatprint.messaging.outbox import Outbox
from coatprint.messaging.reporter import Reporter
from coatprint.models.loading import load_models
from coatprint.models.shelf import active_in
from coatprint.opening import open_decoders, open_herd
from coatprint.pictures import read_picture
from coatprint.pipeline import Pipeline
from coatprint.progress import with_progress
from coatprint.times import format_time
from coatprint.tracking.coat import mean_vector
from coatprint.tracking.crops import MAX_COVERED, MIN_HEAD_EVIDENCE
from coatprint.tracking.geometry import Torso, covered, in_view, turn
from coatprint.video.recording import Recording
from coatprint_training.data.crops import day_name
from coatprint_training.data.files import mark_model_labelled
from coatprint_training.report import Report, strip

log = logging.getLogger(__name__)

HZ = 5
MIN_IN_VIEW = 0.8
MIN_CROPS = 3
SHEET_CROPS, SHEET_TRACKLETS = 6, 300


@dataclass(frozen=True)
class Rule:
    """The paper's: between two frames a cow moves and turns no more than this."""

    pixels: float
    degrees: float
    ends_at_a_miss: bool


@dataclass(frozen=True)
class _Crop:
    time: float
    file: Path
    torso: Torso  # in pixels
    vector: Floats


@dataclass(frozen=True)
class _Tracklet:
    camera: str
    cow: str  # The herd's id, or the track's if the herd gave none.
    joined: bool
    crops: list[_Crop]

    @property
    def moment(self) -> datetime:
        return datetime.fromtimestamp(self.crops[0].time).astimezone()


class _Cutter(Pipeline):
    """Looks at every frame, and keeps every crop that passes the checks."""

    carries = False

    def begin(self, folder: Path) -> None:
        self.crops: dict[str, list[_Crop]] = defaultdict(list)
        self.dropped: Counter[str] = Counter()
        self._folder = folder

    def cut(self, frame: Frame) -> None:
        self.analyse([frame])
        tracker = self.tracker(frame.camera)
        for track in (each for each in tracker.tracks if each.seen == frame.time):
            torso = track.torso
            checks = {
                "under 80% in view": in_view(torso, frame.aspect) >= MIN_IN_VIEW,
                "overlapped": sum(covered(torso, each) for each in tracker.neighbours(track, frame.time))
                <= MAX_COVERED,
                "unsure": track.score >= tracker.sure_score and track.head_evidence >= MIN_HEAD_EVIDENCE,
            }
            if failed := [name for name, passed in checks.items() if not passed]:
                self.dropped[failed[0]] += 1
                continue
            in_pixels = torso.scaled(frame.size[0])
            crop = frame.colour(torso, (max(1, round(in_pixels.length)), max(1, round(in_pixels.width))))
            file = self._folder / f"{track.id}-{len(self.crops[track.id])}.jpg"
            file.write_bytes(cv2.imencode(".jpg", crop)[1].tobytes())
            self.crops[track.id].append(_Crop(frame.time, file, in_pixels, self.models.embedder([crop])[0]))


def make_tracklets(videos: Sequence[tuple[str, Path]], settings: Settings, rule: Rule, out: Path) -> str:
    """Write the data set, and return a line about it."""
    require_new_folder(out)
    cameras = settings.cameras
    recordings = [
        Recording(name, path, None, HZ, cameras[name].torso_length[0], cameras[name].aspect)
        for name, path in videos
    ]
    for recording in recordings:
        recording.warn_if_undated("Its crops go to that day; if that is wrong, set the file's date.")
    decoders = open_decoders(settings)
    models = load_models(settings, active_in(settings.state))
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as name, state.writing(Path(name)) as database:
        herd = open_herd(database, HerdStore(database), models, settings)
        cutter = _Cutter(
            cameras, {}, models, herd, Reporter("tracklets", Outbox(database), None, None), database
        )
        cutter.begin(Path(name))
        for recording in with_progress(sorted(recordings, key=lambda each: each.start), "Reading the videos"):
            log.info("Reading %s.", recording.path)
            with closing(recording.frames(decoders)) as frames:
                for frame in frames:
                    cutter.cut(frame)
            cutter.end_tracks(recording.camera)
        cutter.finish(is_over=True)
        tracklets = _tracklets(cutter, database, rule)
        if not tracklets:
            raise CoatprintError(
                "No cow was found whole and apart. Check --torso-length with `coatprint detect`."
            )
        return _write(tracklets, cutter.dropped, out)


def _tracklets(cutter: _Cutter, database: sqlite3.Connection, rule: Rule) -> list[_Tracklet]:
    """Names are read only now, when all corrections and merges have been made."""
    rows = database.execute(
        "SELECT track, camera, max(end), max(coalesce(merged_into, cow)) FROM sightings "
        "LEFT JOIN cows ON cows.id = cow GROUP BY track ORDER BY min(start)"
    )
    tracklets = []
    for track, camera, end, cow in rows:
        # After a split, another cow's follow.
        crops = [crop for crop in cutter.crops[track] if crop.time <= end]
        coat = mean_vector(np.array([crop.vector for crop in crops])) if crops else None
        hers = [crop for crop in crops if crop.vector @ coat >= cutter.models.calibration.same_track]
        cutter.dropped["of another coat"] += len(cutter.crops[track]) - len(hers)
        cuts = [index for index in range(1, len(hers)) if _breaks(rule, hers[index - 1], hers[index])]
        for first, last in itertools.pairwise([0, *cuts, len(hers)]):
            if last - first >= MIN_CROPS:
                tracklets.append(_Tracklet(camera, cow or track, cow is not None, hers[first:last]))
            else:
                cutter.dropped["in too short a tracklet"] += last - first
    return tracklets


def _breaks(rule: Rule, before: _Crop, after: _Crop) -> bool:
    steps = max(1, round((after.time - before.time) * HZ))
    return (
        (rule.ends_at_a_miss and steps > 1)
        or before.torso.distance(after.torso) > rule.pixels * steps
        or abs(turn(before.torso.heading, after.torso.heading)) > rule.degrees
    )


def _write(tracklets: list[_Tracklet], dropped: Counter[str], out: Path) -> str:
    mark_model_labelled(out, "coatprint's models found these cows and told them apart")
    ids = dict.fromkeys(each.cow for each in tracklets)
    names = {cow: f"{number:03}" for number, cow in enumerate(ids, 1)}
    sheets: dict[int, Report] = {}
    counts: Counter[tuple[str, str]] = Counter()
    with (out / "tracklets.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["day", "cow", "camera", "start", "first_file", "crops", "joined", "labelled_by"])
        # The contact sheets show a cow's tracklets of all days together, which is where a wrong join shows.
        for index, each in enumerate(sorted(tracklets, key=lambda each: int(names[each.cow]))):
            day, cow = day_name(each.moment.date()), names[each.cow]
            (folder := out / day / cow).mkdir(parents=True, exist_ok=True)
            paths = [folder / f"{counts[day, cow] + n:05}_{each.camera}.jpg" for n in range(len(each.crops))]
            counts[day, cow] += len(paths)
            for crop, path in zip(each.crops, paths, strict=True):
                shutil.move(crop.file, path)
            start = format_time(each.crops[0].time)
            table.writerow(
                [day, cow, each.camera, start, paths[0].name, len(paths), str(each.joined).lower(), "model"]
            )
            sheet = sheets.setdefault(index // SHEET_TRACKLETS + 1, Report("Model-labelled tracklets"))
            sheet.text(
                f"{day}/{cow}, {paths[0].name} to {paths[-1].name}"
                + ("" if each.joined else ", joined to no other")
            )
            shown = np.unique(np.linspace(0, len(paths) - 1, SHEET_CROPS).round().astype(int))
            sheet.picture(strip(read_picture(str(paths[n])) for n in shown))
    for number, sheet in sheets.items():
        sheet.save(out / f"contact-sheet-{number}.html")
    reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.items() if count) or "none"
    return (
        f"{counts.total()} crops in {len(tracklets)} tracklets, under {len(names)} model-labelled ids. "
        f"Crops left out: {reasons}. Look over {out / 'contact-sheet-1.html'}."
    )
