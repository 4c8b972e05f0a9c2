"""Who may read and trigger the workflows in a folder, as its `access.json` and those above it say."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from noemata.support.jsonfile import JsonFileError, did_you_mean, parse_json

ACCESS_FILE = "access.json"
EVERYONE = "*"
MAX_BYTES = 1024 * 1024
_RIGHTS = ("read", "trigger")


@dataclass(frozen=True, slots=True)
class Rights:
    read: bool
    trigger: bool


def check_access_file(content: bytes) -> list[tuple[str, str]]:
    """Each thing that is wrong with it, as a field and a message."""
    if len(content) > MAX_BYTES:
        return [("", "the file is larger than the limit of 1 MiB")]
    try:
        written = parse_json(content)
    except JsonFileError as error:
        return [(error.field, str(error))]
    if not isinstance(written, dict):
        return [("", 'the file must hold a JSON object, such as {"read": ["*"], "trigger": ["alice"]}')]
    problems = []
    for key, users in written.items():
        if key not in (*_RIGHTS, "$schema"):
            problems.append((key, "unknown key" + did_you_mean(key, _RIGHTS)))
        elif key in _RIGHTS and not isinstance(users, list):
            problems.append((key, f'write a list of ClickHouse users, or ["{EVERYONE}"] for all who can log in'))
        elif key in _RIGHTS:
            problems += [(f"{key}[{index}]", fault) for index, user in enumerate(users) if (fault := _fault_of(user))]
    return problems


def _fault_of(user: object) -> str | None:
    if not isinstance(user, str) or not user.strip():
        return "write the name of a ClickHouse user"
    if EVERYONE in user and user != EVERYONE:
        return f'a name is matched exactly; "{EVERYONE}" stands alone, for all who can log in'
    return None


class AccessRules:
    """The nearest file that gives a right decides it. An invalid file denies everything below it."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        """`files` is a whole revision or draft, by path."""
        self._folders: dict[str, dict[str, frozenset[str]] | None] = {}
        for path, content in files.items():
            folder, _, name = path.rpartition("/")
            if name == ACCESS_FILE:
                self._folders[folder] = None if check_access_file(content) else _lists_in(content)

    def rights(self, user: str | None, folder: str) -> Rights:
        """With no user, only what everyone may do is allowed."""
        granted: dict[str, bool] = {}
        path = PurePosixPath(folder)
        for each in (path, *path.parents):
            lists = self._folders.get(str(each), {})
            if lists is None:
                return Rights(read=False, trigger=False)
            for right, users in lists.items():
                granted.setdefault(right, user in users or EVERYONE in users)
        read = granted.get("read", True)
        return Rights(read=read, trigger=read and granted.get("trigger", False))


def _lists_in(content: bytes) -> dict[str, frozenset[str]]:
    return {right: frozenset(users) for right, users in parse_json(content).items() if right in _RIGHTS}
