"""Other ways to write the same model, against the way of llama.cpp's present converter."""

import functools

import gguf
import numpy as np
import pytest

from engine.test_families import Q8_TOLERANCE, errors
from support import drafters, numoe, texts
from support import gguf_variants as variants
from support.gguf_files import Encoded, as_gguf
from support.tiny_models import MODELS, VOCABULARY, relative_errors

# Longer than the sliding windows, and than the indexer's choice.
PROMPT = texts.SHORT_PROMPT

GLM_FLASH_VOCABULARY, DEEPSEEK_V3_VOCABULARY, KIMI_K2_VOCABULARY = 154880, 129280, 163840
DEEPSEEK_V3_EXPERTS = {"n_routed_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 32}

SOFTMAX, SIGMOID = {"*.expert_gating_func": 1}, {"*.expert_gating_func": 2}
NO_GROUPS = {"*.expert_group_count": 1, "*.expert_group_used_count": 1}
FOUR_OF_EIGHT_GROUPS = {"*.expert_group_count": 8, "*.expert_group_used_count": 4}
USUAL_BETA, KIMI_BETA = {"*.rope.scaling.yarn_beta_fast": 32.0}, {"*.rope.scaling.yarn_beta_fast": 1.0}


@pytest.fixture(scope="module")
def mainline_logits(model_file):
    return functools.cache(lambda name, matrix_type: numoe.logits(model_file(name, matrix_type), PROMPT))


@pytest.fixture
def first_logits(tmp_path):
    """Runs a model that may have a vocabulary of any size."""

    def run(model, *options):
        path, output = model.write(tmp_path / "m.gguf", "F16"), tmp_path / "logits"
        numoe.succeed("run", "-m", path, "-p", PROMPT, "-n", 1, "--logits-out", output, *options)
        return np.fromfile(output, "<f4").reshape(1, len(model.keys["tokenizer.ggml.tokens"]))

    return run


@pytest.mark.parametrize(
    ("variant", "name", "matrix_type", "ranks"),
    [
        (variants.old_latent_form, "glm-flash", "F32", 1),
        (variants.old_latent_form, "deepseek-v3", "F32", 3),
        (variants.old_latent_form, "deepseek-lite", "F32", 3),
        (variants.ik_latent_form, "glm-flash", "Q8_0", 3),
        (variants.ik_latent_form, "deepseek-v3", "F32", 1),
        (variants.ik_latent_form, "deepseek-lite", "Q8_0", 1),
        (variants.whole_draft_block, "glm-flash", "Q8_0", 3),
        (variants.whole_draft_block, "glm-dsa", "Q8_0", 1),
        (variants.headless_draft_block, "glm-flash", "Q8_0", 1),
        (variants.headless_draft_block, "glm-dsa", "Q8_0", 3),
        (variants.absent_draft_block, "glm-flash", "Q8_0", 1),
        (variants.absent_draft_block, "glm-dsa", "Q8_0", 1),
        (variants.fused_experts, "glm-flash", "Q8_0", 3),
        (variants.fused_experts, "glm-dsa", "Q8_0", 1),
        *((variants.fused_experts, name, "Q8_0", 1) for name in ("mixtral", "qwen3moe", "granitemoe")),
        (variants.fused_experts, "qwen3next", "Q8_0", 3),
        (variants.unfused_experts, "gemma4", "Q8_0", 3),
        (variants.fused_attention, "gemma4", "Q8_0", 3),
        (variants.fused_attention, "gemma4-dense", "Q8_0", 1),
        (variants.fused_attention, "qwen3next", "Q8_0", 3),
        *(
            (variants.fused_attention, name, "Q8_0", 1)
            for name in ("llama", "qwen2", "qwen3", "qwen3moe", "granitemoe")
        ),
        (variants.legacy_delta_net, "qwen3next", "Q8_0", 1),
        (variants.legacy_delta_net, "qwen3next", "F32", 3),
        (variants.legacy_delta_net, "qwen3next-yarn", "Q8_0", 3),
        (variants.shared_gate_as_vector, "qwen3next", "Q8_0", 1),
        (variants.unused_indexers, "glm-dsa-shared", "Q8_0", 3),
        (variants.sizes_per_layer, "glm-flash", "Q8_0", 1),
        (variants.sizes_per_layer, "glm-dsa", "Q8_0", 1),
        (variants.sizes_per_layer, "gemma4", "Q8_0", 3),
        (variants.sizes_per_layer, "gemma4-dense", "Q8_0", 1),
        (variants.sizes_per_layer, "qwen3next", "Q8_0", 1),
    ],
)
def test_a_variant_gives_the_same_bits(mainline_logits, tmp_path, variant, name, matrix_type, ranks):
    path = variant(name).write(tmp_path / "m.gguf", matrix_type)
    numoe.assert_same_bits(numoe.logits(path, PROMPT, "--ranks", ranks), mainline_logits(name, matrix_type))


@pytest.mark.parametrize("name", ["deepseek-v3", "deepseek-lite"])
def test_the_old_latent_form_in_q8_0(tmp_path, name):
    # The blocks of its key part run along the other axis, so the products may round differently.
    path = variants.old_latent_form(name).write(tmp_path / "m.gguf", "Q8_0")
    assert errors(name, path, tokens=1).max() < Q8_TOLERANCE
    numoe.assert_same_bits(numoe.logits(path, PROMPT, "--ranks", 3), numoe.logits(path, PROMPT))


@pytest.mark.parametrize("name", {model.family: name for name, model in MODELS.items()}.values())
def test_output_weights_may_be_tied_or_not(first_logits, name):
    model = as_gguf(name, tie_word_embeddings=True)
    tied = first_logits(model)
    model.tensors["output.weight"] = model.tensors["token_embd.weight"][::-1].copy()
    numoe.assert_same_bits(first_logits(model, "--ranks", 3)[:, ::-1], tied)


def test_the_attention_interval_is_four_unless_given(mainline_logits, tmp_path):
    model = as_gguf("qwen3next")
    assert model.keys.pop("*.full_attention_interval") == 4
    path = model.write(tmp_path / "m.gguf", "Q8_0")
    numoe.assert_same_bits(numoe.logits(path, PROMPT), mainline_logits("qwen3next", "Q8_0"))


@pytest.mark.parametrize("scale", ["ffn_down_exps.scale", "layer_output_scale"])
def test_an_absent_gemma_scale_is_one(first_logits, scale):
    model = as_gguf("gemma4")
    scaled = first_logits(model)
    for name in model.names(scale):
        model.tensors[name].fill(1)
    unscaled = first_logits(model)
    model.remove(scale)
    numoe.assert_same_bits(first_logits(model), unscaled)
    assert relative_errors(scaled, unscaled).min() > 1e-3


@pytest.mark.parametrize(
    ("name", "vocabulary", "config", "implied", "other"),
    [
        ("gemma4", VOCABULARY, {}, {"*.final_logit_softcapping": 30.0}, {"*.final_logit_softcapping": 50.0}),
        ("glm-dsa", VOCABULARY, {}, SIGMOID, SOFTMAX),
        ("glm-flash", VOCABULARY, {}, SOFTMAX, SIGMOID),
        ("glm-flash", GLM_FLASH_VOCABULARY, {}, SIGMOID, SOFTMAX),
        ("deepseek-v3", VOCABULARY, DEEPSEEK_V3_EXPERTS, NO_GROUPS, FOUR_OF_EIGHT_GROUPS),
        ("deepseek-v3", DEEPSEEK_V3_VOCABULARY, DEEPSEEK_V3_EXPERTS, FOUR_OF_EIGHT_GROUPS, NO_GROUPS),
        ("deepseek-v3", VOCABULARY, {}, USUAL_BETA, KIMI_BETA),
        ("deepseek-v3", KIMI_K2_VOCABULARY, {}, KIMI_BETA, USUAL_BETA),
    ],
    ids=["cap", "dsa-gating", "gating", "flash-gating", "groups", "v3-groups", "beta", "kimi-beta"],
)
def test_absent_keys_mean_what_the_real_model_has(first_logits, name, vocabulary, config, implied, other):
    model = variants.with_vocabulary(name, vocabulary, **config)
    model.keys |= other
    wrong = first_logits(model)
    model.keys |= implied
    right = first_logits(model)
    for key in implied:
        del model.keys[key]
    numoe.assert_same_bits(first_logits(model), right)
    assert relative_errors(wrong, right).min() > 1e-3


def refusal(model, folder):
    return numoe.refusal("run", "-m", model.write(folder / "m.gguf"), "-p", "Hello", "-n", 1)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gemma4", "embedding_length_per_layer_input", 32),
        ("gemma4", "attention.shared_kv_layers", 1),
        ("glm-flash", "attention.temperature_scale", 0.1),
        ("deepseek-v3", "expert_group_count", 4),
    ],
)
def test_a_key_that_would_be_run_wrongly_is_refused(tmp_path, name, key, value):
    model = as_gguf(name)
    model.keys[f"*.{key}"] = value
    assert f"{MODELS[name].family}.{key}" in refusal(model, tmp_path)


