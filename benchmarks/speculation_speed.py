"""Measures decode through numoe serve with a drafter, in turn with a server that has none."""

import argparse
import inspect
import shlex
import statistics
from typing import Any

import servers
from servers import NUMOE, Server, started

TASKS: dict[str, dict[str, Any]] = {
    "rewrite": {
        "content": "Rename the function started to launched in this code, and change nothing else. "
        f"Answer with the whole code.\n\n```python\n{inspect.getsource(servers.started)}```",
        "temperature": 0,
    },
    "prose": {
        "content": "Explain how tides work, and why they differ from coast to coast.",
        "temperature": 0.8,
    },
    "noise": {"content": "Say anything.", "temperature": 5, "top_p": 1, "min_p": 0, "ignore_eos": True},
}


def ask(server: Server, task: dict[str, Any], tokens: int, seed: int) -> Any:
    fields = dict(task)
    messages = [{"role": "user", "content": fields.pop("content")}]
    return server.json(
        "/v1/chat/completions", {"messages": messages, "max_tokens": tokens, "seed": seed} | fields
    )


def measure(name: str, arguments: argparse.Namespace) -> None:
    command = [NUMOE, "serve", "-m", arguments.model, "-c", "4096", *shlex.split(arguments.flags)]
    ratios, speeds, drafted, accepted = [], [], 0, 0
    with started(command) as drafting, started([*command, "--spec-type", "none"]) as plain:
        for seed in range(arguments.rounds):
            order = (drafting, plain) if seed % 2 else (plain, drafting)
            replies = {server.port: ask(server, TASKS[name], arguments.n_gen, seed) for server in order}
            ours, usual = replies[drafting.port], replies[plain.port]
            assert ours["choices"] == usual["choices"], (ours, usual)
            speeds.append(usual["timings"]["predicted_per_second"])
            ratios.append(ours["timings"]["predicted_per_second"] / speeds[-1])
            drafted += ours["timings"]["draft_n"]
            accepted += ours["timings"]["draft_n_accepted"]
    print(
        f"{name}: {statistics.median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f}) times "
        f"{statistics.median(speeds):.1f} tokens/s; {accepted} of {drafted} drafted tokens accepted",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--flags", default="", help="more flags for numoe, as --flags='-md small.gguf'")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("-n", "--n-gen", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    for name in arguments.tasks:
        measure(name, arguments)


main()
