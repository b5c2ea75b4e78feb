"""What is still to be sent on one connection, and what the broker has acknowledged."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from coatprint.messaging.outbox import Outbox

log = logging.getLogger(__name__)

WINDOW = 100  # Unacknowledged messages. The rest wait on disk, so memory stays flat.
RETRY_REFUSED_SECONDS = 10.0

Send = Callable[[str, str, bool], int]  # topic, payload, retain -> message id


@dataclass(frozen=True)
class _InFlight:
    topic: str
    seq: int | None  # None for state and for replays, which do not move the outbox on.
    sent: float


class Delivery:
    def __init__(self, outbox: Outbox, send: Send) -> None:
        self.acknowledged = outbox.delivered("broker")
        self.refusal: str | None = None
        self._outbox, self._send = outbox, send
        self._sent = self.acknowledged
        self._refused: int | None = None  # The first event that the broker would not take.
        self._retry_at = 0.0
        self._in_flight: dict[int, _InFlight] = {}
        self._replay = range(0)
        self._next_replay: int | None = None

    @property
    def idle(self) -> bool:
        return not self._in_flight and (
            self._refused is not None or self.acknowledged == self._outbox.last_seq()
        )

    @property
    def waiting_since(self) -> float | None:
        return next((message.sent for message in self._in_flight.values()), None)

    def ask_replay(self, after: int) -> None:
        """Requests that come during a replay are merged into one, so a flood of them costs one more pass."""
        self._next_replay = after if self._next_replay is None else min(after, self._next_replay)

    def answered(self, message_id: int, refusal: str | None) -> None:
        message = self._in_flight.pop(message_id, None)
        if message is None:
            return
        if refusal:
            if self.refusal != refusal:
                log.warning(
                    "The broker refuses %s (%s). Check its access list; events wait.", message.topic, refusal
                )
            self.refusal = refusal
            if message.seq is not None:
                self._refused = min(message.seq, self._refused or message.seq)
                self._retry_at = time.monotonic() + RETRY_REFUSED_SECONDS
        unsettled = [each.seq for each in self._in_flight.values() if each.seq is not None]
        self.acknowledged = min([*unsettled, self._refused or self._sent + 1]) - 1

    def send_more(self, state: dict[str, str]) -> None:
        """Fill the window: state (taken out of `state`), then new events, then replays."""
        while state and self._room:
            topic = next(iter(state))
            self._put(topic, state.pop(topic), None, retain=True)
        if self._refused is not None and not self._in_flight and time.monotonic() >= self._retry_at:
            self._sent, self._refused = self.acknowledged, None
        if self._refused is None:
            for seq, topic, payload in list(self._outbox.after(self._sent, self._room)):
                self._put(topic, payload, seq)
                self._sent = seq
        if not self._replay and self._next_replay is not None:
            self._replay, self._next_replay = range(self._next_replay, self._sent), None
        if self._replay:
            count = min(self._room, len(self._replay))
            for _, topic, payload in list(self._outbox.after(self._replay.start, count)):
                self._put(topic, payload, None)
            self._replay = self._replay[count:]

    @property
    def _room(self) -> int:
        return WINDOW - len(self._in_flight)

    def _put(self, topic: str, payload: str, seq: int | None, retain: bool = False) -> None:
        self._in_flight[self._send(topic, payload, retain)] = _InFlight(topic, seq, time.monotonic())
