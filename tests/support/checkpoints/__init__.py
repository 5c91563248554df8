"""Families whose checkpoints are spelt out here, since the `gguf` package does not know all of them.

Each module has `layer_tensors(config, layer)` and `top_tensors(config)`, which map transformers' name of a
tensor to GGUF's name and its shape; `keys(config)`; and `convert(config, name, tensor)`, which does what
llama.cpp's converter does beyond renaming.
"""

import numpy as np

from support.checkpoints import deepseek4, gpt_oss, kimi, minimax, qwen35

BY_MODEL_TYPE = {
    "deepseek_v4": deepseek4,
    "glm5_next_text": kimi,
    "gpt_oss": gpt_oss,
    "kimi_k3": kimi,
    "kimi_linear": kimi,
    "minimax_m2": minimax,
    "qwen3_5_moe_text": qwen35,
    "qwen3_5_text": qwen35,
    "qwen4_exp_text": qwen35,
}


def all_tensors(config):
    family = BY_MODEL_TYPE[config["model_type"]]
    ends = (config["vocab_size"], config["hidden_size"])
    tensors = {"model.embed_tokens.weight": ("token_embd.weight", ends)}
    if not config["tie_word_embeddings"]:
        tensors["lm_head.weight"] = ("output.weight", ends)
    tensors |= {f"model.{name}": entry for name, entry in family.top_tensors(config).items()}
    for layer in range(config["num_hidden_layers"]):
        for name, (stored, shape) in family.layer_tensors(config, layer).items():
            is_in_layer = stored and not stored.startswith("per_layer_")
            tensors[f"model.layers.{layer}.{name}"] = (
                f"blk.{layer}.{stored}" if is_in_layer else stored,
                shape,
            )
    return tensors


def converted(config, checkpoint):
    """Tensors without a name in GGUF become keys."""
    tensors = {}
    for name, (stored, _) in all_tensors(config).items():
        if stored:
            tensors |= BY_MODEL_TYPE[config["model_type"]].convert(config, stored, checkpoint[name])
    return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
