"""Logits against those of transformers."""

import numpy as np
import pytest

from support import numoe
from support.gguf_files import as_gguf
from support.tiny_models import MODELS, expected_logits, relative_errors

EXACT_CACHE = ("-ctk", "f32", "-ctv", "f32")

# Float sums in another order differ by about 1e-6. transformers also rounds RoPE's angles to f32, which at
# position 1500 moves them by up to 1e-4.
F32_TOLERANCE = 1e-4
# Keys and values lose up to 2^-11 each in every layer.
F16_CACHE_TOLERANCE = 2e-3
# Rounding activations to 8 bits costs about 0.6% for each of up to 13 products in a row, which would add up
# to 2.2% if no layer magnified it.
Q8_TOLERANCE = 5e-2


def errors(name, path, *options, tokens=4):
    logits = numoe.logits(path, MODELS[name].prompt, *options, tokens=tokens)
    return relative_errors(logits, expected_logits(name)[:tokens])


def test_every_family_has_a_tiny_model(tmp_path):
    model = as_gguf("qwen2")
    model.family = "unknown"
    message = numoe.refusal("run", "-m", model.write(tmp_path / "m.gguf"), "-p", "a")
    families = {tiny.family for tiny in MODELS.values()} | {"glm5next"}  # Another spelling.
    assert set(message.partition("one of: ")[2].split(", ")) == families


@pytest.mark.parametrize("name", MODELS)
def test_f32_matches_transformers(model_file, name):
    assert errors(name, model_file(name), *EXACT_CACHE).max() < F32_TOLERANCE


@pytest.mark.parametrize("name", MODELS)
def test_default_cache_matches_transformers(model_file, name):
    assert errors(name, model_file(name), tokens=1).max() < F16_CACHE_TOLERANCE


@pytest.mark.parametrize("name", MODELS)
def test_q8_0_matches_transformers(tmp_path, name):
    model = as_gguf(name)
    if name == "glm4moe":
        # Its last token's experts are so near a tie that any rounding may tip it. This bias counts only
        # for the choice, and settles it as transformers did.
        bias = "blk.2.exp_probs_b.bias"
        model.tensors[bias] = model.tensors[bias] + np.float32(0.005) * (
            np.arange(len(model.tensors[bias])) == 4
        )
    assert errors(name, model.write(tmp_path / "m.gguf", "Q8_0"), tokens=1).max() < Q8_TOLERANCE


@pytest.mark.parametrize("matrix_type", ["F16", "BF16"])
def test_narrow_floats_lose_nothing(model_file, matrix_type):
    # The one set of kernels that rounds inputs to BF16 is left out.
    run = (MODELS["glm4moe"].prompt, *(("--kernels", "avx512") if numoe.has_avx512_bf16() else ()))
    numoe.assert_same_bits(
        numoe.logits(model_file("glm4moe", matrix_type), *run), numoe.logits(model_file("glm4moe"), *run)
    )


def test_types_mix_freely(tmp_path):
    model = as_gguf("glm4moe")
    # With every expert in use, rounding cannot tip a near tie to another one.
    model.keys["*.expert_used_count"] = model.keys["*.expert_count"]
    types = {"attn_k.weight|up_exps": "F16", "gate_shexp|token_embd": "BF16", "gate_inp|attn_norm": "Q8_0"}
    mixed = numoe.logits(model.write(tmp_path / "mixed.gguf", "Q8_0", types), "Hello", "--ranks", 3, tokens=1)
    exact = numoe.logits(model.write(tmp_path / "exact.gguf"), "Hello", tokens=1)
    assert relative_errors(mixed, exact).max() < Q8_TOLERANCE


def test_fused_tensors_give_the_same_bits(model_file, tmp_path):
    model = as_gguf("glm4moe")
    model.fuse(["attn_q", "attn_k", "attn_v"], "attn_qkv", axis=0)
    model.fuse(["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps", axis=1)
    fused = numoe.logits(model.write(tmp_path / "fused.gguf", "Q8_0"), "Hello", "--ranks", 3)
    numoe.assert_same_bits(fused, numoe.logits(model_file("glm4moe", "Q8_0"), "Hello"))


def test_a_draft_block_is_skipped(model_file, tmp_path):
    model = as_gguf("glm4moe")
    model.keys |= {"*.block_count": 4, "*.nextn_predict_layers": 1}
    model.tensors["blk.3.nextn.enorm.weight"] = np.ones(160, np.float32)
    drafting = numoe.logits(model.write(tmp_path / "draft.gguf"), "Hello")
    numoe.assert_same_bits(drafting, numoe.logits(model_file("glm4moe"), "Hello"))


@pytest.mark.parametrize("small_first_shard", [False, True])
@pytest.mark.parametrize("given_shard", ["00001", "00003"])
def test_split_files_give_the_same_bits(model_file, tmp_path, small_first_shard, given_shard):
    path = tmp_path / "mod èle.gguf"
    first = as_gguf("glm4moe").write(path, split_max_tensors=9, small_first_shard=small_first_shard)
    split = numoe.logits(first.with_name(first.name.replace("00001", given_shard)), "Hello", "--ranks", 2)
    numoe.assert_same_bits(split, numoe.logits(model_file("glm4moe"), "Hello"))
