"""`coatprint models install`, `list` and `rollback`."""

import argparse
import json
import logging

from coatprint import state
from coatprint.config import Settings, load_settings
from coatprint.inference.manifest import ROLES
from coatprint.models import requests, shelf
from coatprint.models.shelf import Install
from coatprint.times import format_time

log = logging.getLogger(__name__)


def main(options: argparse.Namespace) -> None:
    settings = load_settings(options.config, state=options.state, device=getattr(options, "device", None))
    if options.action == "list":
        _list(settings, options.json)
    elif options.action == "install":
        print(requests.install(settings, options.bundle, options.force))
    else:
        print(requests.roll_back(settings))


def _list(settings: Settings, as_json: bool) -> None:
    installs = [Install()]
    if (settings.state / state.DATABASE).is_file():
        with state.reading(settings.state, may_be_new=True) as database:
            installs = [*shelf.installs(database), *installs]
    else:
        log.info("No box has run in %s yet.", settings.state)
    active = next(each for each in installs if not each.rolled_back)
    rows = [
        {
            "status": "active" if each is active else "rolled back" if each.rolled_back else "earlier",
            "installed": format_time(each.time) if each.number else None,
            **{role: getattr(each, role) or "starter" for role in ROLES},
            "source": each.source,
        }
        for each in installs
    ]
    if as_json:
        print("\n".join(map(json.dumps, rows)))
        return
    for row in ({key: key.upper() for key in rows[0]}, *rows):
        print("{:<13}{:<26}{:<21}{:<21}{}".format(*(value or "-" for value in row.values())))
    if settings.models:
        print(f"The `models` setting overrides these with {settings.models}.")
