"""Loads a front with good, abandoned and bad requests, while it swaps three models and loses children.

The first model has two replicas. Every answer is compared with a lone server's.
"""

import argparse
import json
import os
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import NUMOE, Server, children_of, descriptors_and_bytes, events_of, started

CHAT = "/v1/chat/completions"
CLIENTS = 8
TOPICS = 20
HANG_SECONDS = 120
FLAGS = ["-c", "2048", "--cache-ram", "8", "--ranks", "1"]


def question(model: int, topic: int) -> dict[str, Any]:
    messages = [{"role": "user", "content": f"Topic {topic}: " + "high water " * topic}]
    settings = {"max_tokens": 6, "temperature": 0, "ignore_eos": True, "reasoning_budget": 0}
    return {"model": f"model {model}", "messages": messages} | settings


def streamed_seconds(server: Server, tokens: int) -> float:
    """The best of some tries."""
    times: list[float] = []
    for _ in range(5):
        start = time.perf_counter()
        body = question(0, 0) | {"stream": True, "max_tokens": tokens}
        *_, last = events_of(server.send(CHAT, body).getresponse())
        times.append((time.perf_counter() - start) / last["timings"]["predicted_n"])
    return min(times)


def print_latency(name: str, server: Server) -> None:
    request, token = (1000 * streamed_seconds(server, tokens) for tokens in (1, 500))
    print(
        f"{name}: {request:.2f} ms for a request of one token, and {token:.3f} ms for each of 500", flush=True
    )


@dataclass
class Soak:
    front: Server
    expected: dict[tuple[int, int], str]
    round_size: int

    def outcome(self, number: int) -> str:
        """Each round has the first model and one other, but now and then a request names the third."""
        choose = random.Random(number)
        other = 1 + (number // self.round_size + (choose.random() < 0.001)) % 2
        model, topic = choose.choice([0, 0, other]), choose.randrange(TOPICS)
        kind = choose.choice(["whole", "whole", "stream", "stream", "messages", "left", "bad"])
        body: Any = question(model, topic) | {"stream": kind in ("stream", "left")}
        if kind == "left":
            body["max_tokens"] = -1
        if kind == "bad":
            body = choose.choice([b"{", body | {"model": "none"}, body | {"top_p": 7}])
        path = "/v1/messages" if kind == "messages" else CHAT
        with closing(self.front.send(path, body, HANG_SECONDS)) as connection:
            if kind == "left":
                time.sleep(choose.random() / 200)
                return "left"
            response = connection.getresponse()
            is_stream = kind == "stream" and response.status == 200
            parts = list(events_of(response)) if is_stream else [json.load(response)]
        if "error" in parts[-1]:
            if re.search("is being started again|ended with signal 9", parts[-1]["error"]["message"]):
                return "told of a killed child"
            return "refused" if kind == "bad" and response.status in (400, 404) else f"WRONG: {parts[-1]}"
        return "right" if text_of(parts) == self.expected[model, topic] else f"WRONG: {kind}"

    def attempt(self, number: int) -> str:
        if number % self.round_size == self.round_size // 2:
            with suppress(IndexError, ProcessLookupError):
                os.kill(random.choice(children_of(self.front.process.pid)), signal.SIGKILL)
        try:
            return self.outcome(number)
        except (OSError, ValueError) as error:
            return f"WRONG: {error!r}"

    def open_requests(self) -> int:
        models = self.front.json("/v1/models")["data"]
        return sum(replica["requests"] for model in models for replica in model["replicas"])


def text_of(parts: list[Any]) -> str:
    if "choices" not in parts[0]:
        return "".join(block["text"] for block in parts[0]["content"])
    choices = [choice for part in parts for choice in part["choices"]]
    return "".join(
        (choice.get("delta") or choice.get("message") or {}).get("content") or "" for choice in choices
    )


def ask_lone_servers(numoe: str, models: list[Path]) -> dict[tuple[int, int], str]:
    expected = {}
    for index, model in enumerate(models):
        with started([numoe, "serve", "-m", str(model), *FLAGS]) as server:
            for topic in range(TOPICS):
                expected[index, topic] = text_of([server.json(CHAT, question(index, topic))])
            if index == 0:
                print_latency("alone", server)
    return expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs=3, help="tiny ones with chat templates")
    parser.add_argument("--numoe", default=NUMOE)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--round", type=int, default=500, help="requests for each swap, and for each kill")
    arguments = parser.parse_args()
    expected = ask_lone_servers(arguments.numoe, arguments.models)

    results: Counter[str] = Counter()
    with tempfile.NamedTemporaryFile("w") as preset, ThreadPoolExecutor(CLIENTS) as pool:
        for index, model in enumerate(arguments.models):
            print(
                f"[model {index}]\nmodel = {model}\nreplicas = {1 if index else 2}", file=preset, flush=True
            )
        with started(
            [arguments.numoe, "serve", "--models-preset", preset.name, "--models-max", "2", *FLAGS]
        ) as front:
            print_latency("behind the front", front)
            soak = Soak(front, expected, arguments.round)
            stretch = max(arguments.requests // 10, 2 * arguments.round)
            for first in range(0, arguments.requests, stretch):
                results.update(pool.map(soak.attempt, range(first, min(first + stretch, arguments.requests))))
                deadline = time.monotonic() + HANG_SECONDS
                while soak.open_requests():
                    if time.monotonic() > deadline:
                        sys.exit("error: a request hangs")
                    time.sleep(0.05)
                descriptors, own = descriptors_and_bytes(front.process.pid, with_children=False)
                _, all_bytes = descriptors_and_bytes(front.process.pid)
                usage = (
                    f"{own / 2**20:.1f} MiB and {descriptors} descriptors, {all_bytes / 2**20:.0f} MiB in all"
                )
                print(f"{results.total()} requests: the front has {usage}", flush=True)
            lines = front.send("/metrics").getresponse().read().decode().splitlines()
    print(
        *(line for line in lines if line.startswith(("numoe_model_loads", "numoe_replica_deaths"))), sep="\n"
    )
    print(dict(results))
    sys.exit(
        any(outcome.startswith("WRONG") for outcome in results) or results["right"] < results.total() / 2
    )


main()
