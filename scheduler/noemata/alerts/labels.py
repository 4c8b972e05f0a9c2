"""Label names, as every release of Alertmanager accepts them."""

import re


def label_name(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_]|^(?=[0-9]|$)", "_", name)
