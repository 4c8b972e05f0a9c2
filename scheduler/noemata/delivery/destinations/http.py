"""Posts to one HTTP destination, with its headers, secrets and certificates."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import aiohttp

from noemata import __version__
from noemata.config.delivery import HttpOptions
from noemata.config.fields import revealed
from noemata.delivery.send_queue import UnavailableError
from noemata.support import times
from noemata.support.errors import UsageError
from noemata.support.tls import client_context

# Enough for an error message or an OTLP reply.
MAX_REPLY_BYTES = 64 * 1024
# These speak of the receiver as a whole, not of one request.
BUSY_STATUSES = frozenset({429, 502, 503, 504})


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: bytes
    retry_after: float

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def __str__(self) -> str:
        # A body may quote the request's URL or headers, which may be secrets.
        return f"HTTP {self.status}"

    def unavailable(self) -> UnavailableError:
        return UnavailableError(str(self), retry_after=self.retry_after, suspect=self.status not in BUSY_STATUSES)


class HttpClient:
    """Checks its options when it is made, so that a missing secret stops the start and not the first alert."""

    def __init__(self, options: HttpOptions) -> None:
        self._options = options
        self._session: aiohttp.ClientSession | None = None
        self._headers()
        files = options.ca_file, options.cert_file, options.key_file
        self._tls: ssl.SSLContext | bool = client_context(*files) if any(files) else True

    async def request(self, method: str, url: str, body: bytes | None, headers: Mapping[str, str]) -> Reply:
        """Raises UnavailableError when no reply comes. No message holds the URL, which may be a secret."""
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=self._tls, limit=0),
                timeout=aiohttp.ClientTimeout(total=self._options.timeout / times.SECOND),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": f"noemata/{__version__}"},
            )
        try:
            async with self._session.request(
                method, url, data=body, headers={**self._headers(), **headers}, allow_redirects=False
            ) as reply:
                content = b""
                while len(content) < MAX_REPLY_BYTES and (more := await reply.content.read(MAX_REPLY_BYTES)):
                    content += more
                return Reply(reply.status, content, _retry_after(reply.headers.get("Retry-After", "")))
        except TimeoutError:
            limit = times.format_duration(self._options.timeout)
            raise UnavailableError(f"no reply within {limit}", suspect=True) from None
        except (UsageError, aiohttp.ClientConnectorError) as error:
            raise UnavailableError(str(error)) from None
        except (aiohttp.ClientError, OSError) as error:
            raise UnavailableError(f"the request broke off: {type(error).__name__}", suspect=True) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _headers(self) -> dict[str, str]:
        headers = {name: revealed(value) for name, value in self._options.headers.items()}
        if self._options.bearer_token:
            headers["Authorization"] = f"Bearer {self._options.bearer_token.read()}"
        for name, value in headers.items():
            if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
                raise UsageError(f"the value of the header {name} holds a line break or another control character")
        return headers


def _retry_after(text: str) -> float:
    if re.fullmatch(r"[0-9]{1,9}", text):
        return float(text)
    try:
        return max(0.0, parsedate_to_datetime(text).timestamp() - times.now() / times.SECOND)
    except ValueError:
        return 0.0
