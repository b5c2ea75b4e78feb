"""The regions and torso lengths that were drawn on the page. They beat the file, and a flag beats them."""

import sqlite3

from coatprint import state
from coatprint.config import Camera, Region, Settings, TorsoLength
from coatprint.schema import Strict


class Placement(Strict):
    """What is null comes from the settings."""

    torso_length: TorsoLength | None = None
    region: Region | None = None


def stored(database: sqlite3.Connection, camera: str) -> Placement:
    return Placement.model_validate_json(state.read_fact(database, f"placement of {camera}") or "{}")


def store(database: sqlite3.Connection, camera: str, placement: Placement) -> None:
    state.write_fact(database, f"placement of {camera}", placement.model_dump_json())


def placed(settings: Settings, camera: str, placement: Placement) -> Camera:
    changes = {key: value for key, value in placement if value is not None}
    if settings.has_torso_flag:
        changes.pop("torso_length", None)
    return settings.cameras[camera].model_copy(update=changes)


def with_placements(settings: Settings, database: sqlite3.Connection) -> Settings:
    cameras = {name: placed(settings, name, stored(database, name)) for name in settings.cameras}
    return settings.model_copy(update={"cameras": cameras})
