"""The API server stores JSON nested 10,000 deep, and Python cannot read a list that holds one such resource."""

import re
from itertools import accumulate

# Deep enough that a file which has been cut is still refused for its depth.
MAX_DEPTH = 100
_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"'
_STEPS = {**dict.fromkeys(b"[{", 1), **dict.fromkeys(b"]}", -1)}
_OTHER_BYTES = bytes(byte for byte in range(256) if byte not in _STEPS)


def shallow(content: bytes) -> bytes:
    """With null in place of whatever is nested too deep."""
    brackets = re.sub(_STRING, b"", content).translate(None, _OTHER_BYTES)
    if max(accumulate(map(_STEPS.__getitem__, brackets)), default=0) <= MAX_DEPTH:
        return content
    kept, start, depth = [], 0, 0
    for token in re.finditer(_STRING + rb"|[][{}]", content):
        step = _STEPS.get(token[0][0], 0)
        depth += step
        if (step, depth) == (1, MAX_DEPTH + 1):
            kept += [content[start : token.start()], b"null"]
        elif (step, depth) == (-1, MAX_DEPTH):
            start = token.end()
    return b"".join([*kept, content[start:]])
