"""Several cards: what goes to which, with the bits of the CPUs."""

import pytest

from support import gpus, numoe
from support.gguf_files import as_gguf
from support.gpus import mebibytes_used, placements, warnings

TWO_CARDS = {"CUDA_VISIBLE_DEVICES": "0,1"}
PROMPT = "Hello there, ferry"


def run(model, *options):
    options = ("-ngl", "all", *options)
    return gpus.run_with_cpu_bits(gpus.EMULATED, model, PROMPT, *options, environment=TWO_CARDS)


# The model has one dense layer, then two with experts.
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((), [(0, 2, 1), (1, 1, 1)]),
        (("-ngl", 2, "--ranks", 2), [(0, 1, 1), (1, 1, 1)]),
        (("--cpu-moe", "--stream-experts", "always", "--ranks", 2), [(0, 2, 0), (1, 1, 0)]),
        (("--gpu-split", "1,2"), [(0, 1, 0), (1, 2, 2)]),
        (("--gpu-split", "1,0"), [(0, 3, 2), (1, 0, 0)]),
        (("--device", "CUDA1,cuda0"), [(1, 2, 1), (0, 1, 1)]),
        (("-dev", "CUDA1"), [(1, 3, 2)]),
        (("-dev", "none"), []),
        (("-sm", "none", "-mg", 1), [(1, 3, 2)]),
        (("-dev", "CUDA1,CUDA0", "-sm", "none", "-mg", 1), [(0, 3, 2)]),
        (("-cmoe", "-ot", r"blk\.1\..*exps=CUDA1", "--ranks", 2), [(0, 2, 0), (1, 1, 1)]),
        (("--gpu-split", "1,0", "-ot", "exps=CUDA1"), [(0, 3, 0), (1, 0, 2)]),
    ],
)
def test_placement(model_file, options, expected):
    log = run(model_file("glm4moe"), *options)
    assert (placements(log), warnings(log)) == (expected, [])


@pytest.mark.parametrize("name", ["gemma4", "kimi-k3", "deepseek4", "qwen4exp"])
def test_layers_and_experts_on_opposite_cards(model_file, name):
    rules = r"blk\.[01]\..*exps=CUDA1,exps=CUDA0"
    first, second = placements(run(model_file(name, "Q8_0"), "-ot", rules))
    assert min(first[1:] + second[1:]) > 0


def test_one_card_may_stand_for_two(gpu_program, model_file):
    options = ("-ngl", "all", "--device", "CUDA0,CUDA0")
    log = gpus.run_with_cpu_bits(gpu_program, model_file("qwen3next", "Q8_0"), PROMPT, *options)
    assert placements(log) == [(0, 2, 2), (0, 2, 2)]


def test_layers_that_share_an_indexer_stay_together(model_file):
    model = model_file("glm-dsa-shared", "Q8_0")  # The first and the third of four have one.
    assert [layers for _, layers, _ in placements(run(model, "--gpu-split", "1,3"))] == [2, 2]
    [warning] = warnings(run(model, "-ngl", 3))
    assert "-ngl 3 gives the GPU only 2 layers" in warning


def test_experts_go_to_another_card_when_their_own_is_full(model_file):
    model = model_file("glm4moe-wide")  # Its experts have 30.5 MiB in each of two layers.
    options = ("--stream-experts", "never", "--gpu-split", "1,0", "--expert-cache", "never")
    least = int(mebibytes_used(run(model, *options, "--cpu-moe"))[0])
    log = run(model, *options, "--gpu-memory", least + 45)
    assert (placements(log), warnings(log)) == ([(0, 3, 1), (1, 0, 1)], [])
    assert max(mebibytes_used(log)) <= least + 45


def test_a_layer_moves_off_a_card_that_is_too_full(tmp_path):
    # Only the last of its four layers has a KV cache.
    command = gpus.long_context_run(as_gguf("qwen3next"), tmp_path / "m.gguf", 2**17)
    command += ("-c", 2**17, *gpus.NO_EXPERTS)
    launch = {"program": gpus.EMULATED, "environment": TWO_CARDS}
    even = numoe.succeed(*command, **launch).stderr
    tight = numoe.succeed(*command, "--gpu-memory", int(max(mebibytes_used(even))) - 1, **launch).stderr
    assert placements(even) == [(0, 2, 0), (1, 2, 0)]
    assert (placements(tight), warnings(tight)) == ([(0, 3, 0), (1, 1, 0)], [])


def test_a_main_card_needs_its_split_mode(model_file):
    [warning] = warnings(run(model_file("glm4moe"), "-mg", 1))
    assert "--main-gpu does nothing without -sm none" in warning


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--device", "CUDA2"), "the last card is CUDA1"),
        (("-sm", "none", "-mg", 2), "counted from 0 to 1"),
        (("-dev", "CUDA0", "-ot", "exps=CUDA1"), "a card that is not in use"),
        (("--gpu-split", "1,2,3"), "has 3 numbers"),
        (("--gpu-split", "0,0"), "gives no card anything"),
    ],
)
def test_bad_options_are_refused(model_file, options, cause):
    command = ("run", "-m", model_file("glm4moe"), "-p", "a", "-ngl", "all", *options)
    assert cause in numoe.refusal(*command, program=gpus.EMULATED, environment=TWO_CARDS)


def test_bench_does_not_pretend_to_compare_one_card_with_all(model_file):
    assert "-sm none only alone" in numoe.refusal("bench", "-m", model_file("llama"), "-sm", "none,graph")
