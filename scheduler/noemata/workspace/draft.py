"""The files of a workspace on disk."""

import os
import unicodedata
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from noemata.support.errors import NoemataError
from noemata.support.jsonfile import why_not_a_file
from noemata.workspace.access import ACCESS_FILE

ROOT = "@frames"
FRAME = ".frame.json"
WORKFLOWS = ".workflows.json"
TEMPLATES = ".templates.json"
TESTS = ".tests.json"
LOCAL = ".local"
MAX_FILE_BYTES = 16 * 1024 * 1024


def read_draft(root: Path) -> dict[str, bytes]:
    """Each file's content by its path, which starts with `@frames/`. Local files are among them."""
    return _read(root, belongs_to_draft)


def read_tests(root: Path) -> dict[str, bytes]:
    return _read(root, lambda path: path.endswith(TESTS))


def _read(root: Path, wanted: Callable[[str], bool]) -> dict[str, bytes]:
    files = {}
    for path, entry in _walk(root):
        if wanted(path):
            try:
                if cause := why_not_a_file(entry.stat().st_mode):
                    raise OSError(None, cause)
                with Path(entry).open("rb") as file:
                    # One byte more than the limit is enough for the catalog to refuse the file.
                    files[path] = file.read(min(entry.stat().st_size, MAX_FILE_BYTES) + 1)
            except OSError as error:
                # Leaving it out would look like the removal of its workflows.
                raise NoemataError(f"cannot read {path}: {error.strerror}") from None
    return files


def draft_stamp(root: Path) -> Hashable:
    """Changes whenever `read_draft` may give something else."""
    return tuple((path, _stamp(entry)) for path, entry in _walk(root) if belongs_to_draft(path))


def ignored_files(root: Path) -> list[str]:
    """JSON files that nothing reads, which may be misnamed."""
    paths = (path for path, _ in _walk(root) if ".json" in path.rpartition("/")[2].lower())
    return [path for path in paths if not belongs_to_draft(path) and not path.endswith(TESTS)]


def belongs_to_draft(path: str) -> bool:
    return path.endswith((FRAME, WORKFLOWS, TEMPLATES, f"/{ACCESS_FILE}"))


def is_local(path: str) -> bool:
    return shared_path(path) != path


def shared_path(path: str) -> str:
    """The file that a local one adds to or overrides."""
    *folders, name = path.split("/")
    return "/".join([*(folder for folder in folders if folder != LOCAL), name.replace(f"{LOCAL}.", ".")])


def _stamp(entry: os.DirEntry[str]) -> Hashable:
    try:
        status = entry.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _walk(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    if (root / ROOT).exists():
        yield from _entries(root / ROOT, ROOT, frozenset())


def _entries(folder: Path, path: str, above: frozenset[Path]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    real = folder.resolve()
    if real in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise NoemataError(f"cannot read {path}: {error.strerror}") from None
    for entry in entries:
        # Hidden names are state (.shared), editors' locks and the like.
        if entry.name.startswith(".") and entry.name != LOCAL:
            continue
        # macOS writes accents decomposed, which would give the same file another ref.
        child = f"{path}/{unicodedata.normalize('NFC', os.fsencode(entry.name).decode(errors='replace'))}"
        if entry.is_dir():
            yield from _entries(Path(entry), child, above | {real})
        else:
            yield child, entry
