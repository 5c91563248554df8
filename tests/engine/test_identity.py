"""The same bits however a model is split, under a real mpirun."""

import functools
import itertools
import re

import pytest

from support import numoe
from support.cases import all_pairs
from support.tiny_models import MODELS

WIDE = "glm4moe-wide"
PLACEMENTS = {
    f"{attention}-{experts}": ("--attention", attention, "--experts", experts)
    for attention, experts in itertools.product(["sharded", "coordinator"], ["sliced", "whole"])
}
every_placement = pytest.mark.parametrize("placement", PLACEMENTS.values(), ids=PLACEMENTS)


@pytest.fixture(scope="module")
def check(model_file):
    @functools.cache
    def alone(name, matrix_type):
        return numoe.logits(model_file(name, matrix_type), MODELS[name].prompt, "--ranks", 1, "-t", 1)

    def compare(name, *options, matrix_type="Q8_0", **launch):
        split = numoe.logits(model_file(name, matrix_type), MODELS[name].prompt, *options, **launch)
        numoe.assert_same_bits(split, alone(name, matrix_type))

    return compare


@pytest.mark.parametrize(
    ("ranks", "placement", "step_tokens"), all_pairs([1, 2, 3, 5, 8], PLACEMENTS, [1, 7, 512])
)
def test_ranks_placements_and_batches(check, ranks, step_tokens, placement):
    check(WIDE, "-ub", step_tokens, *PLACEMENTS[placement], mpirun=ranks)


def test_the_planners_choice(check):
    check(WIDE, "--attention", "auto", "--experts", "auto", "-sm", "auto", "--ranks-per-host", 2, mpirun=4)


def test_all_eight_ranks_own_a_like_share(model_file):
    log = numoe.succeed(
        "run", "-m", model_file(WIDE, "Q8_0"), "-p", "a", "-n", 1, *numoe.FULLY_SPLIT, mpirun=8
    ).stderr
    shares = [float(size) for size in re.findall(r"rank \d.* ([\d.]+) MiB of weights", log)]
    assert len(shares) == 8
    assert min(shares) > max(shares) / 2


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("ranks", "placement"), [(3, "coordinator-whole"), (8, "sharded-sliced")])
def test_every_family(check, name, ranks, placement):
    check(name, "-ub", 50, *PLACEMENTS[placement], mpirun=ranks)


# Their prompts cross windows and top-k, and are long enough for ranks to divide the reading of a cache.
@pytest.mark.parametrize("name", ["glm-flash", "glm-dsa", "gemma4", "qwen3next"])
@pytest.mark.parametrize(
    ("ranks", "placement", "step_tokens"),
    [
        (1, "sharded-sliced", 1),
        (2, "sharded-sliced", 1),
        (2, "coordinator-sliced", 2048),
        (3, "sharded-whole", 2),
        (3, "sharded-sliced", 17),
        (8, "sharded-whole", 512),
        (8, "coordinator-sliced", 100),
    ],
)
def test_every_kind_of_attention(check, name, ranks, placement, step_tokens):
    check(name, "-ub", step_tokens, *PLACEMENTS[placement], mpirun=ranks)


# Steps of 1 and of 7 cut the groups of positions that a compressor or an indexer pools.
@pytest.mark.parametrize("name", ["deepseek4", "qwen4exp", "glm5-next", "kimi-k3", "minimax-m2", "gpt-oss"])
@pytest.mark.parametrize(
    ("ranks", "placement", "step_tokens"),
    [(1, "sharded-sliced", 1), (3, "sharded-whole", 7), (2, "coordinator-sliced", 512)],
)
def test_pools_streams_and_sinks(check, name, ranks, placement, step_tokens):
    check(name, "-ub", step_tokens, *PLACEMENTS[placement], mpirun=ranks)


@pytest.mark.parametrize("name", ["glm-dsa", "qwen3next"])
def test_divided_caches_with_many_threads_over_several_hosts(check, name):
    check(name, "-t", 20, "--ranks-per-host", 2, mpirun=5)


@pytest.mark.parametrize("matrix_type", ["F32", "F16", "BF16"])
def test_every_type(check, matrix_type):
    check("glm4moe", "-ub", 7, "-t", 10, matrix_type=matrix_type, mpirun=5)


@pytest.mark.parametrize(("threads", "step_tokens"), [(1, 1), (2, 1), (2, 512), (3, 7), (7, 100), (18, 2048)])
@pytest.mark.parametrize("name", [WIDE, "llama-long"])
def test_thread_counts(check, name, threads, step_tokens):
    check(name, "--ranks", 1, "-t", threads, "-ub", step_tokens)


@every_placement
@pytest.mark.parametrize(("ranks", "ranks_per_host"), [(3, 1), (5, 2)])
def test_through_mpi_between_hosts(check, ranks, ranks_per_host, placement):
    check(WIDE, "--ranks-per-host", ranks_per_host, *placement, mpirun=ranks)


@pytest.mark.parametrize("name", MODELS)
def test_every_family_split_by_layer(check, name):
    check(name, "-sm", "layer", "--ranks-per-host", 2, "-ub", 50, mpirun=5)


@every_placement
@pytest.mark.parametrize(("ranks", "ranks_per_host", "step_tokens"), [(4, 2, 1), (8, 1, 7), (6, 3, 512)])
def test_placements_within_hosts_split_by_layer(check, ranks, ranks_per_host, step_tokens, placement):
    check(
        WIDE, "-sm", "layer", "--ranks-per-host", ranks_per_host, "-ub", step_tokens, *placement, mpirun=ranks
    )


@pytest.mark.parametrize(
    ("name", "options", "proportions"),
    all_pairs(
        [WIDE, "glm-dsa-shared", "gemma4", "qwen3next"],
        [(), ("-sm", "layer", "--ranks-per-host", 2), PLACEMENTS["coordinator-whole"]],
        ["5,1,0,2", "0,0,1,3", "1,2,0,0"],
    ),
)
def test_unequal_shares(check, name, options, proportions):
    check(name, "-ts", proportions, *options, mpirun=4)


@pytest.mark.parametrize(
    "name", [WIDE, "llama-long", "glm-dsa-shared", "gemma4-dense", "qwen3next-yarn", "kimi-k3"]
)
def test_portable_kernels_agree_on_a_cache_that_is_read_as_floats(model_file, name):
    run = (model_file(name, "Q8_0"), MODELS[name].prompt, "-ctk", "bf16", "-ctv", "bf16")
    numoe.assert_same_bits(numoe.logits(*run, "--kernels", "portable", "--ranks", 2), numoe.logits(*run))


@every_placement
def test_eight_ranks_of_eighteen_threads_with_random_delays(check, placement):
    delays = ("-x", f"LD_PRELOAD={numoe.BUILD / 'tests' / 'librandom_delays.so'}")
    check(WIDE, "-t", 8 * 18, "-ub", 7, *placement, mpirun=8, mpirun_options=delays)


@pytest.mark.parametrize("ranks_per_host", [0, 2])
def test_parts_that_overlap_with_random_delays(check, ranks_per_host):
    delays = ("-x", f"LD_PRELOAD={numoe.BUILD / 'tests' / 'librandom_delays.so'}")
    options = ("-t", 4 * 6, "-ub", 700, "--ranks-per-host", ranks_per_host)
    check("glm-flash", *options, mpirun=4, mpirun_options=delays)
