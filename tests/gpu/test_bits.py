"""With a bf16 or f32 cache, a GPU has the portable kernels' bits, which others compare with transformers."""

import numpy as np
import pytest

from engine.test_weight_types import PROMPT, QUANTISED, model_pair
from support import gpus, numoe, texts
from support.gguf_files import as_gguf
from support.server import serving
from support.tiny_models import MEDIUM_PROMPT, MODELS


@pytest.fixture
def check(gpu_program):
    def compare(model, *options, prompt=texts.SHORT_PROMPT, **settings):
        log = gpus.run_with_cpu_bits(gpu_program, model, prompt, "-ngl", "all", *options, **settings)
        assert "attention gpu" in log

    return compare


@pytest.mark.parametrize("name", MODELS)
def test_every_family(check, model_file, name):
    check(model_file(name, "Q8_0"), prompt=texts.STORY[:110])


@pytest.mark.parametrize("name", ["qwen4exp", "deepseek4", "glm5-next"])
def test_sparse_attention_over_pooled_keys(check, tmp_path, name):
    model = as_gguf(name)
    model.keys["*.attention.indexer.top_k"] = 8
    check(model.write(tmp_path / "m.gguf", "Q8_0"), "-ub", 47)


@pytest.mark.parametrize("name", ["gemma4", "gpt-oss", "kimi-k3", "qwen4exp"])
def test_rarer_kinds_of_experts_on_the_cpus_and_streamed(check, model_file, name):
    options = ("--cpu-moe", "--stream-experts", "always", "--ranks", 3)
    check(model_file(name, "Q8_0"), *options, prompt=texts.STORY[:70])


def test_a_sum_of_many_experts(check, tmp_path):
    model = as_gguf("glm4moe", n_routed_experts=70, num_experts_per_tok=67, moe_intermediate_size=32)
    check(model.write(tmp_path / "m.gguf", "Q8_0"), prompt="The")


@pytest.mark.parametrize("matrix_type", ["F32", "F16", "BF16"])
def test_float_weights(check, model_file, matrix_type):
    check(model_file("glm-flash", matrix_type), "--cpu-moe")


@pytest.mark.parametrize("experts", [(), ("--cpu-moe", "--stream-experts", "always", "--ranks", 3)])
def test_a_mix_of_types_with_scales(check, tmp_path, experts):
    check(model_pair(QUANTISED[7:])[0].write(tmp_path / "mixed.gguf"), *experts, prompt=PROMPT)


def test_f32_keys_beside_q8_values(check, model_file):
    check(model_file("glm4moe", "Q8_0"), cache=("-ctk", "f32", "-ctv", "q8_0"))


@pytest.mark.parametrize(
    ("name", "cache_type"),
    [("gpt-oss", "f16"), ("deepseek4", "f16"), ("glm-dsa", "f16"), ("qwen4exp", "q8_0")],
)
def test_tensor_cores_have_one_order_of_sums(gpu_program, tmp_path, name, cache_type):
    """attention_gpu_test.cpp bounds their error. Here the yardstick is what rounding the cache costs."""
    model = as_gguf(name)
    if name != "gpt-oss":
        model.keys["*.attention.indexer.top_k"] = 64
    path, prompt = model.write(tmp_path / "m.gguf"), texts.STORY[:150]
    cache = ("-ctk", cache_type, "-ctv", cache_type)
    whole = gpus.logits(gpu_program, path, prompt, *cache)
    elsewhere = ("-ub", 68, "--cpu-moe", "--ranks", 2)
    numoe.assert_same_bits(gpus.logits(gpu_program, path, prompt, *cache, *elsewhere), whole)
    exact, rounded = (
        gpus.cpu_logits(path, prompt, "-ctk", kind, "-ctv", kind, tokens=1) for kind in ("f32", cache_type)
    )
    # Queries and weights are rounded no more coarsely than keys and values, so the errors at most double.
    assert 0 < np.linalg.norm(whole - rounded) < 2 * np.linalg.norm(rounded - exact)


