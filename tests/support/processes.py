import time
from pathlib import Path

from support import numoe


def children(process):
    return [
        int(child)
        for task in Path(f"/proc/{process}/task").iterdir()
        for child in (task / "children").read_text().split()
    ]


def is_running(process):
    try:
        return "State:\tZ" not in Path(f"/proc/{process}/status").read_text()
    except OSError:
        return False


def descendants(process):
    return [found for child in children(process) for found in [child, *descendants(child)]]


def expect_all_to_end(processes):
    deadline = time.monotonic() + numoe.HANG_SECONDS
    while any(is_running(process) for process in processes):
        assert time.monotonic() < deadline
        time.sleep(0.1)
