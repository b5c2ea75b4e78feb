"""The record's way from the outbox to real brokers."""

import json
import socket
import time
from contextlib import ExitStack

import pytest

from barnyard import coatprint, error_line, read_events
from coatprint import state
from coatprint.config import Broker
from coatprint.errors import CoatprintError
from coatprint.messaging import connection, delivery, events, publisher
from coatprint.messaging.embedded import embedded_broker, free_port
from coatprint.messaging.outbox import Outbox
from coatprint.messaging.publisher import Publisher
from servers import HOST, PASSWORD, Mosquitto, Subscriber, wait_for

ENVELOPE = {"box": "barn", "time": 1.8e9, "clock_ok": True}


class Box:
    """An outbox and its publisher."""

    def __init__(self, folder, broker, inputs=None):
        with ExitStack() as stack:
            self.database = stack.enter_context(state.writing(folder))
            self.outbox = Outbox(self.database)
            stream = self.outbox.stream
            broker = Broker.model_validate({"url": broker} if isinstance(broker, str) else broker)
            self.publisher = Publisher(
                broker,
                folder,
                "barn",
                lambda online: events.Status(
                    **ENVELOPE, online=online, stream=stream, release="0", device="CPU", decoder="software"
                ),
                inputs or {},
            )
            stack.callback(self.publisher.close, 10)
            self.stop = stack.pop_all().close

    def emit(self, count):
        with self.database:
            for _ in range(count):
                self.outbox.append(events.Cow(**ENVELOPE, cow="c1"))
        self.publisher.wake()


def seqs(subscriber):
    return [event["seq"] for event in subscriber.record()]


def test_a_subscriber_gets_the_same_record_as_the_events_file(
    tmp_path, first_day, mosquitto, subscriber, running
):
    file = tmp_path / "events.jsonl"
    coatprint(
        "run",
        "--camera",
        f"lane={first_day.path}",
        "--broker",
        mosquitto.url,
        "--box",
        "barn",
        "--events",
        file,
    )
    wait_for(
        lambda: [s["online"] for s in subscriber.on("status")] == [True, False], "the box to come and go"
    )
    written = read_events(file)
    assert sorted(subscriber.record(), key=lambda e: e["seq"]) == [e for e in written if "seq" in e]
    assert subscriber.on("camera/lane/identity") == [e for e in written if e["type"] == "identity"]
    assert {m.topic.split("/")[-1]: m.qos for m in subscriber.messages} == {
        "status": 1,
        "identity": 0,
        "sighting": 1,
        "cow": 1,
        "last_seen": 1,
        "last_cow": 1,
    }

    latecomer = running(Subscriber(mosquitto.port))
    wait_for(lambda: len(latecomer.messages) == 7, "retained state")
    assert {e["cow"] for e in latecomer.on("cow/+/last_seen")} == {
        e["cow"] for e in subscriber.on("herd/cow")
    }
    assert not latecomer.record()


def test_events_outlast_an_outage_and_a_restart(tmp_path, mosquitto, subscriber, running):
    box = running(Box(tmp_path / "state", mosquitto.url))
    box.emit(3)
    wait_for(lambda: len(seqs(subscriber)) == 3, "the first events")
    mosquitto.stop()
    box.emit(250)
    box.stop()
    box = running(Box(tmp_path / "state", mosquitto.url))
    box.emit(2)
    box.publisher.publish_live("camera/lane/identity", "{}")
    mosquitto.start()
    wait_for(lambda: set(seqs(subscriber)) == set(range(1, 256)), "every event")
    assert len({(event["seq"], event["id"]) for event in subscriber.record()}) == 255
    assert not subscriber.on("camera/lane/identity")
    wait_for(lambda: box.publisher.acknowledged == 255, "the outbox to move on")


