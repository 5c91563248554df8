"""Seeded weights. A tensor's name is its seed."""

import re
import zlib

import numpy as np

from support.checkpoints.qwen35 import NGRAM_NUMBERS
from support.tensor_shapes import expert_count

# DeltaNet normalises its output, which magnifies rounding unless the residual outweighs it.
QWEN_FACTORS = {r"embed_tokens": 16, r"conv1d": 8, r"out_proj": 1 / 2, r"o_proj": 8}
# Factors that keep a model in the range where its mistakes show. Those of matrices are powers of two, which
# leave them exact in every type.
FACTORS = {
    "deepseek_v3": {r"q_b_proj": 2},
    "glm4_moe_lite": {r"q_b_proj": 2},
    # Rounding tips some of the indexer's near ties, which attention must not magnify beyond the tolerances.
    # It makes a fifth of the logits here.
    "glm_moe_dsa": {r"embed_tokens": 16, r"o_proj": 1 / 2},
    # Granite's multipliers favour the embedding over the layers.
    "granitemoe": {r"o_proj|output_linear": 2},
    # Nothing else scales Gemma's attention scores down, its router's input up, or its logits up to the cap.
    "gemma4_text": {r"[qk]_norm": 0.4, r"router\.scale": 12, r"model\.norm": 16},
    "qwen3_next": QWEN_FACTORS,
    "qwen3_5_moe_text": QWEN_FACTORS,
    "qwen3_5_text": QWEN_FACTORS,
    "qwen4_exp_text": QWEN_FACTORS | {r"experts\.down_proj": 8},
    # Sinks count only if they are about as large as a softmax's sum, and streams if they differ.
    "deepseek_v4": {r"sinks": 16, r"hc\.base": 4},
    "glm5_next_text": {r"embed_tokens": 2, r"conv1d": 8, r"hc\.base": 4, r"down_proj": 2},
    # Its clamp is at 7, whatever the file says.
    "gpt_oss": {
        r"sinks": 24,
        r"gate_up_proj_bias": 32,
        r"gate_up_proj": 8,
        r"down_proj$": 1 / 32,
        r"down_proj_bias": 4,
    },
    "kimi_linear": {r"embed_tokens": 8, r"conv1d": 8},
    "kimi_k3": {r"embed_tokens": 8, r"conv1d": 8, r"\.g_proj": 16},
}


def random_tensor(name, shape):
    # RandomState's stream, unlike Generator's, is the same in every version of NumPy.
    random = np.random.RandomState(zlib.crc32(name.encode()))
    if name.endswith("A_log"):
        # From heads that keep their state for hundreds of tokens to heads that drop it at once.
        return random.permutation(np.linspace(-6, 1.5, np.prod(shape))).reshape(shape).astype(np.float32)
    if len(shape) == 1 or "conv1d" in name:
        is_factor = re.search(r"norm\w*\.weight|scale|scalar", name) is not None
        return (random.uniform(-0.25, 0.25, shape) + is_factor).astype(np.float32)
    if "kv_b_proj" in name:
        return exact_when_transposed(random, shape)
    codes = random.randint(-127, 128, shape).reshape(-1, 32)
    codes[np.arange(len(codes)), random.randint(0, 32, len(codes))] = random.choice([-127, 127], len(codes))
    scales = 2.0 ** random.randint(-11, -9, (len(codes), 1))
    return (codes * scales).reshape(shape).astype(np.float32)


def exact_when_transposed(random, shape):
    """Any 32 neighbours in a row or in a column hold the largest code, so Q8_0 always finds the one scale."""
    rows, columns = np.indices(shape)
    largest = random.choice([-127, 127], shape)
    codes = np.where((rows - columns) % 32 == 0, largest, random.randint(-127, 128, shape))
    return (codes * 2.0**-10).astype(np.float32)


def checkpoint_tensor(config, name, shape):
    ending = name.rpartition(".")[2]
    if ending in NGRAM_NUMBERS:
        return np.array(NGRAM_NUMBERS[ending])
    if ending == "tid2eid":
        merits = np.random.RandomState(zlib.crc32(name.encode())).rand(shape[0], expert_count(config))
        return np.ascontiguousarray(merits.argsort()[:, : shape[1]], np.int32)
    if config["model_type"] == "gpt_oss" and len(shape) == 3:
        # Its blocks run down the columns.
        tensor = np.ascontiguousarray(random_tensor(name, (shape[0], shape[2], shape[1])).swapaxes(1, 2))
    else:
        tensor = random_tensor(name, shape)
    return conditioned(config["model_type"], name, tensor)


def conditioned(model_type, name, tensor):
    if (
        model_type.startswith(("qwen3_next", "qwen3_5", "qwen4"))
        and "norm" in name
        and "linear_attn" not in name
    ):
        # These norms multiply by 1 + weight.
        return tensor - 1
    for pattern, factor in FACTORS.get(model_type, {}).items():
        if re.search(pattern, name):
            return tensor * factor
    return tensor
