"""The loop's part: watch the daemon's health, and start a process for each try at a message.

No pool and no queue has a part in it, so it works whatever is wrong with those.
"""

import os
import time
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from workerd.core.alert_text import message_for
from workerd.core.alerts import Alert, Kind, Message
from workerd.core.catalog import Catalog, Notify
from workerd.linux import libc, processes
from workerd.master.channel import Channel
from workerd.master.loop import Loop
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.master.notifications.alerting import Alerting, describe_problem
from workerd.master.spawn import spawn
from workerd.protocol.launch import python_command
from workerd.store.alerts.outbox import TRIED_FOR, Stored

_LOOK_PERIOD = 1.0
_TIME_TO_FINISH = 10.0
_decode_tries = msgspec.json.Decoder(tuple[str, str]).decode_lines


class Notifications:
    def __init__(
        self,
        loop: Loop,
        log: Log,
        metrics: Metrics,
        channel: Channel,
        catalog: Callable[[], Catalog],
        health: Callable[[], dict[str, str] | None],
    ) -> None:
        """`health` gives None while the daemon starts or stops."""
        self._loop = loop
        self._log = log
        self._channel = channel
        self._catalog = catalog
        self._health = health
        self._senders = 0
        self._store_alert = Alert(Kind.UNHEALTHY, "store", catalog().host)
        self.alerting = Alerting(metrics.refusals, self._send_soon)
        loop.call(self._look)

    def problem(self) -> str:
        """Any thread may ask."""
        return self.alerting.problem

    def finish(self) -> None:
        """Let a message that is on its way arrive, or the next daemon would send it again."""
        self.alerting.open = False
        deadline = time.monotonic() + _TIME_TO_FINISH
        while time.monotonic() < deadline:
            if not self._senders and (self.alerting.tried or not self.alerting.is_sending):
                return
            self._loop.turn(min(deadline, time.monotonic() + 0.05))

    def _look(self) -> None:
        settings = self._catalog().notify
        health = self._health()
        if settings and health and Kind.UNHEALTHY in settings.events:
            self._look_at_store(settings, health.pop("store"))
            if health != self.alerting.health:
                self.alerting.health = health
                self._channel.ring()
        self._loop.later(_LOOK_PERIOD, self._look)

    def _look_at_store(self, settings: Notify, problem: str) -> None:
        """This one alert, and its messages, cannot be kept in the store."""
        alert = self._store_alert
        now = time.time()
        if alert.can_be_forgotten(settings, now):
            alert = self._store_alert = Alert(alert.kind, alert.name, alert.host)
        alert.observe(settings, now, describe_problem(problem))
        if alert.due_at(settings) <= now:
            message = message_for([alert], self._catalog(), now, alert.mended)
            alert.told(now, is_well=alert.mended)
            self._send(message, self._send_again_if_needed)

    def _send_again_if_needed(self, message: Message) -> None:
        if message.problem and time.time() < message.at + TRIED_FOR:
            again = partial(self._send, message, self._send_again_if_needed)
            self._loop.later(message.pause, again)

    def _send_soon(self, stored: Stored) -> None:
        """Called in the writer's thread."""

        def hand_back(message: Message) -> None:
            self.alerting.tried.append(Stored(stored.turn, message))
            self._channel.ring()

        self._loop.call(partial(self._send, stored.message, hand_back))

    def _send(self, message: Message, done: Callable[[Message], None]) -> None:
        """`done` gets the message as the try has left it."""
        setup = msgspec.to_builtins({"notify": self._catalog().notify or {}, "message": message})
        report = None
        try:
            report = libc.memory_file("report")
            pid = spawn(
                python_command("workerd.notify.sender"), os.environ, {"report": report}, setup
            )
        except OSError as error:
            if report is not None:
                os.close(report)
            done(self._after_try(message, [("", f"no sender can be started: {error.strerror}")]))
            return

        def exited(code: int) -> None:
            self._senders -= 1
            with open(report, "rb") as lines:
                lines.seek(0)
                tries = _decode_tries(lines.read())
            if code:
                tries.append(("", f"the sender {processes.describe_exit(code)}"))
            done(self._after_try(message, tries))

        self._senders += 1
        self._loop.children[pid] = exited

    def _after_try(self, message: Message, tries: list[tuple[str, str]]) -> Message:
        """Each try is a destination, and what went wrong with it."""
        delivered = [destination for destination, problem in tries if not problem]
        problem = "; ".join(problem for _, problem in tries if problem)
        if problem:
            self._log.warning("message not delivered", subject=message.subject, error=problem)
        else:
            self._log.info("message sent", subject=message.subject)
        return replace(
            message,
            tries=message.tries + 1,
            delivered=[*message.delivered, *delivered],
            problem=problem,
        )
