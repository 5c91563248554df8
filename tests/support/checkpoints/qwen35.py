"""Qwen3.5, and Qwen3.8-Flash-Next, which adds streams, an indexer and n-grams to it."""

import numpy as np

from support.checkpoints import parts

# transformers keeps these as tensors, and GGUF as keys. The sizes are the primes that it would choose.
NGRAM_NUMBERS = {
    "layer_multipliers": [23703573157769, 20109073645365, 8052911324071],
    "ngram_heads_vocab_sizes": [53, 59, 61, 67],
    "ngram_heads_offsets": [0, 53, 112, 173],
}
NGRAM_ROWS = 256


def gated_streams(config, prefix, stored, writes=True):
    width, rank = config["hc_count"] * config["hidden_size"], config["hc_lowrank"]
    table = {
        "hc_norm": (f"{stored}_norm", width),
        "input_mix_weight_down": (f"{stored}_down", rank, width),
        "input_mix_weight_up": (f"{stored}_up", width, rank),
    }
    if writes:
        table["block_inject_weight"] = (f"{stored}_inject", config["hc_count"], width)
    return parts.weights(prefix, table)


def top_tensors(config):
    if "hc_count" in config:
        return gated_streams(config, "hyper_connection_mixer.", "output_hc", writes=False)
    return parts.final_norm(config)


def delta_net(config):
    width, heads = config["hidden_size"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    table = {
        "in_proj_qkv": ("attn_qkv", channels, width),
        "in_proj_z": ("attn_gate", values, width),
        "in_proj_b": ("ssm_beta", heads, width),
        "in_proj_a": ("ssm_alpha", heads, width),
        "conv1d": ("ssm_conv1d", channels, 1, config["linear_conv_kernel_dim"]),
        "norm": ("ssm_norm", config["linear_value_head_dim"]),
        "out_proj": ("ssm_out", width, values),
    }
    rates = {"linear_attn.A_log": ("ssm_a", (heads,)), "linear_attn.dt_bias": ("ssm_dt.bias", (heads,))}
    return parts.weights("linear_attn.", table) | rates


def attention(config):
    table = {f"{part}_norm": (f"attn_{part}_norm", config["head_dim"]) for part in "qk"}
    if size := config.get("indexer_head_dim"):
        table |= {f"indexer.{part}_layernorm": (f"indexer.{part}_norm", size) for part in "qk"}
        rows = (config["indexer_n_heads"] + 1) * size
        table["indexer.index_qk_proj"] = ("indexer.qk_proj", rows, config["hidden_size"])
    return parts.grouped_attention(config, gated=True) | parts.weights("self_attn.", table)


def ffn(config):
    width = config["hidden_size"]
    if "num_experts" not in config:
        return parts.gated_ffn("mlp.", "", config["intermediate_size"], width)
    return (
        parts.experts(config["num_experts"], config["moe_intermediate_size"], width)
        | parts.gated_ffn("mlp.shared_expert.", "_shexp", config["shared_expert_intermediate_size"], width)
        | parts.weights("mlp.", {"shared_expert_gate": ("ffn_gate_inp_shexp", 1, width)})
    )


def ngram_row_size(config):
    return config["ple_embed_dim"] // len(NGRAM_NUMBERS["ngram_heads_offsets"])


def ngrams(config):
    width, depth = config["hidden_size"], config["ple_embed_dim"]
    channels = config["hc_count"] * width
    table = {
        "ple_embedding.ngram_embedding": ("per_layer_token_embd", NGRAM_ROWS, ngram_row_size(config)),
        "key_proj": ("ple_key", channels, depth),
        "value_proj": ("ple_value", width, depth),
        "conv1d": ("ple_conv1d", channels, 1, config["ple_conv_kernel_size"]),
    } | {f"norm_{part}": (f"ple_norm_{part}", channels) for part in ("key", "query", "conv")}
    numbers = {f"ple.ple_embedding.{name}": (None, (len(values),)) for name, values in NGRAM_NUMBERS.items()}
    return parts.weights("ple.", table) | numbers


def layer_tensors(config, layer):
    tensors = (delta_net if config["layer_types"][layer] == "linear_attention" else attention)(config) | ffn(
        config
    )
    if "hc_count" not in config:
        return tensors | parts.layer_norms(config, "post_attention_norm")
    return (
        tensors
        | gated_streams(config, "attn_hyper_connection.", "hc_attn")
        | gated_streams(config, "mlp_hyper_connection.", "hc_ffn")
        | (ngrams(config) if layer + 1 in config["ple_layer_ids"] else {})
    )


def flash_next_keys(config):
    ratio = config["indexer_compress_ratio"]
    return {
        "hyper_connection.count": config["hc_count"],
        "hyper_connection.low_rank": config["hc_lowrank"],
        "attention.indexer.head_count": config["indexer_n_heads"],
        "attention.indexer.key_length": config["indexer_head_dim"],
        "attention.indexer.top_k": config["indexer_budget"],
        "attention.compress_ratios": [
            0 if kind == "linear_attention" else ratio for kind in config["layer_types"]
        ],
        "ple.layers": [layer - 1 for layer in config["ple_layer_ids"]],
        "ple.ngram_size": config["ngram_size"],
        "ple.heads_per_ngram": config["heads_per_ngram"],
        "ple.conv_kernel": config["ple_conv_kernel_size"],
        "ple.eos_token_id": config["eos_token_id"],
        "ple.layer_multipliers": NGRAM_NUMBERS["layer_multipliers"],
        "ple.head_vocab_sizes": NGRAM_NUMBERS["ngram_heads_vocab_sizes"],
        "ple.head_offsets": NGRAM_NUMBERS["ngram_heads_offsets"],
        "embedding_length_per_layer_input": ngram_row_size(config),
    }


def keys(config):
    own = {
        "ssm.inner_size": config["linear_num_value_heads"] * config["linear_value_head_dim"],
        "full_attention_interval": config["layer_types"].index("full_attention") + 1,
        "rope.dimension_sections": [*config["rope_parameters"]["mrope_section"], 0],
    }
    return parts.rope_keys(config) | own | (flash_next_keys(config) if "hc_count" in config else {})


def tiled(config, values):
    """Along the first axis, puts the first value head of every key head first, then the second of each."""
    key_heads = config["linear_num_key_heads"]
    by_head = values.reshape(key_heads, config["linear_num_value_heads"] // key_heads, -1, *values.shape[1:])
    return by_head.swapaxes(0, 1).reshape(values.shape)


def convert(config, name, tensor):
    kind = name.removesuffix(".weight").split(".", 2)[-1]
    if "conv1d" in kind:
        tensor = tensor.squeeze(1)
    if kind in ("attn_qkv", "ssm_conv1d"):
        first = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"]
        tensor = np.concatenate([tensor[:first], tiled(config, tensor[first:])])
    elif kind in ("attn_gate", "ssm_beta", "ssm_alpha", "ssm_dt.bias"):
        tensor = tiled(config, tensor)
    elif kind == "ssm_a":
        tensor = -np.exp(tiled(config, tensor))
    elif kind == "ssm_out":
        tensor = tiled(config, tensor.T).T
    elif kind == "indexer.qk_proj":
        queries, keys = np.split(tensor, [-config["indexer_head_dim"]])
        return {name.replace("qk_", "q_"): queries, name.replace("qk_", "k_"): keys}
    elif "norm" in kind and kind != "ssm_norm":
        tensor = tensor + 1
    return parts.with_experts_apart(name, tensor)
