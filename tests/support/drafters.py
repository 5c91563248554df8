"""Tiny models with their drafters.

Random weights would never agree on a token. So these models have a few favourites, which a drafter then often
hits by chance.
"""

import numpy as np

from support import tiny_models
from support.gguf_files import GgufModel
from support.gguf_keys import model_keys
from support.gguf_tensors import model_tensors
from support.tensor_values import random_tensor
from support.vocabularies import tokenizer_keys

FAVOURITES = range(300, 308)
WITH_MTP = ["glm4moe", "glm-flash", "glm-dsa", "qwen3next", "qwen35moe", "glm5-next", "deepseek4", "qwen4exp"]
WITH_ASSISTANT = {"gemma4": 20, "gemma4-dense": 6}
ASSISTANT_WIDTH = 96

# What the reference covers: its drafts after this prompt, and some of the logits behind each guess.
PROMPT = tiny_models.MEDIUM_PROMPT
# Greedy, but for a ban on the latest tokens, so that the text takes its favourites in turn.
BANNED_TOKENS = 4
SAMPLING = ("--temp", 0, "--presence-penalty", 100, "--repeat-last-n", BANNED_TOKENS)
GENERATED_TOKENS = 24
DRAFT_TOKENS = 3
COLUMNS = slice(288, 320)


def favouring(head):
    """A power of two leaves it exact in every type."""
    is_favourite = np.isin(np.arange(len(head)), FAVOURITES)
    return head * np.where(is_favourite, 1, 1 / 32).astype(np.float32)[:, None]


def checkpoint(name, **changes):
    """A config and its tensors."""
    config = tiny_models.MODELS[name].config | {"tie_word_embeddings": False} | changes
    tensors = tiny_models.make_tensors(config)
    tensors["lm_head.weight"] = favouring(tensors["lm_head.weight"])
    if name in ("glm4moe", "glm-flash"):
        tensors["model.embed_tokens.weight"] *= 64
    return config, tensors


def target(name, **changes):
    model = tiny_models.MODELS[name]
    config, tensors = checkpoint(name, **changes)
    keys = model_keys(model.family, config) | tokenizer_keys(model.tokenizer)
    return GgufModel(model.family, keys, model_tensors(model.family, config, tensors))


def layer_count(name):
    return tiny_models.MODELS[name].config["num_hidden_layers"]


def mtp_tensors(name):
    """Those of the block that an ordinary layer lacks."""
    config = tiny_models.MODELS[name].config
    width = config["hidden_size"]
    shapes = {"eh_proj": (width, 2 * width)} | dict.fromkeys(["enorm", "hnorm", "shared_head_norm"], (width,))
    if name == "qwen4exp":
        streams = config["hc_count"] * width
        del shapes["shared_head_norm"]
        shapes |= {"hnorm": (streams,), "hc_head_norm": (streams,)}
        shapes |= {
            "hc_head_down": (config["hc_lowrank"], streams),
            "hc_head_up": (streams, config["hc_lowrank"]),
        }
    tensors = {part: random_tensor(f"{part}.weight", shape) for part, shape in shapes.items()}
    # The token's embedding then weighs as much in the block as in the model, and whole drafts come true.
    tensors["eh_proj"][:, :width] += 4 * np.eye(width, dtype=np.float32)
    return tensors


def block_as_layer(name):
    """The changes to a config that add the MTP block's layer."""
    changes = {"num_hidden_layers": layer_count(name) + 1}
    if name == "qwen3next":
        # The block attends, though the interval would give it DeltaNet.
        changes["layer_types"] = 3 * ["linear_attention"] + 2 * ["full_attention"]
    config = tiny_models.MODELS[name].config
    if "layer_types" in config:
        changes["layer_types"] = [
            *config["layer_types"],
            "sliding_attention" if name == "deepseek4" else "full_attention",
        ]
    if "mlp_layer_types" in config:
        changes["mlp_layer_types"] = [*config["mlp_layer_types"], config["mlp_layer_types"][-1]]
    return changes


def with_mtp(name):
    model = target(name, **block_as_layer(name))
    model.keys["*.nextn_predict_layers"] = 1
    if name == "glm5-next":
        model.remove(rf"blk\.{layer_count(name)}\.hc_")
    for part, tensor in mtp_tensors(name).items():
        model.tensors[f"blk.{layer_count(name)}.nextn.{part}.weight"] = tensor
    return model


def assistant_checkpoint(name):
    """Its heads are not as many as the model's."""
    config = tiny_models.MODELS[name].config | {
        "hidden_size": ASSISTANT_WIDTH,
        "num_attention_heads": WITH_ASSISTANT[name],
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
        "num_kv_shared_layers": 3,
        "vocab_size_per_layer_input": 0,
        "final_logit_softcapping": None,
        "enable_moe_block": False,
    }
    for key in ("num_experts", "top_k_experts", "moe_intermediate_size"):
        config.pop(key, None)
    tensors = {
        key: tensor
        for key, tensor in tiny_models.make_tensors(config).items()
        if not any(f"self_attn.{part}" in key for part in ("k_proj", "v_proj", "k_norm"))
    }
    tensors["model.embed_tokens.weight"] = favouring(tensors["model.embed_tokens.weight"])
    width = tiny_models.MODELS[name].config["hidden_size"]
    projections = {
        "pre_projection": (ASSISTANT_WIDTH, 2 * width),
        "post_projection": (width, ASSISTANT_WIDTH),
    }
    # States have been through a norm of weight 16, and would drown all else.
    return config, tensors, {part: random_tensor(part, shape) / 8 for part, shape in projections.items()}


SPELLINGS = {
    "gemma4-assistant": ("embedding_length_out", "nextn.pre_projection", "nextn.post_projection"),
    "gemma4_mtp": ("backbone_embedding_length", "mtp_pre_proj", "mtp_post_proj"),
    "gemma4_assistant": ("n_embd_backbone", "mtp.pre_projection", "mtp.post_projection"),
}


def assistant(name, family="gemma4-assistant"):
    config, tensors, projections = assistant_checkpoint(name)
    width_key, *names = SPELLINGS[family]
    keys = model_keys("gemma4", config) | {
        f"*.{width_key}": tiny_models.MODELS[name].config["hidden_size"],
        "*.nextn_predict_layers": config["num_hidden_layers"],
    }
    ends = {f"{part}.weight": tensor for part, tensor in zip(names, projections.values(), strict=True)}
    return GgufModel(family, keys, model_tensors("gemma4", config, tensors) | ends)


def write_pair(folder, kind, name, matrix_type="Q8_0"):
    """Returns the model's path, and the options for its drafter."""
    stem = f"{kind}-{name}-{matrix_type}"
    path = (with_mtp if kind == "mtp" else target)(name).write(folder / f"{stem}.gguf", matrix_type)
    if kind in ("mtp", "ngram"):
        return path, ("--spec-type", kind)
    # The same family with another FFN, so that it has a window or a state if the model has.
    draft = (
        assistant(name)
        if kind == "assistant"
        else target(name, intermediate_size=128, moe_intermediate_size=32)
    )
    return path, ("--model-draft", draft.write(folder / f"{stem}-draft.gguf", matrix_type))
