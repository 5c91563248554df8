import os
import re
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from support import numoe


def children(process):
    found = []
    for task in Path(f"/proc/{process}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # A thread may end meanwhile.
            found += map(int, (task / "children").read_text().split())
    return found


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


def shared_memory_of(processes):
    maps = "".join(Path(f"/proc/{process}/maps").read_text() for process in processes)
    return {Path(name) for name in re.findall(r"/dev/shm/\S+", maps)}


@contextmanager
def job_in_phase(phase, options, folder, **launch):
    """Gives a job that stays loading, idle or generating, once all its ranks have heard of the options."""
    environment, sign, command = dict(os.environ), "rank 0 on", ("bench", "-r", 1000000)
    os.mkfifo(folder / "unread")
    unread = os.open(folder / "unread", os.O_RDONLY | os.O_NONBLOCK)
    if phase == "loading":
        environment |= {"LD_PRELOAD": str(numoe.BUILD / "tests" / "libstalled_disk.so"), "SLOW_DISK": "1"}
        sign = "parameters"
    if phase == "idle":  # The coordinator blocks on a full pipe, between two steps.
        command = ("run", "-p", "a", "--ignore-eos", "--logits-out", folder / "unread")
    line = numoe.command_line(*command, *options, **launch)
    with subprocess.Popen(
        line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment
    ) as job:
        try:
            next(line for line in job.stderr if sign in line)
            time.sleep(1)
            yield job
        finally:
            job.kill()
            os.close(unread)
