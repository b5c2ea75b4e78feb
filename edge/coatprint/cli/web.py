"""`coatprint web`: the page without its cameras, for a box that is stopped or serves none."""

import argparse
import logging
import signal

from coatprint import state
from coatprint.config import DEFAULT_LISTEN, load_settings
from coatprint.editing import Edits
from coatprint.web.hosts import Host
from coatprint.web.server import serving

log = logging.getLogger(__name__)


def main(options: argparse.Namespace) -> None:
    settings = load_settings(options.config, state=options.state, http=options.http)
    with state.reading_upgraded(settings.state):
        listen = DEFAULT_LISTEN if settings.http.listen in (None, "off") else str(settings.http.listen)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with serving(settings, Host(Edits(settings).make), listen) as address:
        log.info("The page is at %s", address)
        signal.pause()
