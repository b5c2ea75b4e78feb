"""Gives each discovery message to Home Assistant's own schema, and its templates the messages they read."""

import asyncio
import json
import sys
import tempfile

from homeassistant.components.mqtt import binary_sensor, discovery, sensor
from homeassistant.components.mqtt.models import MqttValueTemplate
from homeassistant.core import HomeAssistant

PLATFORMS = {"sensor": sensor, "binary_sensor": binary_sensor}
EXPECTED = {"lane health": "stopped", "lane problem": "ON", "lane last cow": "{{ 1 + 1 }}"}


async def main(messages):
    HomeAssistant(tempfile.mkdtemp())
    states = {}
    for topic in (each for each in messages if each.startswith("homeassistant/")):
        platform = PLATFORMS[discovery.TOPIC_MATCHER.fullmatch(topic.partition("/")[2])["component"]]
        given = json.loads(messages[topic])
        discovery.MQTT_ORIGIN_INFO_SCHEMA(given["origin"])
        config = platform.DISCOVERY_SCHEMA(given)
        assert given.keys() <= config.keys(), "Home Assistant has dropped a key that it does not know."

        def render(template, topic, config=config):
            return MqttValueTemplate(config[template]).async_render_with_possible_json_value(
                messages[config[topic]]
            )

        states[config["name"]] = render("value_template", "state_topic")
        assert render("availability_template", "availability_topic") == "offline"
        print(
            config["name"],
            states[config["name"]],
            json.loads(render("json_attributes_template", "state_topic")),
        )
    assert states.pop("{{ 1 + 1 }} last seen").startswith("2026-08-15T12:00:0")
    assert states == EXPECTED


asyncio.run(main(json.load(sys.stdin)))
