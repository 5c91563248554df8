"""Runs models on the emulated GPU, and on a real one where there is one."""

import functools
import re

import pytest

from support import numoe

EMULATED = numoe.BUILD / "tests" / "numoe_emulated"
FALLBACK = "warning: running on the CPUs alone: "
# Only their attention has a GPU's bits with every type of cache.
PORTABLE = ("--kernels", "portable")


@functools.cache
def why_no_real_gpu(model):
    log = numoe.succeed("run", "-m", model, "-p", "a", "-n", 1, "-ngl", 1).stderr
    return log.partition(FALLBACK)[2].partition("\n")[0]


def program_for(kind, model):
    if kind == "emulated":
        return EMULATED
    if reason := why_no_real_gpu(model):
        # Any other reason is a fault of the back end, which a skip would hide.
        assert re.search("without CUDA|NVIDIA driver|CUDA says|compute capability|WSL", reason), reason
        pytest.skip(reason)
    return numoe.PROGRAM


@functools.cache
def cpu_logits(model, prompt, *options):
    return numoe.logits(model, prompt, "--ranks", 1, *PORTABLE, *options, tokens=2)


def run_with_cpu_bits(program, model, prompt, *options, cache=()):
    """Returns the log."""
    logits, log = numoe.logits_and_log(model, prompt, *options, *cache, tokens=2, program=program)
    numoe.assert_same_bits(logits, cpu_logits(model, prompt, *cache))
    return log
