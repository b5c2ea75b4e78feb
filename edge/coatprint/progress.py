"""Progress of long work, as occasional lines that also read well in a log, and a way to stop it."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TypeVar

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 10.0
Item = TypeVar("Item")


# Long work calls this between its steps. A thread whose work may be called off sets one that raises.
checkpoint: ContextVar[Callable[[], None]] = ContextVar("checkpoint", default=lambda: None)


def with_progress(items: Collection[Item], doing: str) -> Iterator[Item]:
    shown = time.monotonic()
    for done, item in enumerate(items):
        checkpoint.get()()
        if time.monotonic() - shown >= PROGRESS_SECONDS:
            log.info("%s: %d%%.", doing, 100 * done // len(items))
            shown = time.monotonic()
        yield item
