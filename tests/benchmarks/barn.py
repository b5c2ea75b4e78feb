"""Real servers, simulated cameras and a live box, for the benchmarks of a box that is left alone."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from barnyard import BIN, make_clip
from coatprint.simulation.cow import random_cow
from coatprint.simulation.lane import Lane
from servers import Mediamtx, Mosquitto, StreamingCamera, Subscriber


class Barn(ExitStack):
    def __enter__(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.broker = self.keep(Mosquitto(self.folder / "mosquitto", "persistence true")).start()
        self.server = self.keep(Mediamtx(self.folder / "mediamtx")).start()
        self.subscriber = self.keep(Subscriber(self.broker.port, session="benchmark"))
        rng = np.random.default_rng(11)
        herd = [random_cow(rng, share) for share in (0.25, 0.4, 0.55, 0.7)]
        self._clip = make_clip(self.folder / "lane.mp4", Lane(seed=1, speed=1.5), herd, range(4)).path
        return self

    def keep(self, thing):
        self.callback(thing.stop)
        return thing

    def film(self, camera):
        return self.keep(StreamingCamera(self.server, camera, self._clip))

    def start_box(self, *cameras):
        (settings := self.folder / "farm.toml").write_text('box = "barn"\nstate = "state"')
        sources = [f"--camera={name}={self.server.url(name)}" for name in cameras]
        log = self.enter_context((self.folder / "box.log").open("a"))
        box = subprocess.Popen(
            [BIN / "coatprint", "run", settings, "--broker", self.broker.url, *sources], stderr=log
        )
        self.callback(box.wait)
        self.callback(box.kill)
        return box


def usage(process):
    """Return its resident megabytes, its threads and its descriptors."""
    folder = Path(f"/proc/{process.pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return (
        int(status["VmRSS"].split()[0]) / 1000,
        int(status["Threads"]),
        len(list((folder / "fd").iterdir())),
    )
