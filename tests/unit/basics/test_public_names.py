import importlib
import re

from tests.harness.processes import REPOSITORY


def test_each_name_that_contributing_promises_imports_from_its_module():
    rows = re.findall(r"^\| `(noemata[\w.]+)` \| (.*) \|$", (REPOSITORY / "CONTRIBUTING.md").read_text(), re.MULTILINE)
    promised = [(module, name) for module, names in rows for name in re.findall(r"`(\w+)`", names)]
    assert len(promised) == 13
    assert [pair for pair in promised if not hasattr(importlib.import_module(pair[0]), pair[1])] == []
