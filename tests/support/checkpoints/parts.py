"""Tensors and conversions that several families have."""

import numpy as np


def weights(prefix, table):
    """For tensors whose names end in ".weight" on both sides."""
    return {f"{prefix}{name}.weight": (f"{stored}.weight", shape) for name, (stored, *shape) in table.items()}


def final_norm(config):
    return weights("", {"norm": ("output_norm", config["hidden_size"])})


def layer_norms(config, second="ffn_norm"):
    width = config["hidden_size"]
    return weights("", {"input_layernorm": ("attn_norm", width), "post_attention_layernorm": (second, width)})


def grouped_attention(config, gated=False):
    width, head = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    table = {
        "q_proj": ("attn_q", 2 * queries if gated else queries, width),
        "k_proj": ("attn_k", keys, width),
        "v_proj": ("attn_v", keys, width),
        "o_proj": ("attn_output", width, queries),
    }
    return weights("self_attn.", table)


def gated_ffn(prefix, suffix, hidden, width):
    shapes = {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
    return weights(
        prefix, {f"{part}_proj": (f"ffn_{part}{suffix}", *shape) for part, shape in shapes.items()}
    )


def experts(count, hidden, width, router_width=None):
    return {
        "mlp.gate.weight": ("ffn_gate_inp.weight", (count, router_width or width)),
        "mlp.experts.gate_up_proj": ("ffn_gate_up_exps.weight", (count, 2 * hidden, width)),
        "mlp.experts.down_proj": ("ffn_down_exps.weight", (count, width, hidden)),
    }


def selection_bias(count, name="mlp.gate.e_score_correction_bias"):
    return {name: ("exp_probs_b.bias", (count,))}


def split(name, whole, parts, tensor, axis):
    pieces = np.split(tensor, len(parts), axis=axis)
    return {name.replace(whole, part): piece for part, piece in zip(parts, pieces, strict=True)}


def with_experts_apart(name, tensor):
    return split(name, "gate_up", ["gate", "up"], tensor, 1) if "gate_up_exps" in name else {name: tensor}


def with_latent_heads_apart(config, name, tensor):
    if "attn_kv_b" not in name:
        return {name: tensor}
    heads = tensor.reshape(config["num_attention_heads"], -1, config["kv_lora_rank"])
    keys, values = np.split(heads, [config["qk_nope_head_dim"]], axis=1)
    return {name.replace("kv_b", "k_b"): keys.swapaxes(1, 2), name.replace("kv_b", "v_b"): values}


def hyper_connection(config, prefix, stored, writes=True):
    streams = config["hc_mult"]
    rows = streams * (2 + streams if writes else 1)
    shapes = {"fn": (rows, streams * config["hidden_size"]), "base": (rows,), "scale": (3 if writes else 1,)}
    return {prefix + part: (f"{stored}_{part}.weight", shape) for part, shape in shapes.items()}


def hyper_connections(config):
    return hyper_connection(config, "attn_hc.", "hc_attn") | hyper_connection(config, "ffn_hc.", "hc_ffn")


def hyper_keys(config):
    clamps = [config["swiglu_limit"]] * config["num_hidden_layers"]
    return {
        "hyper_connection.count": config["hc_mult"],
        "hyper_connection.sinkhorn_iterations": config["hc_sinkhorn_iters"],
        "hyper_connection.epsilon": config["hc_eps"],
        "swiglu_clamp_exp": clamps,
        "swiglu_clamp_shexp": clamps,
    }


def rope_keys(config, rope=None):
    rope = rope or config["rope_parameters"]
    keys = {
        "rope.freq_base": rope["rope_theta"],
        "rope.dimension_count": int(config["head_dim"] * rope.get("partial_rotary_factor", 1)),
    }
    if rope["rope_type"] in ("linear", "yarn"):
        keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] == "yarn":
        keys["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    if "mscale_all_dim" in rope:
        keys["rope.scaling.yarn_log_multiplier"] = 0.1 * rope["mscale_all_dim"]
    return keys
