"""Progress of long work, as occasional lines that also read well in a log."""

import logging
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 10.0
Item = TypeVar("Item")


def with_progress(items: Collection[Item], doing: str) -> Iterator[Item]:
    shown = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - shown >= PROGRESS_SECONDS:
            log.info("%s: %d%%.", doing, 100 * done // len(items))
            shown = time.monotonic()
        yield item
