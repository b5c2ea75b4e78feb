"""Work that other threads hand to the state's writer, which does it between two frames."""

import queue
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future, wait

from coatprint.errors import CoatprintError
from coatprint.progress import checkpoint


class Errands:
    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[tuple[Callable[[], str], Future[str]]] = queue.SimpleQueue()

    def ask(self, errand: Callable[[], str]) -> str:
        """Wait for the writer's answer. An errand that has not begun is called off at a checkpoint."""
        checkpoint.get()()
        answer: Future[str] = Future()
        self._waiting.put((errand, answer))
        while not wait([answer], timeout=0.25).done:
            try:
                checkpoint.get()()
            except CoatprintError:
                if answer.cancel():
                    raise
        return answer.result()

    def run_one(self) -> None:
        """Call this often, from the thread that analyses frames."""
        if self._waiting.empty():
            return
        errand, answer = self._waiting.get()
        if not answer.set_running_or_notify_cancel():
            return
        try:
            answer.set_result(errand())
        except CoatprintError as error:
            answer.set_exception(error)
        except sqlite3.OperationalError as error:
            answer.set_exception(CoatprintError(f"The box could not store that ({error}). Check its disk."))
        except BaseException as error:
            answer.set_exception(error)
            raise
