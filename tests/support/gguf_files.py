"""Writes the tiny models as GGUF through the `gguf` package, whose writer and names owe nothing to ours."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import gguf
import numpy as np

from support import tiny_models
from support.vocabularies import tokenizer_keys

ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}


@dataclass
class GgufModel:
    """Keys and tensors that a test may change before it writes them."""

    family: str
    keys: dict
    tensors: dict = field(default_factory=dict)

    def write(self, path, matrix_type="F32", types=None, **writer_options):
        """Returns the path of the first file. `types` overrides the type of tensors that match a pattern."""
        writer = gguf.GGUFWriter(path, self.family, **writer_options)
        for key, value in self.keys.items():
            is_count = type(value) is int and 0 <= value < 2**32
            value_type = gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key.replace("*", self.family), value, value_type)
        for name, tensor in self.tensors.items():
            type_name = matrix_type if tensor.ndim > 1 and "ffn_gate_inp" not in name else "F32"
            type_name = next(
                (t for pattern, t in (types or {}).items() if re.search(pattern, name)), type_name
            )
            tensor_type = gguf.GGMLQuantizationType[type_name]
            writer.add_tensor(name, gguf.quants.quantize(tensor, tensor_type), raw_dtype=tensor_type)
        first = writer.format_shard_names(path)[0]
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return first

    def fuse(self, parts, whole, axis):
        for name in [name for name in self.tensors if f".{parts[0]}." in name]:
            pieces = [self.tensors.pop(name.replace(parts[0], part)) for part in parts]
            self.tensors[name.replace(parts[0], whole)] = np.concatenate(pieces, axis=axis)


def model_keys(config):
    rope = config["rope_parameters"]
    names = {
        "block_count": "num_hidden_layers",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
        "attention.key_length": "head_dim",
        "attention.value_length": "head_dim",
        "attention.layer_norm_rms_epsilon": "rms_norm_eps",
        "expert_used_count": "num_experts_per_tok",
        "expert_feed_forward_length": "moe_intermediate_size",
        "expert_shared_count": "n_shared_experts",
        "leading_dense_block_count": "first_k_dense_replace",
        "expert_weights_scale": "routed_scaling_factor",
        "expert_weights_norm": "norm_topk_prob",
        "embedding_scale": "embedding_multiplier",
        "attention.scale": "attention_multiplier",
        "residual_scale": "residual_multiplier",
        "logit_scale": "logits_scaling",
    }
    keys = {key: config[name] for key, name in names.items() if name in config}
    keys["rope.freq_base"] = rope["rope_theta"]
    keys["rope.dimension_count"] = int(config["head_dim"] * rope.get("partial_rotary_factor", 1))
    if tiny_models.expert_count(config):
        keys["expert_count"] = tiny_models.expert_count(config)
    if rope["rope_type"] in ("linear", "yarn"):
        keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] == "yarn":
        keys["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    return {f"*.{key}": value for key, value in keys.items()}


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


def as_gguf(name):
    model = tiny_models.MODELS[name]
    config = model.config
    result = GgufModel(model.family, model_keys(config) | tokenizer_keys(model.tokenizer))
    names = gguf.get_tensor_name_map(ARCHITECTURES[model.family], config["num_hidden_layers"])
    for old_name, tensor in with_experts_stacked(tiny_models.make_tensors(config)).items():
        new_name = names.get_name(
            old_name.replace("correction_bias", "correction.bias"), (".weight", ".bias")
        )
        if model.family in ("llama", "granitemoe") and re.search(r"attn_[qk]\.", new_name):
            tensor = (
                tensor.reshape(-1, 2, config["head_dim"] // 2, *tensor.shape[1:])
                .swapaxes(1, 2)
                .reshape(tensor.shape)
            )
        result.tensors[new_name] = tensor
    if config["rope_parameters"]["rope_type"] == "llama3":
        result.tensors["rope_freqs.weight"] = llama3_divisors(config)
    return result
