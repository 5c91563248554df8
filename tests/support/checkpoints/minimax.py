"""MiniMax-M2."""

from support.checkpoints import parts

top_tensors = parts.final_norm


def layer_tensors(config, _layer):
    head, count = config["head_dim"], config["num_local_experts"]
    norms = {
        "q_norm": ("attn_q_norm", config["num_attention_heads"] * head),
        "k_norm": ("attn_k_norm", config["num_key_value_heads"] * head),
    }
    return (
        parts.layer_norms(config)
        | parts.grouped_attention(config)
        | parts.weights("self_attn.", norms)
        | parts.experts(count, config["intermediate_size"], config["hidden_size"])
        | parts.selection_bias(count, "mlp.e_score_correction_bias")
    )


def keys(config):
    return parts.rope_keys(config) | {
        "expert_gating_func": 2,
        "expert_feed_forward_length": config["intermediate_size"],
    }


def convert(_config, name, tensor):
    return parts.with_experts_apart(name, tensor)
