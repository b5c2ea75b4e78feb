"""A box's record, written without cameras or models, and a small disk to keep it on."""

import itertools
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from coatprint.clips import ClipKeeper
from coatprint.config import Settings
from coatprint.herd.herd import Herd
from coatprint.herd.store import HerdStore, Stay
from coatprint.herd.verdicts import Described, Sighted, Verdict
from coatprint.messaging.events import new_id
from coatprint.messaging.outbox import Outbox
from coatprint.messaging.reporter import Reporter
from coatprint.storage import Storage
from coatprint.tracking.geometry import Torso
from coatprint.tracking.track import Track
from pasture import CALIBRATION, PLAIN


class Ledger:
    def __init__(self, database, folder, cows=5, is_live=False, **settings):
        self.database, self.store, self.outbox = database, HerdStore(database), Outbox(database)
        settings = Settings(state=folder, **settings)
        self.herd = Herd(self.store, CALIBRATION, np.array([PLAIN] * 8), settings.crop_megabytes * 1e6)
        self.clips = ClipKeeper(database, settings.frame_megabytes * 1e6)
        self.storage = Storage(settings, self.herd, self.clips, is_live)
        self.reporter = Reporter("barn", self.outbox, None, None)
        self.track = Track("t", "lane", "f", 0.5625, Torso(0.5, 0.3, 0.2, 0.08, 0), 0, 0.9, np.zeros(24))
        self.track.path = [
            (0.5 * step, Torso(0.0712 * step, 0.3021, 0.2204, 0.0917, 1.5)) for step in range(12)
        ]
        self.track.seen, self.times = 5.5, itertools.count(1_800_000_000, 20)
        with database:
            for cow in [] if self.store.cows() else [f"c{number:013}" for number in range(cows)]:
                self.store.add_cow(cow, 0)
                self.reporter.record(1.8e9, None, [Described(cow)])
        self.cows = itertools.cycle(self.store.cows())

    def sight(self, cow, time, camera="lane"):
        stay = Stay(
            new_id(), f"{camera}-3fa85f6457-{time:.0f}", camera, time, time + 5.5, time, f"{camera:016}"
        )
        self.track.path = [(time + 0.5 * step, torso) for step, (_, torso) in enumerate(self.track.path)]
        self.track.seen = stay.end
        self.store.add_sighting(stay, cow)
        self.store.join([stay.track], stay.track)
        self.reporter.record(time, camera, [Sighted(stay, Verdict("known", cow, 0.9962))], self.track)
        return stay

    def fill(self, count, sent=False):
        with self.database:
            stays = [self.sight(next(self.cows), next(self.times)) for _ in range(count)]
            if sent:
                self.outbox.mark_delivered("broker", self.outbox.last_seq())
        return stays

    def count(self, table):
        return self.database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@contextmanager
def small_disk(folder, megabytes):
    """Mount a tmpfs where only one command sees it. Yield how to start that, and our own way in."""
    folder.mkdir()
    mount = f'mount -t tmpfs -o size={megabytes}m none "$0" && echo && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder], **pipes
    ) as holder:
        assert holder.stdout.readline(), "This test needs user namespaces: see `unshare --map-root-user`."
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield enter, Path(f"/proc/{holder.pid}/root{folder}")


def fill_disk(folder):
    """Take all that is free, and return the file that holds it."""
    with (filler := folder / "filler").open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 20))
        except OSError:
            return filler
