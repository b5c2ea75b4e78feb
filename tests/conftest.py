import shutil
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import settings

from barnyard import BIN, DAY, DAY_1, after_running, coatprint, make_clip
from coatprint import state
from coatprint.simulation.cow import random_cow
from coatprint.simulation.lane import Lane
from pasture import Farm
from servers import Mediamtx, Mosquitto, Subscriber, program

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="repeat the fault tests at their full length")


@pytest.fixture
def soak(request):
    return request.config.getoption("--soak")


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """Keeps every test away from the settings and state of whoever runs it."""
    (tmp_path / "no-settings.toml").touch()
    monkeypatch.setenv("COATPRINT_CONFIG", str(tmp_path / "no-settings.toml"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "default-state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "default-cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "default-config"))


@pytest.fixture(scope="session")
def herd():
    rng = np.random.default_rng(11)
    return [random_cow(rng, share) for share in (0.25, 0.4, 0.55, 0.7, 0.35)] + [random_cow(rng, 0)]


@pytest.fixture(scope="session")
def first_day(tmp_path_factory, herd):
    return make_clip(
        tmp_path_factory.mktemp("clips") / "day1.mp4", Lane(seed=1, herdsman=True), herd, [0, 1, 2, 3]
    )


@pytest.fixture(scope="session")
def second_day(tmp_path_factory, herd):
    """The same cows, a newcomer and a plain one: at night, side by side, the other way, with a halt."""
    lane = Lane(seed=2, heading=170, files=2, halt=3, tilt=0.1, infrared=True)
    return make_clip(
        tmp_path_factory.mktemp("clips") / "day2.mp4", lane, herd, [3, 5, 1, 4, 0, 2], DAY_1 + DAY
    )


@pytest.fixture(scope="session")
def short_day(tmp_path_factory, herd):
    """One cow of the first day and a newcomer, for tests that need only some cows to pass."""
    path = tmp_path_factory.mktemp("clips") / "short.mp4"
    return make_clip(path, Lane(seed=1, speed=1.5), herd, [1, 4], DAY_1 + DAY)


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, first_day):
    """A folder with the `state` and the `events` of a run on the first day. Tests only read it."""
    folder = tmp_path_factory.mktemp("first-run")
    (folder / "farm.toml").write_text("state = 'state'\nevents = 'events'")
    coatprint("run", folder / "farm.toml", f"--camera=lane={first_day.path}")
    return folder


@pytest.fixture
def four_cows(tmp_path, first_run):
    """The default state, as the first day left it."""
    return shutil.copytree(first_run / "state", tmp_path / "default-state/coatprint")


@pytest.fixture
def farm(database):
    return Farm(database)


@pytest.fixture
def database(tmp_path):
    with state.writing(tmp_path / "state") as connection:
        connection.execute("PRAGMA synchronous = OFF")
        yield connection


@pytest.fixture
def running():
    """Stops whatever it is given when the test ends."""
    with ExitStack() as stack:

        def keep(thing):
            stack.callback(thing.stop)
            return thing

        yield keep


@pytest.fixture
def mosquitto(tmp_path, running):
    return running(Mosquitto(tmp_path / "mosquitto", "persistence true")).start()


@pytest.fixture
def subscriber(mosquitto, running):
    return running(Subscriber(mosquitto.port, session="tests"))


@pytest.fixture
def background(tmp_path):
    """Starts `coatprint`, with its output in the file `process.log`."""
    with ExitStack() as stack:

        def start(*arguments, first=None, under=()):
            """Its process runs the code `first`, and is started `under` another command."""
            log, program = tmp_path / "coatprint.log", after_running(first) if first else [BIN / "coatprint"]
            with log.open("a") as output:
                process = subprocess.Popen(
                    [*under, *program, *map(str, arguments)], stdout=output, stderr=output
                )
            process.log = log
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=barn -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [program("openssl"), *request.split(), "-out", "cert.pem", "-keyout", "key.pem"],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    return folder / "cert.pem", folder / "key.pem"


@pytest.fixture
def mediamtx(tmp_path, running, certificate):
    return running(Mediamtx(tmp_path / "mediamtx", certificate)).start()


@pytest.fixture(scope="session")
def loops(tmp_path_factory, herd):
    folder = tmp_path_factory.mktemp("loops")
    return {
        codec: make_clip(folder / f"{codec}.mp4", Lane(seed=1, speed=1.5), herd, order, codec=codec).path
        for codec, order in (("libx264", [0, 1]), ("libx265", [2, 3]))
    }
