"""The installer's files, under the real systemd-analyze and Mosquitto, and the box as systemd runs it."""

import getpass
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from coatprint.config import load_settings
from servers import HOST, PASSWORD, Server, StreamingCamera, Subscriber, program, wait_for

SYSTEMD = Path(__file__).parent.parent / "systemd"


def install(root, *options):
    path = os.pathsep.join([str(Path(program("mosquitto_passwd")).parent), os.environ["PATH"]])
    command = [SYSTEMD / "install.sh", "--root", root, "--environment", sys.prefix, *options]
    return subprocess.run(
        command, env=os.environ | {"PATH": path}, check=True, capture_output=True, text=True
    )


@pytest.fixture
def root(tmp_path):
    install(tmp_path / "root")
    return tmp_path / "root"


def test_the_units_pass_systemds_own_checks(root):
    units = sorted(each for each in (root / "etc/systemd/system").iterdir() if each.is_file())
    for unit in units:
        unit.write_text(unit.read_text().replace("=/opt/", f"={root}/opt/"))
    verified = subprocess.run([program("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    complaints = [line for line in verified.stderr.splitlines() if "coatprint" in line]
    assert (len(units), verified.returncode, complaints) == (5, 0, [])


def test_an_upgrade_keeps_settings_and_passwords_and_shows_none(root):
    etc = root / "etc/coatprint"
    example = re.sub(r"(?m)^# (\[|\w+ = )", r"\1", (etc / "coatprint.toml").read_text())
    (etc / "coatprint.toml").write_text(example)
    (etc / "credentials/gate").write_text(PASSWORD)
    secrets = [etc / "credentials/broker", etc / "farm-password"]
    files = [etc / "coatprint.toml", root / "etc/mosquitto/coatprint.passwords", *secrets]
    before = [file.read_text() for file in files]
    shown = install(root)
    assert [file.read_text() for file in files] == before
    assert all(file.stat().st_mode & 0o007 == 0 for file in files)
    assert not any(file.read_text().strip() in shown.stdout + shown.stderr + before[1] for file in secrets)
    loaded = (root / "etc/systemd/system/coatprint.service.d/20-credentials.conf").read_text()
    assert "LoadCredential=gate:/etc/coatprint/credentials/gate" in loaded
    assert load_settings(etc / "coatprint.toml").cameras["lane"].password_file == etc / "credentials/camera"


def test_a_broker_that_is_already_set_up_is_left_alone(tmp_path):
    (folder := tmp_path / "etc/mosquitto/conf.d").mkdir(parents=True)
    (folder / "farm.conf").write_text("listener 8883\n")
    assert "left alone" in install(tmp_path).stdout
    assert [each.name for each in folder.parent.rglob("*.*")] == ["conf.d", "farm.conf"]


def test_the_service_reports_progress_and_reaches_the_farm_by_login(
    tmp_path, root, mediamtx, loops, running, background, monkeypatch
):
    etc, broker = root / "etc/coatprint", running(Server(tmp_path / "broker"))
    conf = (root / "etc/mosquitto/conf.d/coatprint.conf").read_text().replace(" /etc/", f" {root}/etc/")
    conf = conf.replace("listener 1883", f"listener {broker.port} {HOST}")
    (broker.folder / "mosquitto.conf").write_text(f"user {getpass.getuser()}\n{conf}")
    broker.command = [program("mosquitto"), "-c", "mosquitto.conf"]
    farm = running(Subscriber(broker.start().port, password=(etc / "farm-password").read_text().strip()))
    with pytest.raises(pytest.fail.Exception):
        Subscriber(broker.port, password="guessed", seconds=1)

    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    login = 'user = "viewer"\npassword_file = "credentials/camera"'
    settings = (etc / "coatprint.toml").read_text().replace(":1883", f":{broker.port}")
    settings += f'[cameras.lane]\nsource = "rtsp://{HOST}:{mediamtx.port}/lane"\n{login}'
    (etc / "coatprint.toml").write_text(settings.replace('"/var/', f'"{root}/var/'))
    copies = (etc / "credentials").rename(tmp_path / "copies")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(copies))
    monkeypatch.setenv("NOTIFY_SOCKET", f"@coatprint-test-{os.getpid()}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0coatprint-test-{os.getpid()}")
        manager.settimeout(60)
        # A refused login must not end a service: each restart would try it again, and lock the account.
        (copies / "camera").write_text("wrong")
        box = background("run", etc / "coatprint.toml")
        farm.await_state("lane", "login_refused")
        assert [manager.recv(99) for _ in range(4)] == [b"READY=1", *[b"WATCHDOG=1"] * 3]
        box.terminate()
        assert box.wait(20) == 0

        (copies / "camera").write_text(f"{PASSWORD}\n")
        background("run", etc / "coatprint.toml")
        box_name = wait_for(lambda: farm.on("camera/lane/identity"), "a cow")[0]["box"]
    farm.client.publish(f"coatprint/{box_name}/herd/merge", "{}", 1)
    farm.client.publish(f"coatprint/{box_name}/input/temperature", "12", 1)
    wait_for(lambda: farm.on("input/temperature"), "the input")
    assert not farm.on("herd/merge")