def test_state_is_sent_again_to_a_broker_that_forgot_it(tmp_path, running):
    broker = running(Mosquitto(tmp_path / "mosquitto")).start()
    box = running(Box(tmp_path / "state", broker.url))
    box.publisher.retain("cow/kept/last_seen", '{"cow": "kept"}')
    broker.stop()
    subscriber = running(Subscriber(broker.start().port))
    wait_for(lambda: subscriber.on("cow/+/last_seen") and subscriber.on("status")[-1]["online"], "state")
    box.publisher.retain("cow/kept/last_seen", "")
    wait_for(lambda: subscriber.on("cow/+/last_seen")[-1] is None, "it to be cleared")


def test_replay(tmp_path, mosquitto, subscriber, running):
    def ask(payload, **options):
        subscriber.client.publish("coatprint/barn/input/replay", payload, 1, **options).wait_for_publish()

    ask('{"after": 0}', retain=True)
    box = running(Box(tmp_path / "state", mosquitto.url))
    box.emit(5)
    wait_for(lambda: len(seqs(subscriber)) == 5, "the events")
    for nonsense in (
        b"\xff",
        "[]",
        '{"after": -1}',
        '{"after": true}',
        '{"after": 99}',
        " " * 2000 + '{"after": 0}',
    ):
        ask(nonsense)
    ask('{"after": 3}')
    wait_for(lambda: len(seqs(subscriber)) >= 7, "the replay")
    assert subscriber.record()[5:] == subscriber.record()[3:5]
    ask(json.dumps({"after": 4, "stream": "from before a restore"}))
    wait_for(lambda: len(seqs(subscriber)) >= 12, "the whole record")
    assert seqs(subscriber)[7:] == [1, 2, 3, 4, 5]


def test_the_last_will_marks_a_killed_box_offline(mosquitto, subscriber, background):
    box = background("run", "--camera", f"lane=rtsp://{HOST}:{free_port()}/", "--broker", mosquitto.url)
    wait_for(lambda: subscriber.on("camera/lane/status"), "the box")
    box.kill()
    wait_for(lambda: [status["online"] for status in subscriber.on("status")] == [True, False], "its will")


def test_a_refused_event_stays_in_the_outbox(tmp_path, running, monkeypatch, caplog):
    monkeypatch.setattr(delivery, "RETRY_REFUSED_SECONDS", 0.2)
    (tmp_path / "acl").write_text("user farm\ntopic coatprint/+/status\n")
    broker = running(Mosquitto(tmp_path / "mosquitto", f"acl_file {tmp_path}/acl")).start()
    box = running(Box(tmp_path / "state", broker.url))
    box.emit(3)
    wait_for(lambda: "refuses herd/cow" in caplog.text, "the refusal")
    time.sleep(1.5)
    assert box.publisher.acknowledged == 0
    subscriber = running(Subscriber(broker.port))
    assert wait_for(lambda: subscriber.on("status"), "status")[-1]["refusal"] == "herd/cow: Not authorized"
    broker.stop()
    (tmp_path / "acl").write_text("user farm\ntopic coatprint/#\n")
    broker.start()
    wait_for(lambda: box.publisher.acknowledged == 3, "delivery")
    wait_for(lambda: subscriber.on("status")[-1]["refusal"] is None, "the refusal to be lifted")


def test_what_a_killed_broker_had_not_saved_is_sent_again(tmp_path, mosquitto, running):
    box = running(Box(tmp_path / "state", mosquitto.url))
    running(Subscriber(mosquitto.port, session="herd")).stop()
    mosquitto.stop()  # It saves the session.
    mosquitto.start()
    box.emit(5)
    wait_for(lambda: box.publisher.acknowledged == 5, "the broker to take them")
    mosquitto.kill()
    subscriber = running(Subscriber(mosquitto.start().port, session="herd"))
    wait_for(lambda: set(seqs(subscriber)) == {1, 2, 3, 4, 5}, "the events")


