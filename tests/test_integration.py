"""What other software is given: schemas, Home Assistant's discovery, metrics, and the two examples."""

import json
import os
import select
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import jsonschema
import paho.mqtt.client as mqtt
import pytest
from prometheus_client.parser import text_string_to_metric_families

from barnyard import coatprint
from coatprint.messaging.schemas import documents
from servers import HOST, PASSWORD, Mosquitto, StreamingCamera, Subscriber, wait_for
from visitor import Visitor

ROOT = Path(__file__).parent.parent
SCHEMAS = {path.name: json.loads(path.read_text()) for path in (ROOT / "docs/schemas").iterdir()}


@pytest.fixture
def example(mosquitto):
    with ExitStack() as stack:

        def start(name, *arguments):
            process = subprocess.Popen(
                [sys.executable, ROOT / "examples" / name, *arguments, HOST, str(mosquitto.port)],
                env=os.environ | {"MQTT_USER": "farm", "MQTT_PASSWORD": PASSWORD},
                stdout=subprocess.PIPE,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def configs(subscriber):
    latest = {
        each.topic: each.payload for each in list(subscriber.messages) if each.topic.endswith("/config")
    }
    return {topic.split("/")[-2]: json.loads(payload) for topic, payload in latest.items() if payload}


def mirrored(path, query="SELECT id, cow, name FROM seen"):
    with closing(sqlite3.connect(path, timeout=30)) as database:
        return (
            set(database.execute(query)) if database.execute("PRAGMA table_info(seen)").fetchall() else set()
        )


def test_the_published_schemas_are_todays():
    """If this fails, run `coatprint schemas docs/schemas`."""
    made = documents()
    assert made.pop("asyncapi.json") == SCHEMAS["asyncapi.json"]
    assert {name: list(each["properties"]) for name, each in made.items()} == {
        name: list(each["properties"]) for name, each in SCHEMAS.items() if name != "asyncapi.json"
    }


def test_a_running_box_feeds_other_software(
    tmp_path, mediamtx, mosquitto, subscriber, loops, running, background, example
):
    subscriber.client.subscribe("homeassistant/#", 1)
    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    (file := tmp_path / "settings.toml").write_text("home_assistant.cows = true")
    page, common = Visitor(), ("--box=barn", "--broker", mosquitto.url)
    box = background("run", file, *common, "--http", page.listen, f"--camera=lane={mediamtx.url('lane')}")
    wait_for(lambda: subscriber.on("herd/cow")[1:], "two cows")
    cow, other = (each["cow"] for each in subscriber.on("herd/cow")[:2])
    page.edit(action="name", cow=cow, name="{{ 1 + 1 }}")
    page.edit(action="merge", cow=cow, other=other)
    wait_for(lambda: subscriber.on("camera/lane/last_cow")[-1]["name"], "the last cow's name")
    wait_for(
        lambda: configs(subscriber).keys() == {"lane_health", "lane_problem", "lane_last_cow", cow},
        "entities",
    )
    assert configs(subscriber)[cow]["name"] == "{{ 1 + 1 }} last seen"
    topics = {each.topic for each in subscriber.messages if each.payload}
    assert {
        e[key] for e in configs(subscriber).values() for key in ("state_topic", "availability_topic")
    } <= topics

    metrics = {
        (each.name, *sorted(each.labels.values())): each.value
        for family in text_string_to_metric_families(page.ask("/metrics").body.decode())
        for each in family.samples
    }
    assert metrics["coatprint_camera_online", "lane"] == metrics[("coatprint_broker_connected",)] == 1
    assert (metrics[("coatprint_cows",)], metrics["coatprint_sightings_total", "lane", "new"]) == (1, 2)
    assert page.get("/healthz") == {"ok": True, "problem": None, "cameras": 1, "cameras_online": 1}

    box.terminate()
    assert box.wait(20) == 0
    coatprint("herd", "undo")
    example("mirror.py", tmp_path / "mirror")  # It has missed everything so far.
    background("run", *common, "--http", page.listen, f"--camera=gate={mediamtx.url('none')}")
    wait_for(
        lambda: configs(subscriber).keys() == {"gate_health", "gate_problem", "gate_last_cow"}, "removals"
    )
    wait_for(lambda: page.ask("/healthz").status == 200, "the page")
    (last, *_) = page.get(f"/api/sightings?cow={cow}")["sightings"]
    page.edit(action="merge", cow=last["cow"], other=other)
    stored = {(each["id"], each["cow"], each["name"]) for each in page.all("/api/sightings", "sightings")}
    wait_for(lambda: mirrored(tmp_path / "mirror") == stored, "the mirror")

    channels = SCHEMAS["asyncapi.json"]["channels"]
    patterns = {name: each["address"].format(box="+", camera="+", cow="+") for name, each in channels.items()}
    for message in (
        each for each in list(subscriber.messages) if each.topic.startswith("coatprint/") and each.payload
    ):
        (name,) = (name for name in patterns if mqtt.topic_matches_sub(patterns[name], message.topic))
        jsonschema.validate(json.loads(message.payload), SCHEMAS[f"{name}.schema.json"])


def test_a_broker_that_refuses_discovery_still_gets_the_record(tmp_path, running, first_day):
    (acl := tmp_path / "acl").write_text("user farm\ntopic coatprint/#\n")
    broker = running(Mosquitto(tmp_path / "strict", f"acl_file {acl}")).start()
    subscriber = running(Subscriber(broker.port))
    said = coatprint("run", "--broker", broker.url, f"--camera=lane={first_day.path}").stderr
    wait_for(lambda: len(subscriber.record()) == 8, "the record")
    assert said.count("refuses homeassistant/") == 1
    assert not any(each["refusal"] for each in subscriber.on("status"))


def test_the_mirror_is_right_through_repeats_gaps_merges_and_corrections(tmp_path, subscriber, example):
    def send(*numbers, stream="a"):
        for seq in numbers:
            event = {"box": "barn", "stream": stream, "seq": seq} | record[seq - 1]
            topic = "camera/lane/sighting" if event["type"] == "sighting" else f"herd/{event['type']}"
            subscriber.client.publish(f"coatprint/barn/{topic}", json.dumps(event), 1)

    def expect(*rows):
        wait_for(lambda: mirrored(tmp_path / "mirror") == {*rows}, f"the mirror to hold {rows}")

    cow, seen = (
        {"type": "cow", "tag": None, "retired": False},
        {"type": "sighting", "camera": "lane", "start": 0, "end": 0},
    )
    record = [
        *(cow | {"cow": each, "name": each.upper()} for each in "abc"),
        seen | {"id": "1", "cow": "c"},
        seen | {"id": "2", "cow": None},
        {"type": "correction", "sighting": "2", "cow": "b"},
        {"type": "merge", "cow": "c", "into": "b"},
        {"type": "merge", "cow": "b", "into": "a"},
        {"type": "merge", "cow": "b", "into": None},
    ]
    status = {"type": "status", "box": "barn", "stream": "a", "sent_seq": 0, "storage": {"first_seq": 1}}
    subscriber.client.publish("coatprint/barn/status", json.dumps(status), 1, retain=True)
    example("mirror.py", tmp_path / "mirror")
    wait_for(lambda: mirrored(tmp_path / "mirror", "SELECT * FROM boxes"), "the mirror to listen")
    send(2, 1, 4, 3, 4, 8, 7, 6)
    expect(("1", "c", "C"))
    assert wait_for(lambda: subscriber.on("input/replay"), "a request") == [{"after": 4, "stream": "a"}]
    send(5, 6, 5, 3)
    expect(("1", "a", "A"), ("2", "a", "A"))
    send(9)
    expect(("1", "b", "B"), ("2", "b", "B"))
    send(1, 2, 3, 4, stream="restored")
    expect(("1", "c", "C"))


def test_a_weight_goes_only_to_a_cow_who_is_surely_alone_on_the_scale(subscriber, example):
    def see(track, x, cow=None, ended=False):
        event = {"track": track, "torso": [x, 0.5, 0.2, 0.1, 0], "cow": cow, "tag": None, "ended": ended}
        event["confidence"] = 0.999 if cow else 0
        subscriber.client.publish("coatprint/barn/camera/scale/identity", json.dumps(event))

    def weigh():
        subscriber.client.publish("barn/scale/kilograms", "612.5")
        weighed = json.loads(scale.stdout.readline())
        return weighed["track"], weighed["cow"]

    scale = example("scale.py")
    while not select.select([scale.stdout], [], [], 1)[0]:
        subscriber.client.publish("barn/scale/kilograms", "0")
    while select.select([scale.stdout], [], [], 0.5)[0]:
        os.read(scale.stdout.fileno(), 4096)
    see("1", 0.5, "daisy")
    see("2", 0.1)
    assert weigh() == ("1", "daisy")
    see("2", 0.25)
    assert weigh() == (None, None)
    see("1", 0.6, "daisy", ended=True)
    see("2", 0.5)
    assert weigh() == ("2", None)
