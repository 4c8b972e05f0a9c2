"""Run history as JSON lines, in a bounded ring of files under `.data/history/`."""

import asyncio
import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from noemata.config import Config
from noemata.delivery.send_queue import UnavailableError
from noemata.support import times
from noemata.support.times import Millis
from noemata.telemetry.history_base import History, Run
from noemata.telemetry.runs import RunRecord

# A file's name holds the version of its format, and the time when it began.
PREFIX = "runs-v1-"
# 128 MiB in all, which is about 300,000 runs.
FILE_BYTES = 4 * 1024 * 1024
MAX_FILES = 32
_DECODER = msgspec.json.Decoder(Run)


class FileHistory(History):
    def __init__(self, config: Config, instance: str) -> None:
        super().__init__(config, instance)
        self._folder = config.data_folder / "history" / config.namespace

    async def send(self, batch: Sequence[RunRecord]) -> int:
        writer = b'{"instance":' + msgspec.json.encode(self._instance) + b","
        # Starting with a line break cuts off whatever half line a crash left.
        lines = b"".join([b"\n" + writer + msgspec.json.encode(record)[1:] for record in batch])
        try:
            await asyncio.to_thread(self._append, lines)
        except OSError as error:
            raise UnavailableError(f"cannot write to {self._folder}: {error.strerror}") from None
        return 0

    def _append(self, lines: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        now = times.now()
        files = self._files()
        if not files or files[-1].stat().st_size >= FILE_BYTES or _began(files[-1]) < now - times.DAY:
            # The clock may have gone back, and the new file must still sort last.
            files.append(self._folder / f"{PREFIX}{max([now, *(_began(last) + 1 for last in files[-1:])]):015d}.jsonl")
            for index, path in enumerate(files[:-1]):
                if index < len(files) - MAX_FILES or path.stat().st_mtime * times.SECOND < now - self._retention:
                    path.unlink(missing_ok=True)
        with files[-1].open("ab") as file:
            file.write(lines)

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob(f"{PREFIX}{'[0-9]' * 15}.jsonl"))

    async def _select(self, ref: str, around: Millis | None, limit: int, oldest: Millis) -> list[Run]:
        def select() -> list[Run]:
            runs = (run for run in self._last_written_first(ref) if run.started_at >= oldest)
            if around is None:
                return [run for _, run in zip(range(limit), runs, strict=False)]
            return heapq.nsmallest(limit, runs, key=lambda run: abs(run.occurrence - around))

        return await asyncio.to_thread(select)

    def _last_written_first(self, ref: str) -> Iterator[Run]:
        needle = b'"workflow":' + msgspec.json.encode(ref)
        for path in reversed(self._files()):
            # The writer may remove a file, or be in the middle of a line.
            with suppress(FileNotFoundError):
                for line in reversed(path.read_bytes().split(b"\n")):
                    if needle in line:
                        with suppress(msgspec.DecodeError, UnicodeDecodeError):
                            yield _DECODER.decode(line)


def _began(path: Path) -> Millis:
    return int(path.stem.removeprefix(PREFIX))
