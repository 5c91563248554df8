"""The tiny models as other converters, or other options of llama.cpp's, write them."""

import gguf
import numpy as np

from support.gguf_files import as_gguf
from support.tensor_values import random_tensor
from support.tiny_models import MODELS, make_tensors


def copy_from_checkpoint(model, name, checkpoint_name, gguf_name):
    for old_name, tensor in make_tensors(MODELS[name].config).items():
        if checkpoint_name in old_name:
            model.tensors[f"blk.{old_name.split('.')[2]}.{gguf_name}.weight"] = tensor


def ik_latent_form(name):
    model = as_gguf(name)
    model.keys["*.attention.head_count_kv"] = model.keys["*.attention.head_count"]
    for key in ("*.attention.key_length", "*.attention.value_length"):
        model.keys[key] = model.keys.pop(key + "_mla")
    for half in model.names("attn_[kv]_b"):
        model.tensors[half] = np.concatenate(model.tensors[half])
    copy_from_checkpoint(model, name, "kv_b_proj", "attn_kv_b")
    return model


def old_latent_form(name):
    model = ik_latent_form(name)
    model.remove("attn_[kv]_b")
    return model


def whole_draft_block(name):
    config = MODELS[name].config
    layers, width = config["num_hidden_layers"], config["hidden_size"]
    model = as_gguf(name, num_hidden_layers=layers + 1)
    model.keys["*.nextn_predict_layers"] = 1
    shapes = {"eh_proj": (width, 2 * width)}
    shapes |= dict.fromkeys(["enorm", "hnorm", "shared_head_norm"], (width,))
    shapes |= dict.fromkeys(["embed_tokens", "shared_head_head"], (config["vocab_size"], width))
    for part, shape in shapes.items():
        model.tensors[f"blk.{layers}.nextn.{part}.weight"] = random_tensor(part, shape)
    return model


def headless_draft_block(name):
    model = whole_draft_block(name)
    model.remove("embed_tokens|shared_head_head")
    return model


def absent_draft_block(name):
    model = as_gguf(name)
    model.keys["*.block_count"] += 1
    model.keys["*.nextn_predict_layers"] = 1
    return model


def fused_experts(name):
    model = as_gguf(name)
    model.fuse(["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps", axis=1)
    return model


def unfused_experts(name):
    model = as_gguf(name)
    for fused in model.names("ffn_gate_up_exps"):
        for part, tensor in zip(["gate", "up"], np.split(model.tensors.pop(fused), 2, axis=1), strict=True):
            model.tensors[fused.replace("gate_up", part)] = np.ascontiguousarray(tensor)
    return model


def fused_attention(name):
    model = as_gguf(name)
    model.fuse(["attn_q", "attn_k", "attn_v"], "attn_qkv", axis=0)
    return model


def legacy_delta_net(name):
    model = as_gguf(name)
    model.remove("attn_qkv|attn_gate")
    copy_from_checkpoint(model, name, "in_proj_qkvz", "ssm_in")
    return model


def shared_gate_as_vector(name):
    """llama-quantize drops the trailing 1 of a shape."""
    model = as_gguf(name)
    for gate in model.names("ffn_gate_inp_shexp"):
        model.tensors[gate] = model.tensors[gate].ravel()
    return model


def unused_indexers(name):
    model = as_gguf(name)
    model.tensors = as_gguf(name, indexer_types=["full"] * model.keys["*.block_count"]).tensors
    return model


def sizes_per_layer(name):
    model = as_gguf(name)
    for key in ("*.attention.head_count", "*.attention.head_count_kv", "*.feed_forward_length"):
        if not isinstance(model.keys[key], list):
            model.keys[key] = [model.keys[key]] * model.keys["*.block_count"]
    return model


def with_vocabulary(name, size, **config_changes):
    """Narrow and tied, which keeps a file with a real model's vocabulary small."""
    model = as_gguf(name, vocab_size=size, hidden_size=32, tie_word_embeddings=True, **config_changes)
    padding = range(len(model.keys["tokenizer.ggml.tokens"]), size)
    model.keys["tokenizer.ggml.tokens"] += [f"[UNUSED{token}]" for token in padding]
    model.keys["tokenizer.ggml.token_type"] += [int(gguf.TokenType.UNUSED)] * len(padding)
    return model
