"""What goes to the GPU, and what numoe says when it cannot do as asked."""

import json
import re

import pytest

from support import drafters, gpus, numoe, texts
from support.gguf_files import as_gguf
from support.gpus import mebibytes_used, warnings


def run(program, model, *options):
    return gpus.run_with_cpu_bits(program, model, "Hello there, ferry", *options)


def placement(log):
    [(_, layers, expert_layers)] = gpus.placements(log)
    return layers, expert_layers


# The model has one dense layer, then two with experts.
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("-ngl", 999), (3, 2)),
        (("-ngl", -1, "-cmoe"), (3, 0)),
        (("--gpu-layers", 1), (1, 1)),
        (("-ngl", "all", "--n-cpu-moe", 1), (3, 2)),
        (("-ngl", "all", "-ncmoe", 2), (3, 1)),
        (("-ngl", 99, "--cpu-moe", "--n-cpu-moe", 2), (3, 0)),
        (("-ngl", 99, "-ot", "exps=CPU"), (3, 0)),
        (("-ngl", 99, "-ot", r"blk\.1{1,2}\..*exps=CUDA0;exps=CPU"), (3, 1)),
        (("-ngl", 99, "-ot", r"blk\.(0|1)\.ffn_.*=CUDA0", "-ot", ".ffn_.*_exps.=CPU"), (3, 1)),
        (("-ngl", 99, "-ot", r"blk\.2\..*exps=cuda0,token_embd=CPU", "--cpu-moe"), (3, 1)),
    ],
)
def test_placement(gpu_program, model_file, options, expected):
    log = run(gpu_program, model_file("glm4moe"), *options)
    assert (placement(log), warnings(log)) == (expected, [])


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        (("-ngl", 99, "-ot", "nothing=CPU"), "matches no tensor"),
        (("-ngl", 99, "-ot", "attn_output=CPU"), "cannot place 3 tensors, such as blk.0.attn_output.weight"),
        (("-ngl", 99, "-ot", "up_exps=CUDA0,exps=CPU"), "cannot place 2 tensors"),
        (("-ngl", 1, "-ot", "exps=CUDA0"), "cannot place 3 tensors, such as blk.1."),
        (("-ngl", 0, "--cpu-moe"), "do nothing with -ngl 0"),
        (("-ngl", 99, "--expert-cache", "always"), "--expert-cache always does nothing"),
        (("-ngl", 99, "--attention", "sharded"), "--attention sharded does nothing"),
        (("-ngl", 99, "-cmoe", "--stream-experts", "always", "-ub", 4), "always does nothing"),
        (("-ngl", 99, "-cmoe", "--gpu-memory", 200), "prefill leaves the experts to the CPUs"),
    ],
)
def test_no_wish_fails_silently(model_file, options, warning):
    [given] = warnings(run(gpus.EMULATED, model_file("glm4moe"), *options))
    assert warning in given


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("-ot", "exps"), "PATTERN=CPU"),
        (("-ot", "exps=Vulkan0"), "PATTERN=CUDA0"),
        (("--device", "CUDA0,none"), "'none' names no card"),
        (("-ot", "(exps=CPU"), "no valid pattern"),
        (("-ngl", "some"), "'some' is not a number"),
        (("--n-cpu-moe", -2), "--n-cpu-moe"),
    ],
)
def test_bad_options_are_refused(model_file, options, cause):
    assert cause in numoe.refusal("run", "-m", model_file("glm4moe"), "-p", "a", *options)


def test_experts_fill_the_memory_that_there_is(gpu_program, model_file):
    model = model_file("glm4moe-wide")  # Its experts have 30.5 MiB in each of two layers.
    options = ("-ngl", "all", "--stream-experts", "never", "--expert-cache", "never")
    least = int(mebibytes_used(run(gpu_program, model, *options, "--cpu-moe"))[0])
    for spare, layers in [(2, 0), (45, 1), (70, 2)]:
        log = run(gpu_program, model, *options, "--gpu-memory", least + spare)
        assert (placement(log), warnings(log)) == ((3, layers), [])
        assert mebibytes_used(log)[0] <= least + spare

    log = run(gpu_program, model, *options, "--gpu-memory", least + 45, "--n-cpu-moe", 0)
    assert re.search(r"of 1 of the layers .* take 30.5 MiB .* allows", warnings(log)[0])
    [warning] = warnings(run(gpu_program, model, *options, "--gpu-memory", least - 1))
    assert re.search(
        rf"CPUs alone: the layers of CUDA0 need {least}.* allows {least - 1}.0 MiB; lower -ngl", warning
    )


@pytest.fixture
def long_context(tmp_path):
    """A run that ends at once, of a model whose cache takes 1 KiB for each token."""
    return gpus.long_context_run(as_gguf("qwen3moe"), tmp_path / "m.gguf", 2**22)


def test_a_context_that_nobody_asked_for_is_shortened(gpu_program, long_context):
    result = numoe.succeed(*long_context, "--gpu-memory", 350, "-sm", "none", program=gpu_program)
    assert (result.stdout, placement(result.stderr)) == (b"b", (2, 2))
    assert 2**15 < int(re.search(r"the context is (\d+) tokens, not 4194304", result.stderr)[1]) < 2**17


