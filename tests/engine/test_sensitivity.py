"""The comparisons with transformers can fail: no part of a tiny model adds too little to be missed."""

import pytest

from engine.test_caches import Q8_CACHE_TOLERANCE
from engine.test_families import EXACT_CACHE, F16_CACHE_TOLERANCE, F32_TOLERANCE, Q8_TOLERANCE, errors
from support.gguf_files import as_gguf
from support.tensor_shapes import expert_count
from support.tiny_models import MODELS

# Rounding may move logits by a tolerance, even towards the reference. From twice as far, none gets within it.
FAILS_EVERY_TEST = 2 * max(F32_TOLERANCE, F16_CACHE_TOLERANCE, Q8_CACHE_TOLERANCE, Q8_TOLERANCE)


def zeroed(pattern):
    return lambda model: model.without(pattern)


def with_keys(**keys):
    return lambda model: model.keys.update({f"*.{key}": value for key, value in keys.items()})


def filled(pattern, value, place=...):
    def edit(model):
        for name in model.names(pattern):
            model.tensors[name][place] = value

    return edit


DENSE = {"indexer": with_keys(**{"attention.indexer.top_k": 4096})}
SINKS = {"sinks": filled("attn_sinks", -1e4)}
HYPER = {
    "clamp": with_keys(swiglu_clamp_exp=1e9, swiglu_clamp_shexp=1e9),
    # No block reads it or writes to it.
    **{f"stream {index}": filled(r"hc_(attn|ffn)_base", -1e4, [index, 4 + index]) for index in range(4)},
    "mixing of streams": filled(r"hc_(attn|ffn)_base", 50, slice(8, None, 5)),
}
WIDTH = MODELS["qwen4exp"].config["hidden_size"]
OTHER_PARTS = {
    "deepseek4": DENSE
    | SINKS
    | HYPER
    | {
        "heavy compressor": zeroed(r"blk\.1\.attn_compressor_kv"),
        "sparse compressor": zeroed(r"blk\.2\.attn_compressor_kv"),
        "hash routing": filled("tid2eid", [0, 1, 2]),
    },
    "glm5-next": DENSE | HYPER,
    "gpt-oss": SINKS
    | {"window": with_keys(**{"attention.sliding_window": 4096}), "biases": zeroed(r"exps\.bias")},
    "kimi-k3": {
        "bank": zeroed("res_score"),
        "situ": with_keys(**{"activation.situ_beta": 50.0, "activation.situ_linear_beta": 50.0}),
        "attention gate": zeroed("attn_gate"),
    },
    "qwen4exp": DENSE
    | {
        "n-grams": zeroed("ple_value"),
        "convolution of n-grams": zeroed("ple_conv1d"),
        **{
            f"stream {index}": filled(r"hc_(attn|ffn)_norm", 0, slice(index * WIDTH, (index + 1) * WIDTH))
            for index in range(4)
        },
    },
}


def parts_of(name):
    """Each with an edit that removes it. Blocks go by the matrices that add to the residual."""
    config = MODELS[name].config
    matrices = ["attn_output(_b)?", "ffn_down_exps" if expert_count(config) else "ffn_down"]
    if "linear_num_value_heads" in config:
        matrices.append("ssm_out")
    parts = {matrix: zeroed(rf"\.{matrix}\.") for matrix in matrices}
    if "linear_num_heads" in config:
        parts |= {"delta attention": zeroed("ssm_norm"), "latent attention": zeroed("attn_v_b")}
    return parts | OTHER_PARTS.get(name, {})


@pytest.mark.parametrize(("name", "part"), [(name, part) for name in MODELS for part in parts_of(name)])
def test_a_model_without_a_part_fails_every_comparison(tmp_path, name, part):
    model = as_gguf(name)
    parts_of(name)[part](model)
    path = model.write(tmp_path / "m.gguf")
    assert errors(name, path, *EXACT_CACHE, tokens=1).min() > FAILS_EVERY_TEST
