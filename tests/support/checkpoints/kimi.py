"""The families with Kimi delta attention: Kimi-Linear, Kimi K3 and GLM-5.3-Flash.

transformers has no K3. Its tensors have Kimi-Linear's names here, and GGUF's for what that lacks.
"""

import numpy as np

from support.checkpoints import parts


def is_k3(config):
    return config["model_type"] == "kimi_k3"


def residual_queries(config, *kinds):
    names = [f"{kind}_res_score" for kind in kinds if is_k3(config)]
    return parts.weights("", {name: (name, config["hidden_size"]) for name in names})


def top_tensors(config):
    return parts.final_norm(config) | residual_queries(config, "output")


def delta_attention(config):
    width, heads, size = config["hidden_size"], config["linear_num_heads"], config["linear_head_dim"]
    table = {f"{part}_proj": (f"attn_{part}", heads * size, width) for part in "qkv"} | {
        "conv1d": ("ssm_conv1d_qkv", 3 * heads * size, 1, config["linear_conv_kernel_dim"]),
        "forget_gate.f_a_proj": ("ssm_f_a", size, width),
        "forget_gate.f_b_proj": ("ssm_f_b", heads * size, size),
        "b_proj": ("ssm_beta", heads, width),
        "o_norm": ("ssm_norm", size),
        "o_proj": ("attn_output", width, heads * size),
    }
    if is_k3(config):
        table["g_proj"] = ("ssm_g", heads * size, width)
    else:
        table |= {"g_a_proj": ("ssm_g_a", size, width), "g_b_proj": ("ssm_g_b", heads * size, size)}
    rates = (1, 1, heads, 1) if config["model_type"] == "kimi_linear" else (heads,)
    return parts.weights("self_attn.", table) | {
        "self_attn.forget_gate.A_log": ("ssm_a", rates),
        "self_attn.forget_gate.dt_bias": ("ssm_dt.bias", (heads * size,)),
    }


def indexer(config):
    width, heads, size = config["hidden_size"], config["index_n_heads"], config["index_head_dim"]
    table = {
        "wq_b": ("indexer.attn_q_b", heads * size, config["q_lora_rank"]),
        "wk": ("indexer.attn_k", size, width),
        "k_norm": ("indexer.k_norm", size),
        "weights_proj": ("indexer.proj", heads, width),
    }
    others = {
        "k_norm.bias": ("indexer.k_norm.bias", (size,)),
        "index_kpool_compress_gate": ("indexer_compressor_gate.weight", (size, width)),
        "index_kpool_compress_ape": ("indexer_compressor_ape.weight", (config["index_kpool"], size)),
    }
    return {f"self_attn.indexer.{name}": entry for name, entry in (parts.weights("", table) | others).items()}


def latent_attention(config):
    width, heads, latent = config["hidden_size"], config["num_attention_heads"], config["kv_lora_rank"]
    plain, extra, value = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    table = {
        "kv_a_proj_with_mqa": ("attn_kv_a_mqa", latent + extra, width),
        "kv_a_layernorm": ("attn_kv_a_norm", latent),
        "kv_b_proj": ("attn_kv_b", heads * (plain + value), latent),
        "o_proj": ("attn_output", width, heads * value),
    }
    if rank := config["q_lora_rank"]:
        table |= {
            "q_a_proj": ("attn_q_a", rank, width),
            "q_a_layernorm": ("attn_q_a_norm", rank),
            "q_b_proj": ("attn_q_b", heads * (plain + extra), rank),
        }
    else:
        table["q_proj"] = ("attn_q", heads * (plain + extra), width)
    if is_k3(config):
        table["g_proj"] = ("attn_gate", heads * value, width)
    return parts.weights("self_attn.", table) | (indexer(config) if "index_topk" in config else {})


def experts(config):
    width, hidden = config["hidden_size"], config["moe_intermediate_size"]
    count, latent = config["num_local_experts"], config.get("expert_latent_size", width)
    around = {"down": (latent, width), "norm": (latent,), "up": (width, latent)} if is_k3(config) else {}
    return (
        parts.experts(count, hidden, latent, width)
        | parts.selection_bias(count)
        | parts.gated_ffn("mlp.shared_experts.", "_shexp", hidden * config["n_shared_experts"], width)
        | parts.weights(
            "mlp.routed_", {part: (f"ffn_routed_{part}", *shape) for part, shape in around.items()}
        )
    )


def layer_tensors(config, layer):
    dense = parts.gated_ffn("mlp.", "", config["intermediate_size"], config["hidden_size"])
    return (
        parts.layer_norms(config)
        | (delta_attention if config["layer_types"][layer] == "linear_attention" else latent_attention)(
            config
        )
        | (dense if config["mlp_layer_types"][layer] == "dense" else experts(config))
        | (parts.hyper_connections(config) if "hc_mult" in config else {})
        | residual_queries(config, "attn", "ffn")
    )


OPTIONAL_KEYS = {
    "kda.gate_lower_bound": "linear_lower_bound",
    "attention.indexer.kpool": "index_kpool",
    "expert_latent_length": "expert_latent_size",
    "attn_res.block_size": "attn_res_block_size",
    "activation.situ_beta": "situ_beta",
    "activation.situ_linear_beta": "situ_linear_beta",
}


def keys(config):
    own = {
        "attention.head_count_kv": [int(kind != "linear_attention") for kind in config["layer_types"]],
        "attention.key_length": config["kv_lora_rank"] + config["qk_rope_head_dim"],
        "attention.value_length": config["kv_lora_rank"],
        "attention.key_length_mla": config["qk_nope_head_dim"] + config["qk_rope_head_dim"],
        "attention.value_length_mla": config["v_head_dim"],
        "rope.dimension_count": config["qk_rope_head_dim"],
        "kda.head_dim": config["linear_head_dim"],
        "leading_dense_block_count": config["mlp_layer_types"].count("dense"),
        "expert_gating_func": 2,
    } | {key: config[name] for key, name in OPTIONAL_KEYS.items() if name in config}
    return own | (parts.hyper_keys(config) if "hc_mult" in config else {})


def convert(config, name, tensor):
    if "ssm_conv1d" in name:
        return parts.split(name, "qkv", "qkv", tensor, 0)
    if name.endswith("ssm_a"):
        return {name: -np.exp(tensor)}
    if "attn_kv_b" in name:
        return parts.with_latent_heads_apart(config, name, tensor)
    return parts.with_experts_apart(name, tensor)
