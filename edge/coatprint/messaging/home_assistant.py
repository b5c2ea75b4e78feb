"""Home Assistant's MQTT discovery: the box as one device, with entities for its cameras and its cows."""

import json
import sqlite3
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib.metadata import version
from typing import Any, get_args

from coatprint import state
from coatprint.choices import CameraState
from coatprint.config import HomeAssistant
from coatprint.herd.store import HerdStore
from coatprint.messaging.delivery import ELSEWHERE
from coatprint.messaging.events import last_seen_topic, whole_topic

_ANNOUNCED = "announced to home assistant"
_OF_A_CAMERA: dict[str, tuple[str, str, dict[str, Any]]] = {
    "health": (
        "sensor",
        "status",
        {
            "device_class": "enum",
            "options": get_args(CameraState),
            "value_template": "{{ value_json.state }}",
            "json_attributes_template": "{{ {'detail': value_json.detail} | tojson }}",
            "icon": "mdi:cctv",
        },
    ),
    "problem": (
        "binary_sensor",
        "status",
        {
            "device_class": "problem",
            "value_template": "{{ 'OFF' if value_json.state in ('healthy', 'idle') else 'ON' }}",
            "json_attributes_template": "{{ {'detail': value_json.detail} | tojson }}",
            "entity_category": "diagnostic",
        },
    ),
    "last_cow": (
        "sensor",
        "last_cow",
        {
            "value_template": "{{ value_json.name or value_json.tag or value_json.cow or 'None' }}",
            "json_attributes_template": "{{ {'cow': value_json.cow, 'tag': value_json.tag, "
            "'time': value_json.time, 'sighting': value_json.sighting} | tojson }}",
            "icon": "mdi:cow",
        },
    ),
}


class Discovery:
    """Says which retained messages to set. An empty one removes its entity."""

    def __init__(
        self, settings: HomeAssistant, box: str, cameras: Collection[str], database: sqlite3.Connection
    ) -> None:
        self._settings, self._box, self._release = settings, box, version("coatprint")
        self._has_cows = settings.discovery and settings.cows
        self._told: dict[str, str] = {}
        now = dict(each for camera in cameras if settings.discovery for each in self._of_camera(camera))
        # All that was ever announced is remembered, since no run knows whether a removal got through.
        ever = json.loads(state.read_fact(database, _ANNOUNCED) or '{"topics": [], "cows": []}')
        self._first = dict.fromkeys(ever["topics"], "") | now
        self._cow_topics: set[str] = {*ever["cows"], *[self._cow_topic("{}")] * self._has_cows}
        if (updated := {"topics": sorted(self._first), "cows": sorted(self._cow_topics)}) != ever:
            with suppress(sqlite3.OperationalError), database:  # A full disk must not stop the start.
                state.write_fact(database, _ANNOUNCED, json.dumps(updated))

    def news(self, store: HerdStore, changed: Iterable[str]) -> dict[str, str]:
        messages, self._first = self._first, {}
        for cow in changed if self._cow_topics else ():
            messages |= {each.format(cow): "" for each in self._cow_topics}
            if self._has_cows and store.with_id(cow) == cow and not store.is_retired(cow):
                messages[self._cow_topic(cow)] = self._of_cow(cow, store.name_of(cow) or store.tag_of(cow))
        news = {topic: payload for topic, payload in messages.items() if self._told.get(topic) != payload}
        self._told |= news
        return news

    def _topic(self, platform: str, entity: str) -> str:
        return f"{ELSEWHERE}{self._settings.prefix}/{platform}/coatprint_{self._box}/{entity}/config"

    def _cow_topic(self, cow: str) -> str:
        return self._topic("sensor", cow)

    def _of_camera(self, camera: str) -> Iterable[tuple[str, str]]:
        for kind, (platform, topic, fields) in _OF_A_CAMERA.items():
            entity, name = f"{camera}_{kind}", f"{camera} {kind.replace('_', ' ')}"
            yield (
                self._topic(platform, entity),
                self._entity(entity, name, f"camera/{camera}/{topic}", fields),
            )

    def _of_cow(self, cow: str, name: str | None) -> str:
        fields = {
            "device_class": "timestamp",
            "value_template": "{{ value_json.time if value else 'None' }}",
            "json_attributes_template": "{{ {'camera': value_json.camera if value else None} | tojson }}",
            "icon": "mdi:cow",
        }
        return self._entity(cow, f"{name or cow} last seen", last_seen_topic(cow), fields)

    def _entity(self, entity: str, name: str, topic: str, fields: dict[str, Any]) -> str:
        box = self._box
        common = {
            "name": name,
            "unique_id": f"coatprint/{box}/{entity}",
            "state_topic": whole_topic(box, topic),
            "json_attributes_topic": whole_topic(box, topic),
            "availability_topic": whole_topic(box, "status"),
            "availability_template": "{{ 'online' if value_json.online else 'offline' }}",
            "device": {
                "identifiers": [f"coatprint/{box}"],
                "name": f"coatprint {box}",
                "model": "coatprint",
                "sw_version": self._release,
            },
            "origin": {"name": "coatprint", "sw_version": self._release},
        }
        return json.dumps(common | fields)
