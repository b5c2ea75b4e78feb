"""Real Mosquitto and mediamtx on loopback, a subscriber, and a camera that streams a file."""

import base64
import functools
import getpass
import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import av
import paho.mqtt.client as mqtt
import pytest

from coatprint.messaging.embedded import HOST, free_port

INSTALLED = Path(__file__).parent.parent / ".servers"
FOLDERS = ("bin", "mosquitto/bin", "mosquitto/sbin", "mediamtx/bin")
PASSWORD = "s3cr@t/#?%-marker"  # No colon, which mediamtx cannot take.

_matches = functools.cache(mqtt.topic_matches_sub)  # Tests poll all messages 20 times a second.


def program(name):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *(str(INSTALLED / each) for each in FOLDERS)])
    return shutil.which(name, path=path) or pytest.fail(f"{name} is not installed. Run `make servers`.")


def wait_for(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Waited {seconds} s in vain for {what}.")
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        folder.mkdir()

    def start(self):
        self.process = subprocess.Popen(
            self.command, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_for(self._listens, f"{self.command[0]} to listen")
        return self

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            self.process.wait(20)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


class Mosquitto(Server):
    """Lets in the user `farm` with PASSWORD."""

    def __init__(self, folder, *settings):
        super().__init__(folder)
        subprocess.run(
            [program("mosquitto_passwd"), "-b", "-c", folder / "users", "farm", PASSWORD],
            check=True,
            capture_output=True,
        )
        lines = (
            f"user {getpass.getuser()}",
            f"listener {self.port} {HOST}",
            f"password_file {folder}/users",
            "max_queued_messages 200000",
        )
        (folder / "mosquitto.conf").write_text("\n".join([*lines, *settings, ""]))
        self.command = [program("mosquitto"), "-c", "mosquitto.conf"]
        self.url = f"mqtt://farm:{PASSWORD}@{HOST}:{self.port}"


class Mediamtx(Server):
    """Anyone may publish; only `viewer` with PASSWORD may read."""

    def __init__(self, folder, certificate=None, **more):
        super().__init__(folder)
        hashed = "sha256:" + base64.b64encode(hashlib.sha256(PASSWORD.encode()).digest()).decode()
        settings = {
            **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
            "rtspAddress": f"{HOST}:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": "viewer", "pass": hashed, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
            **more,
        }
        self.tls_port = free_port()
        if certificate:
            settings |= {"rtspEncryption": "optional", "rtspsAddress": f"{HOST}:{self.tls_port}"}
            settings |= {"rtspServerCert": str(certificate[0]), "rtspServerKey": str(certificate[1])}
        (folder / "mediamtx.yml").write_text(json.dumps(settings))
        self.command = [program("mediamtx"), "mediamtx.yml"]

    def url(self, path, password=PASSWORD):
        return f"rtsp://viewer:{password}@{HOST}:{self.port}/{path}"


class StreamingCamera:
    """Plays a recording to mediamtx in real time, over and over."""

    def __init__(self, server, path, recording):
        self._stopping, self.is_silent, self.sends_key_frames = threading.Event(), False, True
        self._thread = threading.Thread(
            target=self._play, args=(f"rtsp://{HOST}:{server.port}/{path}", recording)
        )
        self._thread.start()

    def stop(self):
        self._stopping.set()
        self._thread.join()

    def _play(self, url, recording):
        # The stream ends with an error when a test stops the server.
        with (
            suppress(av.FFmpegError),
            av.open(recording) as source,
            av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp", "timeout": "3000000"}) as out,
        ):
            video = source.streams.video[0]
            stream, started, offset = out.add_stream_from_template(video), time.monotonic(), 0
            while True:
                source.seek(0)
                for packet in source.demux(video):
                    if packet.pts is None:
                        continue
                    packet.pts = packet.dts = packet.pts + offset
                    if self._stopping.wait(max(0, started + packet.pts * video.time_base - time.monotonic())):
                        return
                    packet.stream = stream
                    if not self.is_silent and (self.sends_key_frames or not packet.is_keyframe):
                        out.mux(packet)
                offset += video.duration


class Subscriber:
    """An MQTT client that shares no code with coatprint."""

    def __init__(self, port, ca_file=None, session=None, password=PASSWORD, seconds=60):
        self.messages = []
        self.client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2, session or "", clean_session=session is None
        )
        self.client.username_pw_set("farm", password)
        self.client.reconnect_delay_set(1, 1)
        if ca_file:
            self.client.tls_set(str(ca_file))
        subscribed = threading.Event()
        self.client.on_connect = lambda client, *_: client.subscribe("coatprint/#", qos=1)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)
        self.client.connect(HOST, port)
        self.client.loop_start()
        if not subscribed.wait(seconds):
            self.stop()
            pytest.fail("The broker took no subscription.")

    def on(self, pattern):
        """Return the payloads that came on topics under coatprint/{box}/."""
        matching = [each for each in list(self.messages) if _matches(f"coatprint/+/{pattern}", each.topic)]
        return [json.loads(each.payload) if each.payload else None for each in matching]

    def states(self, camera):
        return [status["state"] for status in self.on(f"camera/{camera}/status")]

    def await_state(self, camera, *states, seconds=60):
        wait_for(lambda: {*self.states(camera)[-1:]} & {*states}, f"{camera} to be {states[0]}", seconds)

    def record(self):
        return self.on("herd/+") + self.on("camera/+/sighting")

    def stop(self):
        self.client.disconnect()
        self.client.loop_stop()
