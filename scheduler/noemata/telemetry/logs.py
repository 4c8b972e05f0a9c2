"""The server's log, on standard error: JSON lines in a pod, and readable text on a terminal."""

import json
import logging
import os
import queue
import re
import threading
from contextlib import suppress
from typing import Any

from noemata.config.delivery import TelemetryConfig
from noemata.delivery.destinations.stdout import write_whole
from noemata.support.times import SECOND, format_time

STDERR = 2
# Lines that may wait for a slow reader. Past it they are dropped, because a log must never hold up a run.
MAX_WAITING = 10_000
FLUSH_SECONDS = 0.5
_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_COLOURS = {"DEBUG": 2, "INFO": 32, "WARNING": 33, "ERROR": 31, "CRITICAL": 31}


def configure_logging(config: TelemetryConfig) -> None:
    on_terminal = os.isatty(STDERR)
    handler = BackgroundHandler(STDERR)
    if config.log_format == "text" or (config.log_format == "auto" and on_terminal):
        handler.setFormatter(TextFormatter(colour=on_terminal and not os.environ.get("NO_COLOR")))
    else:
        handler.setFormatter(JsonFormatter())
    level = logging.getLevelNamesMapping()[config.log_level.upper()]
    # Below a warning, libraries log requests, which may hold secrets.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("noemata").setLevel(level)
    logging.captureWarnings(True)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in _BUILT_IN and value is not None}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_time(int(record.created * SECOND)),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            "logger": record.name,
        }
        line |= {f"{name}_" if name in line else name: value for name, value in _fields(record).items()}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class TextFormatter(logging.Formatter):
    def __init__(self, *, colour: bool) -> None:
        super().__init__()
        self._colour = colour

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower():7}"
        if self._colour:
            level = f"\x1b[{_COLOURS.get(record.levelname, 0)}m{level}\x1b[0m"
        words = [record.getMessage(), *(f"{name}={_word(value)}" for name, value in _fields(record).items())]
        lines = [" ".join(words), *(self.formatException(record.exc_info).split("\n") if record.exc_info else ())]
        return f"{self.formatTime(record, '%H:%M:%S')} {level} " + "\n".join(map(_inert, lines))


def _word(value: object) -> str:
    text = str(value)
    return text if re.fullmatch(r'[^\s"]+', text) else json.dumps(text, ensure_ascii=False)


def _inert(text: str) -> str:
    """Users' text can neither drive the terminal nor start a line of its own."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


class BackgroundHandler(logging.Handler):
    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._lines: queue.SimpleQueue[bytes | threading.Event] = queue.SimpleQueue()
        self._dropped = 0
        threading.Thread(target=self._write_forever, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() >= MAX_WAITING:
            self._dropped += 1
            return
        if self._dropped:
            notice = {"name": __name__, "levelname": "WARNING", "msg": "log.dropped", "count": self._dropped}
            self._dropped = 0
            self.emit(logging.makeLogRecord(notice))
        try:
            self._lines.put(self.format(record).encode() + b"\n")
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        reached = threading.Event()
        self._lines.put(reached)
        reached.wait(FLUSH_SECONDS)

    def _write_forever(self) -> None:
        while True:
            line = self._lines.get()
            if isinstance(line, threading.Event):
                line.set()
            else:
                with suppress(OSError):
                    write_whole(self._descriptor, line)
