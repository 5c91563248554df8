"""Kimi K3 in NumPy, since no public reference runs it. It follows llama.cpp's account of the maths.

It works on a checkpoint, in f64, with no cache, and with its latent attention expanded. Without K3's
additions it is Kimi-Linear, which make_reference.py compares with transformers.
"""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


class Module:
    """The tensors under one prefix."""

    def __init__(self, config, tensors, prefix=""):
        self.config, self.tensors, self.prefix = config, tensors, prefix

    def part(self, name):
        return Module(self.config, self.tensors, f"{self.prefix}{name}.")

    def has(self, name):
        return f"{self.prefix}{name}.weight" in self.tensors

    def __getitem__(self, name):
        return self.tensors[self.prefix + name].astype(np.float64)

    def linear(self, name, x):
        return x @ self[f"{name}.weight"].T

    def rms(self, x):
        return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + self.config["rms_norm_eps"])

    def norm(self, name, x):
        return self.rms(x) * self[f"{name}.weight"]


def delta_attention(own, x):
    heads, size = own.config["linear_num_heads"], own.config["linear_head_dim"]
    projected = np.concatenate([own.linear(f"{part}_proj", x) for part in "qkv"], axis=1)
    taps = own["conv1d.weight"][:, 0].T
    padded = np.pad(projected, ((len(taps) - 1, 0), (0, 0)))
    convolved = sum(tap * padded[start : start + len(x)] for start, tap in enumerate(taps))
    q, k, v = (convolved * sigmoid(convolved)).reshape(len(x), 3, heads, size).swapaxes(0, 1)
    q, k = (part / np.sqrt((part * part).sum(axis=-1, keepdims=True) + 1e-6) for part in (q, k))

    forget = own.part("forget_gate")
    f = (forget.linear("f_b_proj", forget.linear("f_a_proj", x)) + forget["dt_bias"]).reshape(q.shape)
    rate = np.exp(forget["A_log"]).reshape(heads, 1)
    bound = own.config.get("linear_lower_bound")
    decay = np.exp(bound * sigmoid(rate * f) if bound else -rate * np.logaddexp(0, f))
    strength = sigmoid(own.linear("b_proj", x))

    state, out = np.zeros((heads, size, size)), np.empty_like(v)
    for t in range(len(x)):
        state *= decay[t][:, :, None]
        error = v[t] - np.einsum("hkv,hk->hv", state, k[t])
        state += np.einsum("h,hk,hv->hkv", strength[t], k[t], error)
        out[t] = np.einsum("hkv,hk->hv", state, q[t]) / np.sqrt(size)
    gate = own.linear("g_proj", x) if own.has("g_proj") else own.linear("g_b_proj", own.linear("g_a_proj", x))
    return own.linear("o_proj", own.norm("o_norm", out).reshape(len(x), -1) * sigmoid(gate))


def latent_attention(own, x):
    heads, plain = own.config["num_attention_heads"], own.config["qk_nope_head_dim"]
    if own.has("q_proj"):
        q = own.linear("q_proj", x)
    else:
        q = own.linear("q_b_proj", own.norm("q_a_layernorm", own.linear("q_a_proj", x)))
    q = q.reshape(len(x), heads, -1)
    latent, shared_key = np.split(own.linear("kv_a_proj_with_mqa", x), [own.config["kv_lora_rank"]], axis=1)
    expanded = own.linear("kv_b_proj", own.norm("kv_a_layernorm", latent)).reshape(len(x), heads, -1)
    k = np.concatenate([expanded[..., :plain], shared_key[:, None].repeat(heads, axis=1)], axis=-1)
    scores = q.swapaxes(0, 1) @ k.transpose(1, 2, 0) / np.sqrt(q.shape[-1])
    weights = softmax(np.where(np.tri(len(x), dtype=bool), scores, -np.inf))
    out = (weights @ expanded[..., plain:].swapaxes(0, 1)).swapaxes(0, 1).reshape(len(x), -1)
    return own.linear("o_proj", out * sigmoid(own.linear("g_proj", x)) if own.has("g_proj") else out)


def glu(config, gate, up):
    if "situ_beta" not in config:
        return gate * sigmoid(gate) * up
    first, second = config["situ_beta"], config["situ_linear_beta"]
    return first * np.tanh(gate / first) * sigmoid(gate) * second * np.tanh(up / second)


def dense_ffn(own, x):
    return own.linear("down_proj", glu(own.config, own.linear("gate_proj", x), own.linear("up_proj", x)))


def experts(own, x):
    scores = sigmoid(own.linear("gate", x))
    order = np.argsort(-(scores + own["gate.e_score_correction_bias"]), axis=1)
    weights = np.where(order.argsort(axis=1) < own.config["num_experts_per_tok"], scores, 0)
    weights *= own.config["routed_scaling_factor"] / weights.sum(axis=1, keepdims=True)
    latent = own.linear("routed_down", x) if own.has("routed_down") else x
    total = sum(
        weight[:, None] * (glu(own.config, *np.split(latent @ gate_up.T, 2, axis=1)) @ down.T)
        for weight, gate_up, down in zip(
            weights.T, own["experts.gate_up_proj"], own["experts.down_proj"], strict=True
        )
    )
    if own.has("routed_up"):
        total = own.linear("routed_up", own.norm("routed_norm", total))
    return total + dense_ffn(own.part("shared_experts"), x)


def mix(own, name, bank, x):
    if not own.has(name):
        return x
    entries = np.stack([*bank, x], axis=1)
    return (softmax(own.rms(entries) @ own[f"{name}.weight"])[..., None] * entries).sum(axis=1)


def all_logits(config, tensors, tokens):
    top = Module(config, tensors)
    model = top.part("model")
    x, bank = model["embed_tokens.weight"][tokens], []
    for index, (kind, ffn_kind) in enumerate(
        zip(config["layer_types"], config["mlp_layer_types"], strict=True)
    ):
        layer = model.part(f"layers.{index}")
        mixed = mix(layer, "attn_res_score", bank, x)
        if "attn_res_block_size" in config and index % config["attn_res_block_size"] == 0:
            x, bank = 0, [*bank, x]
        attention = delta_attention if kind == "linear_attention" else latent_attention
        x = x + attention(layer.part("self_attn"), layer.norm("input_layernorm", mixed))
        mixed = mix(layer, "ffn_res_score", bank, x)
        ffn = dense_ffn if ffn_kind == "dense" else experts
        x = x + ffn(layer.part("mlp"), layer.norm("post_attention_layernorm", mixed))
    return top.linear("lm_head", model.norm("norm", mix(model, "output_res_score", bank, x))).astype(
        np.float32
    )
