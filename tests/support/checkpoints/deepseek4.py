"""DeepSeek-V4."""

from support.checkpoints import parts

SPARSE = "compressed_sparse_attention"


def top_tensors(config):
    return parts.final_norm(config) | parts.hyper_connection(config, "hc_head.hc_", "output_hc", writes=False)


def compressor(config, prefix, stored, size, kind):
    width, columns = config["hidden_size"], 2 * size if kind == SPARSE else size
    table = {
        "kv_proj": (f"{stored}_kv", columns, width),
        "gate_proj": (f"{stored}_gate", columns, width),
        "kv_norm": (f"{stored}_norm", size),
    }
    bias = (f"{stored}_ape.weight", (config["compress_rates"][kind], columns))
    return parts.weights(prefix, table) | {f"{prefix}position_bias": bias}


def attention(config, kind):
    width, heads, head = config["hidden_size"], config["num_attention_heads"], config["head_dim"]
    rank, groups = config["q_lora_rank"], config["o_groups"]
    table = {
        "q_a_proj": ("attn_q_a", rank, width),
        "q_a_norm": ("attn_q_a_norm", rank),
        "q_b_proj": ("attn_q_b", heads * head, rank),
        "kv_proj": ("attn_kv", head, width),
        "kv_norm": ("attn_kv_a_norm", head),
        "o_a_proj": ("attn_output_a", groups * config["o_lora_rank"], heads * head // groups),
        "o_b_proj": ("attn_output_b", width, groups * config["o_lora_rank"]),
    }
    tensors = parts.weights("self_attn.", table) | {"self_attn.sinks": ("attn_sinks.weight", (heads,))}
    if kind != "sliding_attention":
        tensors |= compressor(config, "self_attn.compressor.", "attn_compressor", head, kind)
    if kind == SPARSE:
        prefix, size = "self_attn.compressor.indexer.", config["index_head_dim"]
        table = {
            "q_b_proj": ("indexer.attn_q_b", config["index_n_heads"] * size, rank),
            "scorer.weights_proj": ("indexer.proj", config["index_n_heads"], width),
        }
        tensors |= parts.weights(prefix, table) | compressor(config, prefix, "indexer_compressor", size, kind)
    return tensors


def layer_tensors(config, layer):
    width, hidden, count = config["hidden_size"], config["moe_intermediate_size"], config["n_routed_experts"]
    choices = {
        "mlp.gate.tid2eid": ("ffn_gate_tid2eid.weight", (config["vocab_size"], config["num_experts_per_tok"]))
    }
    return (
        parts.layer_norms(config)
        | parts.hyper_connections(config)
        | attention(config, config["layer_types"][layer])
        | parts.experts(count, hidden, width)
        | parts.gated_ffn("mlp.shared_experts.", "_shexp", hidden, width)
        | (choices if config["mlp_layer_types"][layer] == "hash_moe" else parts.selection_bias(count))
    )


def keys(config):
    ropes = config["rope_parameters"]
    return (
        parts.rope_keys(config, ropes["compress"])
        | parts.hyper_keys(config)
        | {
            "rope.freq_base": ropes["main"]["rope_theta"],
            "attention.compress_rope_freq_base": ropes["compress"]["rope_theta"],
            "attention.compress_ratios": [
                config["compress_rates"].get(kind, 0) for kind in config["layer_types"]
            ],
            "attention.output_group_count": config["o_groups"],
            "attention.output_lora_rank": config["o_lora_rank"],
            "expert_gating_func": 4,
            "hash_layer_count": config["mlp_layer_types"].count("hash_moe"),
        }
    )


def convert(_config, name, tensor):
    return parts.with_experts_apart(name, tensor)
