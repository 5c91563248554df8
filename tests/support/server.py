"""A real server on a port of its own."""

import http.client
import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from support import numoe


def wait_for(condition):
    deadline = time.monotonic() + numoe.HANG_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@dataclass
class Server:
    process: subprocess.Popen
    log_file: Path
    port: int = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def logged(self, pattern):
        def search():
            found = re.search(pattern, self.log)
            assert found or self.process.poll() is None, self.log
            return found

        return wait_for(search)

    def send(self, path, body=None, headers=None, method=None):
        """Returns the connection, with the reply still unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=numoe.HANG_SECONDS)
        payload = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request(method or ("GET" if body is None else "POST"), path, payload, headers or {})
        return connection

    def ask(self, *request, **named):
        connection = self.send(*request, **named)
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def json(self, *request, **named):
        response = self.ask(*request, **named)
        assert response.status == 200, response.body
        return json.loads(response.body)

    def error(self, status, *request, **named):
        response = self.ask(*request, **named)
        assert response.status == status, response.body
        return json.loads(response.body)["error"]

    def complete(self, prompt, **fields):
        """Greedily, with the 100 likeliest tokens of each step."""
        usual = {"temperature": 0, "n_predict": 4, "n_probs": 100, "ignore_eos": True}
        return self.json("/completion", {"prompt": prompt} | usual | fields)

    def figures(self, query=""):
        """From /metrics, by name and labels."""
        families = text_string_to_metric_families(self.ask(f"/metrics{query}").body.decode())
        return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}

    def figures_once(self, least):
        """Waits until these have at least such values. A request is counted only after its reply has gone."""

        def if_reached():
            figures = self.figures()
            return all(figures.get(key, 0) >= value for key, value in least.items()) and figures

        return wait_for(if_reached)

    def busy_slots(self):
        return [slot for slot in self.json("/slots") if slot["is_processing"]]


def events_of(response):
    for line in response:
        if line.startswith(b"data: "):
            yield "[DONE]" if line == b"data: [DONE]\n" else json.loads(line[6:])


def serving(model, *options, ranks=2, **settings):
    rank_options = () if "mpirun" in settings else ("--ranks", ranks)
    return started("-m", model, *rank_options, *numoe.FULLY_SPLIT, *options, **settings)


@contextmanager
def started(*options, environment=None, until="ready at", **launch):
    line = numoe.command_line("serve", *options, "--port", 0, **launch)
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            line, stdin=subprocess.DEVNULL, stderr=log, env=os.environ | (environment or {})
        ) as process,
    ):
        try:
            server = Server(process, Path(log.name))
            server.port = int(server.logged(r"listening on http://.*:(\d+)\n")[1])
            server.logged(until)
            yield server
        finally:
            process.terminate()
            try:
                process.wait(numoe.HANG_SECONDS)
            finally:
                process.kill()
