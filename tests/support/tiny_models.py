"""Tiny seeded models as transformers checkpoints: a config and named arrays.

Their sizes are awkward on purpose. Every matrix is exact in F32, F16, BF16 and Q8_0, so one set of expected
logits serves all four types.
"""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from support import texts

REFERENCE = Path(__file__).parent.parent / "reference" / "data"
VOCABULARY = 1031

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


@dataclass(frozen=True)
class TinyModel:
    family: str
    config: dict
    tokenizer: str
    prompt: str = texts.SHORT_PROMPT


def tiny(family, model_type, tokenizer, prompt=texts.SHORT_PROMPT, **config):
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
}


def expert_count(config):
    return config.get("n_routed_experts") or config.get("num_experts") or config.get("num_local_experts", 0)


def gated_shapes(prefix, hidden, width, names=("gate_proj", "up_proj", "down_proj")):
    shapes = [(hidden, width), (hidden, width), (width, hidden)]
    return {f"{prefix}.{name}.weight": shape for name, shape in zip(names, shapes, strict=True)}


def attention_shapes(config):
    kind, width, head = config["model_type"], config["hidden_size"], config["head_dim"]
    query_rows, kv_rows = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    shapes = {"self_attn.o_proj.weight": (width, query_rows)}
    for name, rows in (("q", query_rows), ("k", kv_rows), ("v", kv_rows)):
        shapes[f"self_attn.{name}_proj.weight"] = (rows, width)
        if config.get("attention_bias") or kind == "qwen2":
            shapes[f"self_attn.{name}_proj.bias"] = (rows,)
    if config.get("attention_bias") and kind == "llama":
        shapes["self_attn.o_proj.bias"] = (width,)
    if config.get("use_qk_norm") or kind.startswith("qwen3"):
        shapes |= {"self_attn.q_norm.weight": (head,), "self_attn.k_norm.weight": (head,)}
    return shapes


def ffn_shapes(config, layer):
    kind, width, experts = config["model_type"], config["hidden_size"], expert_count(config)
    if not experts or layer < config.get("first_k_dense_replace", 0):
        shapes = gated_shapes("mlp", config["intermediate_size"], width)
        biases = {name.replace("weight", "bias"): shape[:1] for name, shape in shapes.items()}
        return shapes | biases if config.get("mlp_bias") else shapes
    hidden = config.get("moe_intermediate_size", config["intermediate_size"])
    if kind == "granitemoe":
        return {
            "block_sparse_moe.router.layer.weight": (experts, width),
            "block_sparse_moe.input_linear.weight": (experts, 2 * hidden, width),
            "block_sparse_moe.output_linear.weight": (experts, width, hidden),
        }
    block, names = ("block_sparse_moe", [("w1", "w3", "w2")]) if kind == "mixtral" else ("mlp", [])
    shapes = {f"{block}.gate.weight": (experts, width)}
    for expert in range(experts):
        shapes |= gated_shapes(f"{block}.experts.{expert}", hidden, width, *names)
    if kind == "glm4_moe":
        shapes["mlp.gate.e_score_correction_bias"] = (experts,)
        shapes |= gated_shapes("mlp.shared_experts", hidden, width)
    return shapes


def random_tensor(name, shape):
    # RandomState's stream, unlike Generator's, is the same in every version of NumPy.
    random = np.random.RandomState(zlib.crc32(name.encode()))
    if len(shape) == 1:
        return (random.uniform(-0.25, 0.25, shape) + ("norm" in name)).astype(np.float32)
    codes = random.randint(-127, 128, shape).reshape(-1, 32)
    codes[np.arange(len(codes)), random.randint(0, 32, len(codes))] = random.choice([-127, 127], len(codes))
    scales = 2.0 ** random.randint(-11, -9, (len(codes), 1))
    return (codes * scales).reshape(shape).astype(np.float32)


def make_tensors(config):
    width = config["hidden_size"]
    shapes = {"model.embed_tokens.weight": (VOCABULARY, width), "model.norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (VOCABULARY, width)
    norms = {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
    for layer in range(config["num_hidden_layers"]):
        for name, shape in (norms | attention_shapes(config) | ffn_shapes(config, layer)).items():
            shapes[f"model.layers.{layer}.{name}"] = shape
    return {name: random_tensor(name, shape) for name, shape in shapes.items()}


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
