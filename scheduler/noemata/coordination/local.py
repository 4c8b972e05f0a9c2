"""Coordination through files, for one scheduler and the commands that run beside it."""

import asyncio
import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from noemata.coordination.coordinator import RECORD_PREFIX, Entry
from noemata.support.batching import Batcher
from noemata.support.disk import keep_out_of_git, read_if_present, write_durably
from noemata.support.errors import NoemataError

# Holds what is not a workflow's record. A record's path starts with @frames.
_VALUES = ".values/"
_LOCK_SECONDS = 10
# Small enough that a command beside the scheduler soon gets the lock.
_BATCH = 100
_Result = TypeVar("_Result")
_Swap = tuple[str, Entry | None, bytes | None]


class LocalCoordinator:
    """Compares contents instead of versions, so each file holds just its value."""

    def __init__(self, data_folder: Path, database: str, namespace: str) -> None:
        self._data_folder = data_folder
        self._folder = data_folder / "coordination" / database / namespace
        self._reads: Batcher[str, Entry | None] = Batcher(self._read_all, limit=_BATCH)
        self._swaps: Batcher[_Swap, Entry | None] = Batcher(self._swap_all, limit=_BATCH)

    async def get(self, key: str) -> Entry | None:
        return await self._reads.submit(key)

    async def swap(self, key: str, expected: Entry | None, value: bytes) -> Entry | None:
        return await self._swaps.submit((key, expected, value))

    async def delete(self, key: str, expected: Entry) -> None:
        await self._swaps.submit((key, expected, None))

    async def full_disk(self) -> str | None:
        """A record cannot say that it could not be written."""
        probe = self._folder / f".probe-{os.getpid()}"
        try:
            if self._folder.exists():
                await asyncio.to_thread(write_durably, probe, b"probe")
                probe.unlink(missing_ok=True)
        except OSError as error:
            # Whoever asks may only be allowed to read.
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return f"cannot write to {self._folder}: {error.strerror}"
        return None

    async def keys(self, prefix: str) -> list[str]:
        def walk() -> list[str]:
            paths = (
                (Path(folder) / name).relative_to(self._folder).as_posix()
                for folder, _, names in os.walk(self._folder)
                for name in names
                if not name.startswith(".")
            )
            return [path.removeprefix(_VALUES) if path.startswith(_VALUES) else RECORD_PREFIX + path for path in paths]

        return sorted(key for key in await asyncio.to_thread(walk) if key.startswith(prefix))

    async def close(self) -> None:
        """Nothing stays open between calls."""

    @contextmanager
    def sole_scheduler(self) -> Iterator[None]:
        """The kernel frees the lock when its process dies, so a restart never has to wait."""
        try:
            self._prepare()
            held = FileLock(self._folder / ".scheduler.lock").acquire(blocking=False)
        except Timeout:
            raise NoemataError(
                f"another scheduler is using {self._folder}; stop it, or configure `keeper` to run several"
            ) from None
        except OSError as error:
            raise self._failure(error) from None
        with held:
            yield

    async def _read_all(self, keys: list[str]) -> list[Entry | Exception | None]:
        return await asyncio.to_thread(lambda: [self._alone(self._read, key) for key in keys])

    async def _swap_all(self, swaps: list[_Swap]) -> list[Entry | Exception | None]:
        def locked() -> list[Entry | Exception | None]:
            self._prepare()
            with FileLock(self._folder / ".write.lock", timeout=_LOCK_SECONDS):
                return [self._alone(self._swap, *swap) for swap in swaps]

        try:
            return await asyncio.to_thread(locked)
        except OSError as error:
            raise self._failure(error) from None

    def _read(self, key: str) -> Entry | None:
        value = read_if_present(self._path(key))
        return None if value is None else Entry(value, 0)

    def _swap(self, key: str, expected: Entry | None, value: bytes | None) -> Entry | None:
        if self._read(key) != expected:
            return None
        if value is None:
            self._path(key).unlink()
            with suppress(OSError):
                self._path(key).parent.rmdir()
            return None
        write_durably(self._path(key), value)
        return Entry(value, 0)

    def _alone(self, work: Callable[..., _Result], *arguments: object) -> _Result | Exception:
        try:
            return work(*arguments)
        except OSError as error:
            return self._failure(error)

    def _path(self, key: str) -> Path:
        return self._folder / (key.removeprefix(RECORD_PREFIX) if key.startswith(RECORD_PREFIX) else _VALUES + key)

    def _prepare(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        keep_out_of_git(self._data_folder)

    def _failure(self, error: OSError) -> NoemataError:
        """Not a CoordinationError: a disk's refusal is an answer, and waiting for another would hide it."""
        return NoemataError(f"cannot use {error.filename or self._folder}: {error.strerror or error}")
