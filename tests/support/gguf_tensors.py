"""The GGUF tensors that llama.cpp's converter makes from those of a transformers checkpoint."""

import re
from collections import defaultdict

import gguf
import numpy as np

from support import checkpoints
from support.checkpoints.parts import with_latent_heads_apart

ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}

# Endings that the `gguf` package knows only in another spelling.
RESPELLINGS = {
    "correction_bias$": "correction.bias",
    "dt_bias$": "dt_proj.bias",
    "router.scale$": "router.proj.scale",
    "router.per_expert_scale$": "experts.down_proj.scale",
    "(_proj|layer_scalar)$": r"\1.weight",
}


def llama3_divisors(config):
    rope, head = config["rope_parameters"], config["head_dim"]
    turns = rope["original_max_position_embeddings"] / (
        2 * np.pi * rope["rope_theta"] ** (np.arange(0, head, 2) / head)
    )
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return (1 / (kept + (1 - kept) / rope["factor"])).astype(np.float32)


def with_experts_stacked(tensors):
    stacks = defaultdict(list)
    for name, tensor in tensors.items():
        if "input_linear" in name:
            layer = name.removesuffix("block_sparse_moe.input_linear.weight")
            gate, up = np.split(tensor, 2, axis=1)
            stacks[layer + "mlp.experts.gate_proj.weight"] = list(gate)
            stacks[layer + "mlp.experts.up_proj.weight"] = list(up)
        else:
            stacks[re.sub(r"experts\.\d+\.", "experts.", name)].append(tensor)
    return {name: np.stack(stack) if len(stack) > 1 else stack[0] for name, stack in stacks.items()}


def for_llama(config, name, tensor):
    """Reorders the rows of Q and K, so that RoPE's pairs are adjacent, as llama.cpp's converter does."""
    if re.search(r"attn_[qk]\.", name):
        halves = tensor.reshape(-1, 2, config["head_dim"] // 2, *tensor.shape[1:])
        return {name: halves.swapaxes(1, 2).reshape(tensor.shape)}
    return {name: tensor}


def for_qwen_next(config, name, tensor):
    if "ssm_in" in name:
        width, key = config["hidden_size"], config["linear_key_head_dim"]
        groups = tensor.reshape(config["linear_num_key_heads"], -1, width)
        values = groups.shape[1] // 2 - key
        q, k, v, z = (
            part.reshape(-1, width) for part in np.split(groups, np.cumsum([key, key, values]), axis=1)
        )
        return {
            name.replace("ssm_in", "attn_qkv"): np.concatenate([q, k, v]),
            name.replace("ssm_in", "attn_gate"): z,
        }
    if name.endswith("ssm_a"):
        return {name: -np.exp(tensor)}
    if "ssm_conv1d" in name:
        return {name: tensor.squeeze(1)}
    return {name: tensor + 1 if "norm" in name and "ssm_norm" not in name else tensor}


CONVERSIONS = {
    "llama": for_llama,
    "granitemoe": for_llama,
    "deepseek2": with_latent_heads_apart,
    "glm-dsa": with_latent_heads_apart,
    "qwen3next": for_qwen_next,
}


def gemma_divisors(config):
    pairs = config["global_head_dim"] // 2
    turning = int(pairs * config["rope_parameters"]["full_attention"]["partial_rotary_factor"])
    return np.where(np.arange(pairs) < turning, 1, 1e30).astype(np.float32)


def model_tensors(family, config, checkpoint):
    if config["model_type"] in checkpoints.BY_MODEL_TYPE:
        return checkpoints.converted(config, checkpoint)
    names = gguf.get_tensor_name_map(ARCHITECTURES[family], config["num_hidden_layers"])
    tensors = {}
    for name, tensor in with_experts_stacked(checkpoint).items():
        for pattern, spelling in RESPELLINGS.items():
            name = re.sub(pattern, spelling, name)
        name = names.get_name(name, (".weight", ".bias", ".scale"))
        tensors |= CONVERSIONS[family](config, name, tensor) if family in CONVERSIONS else {name: tensor}
    if family == "gemma4":
        tensors["rope_freqs.weight"] = gemma_divisors(config)
    elif config["rope_parameters"]["rope_type"] == "llama3":
        tensors["rope_freqs.weight"] = llama3_divisors(config)
    return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