def test_a_dead_network_thread_is_replaced(tmp_path, mosquitto, subscriber, running, monkeypatch):
    monkeypatch.setattr(publisher, "DEAF_SECONDS", 1)
    box = running(Box(tmp_path / "state", mosquitto.url))
    box.publisher._client.loop_stop()
    box.emit(2)
    wait_for(lambda: box.publisher.acknowledged == 2, "a new connection")
    wait_for(lambda: set(seqs(subscriber)) == {1, 2}, "the events")


def test_inputs_are_limited_in_size_and_rate(tmp_path, mosquitto, subscriber, running, monkeypatch, caplog):
    monkeypatch.setattr(connection, "INPUTS_A_SECOND", 0.01)
    monkeypatch.setattr(connection, "INPUT_BURST", 20.5)
    tags, temperatures = [], []
    subscriber.client.publish("coatprint/barn/input/tag", "old", 1, retain=True).wait_for_publish()
    running(
        Box(
            tmp_path / "state",
            mosquitto.url,
            {"input/tag": tags.append, "input/temperature": temperatures.append},
        )
    )
    wait_for(lambda: subscriber.on("status"), "the box")
    for payload in ("x" * 5_000_000, "x" * 2000, *map(str, range(200))):
        subscriber.client.publish("coatprint/barn/input/tag", payload, 1)
    subscriber.client.publish("coatprint/barn/input/temperature", "12", 1)
    wait_for(lambda: temperatures, "the input on another topic")
    assert tags == [b"%d" % number for number in range(20)]
    assert caplog.text.count("Ignored a message") == 1


def test_tls_is_verified(tmp_path, running, certificate):
    cert, key = certificate
    broker = running(Mosquitto(tmp_path / "mosquitto", f"certfile {cert}", f"keyfile {key}")).start()
    settings = {"url": f"mqtts://{HOST}:{broker.port}", "user": "farm", "password": PASSWORD}
    with pytest.raises(CoatprintError, match="not trusted"):
        Box(tmp_path / "state", settings)
    with pytest.raises(CoatprintError, match="not trusted"):
        Box(tmp_path / "state", settings | {"url": f"mqtts://localhost:{broker.port}", "ca_file": cert})
    subscriber = running(Subscriber(broker.port, cert))
    running(Box(tmp_path / "state", settings | {"ca_file": cert})).emit(1)
    wait_for(lambda: seqs(subscriber) == [1], "the event")


def test_a_wrong_broker_password_is_one_line(first_day, mosquitto):
    line = error_line(
        "run", "--camera", f"lane={first_day.path}", "--broker", mosquitto.url.replace("s3cr", "wr0ng")
    )
    assert "refused the login" in line
    assert "marker" not in line


def test_a_recording_run_without_its_broker_says_so_and_loses_nothing(first_day, mosquitto, subscriber):
    arguments = ("run", "--camera", f"lane={first_day.path}", "--broker")
    assert "8 events did not reach" in coatprint(*arguments, f"mqtt://{HOST}:{free_port()}", status=1).stderr
    coatprint(*arguments, mosquitto.url)
    wait_for(lambda: sorted(seqs(subscriber)) == list(range(1, 9)), "the stored events")


@pytest.mark.parametrize("known_to_be_old", [True, False])
def test_the_embedded_broker_speaks_mqtt_3(tmp_path, known_to_be_old):
    port = free_port()
    with embedded_broker(port) as settings, ExitStack() as stack:
        subscriber = Subscriber(port)
        stack.callback(subscriber.stop)
        box = Box(tmp_path / "state", settings if known_to_be_old else f"mqtt://{HOST}:{port}")
        stack.callback(box.stop)
        box.emit(150)
        wait_for(lambda: len(seqs(subscriber)) == 150, "the events")
        assert sorted(seqs(subscriber)) == list(range(1, 151))


def test_the_embedded_broker_explains_a_taken_port():
    with socket.create_server((HOST, 0)) as taken, pytest.raises(CoatprintError, match="--broker"):
        ExitStack().enter_context(embedded_broker(taken.getsockname()[1]))
