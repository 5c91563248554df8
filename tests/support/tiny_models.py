"""Tiny seeded models as transformers checkpoints: a config and named arrays.

Their sizes are awkward on purpose. Every matrix is exact in F32, F16, BF16 and Q8_0, so one set of expected
logits serves all four types.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from support import texts, tiny_hybrids
from support.tensor_shapes import checkpoint_shapes
from support.tensor_values import checkpoint_tensor

REFERENCE = Path(__file__).parent.parent / "reference" / "data"
VOCABULARY = 1031
MEDIUM_PROMPT = texts.LONG_PROMPT.partition("Day 4.")[0]

COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 160,
    "intermediate_size": 224,
    "num_hidden_layers": 2,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "head_dim": 24,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 50000.0},
    "tie_word_embeddings": False,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}

GLM = {
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "attention_bias": True,
    "use_qk_norm": True,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "partial_rotary_factor": 0.5},
    "n_routed_experts": 10,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 96,
    "routed_scaling_factor": 2.5,
    "norm_topk_prob": True,
    "n_group": 1,
    "topk_group": 1,
}

LATENT = {
    "first_k_dense_replace": 1,
    "num_hidden_layers": 3,
    "num_attention_heads": 5,
    "num_key_value_heads": 5,
    "q_lora_rank": 64,
    "kv_lora_rank": 96,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "head_dim": 16,
    "v_head_dim": 64,
    # transformers gives the latent norms this epsilon whatever the config says.
    "rms_norm_eps": 1e-6,
    "scoring_func": "sigmoid",
    "n_routed_experts": 11,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 64,
    "routed_scaling_factor": 1.8,
    "norm_topk_prob": True,
    "n_group": 1,
    "topk_group": 1,
}

# With few index heads, many positions would tie at a score of 0.
SPARSE = LATENT | {"index_n_heads": 21, "index_head_dim": 40, "index_topk": 149}

GEMMA = {
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
    "head_dim": 32,
    "sliding_window": 101,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 20000.0},
        "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
    },
    "tie_word_embeddings": True,
    "final_logit_softcapping": 30.0,
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
}

QWEN_NEXT = {
    "num_hidden_layers": 4,
    "full_attention_interval": 4,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 32,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5e6, "partial_rotary_factor": 0.25},
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 48,
    "num_experts": 13,
    "num_experts_per_tok": 5,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 96,
}


@dataclass(frozen=True)
class TinyModel:
    family: str
    config: dict
    tokenizer: str
    prompt: str = texts.SHORT_PROMPT


def tiny(family, model_type, tokenizer, prompt=texts.SHORT_PROMPT, **config):
    """`family` is GGUF's name and `model_type` transformers'. See reference/tiny_tokenizers.py too."""
    return TinyModel(family, {**COMMON, "model_type": model_type, **config}, tokenizer, prompt)


def scaled_rope(kind, **parameters):
    return {"rope_type": kind, "rope_theta": 10000.0, "factor": 4.0, **parameters}


MODELS = {
    "glm4moe": tiny("glm4moe", "glm4_moe", "glm4", **GLM),
    # Every one of 8 ranks owns rows of every matrix, even the router's.
    "glm4moe-wide": tiny(
        "glm4moe",
        "glm4_moe",
        "glm4",
        **GLM
        | {"num_attention_heads": 24, "num_key_value_heads": 8, "head_dim": 16, "use_qk_norm": False}
        | {"n_routed_experts": 130, "num_experts_per_tok": 8, "moe_intermediate_size": 128},
    ),
    "llama": tiny("llama", "llama", "sentencepiece", hidden_size=192, attention_bias=True, mlp_bias=True),
    "llama-long": tiny(
        "llama",
        "llama",
        "llama-bpe",
        texts.LONG_PROMPT,
        hidden_size=96,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        rope_parameters=scaled_rope(
            "llama3", original_max_position_embeddings=256, low_freq_factor=1.0, high_freq_factor=4.0
        ),
    ),
    "llama-biased": tiny("llama", "llama", "smollm", hidden_size=192, attention_bias=True),
    "mixtral": tiny(
        "llama",
        "mixtral",
        "sentencepiece",
        num_local_experts=5,
        num_experts_per_tok=2,
        rope_parameters=scaled_rope("linear"),
    ),
    "qwen2": tiny("qwen2", "qwen2", "qwen2", num_attention_heads=5, num_key_value_heads=1, head_dim=32),
    "qwen3": tiny("qwen3", "qwen3", "qwen2", tie_word_embeddings=True),
    "qwen3-yarn": tiny(
        "qwen3", "qwen3", "qwen2", rope_parameters=scaled_rope("yarn", original_max_position_embeddings=1024)
    ),
    "qwen3moe": tiny(
        "qwen3moe",
        "qwen3_moe",
        "qwen2",
        num_experts=9,
        num_experts_per_tok=4,
        moe_intermediate_size=64,
        norm_topk_prob=True,
    ),
    "granitemoe": tiny(
        "granitemoe",
        "granitemoe",
        "gpt-2",
        num_attention_heads=10,
        num_key_value_heads=2,
        head_dim=16,
        num_local_experts=7,
        num_experts_per_tok=3,
        tie_word_embeddings=True,
        embedding_multiplier=12.0,
        attention_multiplier=0.125,
        residual_multiplier=0.4,
        logits_scaling=6.0,
    ),
    "glm-flash": tiny("deepseek2", "glm4_moe_lite", "glm4", texts.LONG_PROMPT, **LATENT),
    "deepseek-v3": tiny(
        "deepseek2",
        "deepseek_v3",
        "llama-bpe",
        MEDIUM_PROMPT,
        **LATENT
        | {"num_attention_heads": 11, "num_key_value_heads": 11, "qk_nope_head_dim": 64, "v_head_dim": 32}
        | {"n_routed_experts": 21, "n_group": 7, "topk_group": 3, "num_experts_per_tok": 5},
        rope_parameters=scaled_rope(
            "yarn", original_max_position_embeddings=1024, mscale=0.707, mscale_all_dim=0.707
        ),
    ),
    "deepseek-lite": tiny(
        "deepseek2",
        "deepseek_v2",
        "llama-bpe",
        **LATENT
        | {"num_attention_heads": 10, "num_key_value_heads": 10, "qk_nope_head_dim": 24, "v_head_dim": 48}
        | {"q_lora_rank": None, "n_shared_experts": 2, "scoring_func": "softmax", "norm_topk_prob": False},
    ),
    "glm-dsa": tiny("glm-dsa", "glm_moe_dsa", "glm4", texts.LONG_PROMPT, **SPARSE),
    "glm-dsa-shared": tiny(
        "glm-dsa",
        "glm_moe_dsa",
        "glm4",
        MEDIUM_PROMPT,
        **SPARSE | {"num_hidden_layers": 4, "indexer_types": ["full", "shared", "full", "shared"]},
    ),
    "gemma4": tiny(
        "gemma4",
        "gemma4_text",
        "llama-bpe",
        texts.LONG_PROMPT,
        **GEMMA
        | {"num_attention_heads": 10, "num_key_value_heads": 5}
        | {"global_head_dim": 48, "num_global_key_value_heads": 2, "attention_k_eq_v": True}
        | {"enable_moe_block": True, "num_experts": 11, "top_k_experts": 3, "moe_intermediate_size": 96},
    ),
    "gemma4-dense": tiny(
        "gemma4",
        "gemma4_text",
        "llama-bpe",
        MEDIUM_PROMPT,
        **GEMMA
        | {
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
            "global_head_dim": 64,
            "attention_k_eq_v": False,
        }
        | {"layer_types": ["full_attention", "sliding_attention", "full_attention"], "sliding_window": 37}
        | {"final_logit_softcapping": 21.0},
    ),
    "qwen3next": tiny("qwen3next", "qwen3_next", "qwen2", texts.LONG_PROMPT, **QWEN_NEXT),
    "qwen3next-yarn": tiny(
        "qwen3next",
        "qwen3_next",
        "qwen2",
        MEDIUM_PROMPT,
        **QWEN_NEXT
        | {"num_hidden_layers": 3, "full_attention_interval": 2, "num_experts_per_tok": 2}
        | {"linear_num_key_heads": 9, "linear_num_value_heads": 9}
        | {"linear_key_head_dim": 32, "linear_value_head_dim": 32}
        | {
            "rope_parameters": scaled_rope(
                "yarn", original_max_position_embeddings=1024, partial_rotary_factor=0.5
            )
        },
    ),
    "qwen35moe": tiny("qwen35moe", "qwen3_5_moe_text", "qwen35", MEDIUM_PROMPT, **tiny_hybrids.QWEN35_MOE),
    "qwen35": tiny("qwen35", "qwen3_5_text", "qwen35", **tiny_hybrids.QWEN35, tie_word_embeddings=True),
    "qwen4exp": tiny("qwen4exp", "qwen4_exp_text", "qwen35", MEDIUM_PROMPT, **tiny_hybrids.FLASH_NEXT),
    "deepseek4": tiny("deepseek4", "deepseek_v4", "deepseek-v3", MEDIUM_PROMPT, **tiny_hybrids.DEEPSEEK4),
    "glm5-next": tiny("glm5-next", "glm5_next_text", "glm4", MEDIUM_PROMPT, **tiny_hybrids.GLM5_NEXT),
    "kimi-linear": tiny("kimi-linear", "kimi_linear", "kimi-k2", **tiny_hybrids.KIMI_LINEAR),
    "kimi-k3": tiny("kimi-k3", "kimi_k3", "kimi-k2", MEDIUM_PROMPT, **tiny_hybrids.KIMI_K3),
    "minimax-m2": tiny(
        "minimax-m2",
        "minimax_m2",
        "minimax-m2",
        intermediate_size=96,
        num_local_experts=11,
        num_experts_per_tok=3,
        rope_parameters={"rope_type": "default", "rope_theta": 5e6, "partial_rotary_factor": 0.5},
    ),
    "gpt-oss": tiny(
        "gpt-oss",
        "gpt_oss",
        "gpt-4o",
        MEDIUM_PROMPT,
        num_hidden_layers=3,
        intermediate_size=96,
        num_local_experts=9,
        num_experts_per_tok=4,
        sliding_window=45,
        rope_parameters=scaled_rope("yarn", original_max_position_embeddings=1024, truncate=False),
    ),
}


def make_tensors(config):
    return {name: checkpoint_tensor(config, name, shape) for name, shape in checkpoint_shapes(config).items()}


def save_checkpoint(model, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(model.config))
    save_file(make_tensors(model.config), folder / "model.safetensors", metadata={"format": "pt"})


def read_reference(name):
    return json.loads((REFERENCE / f"{name}.json").read_text(encoding="utf-8"))


def expected_logits(name):
    """What transformers computed for each of a few greedy tokens after the model's prompt."""
    return np.load(REFERENCE / f"{name}.npy")


def relative_errors(logits, expected):
    assert logits.shape == expected.shape
    return np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)
