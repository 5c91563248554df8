"""Measures streams through numoe serve, in turn with numoe bench or with a peer's llama-server."""

import argparse
import json
import random
import shlex
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from servers import NUMOE, Server, events_of, started

PROMPT_TOKENS = 8


def arrival_times(server: Server, tokens: int, seed: int) -> list[float]:
    # A hot temperature, since a token that repeats would keep its experts in the CPU's cache.
    sampling = {"temperature": 5, "top_k": 40, "top_p": 1, "min_p": 0, "seed": seed, "ignore_eos": True}
    prompt = random.Random(seed).choices(range(300, 1000), k=PROMPT_TOKENS)
    body = {"prompt": prompt, "n_predict": tokens, "stream": True} | sampling
    times = []
    for event in events_of(server.send("/completion", body).getresponse()):
        if event["content"] or event.get("tokens") or event["stop"]:
            times.append(time.perf_counter())
    assert event["tokens_predicted"] == tokens, event
    return times


def server_speed(command: list[str], arguments: argparse.Namespace) -> float:
    """Tokens/s of all streams as their clients see them, from the first token to the last."""
    speeds = []
    with started(command) as server, ThreadPoolExecutor(arguments.streams) as pool:
        arrival_times(server, 4, 0)
        for repetition in range(arguments.repetitions):
            seeds = range(1 + repetition * arguments.streams, 1 + (repetition + 1) * arguments.streams)
            streams = list(pool.map(partial(arrival_times, server, arguments.n_gen + 1), seeds))
            seconds = max(times[-1] for times in streams) - min(times[0] for times in streams)
            speeds.append(arguments.streams * arguments.n_gen / seconds)
    return statistics.fmean(speeds)


def bench_speed(arguments: argparse.Namespace) -> float:
    tests = (
        f"-p 0 -n {arguments.n_gen} -d {PROMPT_TOKENS} -npl {arguments.streams} -r {arguments.repetitions}"
    )
    command = [
        NUMOE,
        "bench",
        "-m",
        arguments.model,
        "-q",
        "-o",
        "json",
        *shlex.split(f"{tests} {arguments.flags}"),
    ]
    return float(json.loads(subprocess.check_output(command))[0]["avg_ts"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--peer", help="a llama-server with its flags, in place of numoe bench")
    parser.add_argument("--flags", default="", help="more flags for numoe, as --flags='--ranks 2'")
    parser.add_argument("--streams", type=int, default=1)
    parser.add_argument("-n", "--n-gen", type=int, default=64)
    parser.add_argument("-r", "--repetitions", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    shared = ["-m", arguments.model, "-c", "4096", "--parallel", str(arguments.streams)]
    ours = partial(server_speed, [NUMOE, "serve", *shared, *shlex.split(arguments.flags)], arguments)
    other = (
        partial(server_speed, [*shlex.split(arguments.peer), *shared], arguments)
        if arguments.peer
        else partial(bench_speed, arguments)
    )
    ratios = []
    for index in range(arguments.rounds):
        speeds = {side: side() for side in ((ours, other) if index % 2 else (other, ours))}
        ratios.append(speeds[ours] / speeds[other])
        print(f"round {index + 1}: {speeds[ours]:.1f} against {speeds[other]:.1f} tokens/s", flush=True)
    print(f"ratio {statistics.median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f})")


main()