def test_groups_with_softmax_gating_are_refused(tmp_path):
    # DeepSeek-V2 scores its groups by another rule.
    model = as_gguf("deepseek-v3")
    model.keys |= SOFTMAX
    assert "deepseek2.expert_group_count" in refusal(model, tmp_path)


@pytest.mark.parametrize(("name", "layer"), [("glm-dsa", 1), ("glm-dsa-shared", 0), ("glm-dsa-shared", 2)])
def test_a_missing_indexer_is_refused(tmp_path, name, layer):
    model = as_gguf(name)
    model.remove(f"blk.{layer}.indexer")
    assert f"blk.{layer}.indexer." in refusal(model, tmp_path)


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("qwen3next", "blk.1.ffn_gate_inp_shexp"),
        ("qwen3next", "blk.3.attn_q_norm"),
        ("qwen3", "blk.0.attn_k_norm"),
        ("qwen3moe", "blk.0.attn_k_norm"),
        ("gemma4", "blk.0.attn_k_norm"),
        ("gemma4", "blk.0.attn_v"),
        ("gemma4", "rope_freqs"),
        ("gemma4", "rope.freq_base"),
        ("glm-flash", "_shexp"),
    ],
)
def test_a_file_that_lost_what_its_family_needs_is_refused(tmp_path, name, lost):
    model = as_gguf(name)
    model.keys.pop(f"*.{lost}", None)
    model.tensors = {key: tensor for key, tensor in model.tensors.items() if f"{lost}.weight" not in key}
    assert lost in numoe.refusal("run", "-m", model.write(tmp_path / "m.gguf"), "-p", "a")


