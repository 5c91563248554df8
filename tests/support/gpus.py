"""Runs models on the emulated GPU, and on a real one where there is one."""

import functools
import os
import re
from pathlib import Path

import pytest

from support import numoe
from support.gguf_files import reciting

EMULATED = numoe.BUILD / "tests" / "numoe_emulated"
FALLBACK = "warning: running on the CPUs alone: "
# With other caches, attention is in fixed point on the CPUs and in f16 on a GPU.
EXACT = ("-ctk", "bf16", "-ctv", "bf16")
NO_EXPERTS = ("--cpu-moe", "--stream-experts", "never")


@functools.cache
def why_no_real_gpu(model):
    log = numoe.succeed("run", "-m", model, "-p", "a", "-n", 1, "-ngl", 1).stderr
    return log.partition(FALLBACK)[2].partition("\n")[0]


def program_for(kind, model):
    if kind == "emulated":
        return EMULATED
    if reason := why_no_real_gpu(model):
        assert not Path("/dev/nvidiactl").exists(), f"this host has a card, but {reason}"
        pytest.skip(reason)
    return numoe.PROGRAM


@functools.cache
def cpu_logits(model, prompt, *options, tokens=2):
    return numoe.logits(model, prompt, "--ranks", 1, "--kernels", "portable", *options, tokens=tokens)


def first_card_only():
    """An environment in which a host with several cards places as one with a single card does."""
    return {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]}


def run_with_cpu_bits(program, model, prompt, *options, cache=EXACT, tokens=2, environment=None):
    """Returns the log."""
    logits, log = numoe.logits_and_log(
        model,
        prompt,
        *options,
        *cache,
        tokens=tokens,
        program=program,
        environment=environment or first_card_only(),
    )
    numoe.assert_same_bits(logits, cpu_logits(model, prompt, *cache, tokens=tokens))
    return log


def logits(program, model, prompt, *options):
    """Those after the prompt, with all layers on the GPU."""
    found, log = numoe.logits_and_log(model, prompt, "-ngl", "all", *options, tokens=1, program=program)
    assert "attention gpu" in log
    return found


def long_context_run(model, path, context):
    """The arguments of a run that ends at once, of a Qwen with so long a context."""
    model = reciting(model, "a", ["b", "<|im_end|>"])
    model.keys["*.context_length"] = context
    return ("run", "-m", model.write(path), "-p", "a", "--temp", 0, "-ngl", "all")


def warnings(log):
    return re.findall(r"^warning: (.*)", log, re.MULTILINE)


def placements(log):
    """For each card, its number, its layers, and how many layers have their experts there."""
    found = re.findall(r"CUDA(\d+), .* (\d+) of \d+ layers and the experts of (\d+)", log)
    return [tuple(map(int, card)) for card in found]


def mebibytes_used(log):
    return [float(size) for size in re.findall(r"the experts of \d+, in ([\d.]+) MiB", log)]
