"""JSON Schemas and an AsyncAPI document, made from the models that the box itself sends and reads."""

import re
from typing import Any, NamedTuple

from pydantic import BaseModel

from coatprint.conditions import Reading
from coatprint.messaging import events
from coatprint.tag_reads import TagRead

_PARAMETERS = {"box": "The box's name.", "camera": "The camera's name.", "cow": "The cow's id."}


class Channel(NamedTuple):
    topic: str
    model: type[BaseModel]
    qos: int = 1
    retain: bool = False

    @property
    def is_input(self) -> bool:
        return self.topic.startswith("input/")


CHANNELS = {
    "identity": Channel("camera/{camera}/identity", events.Identity, qos=0),
    "sighting": Channel("camera/{camera}/sighting", events.Sighting),
    "cow": Channel("herd/cow", events.Cow),
    "merge": Channel("herd/merge", events.Merge),
    "correction": Channel("herd/correction", events.Correction),
    "status": Channel("status", events.Status, retain=True),
    "camera_status": Channel("camera/{camera}/status", events.CameraStatus, retain=True),
    "last_cow": Channel("camera/{camera}/last_cow", events.LastCow, retain=True),
    "last_seen": Channel("cow/{cow}/last_seen", events.LastSeen, retain=True),
    "input_tag": Channel("input/tag", TagRead),
    "input_temperature": Channel("input/temperature", Reading),
    "input_replay": Channel("input/replay", events.ReplayRequest),
}


def documents() -> dict[str, dict[str, Any]]:
    """Return each by its file's name."""
    schemas = {f"{name}.schema.json": _schema(channel) for name, channel in CHANNELS.items()}
    return schemas | {"asyncapi.json": _asyncapi()}


def _schema(channel: Channel) -> dict[str, Any]:
    schema = channel.model.model_json_schema(mode="validation" if channel.is_input else "serialization")
    for each in () if channel.is_input else (schema, *schema.get("$defs", {}).values()):
        del each["additionalProperties"]  # A later release may add fields.
    # Draft 7 is the one that AsyncAPI's tools all read, and nothing newer is used.
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | schema


def _asyncapi() -> dict[str, Any]:
    channels, operations = {}, {}
    for name, channel in CHANNELS.items():
        address = events.whole_topic("{box}", channel.topic)
        channels[name] = {
            "address": address,
            "parameters": {key: {"description": _PARAMETERS[key]} for key in re.findall(r"{(\w+)}", address)},
            "messages": {name: {"payload": {"$ref": f"./{name}.schema.json"}}},
        }
        operations[name] = {
            "action": "receive" if channel.is_input else "send",
            "summary": channel.model.__doc__,
            "channel": {"$ref": f"#/channels/{name}"},
            "bindings": {"mqtt": {"qos": channel.qos, "retain": channel.retain}},
        }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "coatprint", "version": "1", "description": "What a box sends and receives."},
        "defaultContentType": "application/json",
        "servers": {"broker": {"host": "127.0.0.1:1883", "protocol": "mqtt"}},
        "channels": channels,
        "operations": operations,
    }
