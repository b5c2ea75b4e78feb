"""What is still to be sent on one connection, and what the broker has acknowledged."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from coatprint.messaging.outbox import Outbox

log = logging.getLogger(__name__)

WINDOW = 100  # Unacknowledged messages. The rest wait on disk, so memory stays flat.
RETRY_REFUSED_SECONDS = 10.0
BROKER_SAVES_SECONDS = 75.0  # More than the autosave_interval of systemd/mosquitto.conf.

ELSEWHERE = "/"  # Begins a topic that is not under the box's own. The box can do without those.

Send = Callable[[str, str, bool], int]  # topic, payload, retain -> message id


@dataclass(frozen=True)
class _InFlight:
    topic: str
    seq: int | None  # None for state and for replays, which do not move the outbox on.
    sent: float


class Progress:
    """How far the broker has got, over all connections.

    A broker acknowledges before it saves, so one that loses power forgets its last messages. What it
    acknowledged lately is therefore sent once more on the next connection.
    """

    def __init__(self, safe: int) -> None:
        self.safe = self.acknowledged = self._ripening = self._sent_before = safe
        self._since = time.monotonic()

    def reconnect(self) -> None:
        self._sent_before, self._ripening, self._since = self.acknowledged, self.safe, time.monotonic()

    def advance(self, acknowledged: int) -> None:
        self.acknowledged = max(self.acknowledged, acknowledged)
        self.safe = max(self.safe, min(acknowledged, self._sent_before))
        if time.monotonic() - self._since >= BROKER_SAVES_SECONDS:
            self.safe = max(self.safe, self._ripening)
            self._ripening, self._since = acknowledged, time.monotonic()


class Delivery:
    def __init__(self, outbox: Outbox, send: Send, after: int) -> None:
        self.acknowledged = after
        self._refusals: dict[str, str] = {}  # By topic, until the broker takes it.
        self._outbox, self._send, self._has_warned_of_elsewhere = outbox, send, False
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
    def refusal(self) -> str | None:
        return next((f"{topic}: {reason}" for topic, reason in self._refusals.items()), None)

    @property
    def waiting_since(self) -> float | None:
        return next((message.sent for message in self._in_flight.values()), None)

    @property
    def replay_after(self) -> int | None:
        """Where the replays that are not yet through would have to begin again."""
        under_way = [max(0, self._replay.start - WINDOW)] if self._replay else []
        return min(under_way + ([] if self._next_replay is None else [self._next_replay]), default=None)

    def ask_replay(self, after: int) -> None:
        """Requests that come during a replay are merged into one, so a flood of them costs one more pass."""
        self._next_replay = after if self._next_replay is None else min(after, self._next_replay)

    def answered(self, message_id: int, refusal: str | None) -> None:
        message = self._in_flight.pop(message_id, None)
        if message is None:
            return
        if not refusal:
            self._refusals.pop(message.topic, None)
        elif message.topic.startswith(ELSEWHERE):
            if not self._has_warned_of_elsewhere:
                log.info("The broker refuses %s (%s). Check its access list.", message.topic[1:], refusal)
            self._has_warned_of_elsewhere = True
        else:
            if not self._refusals:
                log.warning(
                    "The broker refuses %s (%s). Check its access list; events wait.", message.topic, refusal
                )
            self._refusals[message.topic] = refusal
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
        if self._replay and self._room:
            stored = self._outbox.after(self._replay.start, self._room)
            wanted = [each for each in stored if each.seq <= self._replay.stop]
            for _, topic, payload in wanted:
                self._put(topic, payload, None)
            self._replay = range(wanted[-1].seq, self._replay.stop) if wanted else range(0)

    @property
    def _room(self) -> int:
        return WINDOW - len(self._in_flight)

    def _put(self, topic: str, payload: str, seq: int | None, retain: bool = False) -> None:
        self._in_flight[self._send(topic, payload, retain)] = _InFlight(topic, seq, time.monotonic())
