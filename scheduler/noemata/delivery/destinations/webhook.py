"""One event a request, signed as Standard Webhooks describes."""

import base64
import binascii
import hmac
from collections.abc import Sequence

from pydantic import TypeAdapter

from noemata.alerts.events import Event
from noemata.config.delivery import WebhookDestination
from noemata.config.fields import HttpUrl, revealed
from noemata.config.severity import DEFAULT_RANKING, Ranking
from noemata.delivery.destinations.http import HttpClient
from noemata.delivery.destinations.webhook_body import Body
from noemata.delivery.send_queue import RefusedError, Sink, UnavailableError
from noemata.support import times
from noemata.support.errors import UsageError

SECRET_PREFIX = "whsec_"
# The receiver read the event and said no. Any other refusal, such as a 401 or a 404, may end with its next deploy.
FINAL_STATUSES = frozenset({400, 410, 413, 415, 422})
_URL: TypeAdapter[str] = TypeAdapter(HttpUrl)


class WebhookSink(Sink[Event]):
    batch_size = 1

    def __init__(
        self,
        config: WebhookDestination,
        client: HttpClient,
        ranking: Ranking = DEFAULT_RANKING,
        public_url: str | None = None,
    ) -> None:
        self._config = config
        self._client = client
        self._body = Event.json if config.body is None else Body(config, ranking, public_url).of
        self.url()
        self._key()

    async def send(self, batch: Sequence[Event]) -> int:
        [event] = batch
        try:
            url, key, body = self.url(), self._key(), self._body(event)
        except UsageError as error:
            raise UnavailableError(str(error)) from None
        timestamp = str(times.now() // times.SECOND)
        headers = {"Content-Type": "application/json", "webhook-id": event.id, "webhook-timestamp": timestamp}
        if key:
            digest = hmac.digest(key, f"{event.id}.{timestamp}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        reply = await self._client.request("POST", url, body, headers)
        if reply.ok:
            return 0
        if 300 <= reply.status < 400:
            raise RefusedError(f"{reply}, a redirect, which is never followed; configure the final URL")
        raise RefusedError(str(reply)) if reply.status in FINAL_STATUSES else reply.unavailable()

    def url(self) -> str:
        try:
            return _URL.validate_python(revealed(self._config.url))
        except ValueError:
            raise UsageError("url: the secret must hold an http:// or https:// URL with no user name") from None

    def _key(self) -> bytes | None:
        if self._config.signing_secret is None:
            return None
        secret = self._config.signing_secret.read()
        key = secret.encode()
        if secret.startswith(SECRET_PREFIX):
            try:
                # The padding is often left off, and too much of it does no harm.
                key = base64.b64decode(secret.removeprefix(SECRET_PREFIX) + "==")
            except (binascii.Error, ValueError):
                raise UsageError(f"signing_secret: what follows {SECRET_PREFIX} must be base64") from None
        if not key:
            raise UsageError("signing_secret: the secret is empty")
        return key
