"""Converters spell, fuse and count the newest families' tensors in several ways, which all run alike."""

import numpy as np
import pytest

from support import drafters, numoe
from support.gguf_files import as_gguf
from support.tiny_models import MEDIUM_PROMPT


def renamed(model, spellings):
    for old, new in spellings.items():
        for name in model.names(old.replace(".", r"\.")):
            model.tensors[name.replace(old, new)] = model.tensors.pop(name)


def reshaped(model, pattern, shape_of):
    for name in model.names(pattern):
        model.tensors[name] = model.tensors[name].reshape(shape_of(model.tensors[name]))


def other_deepseek(model):
    # It counts an MTP block that it lacks.
    model.keys |= {"*.nextn_predict_layers": 1, "tokenizer.ggml.pre": "joyai-llm"}
    model.keys["*.attention.compress_ratios"] += [0, 0]
    del model.keys["*.swiglu_clamp_shexp"]
    spellings = {
        "output_hc_": "hc_head_",
        "attn_kv.": "attn_kv_latent.",
        "exp_probs_b.bias": "exp_probs_b.weight",
    }
    renamed(model, spellings | {"attn_compressor": "attn_compress", "indexer_compressor": "indexer.compress"})
    reshaped(model, "attn_output_a", lambda tensor: (4, -1, tensor.shape[1]))


def other_glm(model):
    model.family = "glm5next"
    del model.keys["*.kda.gate_lower_bound"]
    renamed(model, {"indexer_compressor": "indexer.kpool"})
    reshaped(model, "ssm_conv1d", lambda tensor: (len(tensor), -1))


def other_kimi(model):
    del model.keys["*.kda.gate_lower_bound"]


def fused_flash_next(model):
    for parts, whole in [
        (["attn_qkv", "attn_gate"], "attn_qkv_gate"),
        (["ssm_beta", "ssm_alpha"], "ssm_beta_alpha"),
        (["hc_attn_down", "hc_attn_inject"], "hc_attn_down_inject"),
        (["hc_ffn_down", "hc_ffn_inject"], "hc_ffn_down_inject"),
    ]:
        model.fuse(parts, whole, axis=0)
    reshaped(model, "ffn_gate_inp_shexp", lambda _: -1)


def fused_gpt_oss(model):
    model.fuse(["attn_q", "attn_k", "attn_v"], "attn_qkv", axis=0)
    model.fuse(["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps", axis=1)


EDITS = {
    "deepseek4": other_deepseek,
    "glm5-next": other_glm,
    "kimi-k3": other_kimi,
    "qwen4exp": fused_flash_next,
    "gpt-oss": fused_gpt_oss,
}


@pytest.mark.parametrize("name", EDITS)
def test_another_converters_file_gives_the_same_bits(model_file, tmp_path, name):
    model = as_gguf(name)
    EDITS[name](model)
    other = numoe.logits(model.write(tmp_path / "m.gguf", "Q8_0"), MEDIUM_PROMPT, "--ranks", 2)
    numoe.assert_same_bits(other, numoe.logits(model_file(name, "Q8_0"), MEDIUM_PROMPT))


def test_deepseeks_mtp_file_leaves_the_streams_by_its_own_weights(tmp_path):
    def drafts(*files):
        options = ("--no-spec-autotune", "--ignore-eos", "--draft-logits-out", tmp_path / "drafts")
        numoe.logits(files[0], "The tide", *files[1:], *options, tokens=6)
        return np.fromfile(tmp_path / "drafts", "<f4")

    target = drafters.target("deepseek4")
    target.keys["*.nextn_predict_layers"] = 1
    path = target.write(tmp_path / "m.gguf")
    block = drafters.with_mtp("deepseek4")
    expected = drafts(block.write(tmp_path / "both.gguf"))
    block.remove(r"blk\.[012]\.")
    assert len(expected) != 0
    numoe.assert_same_bits(drafts(path, "-md", block.write(tmp_path / "b.gguf")), expected)
    other = block.without("output_hc_fn").write(tmp_path / "other.gguf")
    assert drafts(path, "-md", other)[0] != expected[0]


def test_a_hash_layer_may_be_the_last(tmp_path):
    path = as_gguf("deepseek4", mlp_layer_types=["hash_moe"] * 3).write(tmp_path / "m.gguf")
    numoe.assert_same_bits(
        numoe.logits(path, "The tide is high"), numoe.logits(path, "The tide is high", "-ub", 1)
    )


@pytest.mark.parametrize(("name", "family"), [("deepseek4", "deepseek41"), ("minimax-m2", "minimax-m3")])
def test_later_kin_are_refused_by_name(tmp_path, name, family):
    model = as_gguf(name)
    model.family = family
    assert f"'{family}', which numoe does not run" in numoe.refusal(
        "run", "-m", model.write(tmp_path / "m.gguf"), "-p", "a"
    )


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("deepseek4", "attention.output_group_count", 5),
        ("deepseek4", "hyper_connection.count", 17),
        ("deepseek4", "attention.compress_ratios", [0, 1 << 20, 4]),
        ("glm5-next", "attention.indexer.kpool", 7),
        ("glm5-next", "attention.indexer.types", [True, False, True]),
        ("qwen4exp", "ple.head_offsets", [0, 53, 112, 250]),
        ("qwen4exp", "ple.layer_multipliers", [3]),
    ],
)
def test_a_key_that_cannot_be_run_is_named(tmp_path, name, key, value):
    model = as_gguf(name)
    model.keys[f"*.{key}"] = value
    assert key in numoe.refusal("run", "-m", model.write(tmp_path / "m.gguf"), "-p", "a")


@pytest.mark.parametrize("expert", [11, -1])
def test_a_hash_to_no_expert_is_refused(tmp_path, expert):
    model = as_gguf("deepseek4")
    model.tensors["blk.1.ffn_gate_tid2eid.weight"][500, 1] = expert
    assert "from 0 to 10" in numoe.refusal("run", "-m", model.write(tmp_path / "m.gguf"), "-p", "a")
