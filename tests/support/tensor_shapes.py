"""The names and shapes of the tensors in a transformers checkpoint."""

from support import checkpoints


def expert_count(config):
    return config.get("n_routed_experts") or config.get("num_experts") or config.get("num_local_experts", 0)


def gated_shapes(prefix, hidden, width, names=("gate_proj", "up_proj", "down_proj")):
    shapes = [(hidden, width), (hidden, width), (width, hidden)]
    return {f"{prefix}.{name}.weight": shape for name, shape in zip(names, shapes, strict=True)}


def grouped_attention_shapes(config):
    kind, width, head = config["model_type"], config["hidden_size"], config["head_dim"]
    query_rows, kv_rows = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    shapes = {"self_attn.o_proj.weight": (width, query_rows)}
    for name, rows in (("q", query_rows), ("k", kv_rows), ("v", kv_rows)):
        shapes[f"self_attn.{name}_proj.weight"] = (rows, width)
        if config.get("attention_bias") or kind == "qwen2":
            shapes[f"self_attn.{name}_proj.bias"] = (rows,)
    if kind == "qwen3_next":
        shapes["self_attn.q_proj.weight"] = (2 * query_rows, width)
    if config.get("attention_bias") and kind == "llama":
        shapes["self_attn.o_proj.bias"] = (width,)
    if config.get("use_qk_norm") or kind.startswith(("qwen3", "gemma4")):
        shapes |= {"self_attn.q_norm.weight": (head,), "self_attn.k_norm.weight": (head,)}
    return shapes


def latent_attention_shapes(config):
    width, heads, latent = config["hidden_size"], config["num_attention_heads"], config["kv_lora_rank"]
    plain, rotary, value = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    shapes = {
        "kv_a_proj_with_mqa": (latent + rotary, width),
        "kv_a_layernorm": (latent,),
        "kv_b_proj": (heads * (plain + value), latent),
        "o_proj": (width, heads * value),
    }
    query_rows = heads * (plain + rotary)
    if rank := config["q_lora_rank"]:
        shapes |= {"q_a_proj": (rank, width), "q_a_layernorm": (rank,), "q_b_proj": (query_rows, rank)}
    else:
        shapes["q_proj"] = (query_rows, width)
    return {f"self_attn.{name}.weight": shape for name, shape in shapes.items()}


def indexer_shapes(config):
    width, heads, head = config["hidden_size"], config["index_n_heads"], config["index_head_dim"]
    return {
        "self_attn.indexer.wq_b.weight": (heads * head, config["q_lora_rank"]),
        "self_attn.indexer.wk.weight": (head, width),
        "self_attn.indexer.k_norm.weight": (head,),
        "self_attn.indexer.k_norm.bias": (head,),
        "self_attn.indexer.weights_proj.weight": (heads, width),
    }


def delta_net_shapes(config):
    width, value_heads = config["hidden_size"], config["linear_num_value_heads"]
    key_rows = config["linear_num_key_heads"] * config["linear_key_head_dim"]
    value_rows = value_heads * config["linear_value_head_dim"]
    return {
        "linear_attn.in_proj_qkvz.weight": (2 * key_rows + 2 * value_rows, width),
        "linear_attn.in_proj_ba.weight": (2 * value_heads, width),
        "linear_attn.conv1d.weight": (2 * key_rows + value_rows, 1, config["linear_conv_kernel_dim"]),
        "linear_attn.A_log": (value_heads,),
        "linear_attn.dt_bias": (value_heads,),
        "linear_attn.norm.weight": (config["linear_value_head_dim"],),
        "linear_attn.out_proj.weight": (width, value_rows),
    }


def attention_shapes(config, layer):
    if "index_topk" in config and ("indexer_types" not in config or config["indexer_types"][layer] == "full"):
        return latent_attention_shapes(config) | indexer_shapes(config)
    if "kv_lora_rank" in config:
        return latent_attention_shapes(config)
    if "layer_types" in config:
        attends = config["layer_types"][layer] == "full_attention"
    else:
        attends = (layer + 1) % config.get("full_attention_interval", 1) == 0
    if not attends:
        return delta_net_shapes(config)
    return grouped_attention_shapes(config)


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
    if config.get("scoring_func") == "sigmoid" or kind == "glm4_moe":
        shapes["mlp.gate.e_score_correction_bias"] = (experts,)
    if "n_shared_experts" in config:
        shapes |= gated_shapes("mlp.shared_experts", hidden * config["n_shared_experts"], width)
    if kind == "qwen3_next":
        shapes |= gated_shapes("mlp.shared_expert", config["shared_expert_intermediate_size"], width)
        shapes["mlp.shared_expert_gate.weight"] = (1, width)
    return shapes


def gemma_attention_shapes(config, layer):
    if config["layer_types"][layer] == "sliding_attention":
        return grouped_attention_shapes(config)
    kv_heads = config.get("num_global_key_value_heads", config["num_key_value_heads"])
    shapes = grouped_attention_shapes(
        config | {"head_dim": config["global_head_dim"], "num_key_value_heads": kv_heads}
    )
    if config["attention_k_eq_v"]:
        del shapes["self_attn.v_proj.weight"]
    return shapes


def gemma_ffn_shapes(config):
    width, experts = config["hidden_size"], expert_count(config)
    shapes = gated_shapes("mlp", config["intermediate_size"], width) | {
        "pre_feedforward_layernorm.weight": (width,),
        "post_feedforward_layernorm.weight": (width,),
    }
    if not experts:
        return shapes
    return shapes | {
        "router.proj.weight": (experts, width),
        "router.scale": (width,),
        "router.per_expert_scale": (experts,),
        "experts.gate_up_proj": (experts, 2 * config["moe_intermediate_size"], width),
        "experts.down_proj": (experts, width, config["moe_intermediate_size"]),
        "pre_feedforward_layernorm_2.weight": (width,),
        "post_feedforward_layernorm_1.weight": (width,),
        "post_feedforward_layernorm_2.weight": (width,),
    }


def layer_shapes(config, layer):
    width = config["hidden_size"]
    norms = {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
    if config["model_type"] == "gemma4_text":
        return (
            norms | gemma_attention_shapes(config, layer) | gemma_ffn_shapes(config) | {"layer_scalar": (1,)}
        )
    return norms | attention_shapes(config, layer) | ffn_shapes(config, layer)


def checkpoint_shapes(config):
    if config["model_type"] in checkpoints.BY_MODEL_TYPE:
        return {name: tuple(shape) for name, (_, shape) in checkpoints.all_tensors(config).items()}
    width, vocabulary = config["hidden_size"], config["vocab_size"]
    shapes = {"model.embed_tokens.weight": (vocabulary, width), "model.norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (vocabulary, width)
    for layer in range(config["num_hidden_layers"]):
        shapes |= {
            f"model.layers.{layer}.{name}": shape for name, shape in layer_shapes(config, layer).items()
        }
    return shapes
