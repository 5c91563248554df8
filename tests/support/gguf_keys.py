"""The GGUF keys that llama.cpp's converter writes for a transformers config."""

import gguf

from support import checkpoints
from support.checkpoints.parts import rope_keys
from support.tensor_shapes import expert_count

CONFIG_NAMES = {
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
    "attention.q_lora_rank": "q_lora_rank",
    "attention.kv_lora_rank": "kv_lora_rank",
    "attention.indexer.head_count": "index_n_heads",
    "attention.indexer.key_length": "index_head_dim",
    "attention.indexer.top_k": "index_topk",
    "attention.sliding_window": "sliding_window",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "embedding_length_per_layer_input": "hidden_size_per_layer_input",
    "final_logit_softcapping": "final_logit_softcapping",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "full_attention_interval": "full_attention_interval",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
    "ssm.state_size": "linear_key_head_dim",
}

GATING = {
    "softmax": int(gguf.ExpertGatingFuncType.SOFTMAX),
    "sigmoid": int(gguf.ExpertGatingFuncType.SIGMOID),
}


def latent_keys(config):
    keys = rope_keys(config) | {
        "vocab_size": config["vocab_size"],
        "attention.head_count_kv": 1,
        "attention.key_length": config["kv_lora_rank"] + config["qk_rope_head_dim"],
        "attention.value_length": config["kv_lora_rank"],
        "attention.key_length_mla": config["qk_nope_head_dim"] + config["qk_rope_head_dim"],
        "attention.value_length_mla": config["v_head_dim"],
        "expert_gating_func": GATING[config["scoring_func"]],
        "expert_group_count": config["n_group"],
        "expert_group_used_count": config["topk_group"],
    }
    if "indexer_types" in config:
        keys["attention.indexer.types"] = [kind == "full" for kind in config["indexer_types"]]
    return keys


def gemma_keys(config):
    pattern = [kind == "sliding_attention" for kind in config["layer_types"]]
    keys = {"attention.sliding_window_pattern": pattern}
    for ending, kind, head in (
        ("", "full_attention", "global_head_dim"),
        ("_swa", "sliding_attention", "head_dim"),
    ):
        keys["rope.freq_base" + ending] = config["rope_parameters"][kind]["rope_theta"]
        for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
            keys[key + ending] = config[head]
    if "num_global_key_value_heads" in config:
        keys["attention.head_count_kv"] = [
            config["num_key_value_heads" if slides else "num_global_key_value_heads"] for slides in pattern
        ]
    if "top_k_experts" in config:
        keys["expert_used_count"] = config["top_k_experts"]
    return keys


def qwen_next_keys(config):
    return rope_keys(config) | {
        "ssm.inner_size": config["linear_num_value_heads"] * config["linear_value_head_dim"]
    }


FAMILY_KEYS = {
    "deepseek2": latent_keys,
    "glm-dsa": latent_keys,
    "gemma4": gemma_keys,
    "qwen3next": qwen_next_keys,
}


def model_keys(family, config):
    """In the result, * stands for the family's name."""
    keys = {key: config[name] for key, name in CONFIG_NAMES.items() if config.get(name) is not None}
    spelt_out = checkpoints.BY_MODEL_TYPE.get(config["model_type"])
    keys |= (spelt_out.keys if spelt_out else FAMILY_KEYS.get(family, rope_keys))(config)
    if expert_count(config):
        keys["expert_count"] = expert_count(config)
    return {f"*.{key}": value for key, value in keys.items()}
