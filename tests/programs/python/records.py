"""A module with planted bugs. A comment names each line that a test expects in a finding."""

import json
import time


def parse(data):
    """The fuzzer must solve comparisons to reach these bugs."""
    if int.from_bytes(data[:4], "little") == 0xDEADBEEF:
        raise ValueError("a planted error\nof two lines")  # number
    if data[:8] == b"password":
        return {}[data[0]]  # bytes
    # No hook sees this comparison, so only a token passes it.
    assert "a needle" not in data.decode("latin-1")  # token


def descend(depth):
    return ascend(depth + 1)


def ascend(depth):
    return descend(depth + 1)  # recursion


def step(count):
    return count + 1


def spin():
    count = 0
    while count >= 0:
        count = step(count)


def wait():
    time.sleep(1000)


def obey(order):
    """Only seeds reach these bugs."""
    if order.startswith(b"json"):
        json.loads(order[4:])  # library
    elif order == b"recurse":
        descend(0)
    elif order == b"long":
        raise ValueError("line\n" * 300_000)  # long
    elif order == b"remote":
        raise OSError('in a child\nTraceback (most recent call last):\n  File "child.py", line 1, in main')  # remote
    elif order == b"spin":
        spin()
    elif order == b"wait":
        wait()
