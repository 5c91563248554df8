"""Whole models in quantised types, against the same weights as floats."""

import functools
import itertools

import gguf
import numpy as np
import pytest

from engine.test_families import EXACT_CACHE, Q8_TOLERANCE
from support import numoe, quants
from support.gguf_files import Encoded, as_gguf
from support.tiny_models import MEDIUM_PROMPT, VOCABULARY, relative_errors

QUANTISED = [name for name in quants.ALL_TYPES if name not in ("F32", "F16", "BF16")]
DEPTH = 256
PROMPT = "The ferry left the harbour at 6:45."


@functools.cache
def usable_rows(name):
    """Those random rows that happen to be finite and of a sane size."""
    rows = quants.random_rows(name, 6000, DEPTH)
    if name == "MXFP4":
        rows[:, ::17] = rows[:, ::17] % 3 + 120
    largest = np.abs(quants.decode(name, rows)).max(axis=1)
    typical = 100 if name == "NVFP4" else 0.02
    rows = rows[np.isfinite(largest) & (largest > 0)]
    largest = largest[np.isfinite(largest) & (largest > 0)]
    return rows[np.argsort(np.abs(np.log(largest) - np.log(typical)))[:200]]


def model_pair(types):
    """A model whose matrices take the types in turn, each with a scale beside it, and its twin in F32."""
    # With every expert in use, rounding cannot tip a near tie to another one.
    sizes = {"hidden_size": DEPTH, "moe_intermediate_size": DEPTH, "num_attention_heads": 8, "head_dim": 32}
    quantised, floats = (as_gguf("qwen3moe", **sizes, num_experts=3, num_experts_per_tok=3) for _ in range(2))
    random = np.random.RandomState(1)
    matrices = [key for key, tensor in floats.tensors.items() if tensor.ndim > 1 and "gate_inp" not in key]
    for key, name in zip(matrices, itertools.cycle(types), strict=False):
        shape = floats.tensors[key].shape
        rows = usable_rows(name)[random.randint(0, 200, np.prod(shape[:-1]))]
        weights = quants.decode(name, rows).reshape(shape)
        scales = np.float32(random.uniform(0.02, 0.04, shape[:-2] or 1) / weights.std())
        quantised.tensors[key] = Encoded(quants.type_id(name), shape, rows)
        quantised.tensors[key.replace(".weight", ".scale")] = scales
        quantised.tensors[key.replace(".weight", ".input_scale")] = scales * 7
        floats.tensors[key] = weights * scales.reshape(*shape[:-2], 1, 1)
    return quantised, floats


@pytest.mark.parametrize("first", range(0, len(QUANTISED), 11))
def test_any_mix_matches_floats_and_keeps_its_bits_when_split(tmp_path, first):
    quantised, floats = model_pair(QUANTISED[first:] + QUANTISED[:first])
    path = quantised.write(tmp_path / "quantised.gguf")
    logits = numoe.logits(path, PROMPT, tokens=2)
    exact = numoe.logits(floats.write(tmp_path / "floats.gguf"), PROMPT, tokens=1)
    assert relative_errors(logits[:1], exact).max() < Q8_TOLERANCE
    for options in [("--ranks", 3, "-ub", 3), ("--ranks", 8, "--experts", "whole")]:
        numoe.assert_same_bits(numoe.logits(path, PROMPT, *options, tokens=2), logits)
    run = (path, PROMPT, *EXACT_CACHE)
    numoe.assert_same_bits(
        numoe.logits(*run, "--kernels", "portable", tokens=2), numoe.logits(*run, tokens=2)
    )


@pytest.mark.parametrize("types", [["Q4_K", "Q6_K"], ["NVFP4"], ["Q8_0", "Q5_K", "IQ4_NL"]])
def test_activations_that_travel_rounded_keep_their_bits(tmp_path, types):
    """The shares of 3 and 8 ranks cut through blocks, and those of 2 only through the long ones."""
    path = model_pair(types)[0].write(tmp_path / "m.gguf")
    logits = numoe.logits(path, MEDIUM_PROMPT, "--ranks", 1, tokens=2)
    for options in [
        ("--ranks", 2, "-t", 6),
        ("--ranks", 3, "-ub", 40, "--attention", "coordinator"),
        ("--ranks", 8, "--ranks-per-host", 3, "-t", 24),
    ]:
        numoe.assert_same_bits(numoe.logits(path, MEDIUM_PROMPT, *options, tokens=2), logits)


@pytest.mark.parametrize("name", quants.IK_TYPES)
def test_a_file_with_rows_that_ik_llama_cpp_encoded(tmp_path, name):
    type_id, rows, decoded = quants.encoded_by_ik(name)
    model = as_gguf("qwen2", hidden_size=decoded.shape[1], num_hidden_layers=1)
    choice = np.random.RandomState(1).randint(0, len(rows), VOCABULARY)
    ends = ("token_embd.weight", "output.weight")
    model.tensors |= dict.fromkeys(ends, decoded[choice])
    exact = numoe.logits(model.write(tmp_path / "floats.gguf"), PROMPT, tokens=1)
    model.tensors |= dict.fromkeys(ends, Encoded(type_id, decoded[choice].shape, rows[choice]))
    logits = numoe.logits(model.write(tmp_path / "quantised.gguf"), PROMPT, tokens=1)
    assert relative_errors(logits, exact).max() < Q8_TOLERANCE


@pytest.mark.parametrize("name", ["Q4_K", "Q4_1", "MXFP4", "NVFP4", "IQ1_M", "IQ2_XXS"])
def test_synth_gives_weights_of_the_right_size(tmp_path, name):
    path = tmp_path / "m.gguf"
    numoe.succeed(
        "synth", "--shape", "glm-4.7-flash", "--layers", 1, "--expert-count", 4, "--type", name, path
    )
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    weights = quants.decode(name, tensors["blk.0.ffn_up_exps.weight"].data[0, :200])
    assert weights.std() * np.sqrt(2048) == pytest.approx(0.5, rel=0.5)
    assert abs(weights.mean()) < weights.std() / 20
    assert tensors["blk.0.attn_output.weight"].tensor_type.name == (
        "Q8_0" if name.startswith(("IQ", "MX")) else name
    )
