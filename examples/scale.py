"""Gives each weight from a scale to the cow who stands on it, and to nobody if that is not certain.

python scale.py HOST [PORT]     # a login comes from MQTT_USER and MQTT_PASSWORD
"""

import json
import os
import sys
import time
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

CAMERA = "coatprint/+/camera/scale/identity"
WEIGHTS = "barn/scale/kilograms"  # The scale sends a bare number when it has settled.
LEFT, RIGHT, TOP, BOTTOM = 0.3, 0.7, 0.2, 0.8  # The platform, in shares of the picture.
STALE_SECONDS = 6  # A cow who stands still is reported every 5.
LEAST_CONFIDENCE = 0.99

in_view: dict[str, tuple[float, dict[str, Any]]] = {}  # By track.


def is_on_it(event: dict[str, Any], margin: float = 0) -> bool:
    x, y, *_ = event["torso"]
    return bool(LEFT - margin <= x <= RIGHT + margin and TOP <= y <= BOTTOM)


def weigh(kilograms: float) -> dict[str, Any]:
    # A cow whose centre is half a torso off the platform may have two feet on it.
    near = [event for _, event in in_view.values() if is_on_it(event, margin=event["torso"][2] / 2)]
    is_sure = len(near) == 1 and is_on_it(near[0]) and near[0]["confidence"] >= LEAST_CONFIDENCE
    # Keep the track: a later `correction` names it, also when she is unknown now.
    track = near[0]["track"] if len(near) == 1 and is_on_it(near[0]) else None
    return {"kilograms": kilograms, "track": track} | {
        key: near[0][key] if is_sure else None for key in ("cow", "tag")
    }


def subscribe(client: mqtt.Client, *_: Any) -> None:
    client.subscribe([(CAMERA, 0), (WEIGHTS, 0)])


def hear(_client: mqtt.Client, _data: None, message: mqtt.MQTTMessage) -> None:
    now = time.monotonic()
    for track in [track for track, (heard, _) in in_view.items() if now - heard > STALE_SECONDS]:
        del in_view[track]
    if message.topic != WEIGHTS:
        event = json.loads(message.payload)
        in_view[event["track"]] = now, event
        if event["ended"]:
            del in_view[event["track"]]
    elif not message.retain:  # A retained weight is some earlier cow's.
        try:
            print(json.dumps(weigh(float(message.payload))), flush=True)
        except ValueError:
            print(f"Not a weight: {message.payload!r}", file=sys.stderr)


client = mqtt.Client(CallbackAPIVersion.VERSION2)
client.username_pw_set(os.environ.get("MQTT_USER"), os.environ.get("MQTT_PASSWORD"))
client.on_connect = subscribe
client.on_message = hear
client.connect_async(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 1883)
client.loop_forever(retry_first_connection=True)
