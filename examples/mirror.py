"""Keeps an SQLite copy of each box's herd and sightings, through repeats, gaps, merges and corrections.

python mirror.py herd.sqlite HOST [PORT]     # a login comes from MQTT_USER and MQTT_PASSWORD
sqlite3 herd.sqlite 'SELECT * FROM seen'
"""

import json
import os
import sqlite3
import sys
import time
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

SCHEMA = """
CREATE TABLE IF NOT EXISTS events (box, seq INTEGER, payload, PRIMARY KEY (box, seq));
CREATE TABLE IF NOT EXISTS boxes (box PRIMARY KEY, stream, applied INTEGER);
CREATE TABLE IF NOT EXISTS cows (box, cow PRIMARY KEY, tag, name, retired, alias_of);
CREATE TABLE IF NOT EXISTS sightings (box, id PRIMARY KEY, camera, start, end, cow);
CREATE VIEW IF NOT EXISTS seen AS
WITH RECURSIVE ids (id, now) AS (
    SELECT cow, cow FROM cows WHERE alias_of ISNULL UNION SELECT cow, now FROM cows JOIN ids ON alias_of = id
) SELECT s.box, s.id, camera, start, end, now AS cow, tag, name
FROM sightings s LEFT JOIN ids ON ids.id = s.cow LEFT JOIN cows ON cows.cow = now;
"""
APPLY = {
    "cow": "INSERT OR REPLACE INTO cows VALUES (:box, :cow, :tag, :name, :retired, NULL)",
    "merge": "UPDATE cows SET alias_of = :into WHERE cow = :cow",
    "sighting": "INSERT OR REPLACE INTO sightings VALUES (:box, :id, :camera, :start, :end, :cow)",
    "correction": "UPDATE sightings SET cow = :cow WHERE id = :sighting",
}
PATIENCE = 5  # Seconds that a gap may stay open. Topics overtake each other, so most close by themselves.

database = sqlite3.connect(sys.argv[1])
database.executescript(SCHEMA)
sql = database.execute
latest: dict[str, int] = {}  # By box: the highest `seq` that is known to exist,
earliest: dict[str, int] = {}  # the lowest from which it still has all,
stuck: dict[str, tuple[int, int]] = {}  # and where we have been waiting, for how many rounds.


def subscribe(client: mqtt.Client, *_: Any) -> None:
    client.subscribe([(f"coatprint/+/{topic}", 1) for topic in ("status", "herd/+", "camera/+/sighting")])


def hear(_client: mqtt.Client, _data: None, message: mqtt.MQTTMessage) -> None:
    box = message.topic.split("/")[1]  # A box that was renamed replays events with its old name.
    event = json.loads(message.payload) | {"box": box}
    stream = event["stream"]
    if not sql("SELECT 1 FROM boxes WHERE box = ? AND stream = ?", (box, stream)).fetchone():
        for table in ("events", "boxes", "cows", "sightings"):  # A restored backup: begin again.
            sql(f"DELETE FROM {table} WHERE box = ?", (box,))
        sql("INSERT INTO boxes VALUES (?, ?, 0)", (box, stream))
        latest[box] = 0
    if event["type"] == "status":
        earliest[box], seq = event["storage"]["first_seq"], event["sent_seq"]
    else:
        sql("INSERT OR IGNORE INTO events VALUES (?, ?, ?)", (box, seq := event["seq"], json.dumps(event)))
    latest[box] = max(latest.get(box, 0), seq)
    apply(box)


def apply(box: str, lost_until: int = 0) -> None:
    """Apply what is next in order. Repeats are dropped, and what comes early waits."""
    (applied,) = sql("SELECT applied FROM boxes WHERE box = ?", (box,)).fetchone()
    for seq, payload in sql("SELECT seq, payload FROM events WHERE box = ? ORDER BY seq", (box,)):
        if seq > max(applied + 1, lost_until):
            break
        if seq > applied:
            event, applied = json.loads(payload), seq
            sql(APPLY.get(event["type"], ""), event)
    sql("UPDATE boxes SET applied = ? WHERE box = ?", (applied, box))
    sql("DELETE FROM events WHERE box = ? AND seq <= ?", (box, applied))


def mend_gaps(client: mqtt.Client) -> None:
    for box, stream, applied in sql("SELECT * FROM boxes").fetchall():
        where, rounds = stuck.get(box, (applied, 0))
        stuck[box] = applied, (rounds := rounds + 1 if where == applied < latest.get(box, 0) else 0)
        if rounds > 1:  # A replay has not helped, so the box has deleted those events.
            apply(box, earliest.get(box, 0))
        if rounds:
            client.publish(f"coatprint/{box}/input/replay", json.dumps({"after": applied, "stream": stream}))


client = mqtt.Client(CallbackAPIVersion.VERSION2)
client.username_pw_set(os.environ.get("MQTT_USER"), os.environ.get("MQTT_PASSWORD"))
client.on_connect = subscribe
client.on_message = hear
client.connect_async(sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 1883)
mended = time.monotonic()
while True:
    if client.loop(1) != mqtt.MQTT_ERR_SUCCESS:
        try:
            client.reconnect()
        except OSError:
            time.sleep(1)
    if time.monotonic() - mended >= PATIENCE:
        mend_gaps(client)
        mended = time.monotonic()
    database.commit()  # What is lost before this comes again by replay.
