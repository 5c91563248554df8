"""gpt-oss, whose checkpoints have the experts transposed, with gate and up rows in turn."""

from support.checkpoints import parts

top_tensors = parts.final_norm


def layer_tensors(config, _layer):
    width, hidden, count = config["hidden_size"], config["intermediate_size"], config["num_local_experts"]
    matrices = parts.grouped_attention(config) | parts.weights(
        "mlp.", {"router": ("ffn_gate_inp", count, width)}
    )
    biases = {
        name.replace("weight", "bias"): (stored.replace("weight", "bias"), shape[:1])
        for name, (stored, shape) in matrices.items()
    }
    return (
        parts.layer_norms(config, "post_attention_norm")
        | matrices
        | biases
        | {
            "self_attn.sinks": ("attn_sinks.weight", (config["num_attention_heads"],)),
            "mlp.experts.gate_up_proj": ("ffn_gate_up_exps.weight", (count, width, 2 * hidden)),
            "mlp.experts.gate_up_proj_bias": ("ffn_gate_up_exps.bias", (count, 2 * hidden)),
            "mlp.experts.down_proj": ("ffn_down_exps.weight", (count, hidden, width)),
            "mlp.experts.down_proj_bias": ("ffn_down_exps.bias", (count, width)),
        }
    )


def keys(config):
    return parts.rope_keys(config) | {"expert_feed_forward_length": config["intermediate_size"]}


def convert(_config, name, tensor):
    if name.endswith("_exps.weight"):
        tensor = tensor.swapaxes(1, 2)
    if "gate_up" in name:
        return {
            name.replace("gate_up", "gate"): tensor[:, ::2],
            name.replace("gate_up", "up"): tensor[:, 1::2],
        }
    return {name: tensor}
