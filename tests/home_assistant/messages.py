"""Prints the retained messages of a real run, as JSON by topic."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from barnyard import coatprint, make_clip
from coatprint.messaging.embedded import embedded_broker, free_port
from coatprint.simulation.cow import random_cow
from coatprint.simulation.lane import Lane
from servers import Subscriber

with tempfile.TemporaryDirectory() as name, embedded_broker(port := free_port()):
    folder, subscriber = Path(name), Subscriber(port)
    subscriber.client.subscribe("homeassistant/#", 1)
    clip = make_clip(folder / "lane.mp4", Lane(seed=1), [random_cow(np.random.default_rng(0), 0.5)], [0])
    (folder / "settings.toml").write_text("state = 'state'\nhome_assistant.cows = true")
    run = ("run", folder / "settings.toml", f"--camera=lane={clip.path}")
    coatprint(*run)
    cow = json.loads(coatprint("herd", "list", "--json", "--config", run[1]).stdout)["cow"]
    coatprint("herd", "name", cow, "{{ 1 + 1 }}", "--config", run[1])
    coatprint(*run, "--start=2026-08-15T12:00:00Z", f"--broker=mqtt://127.0.0.1:{port}")
    subscriber.stop()
    print(json.dumps({each.topic: each.payload.decode() for each in subscriber.messages}))