@pytest.mark.parametrize("name", ["glm4moe", "glm-flash", "gemma4", "qwen3next"])
def test_harmless_tensors_change_nothing(mainline_logits, tmp_path, name):
    model = as_gguf(name)
    for layer in range(model.keys["*.block_count"]):
        for part in (
            *("attn_k.k_scale", "attn_v.v_scale", "attn_q.q_scale", "attn_output.prob_scale"),
            *("attn_q.input_scale", "ffn_gate_inp.input_scale", "attn_rot_embd"),
        ):
            model.tensors[f"blk.{layer}.{part}"] = np.float32([0.03])
    # Its type does not matter either.
    model.tensors["output_extra.weight"] = np.ones((VOCABULARY, 256), np.float32)
    path = model.write(tmp_path / "m.gguf", "Q8_0", {"output_extra": "TQ2_0"})
    numoe.assert_same_bits(numoe.logits(path, PROMPT, "--ranks", 2), mainline_logits(name, "Q8_0"))


def test_a_draft_block_of_a_type_without_kernels_is_skipped(mainline_logits, tmp_path):
    model = variants.whole_draft_block("glm-flash")
    (projection,) = model.names("eh_proj")
    model.tensors[projection] = Encoded(
        gguf.GGMLQuantizationType.I8, (160, 320), np.ones((160, 320), np.int8)
    )
    logits, log = numoe.logits_and_log(model.write(tmp_path / "m.gguf", "Q8_0"), PROMPT)
    assert "drafting without the MTP block" in log
    numoe.assert_same_bits(logits, mainline_logits("glm-flash", "Q8_0"))


@pytest.mark.parametrize("drafter", ["none", "mtp"])
@pytest.mark.parametrize(
    "extra",
    [
        "blk.0.attn_k.pre_quant_scale",
        "blk.0.attn_k.weight_scale",
        "blk.0.attn_sub_norm.weight",
        "blk.1.ffn_gate_inp.scale",
        "blk.1.ffn_norm_exps.weight",
        "output_norm.bias",
        "token_embd_norm.weight",
    ],
)
def test_a_tensor_that_would_change_the_result_is_refused(tmp_path, extra, drafter):
    model = drafters.with_mtp("glm4moe")
    model.tensors[extra] = np.full(160, 2, np.float32)
    path = model.write(tmp_path / "m.gguf")
    assert f"it has a tensor '{extra}'" in numoe.refusal("run", "-m", path, "-p", "a", "--spec-type", drafter)


def test_a_draft_block_that_no_key_counts_is_skipped(mainline_logits, tmp_path):
    model = variants.whole_draft_block("glm-flash")
    del model.keys["*.nextn_predict_layers"]
    numoe.assert_same_bits(
        numoe.logits(model.write(tmp_path / "m.gguf"), PROMPT), mainline_logits("glm-flash", "F32")
    )


def test_a_draft_block_alone_is_refused(tmp_path):
    model = variants.whole_draft_block("glm-flash")
    draft = f"blk.{model.keys['*.block_count'] - 1}."
    model.tensors = {
        key: tensor for key, tensor in model.tensors.items() if draft in key or "blk." not in key
    }
    assert "only a model's multi-token" in numoe.refusal(
        "run", "-m", model.write(tmp_path / "m.gguf"), "-p", "a"
    )


def test_an_ordinary_layer_counted_as_a_draft_block_gets_a_warning(tmp_path):
    model = as_gguf("glm-flash")
    model.keys["*.nextn_predict_layers"] = 1
    log = numoe.succeed("run", "-m", model.write(tmp_path / "m.gguf"), "-p", "a", "-n", 1).stderr
    assert "has no nextn tensors" in log