@pytest.mark.parametrize("gpu_program", ["real"], indirect=True)
@pytest.mark.parametrize("name", ["glm4moe", "glm-flash", "glm-dsa"])
def test_steps_that_fill_a_card(gpu_program, tmp_path, name):
    """Only then do attention and the indexer take their longest stretches. The emulated card is soon full."""
    model = as_gguf(name)
    model.keys["*.context_length"] = 16384
    path, prompt = model.write(tmp_path / "m.gguf", "Q8_0"), (texts.STORY * 100)[:16000]
    numoe.assert_same_bits(
        *(gpus.logits(gpu_program, path, prompt, "-b", 8192, "-ub", step) for step in (8192, 68))
    )


@pytest.mark.parametrize(
    ("ranks", "experts", "streaming"),
    [(1, "sliced", "always"), (2, "sliced", "auto"), (3, "whole", "never"), (8, "whole", "always")],
)
def test_any_ranks_behind_the_gpu(check, model_file, ranks, experts, streaming):
    options = ("--ranks", ranks, "--experts", experts, "--stream-experts", streaming)
    check(model_file("glm4moe-wide", "Q8_0"), "--cpu-moe", *options, prompt=texts.SHORT_PROMPT * 2)


@pytest.mark.parametrize("experts", ["sliced", "whole"])
def test_ranks_on_other_hosts(check, model_file, experts):
    options = ("--ranks", 4, "--ranks-per-host", 2, "--n-cpu-moe", 2, "--stream-experts", "always")
    check(model_file("glm4moe-wide", "Q8_0"), *options, "--experts", experts)


@pytest.mark.parametrize(("layers", "attention"), [(1, "sharded"), (2, "sharded"), (2, "coordinator")])
def test_some_layers_stay_on_the_cpus(check, model_file, layers, attention):
    check(model_file("glm4moe", "Q8_0"), "-ngl", layers, "--attention", attention, "--ranks", 3)


@pytest.mark.parametrize("step_tokens", [3, 7])
def test_short_steps(check, model_file, step_tokens):
    check(
        model_file("glm-flash", "Q8_0"),
        "-ub",
        step_tokens,
        "--n-cpu-moe",
        2,
        prompt="The ferry left the harbour.",
    )


def test_a_window_that_wraps(check, model_file):
    check(model_file("gemma4-dense", "Q8_0"), "-ub", 50, prompt=MEDIUM_PROMPT)


def test_more_blocks_than_lanes(check, tmp_path):
    sizes = {"num_attention_heads": 2, "num_key_value_heads": 1, "hidden_size": 32, "intermediate_size": 32}
    layers = {
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 150,
    }
    path = as_gguf("gemma4-dense", **sizes, **layers).write(tmp_path / "window.gguf")
    check(path, prompt=texts.LONG_PROMPT)


def test_fused_experts_stream(check, tmp_path):
    model = as_gguf("glm4moe")
    model.fuse(["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps", axis=1)
    check(
        model.write(tmp_path / "fused.gguf", "Q8_0"), "--cpu-moe", "--stream-experts", "always", "--ranks", 2
    )


def test_decode_over_more_compressed_blocks_than_lanes(gpu_program, tmp_path):
    """The CPUs do the prefill, which would take the emulator minutes."""
    model = as_gguf("deepseek4")
    model.keys |= {"*.attention.indexer.top_k": 1090, "*.context_length": 8192}
    common = (model.write(tmp_path / "m.gguf", "Q8_0"), "-ctk", "f32", "--slot-save-path", tmp_path)
    prompt = [index * index % 251 for index in range(4500)]
    with serving(*common, ranks=1) as server:
        server.complete(prompt[:-2], n_predict=1, id_slot=0)
        server.json("/slots/0?action=save", {"filename": "long"})
        expected = server.complete(prompt, id_slot=0)
    with serving(*common, "-ngl", "all", ranks=1, program=gpu_program) as server:
        server.logged("attention gpu")
        server.json("/slots/0?action=restore", {"filename": "long"})
        answer = server.complete(prompt, id_slot=0)
    assert answer["timings"]["prompt_n"] < 5
    assert answer["completion_probabilities"] == expected["completion_probabilities"]
