"""Runs the program as its users do."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from support import tiny_models

BUILD = Path(os.environ.get("NUMOE_BUILD", Path(__file__).parents[2] / "build"))
PROGRAM = BUILD / "numoe"
MPIRUN = [os.environ.get("MPIRUN", "mpirun"), "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1"]
# Sanitizers replace malloc, and map terabytes for their books.
IS_SANITIZED = bool(os.environ.get("SANITIZERS"))
# Not a measure of speed: a run that takes this long has hung.
HANG_SECONDS = 240
# Left to itself, the planner would spare a tiny model most exchanges.
FULLY_SPLIT = ("--attention", "sharded", "--experts", "sliced", "--split-mode", "graph")


def command_line(*arguments, mpirun=None, mpirun_options=(), program=PROGRAM, prefix=()):
    launcher = [*MPIRUN, *mpirun_options, "-np", mpirun] if mpirun else []
    return [
        word if isinstance(word, bytes) else str(word) for word in [*prefix, *launcher, program, *arguments]
    ]


def attempt(*arguments, environment=None, stdin=b"", **launch):
    """With `mpirun`, starts that many ranks through a plain mpirun."""
    result = subprocess.run(
        command_line(*arguments, **launch),
        input=stdin,
        capture_output=True,
        timeout=HANG_SECONDS,
        env=os.environ | {key: str(value) for key, value in (environment or {}).items()},
        check=False,
    )
    result.stderr = result.stderr.decode(errors="replace")
    return result


def succeed(*arguments, **launch):
    result = attempt(*arguments, **launch)
    assert result.returncode == 0, result.stderr
    return result


def refusal(*arguments, **launch):
    """Returns the one error message of a run that must fail cleanly."""
    result = attempt(*arguments, **launch)
    errors = re.findall(r"^(?:error|critical): (.*)", result.stderr, re.MULTILINE)
    assert (result.returncode, len(errors), result.stdout) == (1, 1, b""), result.stderr
    assert "; " in errors[0], "a cure follows the cause"
    return errors[0]


def logits(*arguments, **settings):
    """The logits behind each generated token."""
    return logits_and_log(*arguments, **settings)[0]


def logits_and_log(model, prompt, *options, tokens=4, sampling=("--temp", 0), **launch):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "logits"
        result = succeed(
            "run",
            "-m",
            model,
            "-p",
            prompt,
            "-n",
            tokens,
            *sampling,
            "--logits-out",
            path,
            *(() if "-ngl" in options else FULLY_SPLIT),
            *options,
            **launch,
        )
        return np.fromfile(path, "<f4").reshape(-1, tiny_models.VOCABULARY), result.stderr


def assert_same_bits(actual, expected):
    assert expected.size and np.isfinite(expected).all()
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


def has_avx512_bf16():
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
