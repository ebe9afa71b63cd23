"""The two ways out: a signed webhook, and any service that Apprise knows. No error or log line has an address."""

import asyncio
import concurrent.futures
import logging
import os
import threading
import warnings
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from app.common.models import Output
from app.common.problems import StartupError
from app.common.times import utcnow
from app.events.notify.config import ReceiverConfig, by_name
from app.events.notify.facts import Fact, Subject
from app.events.notify.outbox import Message
from app.events.notify.wording import TEST, Wording, inert
from app.outbound.endpoints import NoAnswer
from app.outbound.webhooks import NoSecret, SignedWebhook, post_signed, read_secret

_APPRISE_PATIENCE = 90.0
_TEST_PATIENCE = 10.0
_ABOUT_THE_MESSAGE = (400, 413, 415, 422)

Send = Callable[[Message], Awaitable[None]]


class NotDelivered(Exception):
    def __init__(self, why: str, *, refused: bool = False) -> None:
        super().__init__(why)
        self.refused = refused  # the receiver works, and objects to this very message


def senders(receivers: Sequence[ReceiverConfig], wording: Wording) -> dict[str, Send]:
    """By name. A missing address or secret is found out now, and not when something has gone wrong."""
    found: dict[str, Send] = {}
    for index, (name, config) in enumerate(by_name(receivers).items()):
        try:
            found[name] = (
                _Webhook(config.webhook, wording)
                if config.webhook
                else _Apprise(config.to_env or "", wording)
            )
        except (NoSecret, NotDelivered) as error:
            raise StartupError(f"notify[{index}]: {error}") from None
    return found


class Trial(Output):
    name: str
    error: str | None
    """Why the receiver did not take the message."""


class Trials(Output):
    items: list[Trial]


async def send_test(to: Mapping[str, Send]) -> Trials:
    subject = Subject("Command", "notify-test", message="Notifications reach this receiver.")

    async def attempt(name: str) -> Trial:
        try:
            async with asyncio.timeout(_TEST_PATIENCE):
                await to[name](Message.of(Fact(TEST, subject), utcnow()))
        except (NotDelivered, TimeoutError) as error:
            return Trial(name=name, error=str(error) or f"no answer came in {_TEST_PATIENCE:g}s")
        return Trial(name=name, error=None)

    return Trials(items=await asyncio.gather(*map(attempt, to)))


class _Webhook:
    def __init__(self, webhook: SignedWebhook, wording: Wording) -> None:
        read_secret(webhook)
        self._webhook = webhook
        self._wording = wording

    async def __call__(self, message: Message) -> None:
        body = self._wording.cloud_event(message)
        try:
            status = await post_signed(self._webhook, message.id, body, "application/cloudevents+json")
        except NoAnswer as error:
            raise NotDelivered(error.without_host) from None
        except NoSecret as error:
            raise NotDelivered(str(error)) from None
        if not 200 <= status < 300:
            raise NotDelivered(f"it answered {status}", refused=status in _ABOUT_THE_MESSAGE)


class _Apprise:
    def __init__(self, variable: str, wording: Wording) -> None:
        self._wording = wording
        if not (address := os.environ.get(variable, "").strip()):
            raise NotDelivered(f"The variable {variable} is not set.")
        try:
            import apprise
        except ImportError:
            raise NotDelivered(
                "toEnv needs the extra notify: in a clone, run pip install '.[notify]'."
            ) from None
        _silence_libraries()
        asset = apprise.AppriseAsset(
            app_id="Caretaker", app_desc="Caretaker", image_url_mask="", image_url_logo="", async_mode=False
        )
        self._services: Any = apprise.Apprise(asset=asset)
        if not self._services.add(address):
            raise NotDelivered(f"The variable {variable} holds no address that Apprise understands.")
        if len(self._services) > 1:  # while one was down, the others would get each message again and again
            raise NotDelivered(f"The variable {variable} holds several addresses. Give each its own entry.")

    async def __call__(self, message: Message) -> None:
        topic = message.first.topic
        is_good = message.cleared or topic.endswith("Succeeded")
        is_bad = topic.endswith(("Failed", "Blocked", "Halted"))
        content = {
            "title": inert(self._wording.title(message)),
            "body": self._wording.text(message),
            "body_format": "text",
            "notify_type": "success" if is_good else "failure" if is_bad else "info",
        }
        outcome = concurrent.futures.Future[bool]()
        # A thread of its own: in the shared pool, a service that hangs would hold up name look-ups and the exit.
        threading.Thread(target=self._notify, args=(content, outcome), daemon=True).start()
        try:
            async with asyncio.timeout(_APPRISE_PATIENCE):
                delivered = await asyncio.wrap_future(outcome)
        except TimeoutError:
            raise NotDelivered(f"no answer came in {_APPRISE_PATIENCE:g}s") from None
        if not delivered:
            raise NotDelivered("the service could not be reached, or refused the message")

    def _notify(self, content: dict[str, str], outcome: concurrent.futures.Future[bool]) -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(bool(self._services.notify(**content)))
            except Exception:  # its text may quote the address
                outcome.set_result(False)


def _silence_libraries() -> None:
    """Their warnings quote addresses, which hold tokens."""
    for name in ("apprise", "urllib3", "oauthlib", "requests_oauthlib"):
        logging.getLogger(name).handlers = [logging.NullHandler()]
        logging.getLogger(name).propagate = False
    warnings.filterwarnings("ignore", module="urllib3")
