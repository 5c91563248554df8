"""Sends numoe serve a mix of good, abandoned and bad requests, and reports what was lost and its memory."""

import argparse
import json
import random
import shlex
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from servers import NUMOE, Server, descriptors_and_bytes, events_of, started

CHAT = "/v1/chat/completions"
TOKENS = 12
CLIENTS = 8
BAD_BODIES = [
    b"{",
    b"[" * 9999,
    b'{"messages": [{"role": 1}]}',
    b'{"messages": [], "top_p": 7}',
    b"\xff" * 999999,
]


def conversation(choose: random.Random) -> list[dict[str, str]]:
    """Conversations share their starts, so that the prompt cache has work."""
    turns = [
        f"Topic {choose.randrange(40)}: " + "high water " * choose.choice([3, 20, 150]),
        "Yes.",
        f"And {choose.random()}?",
    ]
    return [
        {"role": role, "content": text}
        for role, text in zip(["user", "assistant", "user"], turns, strict=True)
    ]


def text_of(server: Server, body: dict[str, Any]) -> str:
    message = server.json(CHAT, body)["choices"][0]["message"]
    return str(message.get("reasoning_content", "") + message["content"])


def attempt(server: Server, seed: int) -> tuple[str, bool]:
    choose = random.Random(seed)
    messages = conversation(choose)
    body = {"messages": messages, "input": messages, "max_tokens": TOKENS, "seed": seed, "ignore_eos": True}
    kind = choose.choice(
        ["checked", "stream", "messages", "responses", "schema", "left", "left early", "bad"]
    )
    if kind == "checked":
        return kind, text_of(server, body) == text_of(server, body | {"cache_prompt": False})
    if kind == "stream":
        *_, last = events_of(server.send(CHAT, body | {"stream": True}).getresponse())
        return kind, last["timings"]["predicted_n"] == TOKENS
    if kind in ("messages", "responses"):
        return kind, server.json(f"/v1/{kind}", body)["usage"]["output_tokens"] == TOKENS
    if kind == "schema":
        reply = server.json("/completion", {"prompt": str(messages), "json_schema": {"enum": [seed, -seed]}})
        return kind, abs(json.loads(reply["content"])) == seed
    if kind == "bad":
        return kind, server.send(CHAT, choose.choice(BAD_BODIES)).getresponse().status == 400
    connection = server.send(CHAT, body | {"stream": True, "max_tokens": -1})
    has_begun = kind == "left early" or "choices" in next(events_of(connection.getresponse()))
    time.sleep(choose.random() / 50)
    connection.close()
    return kind, has_begun


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--flags", default="--ranks 2 -c 2048 --cache-ram 64")
    parser.add_argument("--requests", type=int, default=2000)
    arguments = parser.parse_args()

    results: Counter[tuple[str, bool]] = Counter()
    command = [NUMOE, "serve", "-m", arguments.model, *shlex.split(arguments.flags)]
    with started(command) as server, ThreadPoolExecutor(CLIENTS) as pool:
        for first in range(0, arguments.requests, 250):
            results.update(
                pool.map(partial(attempt, server), range(first, min(first + 250, arguments.requests)))
            )
            time.sleep(2)
            stats = server.json("/stats")
            left_open = stats["waiting"] + sum(slot["is_processing"] for slot in stats["slots"])
            descriptors, memory = descriptors_and_bytes(server.process.pid)
            beside_cache = (memory - stats["saved_bytes"]) / 2**20
            usage = f"{beside_cache:.1f} MiB beside the prompt cache, {descriptors} descriptors"
            print(f"{results.total()} requests: {usage}, {left_open} open", flush=True)
    failures = {kind: count for (kind, is_right), count in results.items() if not is_right}
    print(f"failed: {failures or 'none'}")
    sys.exit(1 if failures or left_open else 0)


main()