def test_a_context_too_large_for_the_card_leaves_it_unused(long_context):
    result = numoe.succeed(*long_context, "-c", 2**21, program=gpus.EMULATED)
    assert result.stdout == b"b"
    assert (
        "2.00 GiB of it for the cache, but the emulated GPU has 1.75 GiB free" in warnings(result.stderr)[0]
    )


def test_an_mtp_block_that_nobody_asked_for_gives_way(tmp_path):
    command = gpus.long_context_run(drafters.with_mtp("qwen3next"), tmp_path / "m.gguf", 2**17)
    command += ("-c", 2**17, *gpus.NO_EXPERTS)
    launch = {"program": gpus.EMULATED, "environment": gpus.first_card_only()}
    [needed] = mebibytes_used(numoe.succeed(*command, "--spec-type", "none", **launch).stderr)
    log = numoe.succeed(*command, "--gpu-memory", int(needed) + 1, **launch).stderr
    assert placement(log) == (4, 0)
    assert warnings(log) == ["drafting without the MTP block, for lack of memory on the GPU"]


def test_buffers_are_no_larger_than_the_context(model_file):
    assert mebibytes_used(run(gpus.EMULATED, model_file("llama"), "-ngl", "all", "-ub", 65536))[0] < 140


def test_a_state_too_large_for_a_card_stays_on_the_cpus(tmp_path):
    model = as_gguf("qwen3next", linear_key_head_dim=288).write(tmp_path / "m.gguf")
    [warning] = warnings(run(gpus.EMULATED, model, "-ngl", "all"))
    assert re.search("CPUs alone: .* keys of 288 values", warning)


def test_without_a_gpu_the_cpus_run(model_file):
    model = model_file("glm4moe")
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    logits, log = numoe.logits_and_log(model, "Hello", "-ngl", 99, *gpus.EXACT, tokens=2, environment=hidden)
    assert re.search(f"{gpus.FALLBACK}.*(without CUDA|no NVIDIA driver|no CUDA-capable device).*; ", log)
    numoe.assert_same_bits(logits, gpus.cpu_logits(model, "Hello", *gpus.EXACT))


def unasked(*command, **environment):
    """The log of a run with no option for the GPU."""
    visible = gpus.first_card_only() | {"LLAMA_ARG_N_GPU_LAYERS": "auto"}
    return numoe.succeed(*command, program=gpus.EMULATED, environment=visible | environment).stderr


def test_a_card_is_used_unless_an_option_declines_it(model_file):
    command = ("run", "-m", model_file("glm4moe"), "-p", "a", "-n", 1)
    assert placement(unasked(*command)) == (3, 2)
    assert placement(unasked(*command, "--cpu-moe")) == (3, 0)
    assert placement(unasked(*command, "-sm", "layer")) == (3, 2)
    for log in (unasked(*command, "-ngl", 0), unasked(*command, CUDA_VISIBLE_DEVICES="")):
        assert "GPU" not in log and not warnings(log)
    for option in [("--attention", "sharded"), ("--ranks", 2, "--ranks-per-host", 1, "-sm", "layer")]:
        assert "the GPU stays idle" in unasked(*command, *option)


def test_a_card_that_nobody_asked_for_gives_up_layers_rather_than_the_context(long_context):
    # Each layer's cache has 16 MiB for 32,768 tokens.
    command = (*long_context, "-ngl", "auto", *gpus.NO_EXPERTS)
    [needed] = mebibytes_used(unasked(*command, "-c", 2**15))
    log = unasked(*command, "--gpu-memory", int(needed) - 2)
    assert placement(log) == (1, 0)
    assert "only 1 of 2 layers" in warnings(log)[0]
    assert "the context is 32768 tokens" in warnings(log)[1]


def test_a_damaged_file_gets_only_its_error(tmp_path):
    model = as_gguf("glm4moe")
    model.remove("blk.1.attn_output")
    result = numoe.attempt(
        "run", "-m", model.write(tmp_path / "m.gguf"), "-p", "a", "-ngl", 9, program=gpus.EMULATED
    )
    assert (result.returncode, warnings(result.stderr)) == (1, [])
    assert "has no tensor 'blk.1.attn_output.weight'" in result.stderr


def test_perplexity_is_that_of_the_cpus(gpu_program, model_file):
    command = (
        "perplexity",
        "-m",
        model_file("glm4moe", "Q8_0"),
        "-p",
        texts.LONG_PROMPT,
        "-c",
        40,
        "--chunks",
        2,
        *gpus.EXACT,
    )
    assert numoe.succeed(*command, "-ngl", 9, program=gpu_program).stdout == numoe.succeed(*command).stdout


def test_bench_loads_again_and_says_what_the_gpu_has(gpu_program, model_file):
    options = ("-p", 6, "-n", 1, "-npl", 2, "-r", 1, "-t", "1,2", "-ngl", 99, "-ncmoe", 2, "-o", "json")
    results = json.loads(
        numoe.succeed("bench", "-m", model_file("glm4moe"), *options, program=gpu_program).stdout
    )
    assert [(r["attention"], r["n_gpu_layers"], r["n_gpu_expert_layers"]) for r in results] == [
        ("gpu", 3, 1)
    ] * 4
