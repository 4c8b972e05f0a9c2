"""A webhook's own body. Templates fill its texts before it is encoded, so nothing in an event can change its shape."""

import html
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec

from noemata.alerts.events import Event
from noemata.alerts.identity import labels_of
from noemata.config.delivery import WebhookDestination
from noemata.config.severity import Ranking
from noemata.delivery.destinations.alert_format import page_of
from noemata.detectors import text
from noemata.sql.scan import fingerprint
from noemata.support.errors import UsageError
from noemata.support.jsonfile import did_you_mean, field_path

log = logging.getLogger(__name__)

NAMES = frozenset({*Event.__struct_fields__, "alert_id", "alert_labels", "annotations", "known_severity", "url"}) - {
    "enforced"
}
# It renders on the event loop. This is CPU time for each text, so that neither a paused process nor a heavy text
# before it can leave a field such as PagerDuty's event_action empty.
MAX_SECONDS = 0.25
_ESCAPES: dict[str, Callable[[str], str]] = {"none": str, "html": partial(html.escape, quote=False)}

Path = tuple[str | int, ...]


class Body:
    """Checks its templates and secrets when it is made, so that a fault stops the start and not the first alert."""

    def __init__(self, config: WebhookDestination, ranking: Ranking, public_url: str | None) -> None:
        self._config, self._ranking, self._public_url = config, ranking, public_url
        # Each field's fault is logged once.
        self._reported: set[Path] = set()
        for path, source in _texts(config.body, ("body",)):
            try:
                unknown = sorted(text.names_in(text.check(source)) - NAMES)
            except text.TextError as error:
                raise UsageError(f"{field_path(path)}: {error}") from None
            for name in unknown:
                advice = did_you_mean(name, NAMES) or f"; a group's column is group.{name}"
                raise UsageError(f'{field_path(path)}: an event has no "{name}"{advice}')
        self._secrets()

    def of(self, event: Event) -> bytes:
        filled = self._filled(self._config.body, ("body",), self._context(event))
        return msgspec.json.encode(filled | self._secrets())

    def _secrets(self) -> dict[str, str]:
        return {name: source.read() for name, source in self._config.body_secrets.items()}

    def _context(self, event: Event) -> dict[str, Any]:
        labels = labels_of(event)
        return event.document() | {
            "alert_id": fingerprint(labels) if event.kind in ("firing", "resolved") else event.id,
            "alert_labels": labels,
            "annotations": event.attributes,
            "known_severity": self._ranking.known(event.severity),
            "samples": event.samples,
            "url": self._public_url and self._public_url.rstrip("/") + page_of(event.workflow),
        }

    def _filled(self, part: Any, path: Path, context: Mapping[str, Any]) -> Any:
        if isinstance(part, dict):
            return {key: self._filled(item, (*path, key), context) for key, item in part.items()}
        if isinstance(part, list):
            return [self._filled(item, (*path, index), context) for index, item in enumerate(part)]
        if not isinstance(part, str):
            return part
        is_json, escape = text.gives_json(part), _ESCAPES[self._config.escape]
        deadline = time.thread_time() + MAX_SECONDS
        try:
            result = text.render(part, context, lambda: time.thread_time() > deadline, str if is_json else escape)
        except text.TextError as error:
            # A page with a gap is better than none.
            result = error.rest or ""
            if path not in self._reported:
                self._reported.add(path)
                extra = {"workflow": context["workflow"], "field": field_path(path), "error": str(error)[:300]}
                log.warning("delivery.template_failed", extra=extra)
        if not is_json:
            return result
        try:
            return _escaped(msgspec.json.decode(result.strip() or "null"), escape)
        except msgspec.DecodeError:
            # JSON that was cut for its length stays text.
            return escape(result)


def _escaped(value: Any, escape: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(item, escape) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item, escape) for item in value]
    return escape(value) if isinstance(value, str) else value


def _texts(part: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(part, str):
        yield path, part
    elif isinstance(part, dict | list):
        for key, item in part.items() if isinstance(part, dict) else enumerate(part):
            yield from _texts(item, (*path, key))
