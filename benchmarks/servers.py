"""Starts a server for a benchmark, and talks to it."""

import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

NUMOE = str(Path(__file__).resolve().parent.parent / "build" / "numoe")


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int

    def send(self, path: str, body: Any = None, seconds: float = 3600) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=seconds)
        payload = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request(
            "GET" if body is None else "POST", path, payload, {"Content-Type": "application/json"}
        )
        return connection

    def json(self, path: str, body: Any = None) -> Any:
        return json.load(self.send(path, body).getresponse())


def events_of(response: http.client.HTTPResponse) -> Iterator[Any]:
    return (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))


def children_of(process: int) -> list[int]:
    found: list[int] = []
    for task in Path(f"/proc/{process}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # A thread may end meanwhile.
            found += map(int, (task / "children").read_text().split())
    return found


def descriptors_and_bytes(process: int, with_children: bool = True) -> tuple[int, int]:
    folder = Path(f"/proc/{process}")
    try:
        kibibytes = int((folder / "smaps_rollup").read_text().split("Pss:")[1].split()[0])
        parts = [(len(list((folder / "fd").iterdir())), kibibytes * 1024)]
        parts += map(descriptors_and_bytes, children_of(process) if with_children else [])
    except (FileNotFoundError, ProcessLookupError):
        return 0, 0
    return sum(part[0] for part in parts), sum(part[1] for part in parts)


@contextmanager
def started(command: list[str]) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log) as process,
    ):
        try:
            server = Server(process, port)
            while process.poll() is None:
                with suppress(ConnectionError):
                    if server.send("/health").getresponse().status == 200:
                        break
                time.sleep(0.2)
            else:
                log.seek(0)
                sys.exit(
                    f"{log.read().decode(errors='replace')[-2000:]}\nerror: the server ended; check its flags"
                )
            yield server
        finally:
            process.terminate()
