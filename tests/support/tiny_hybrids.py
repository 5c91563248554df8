"""The configs of the tiny models that mix several kinds of layer, or have several residual streams."""

LINEAR, FULL = "linear_attention", "full_attention"

# With several key heads and several value heads for each, or the order of value heads would not show.
QWEN35 = {
    "num_hidden_layers": 3,
    "layer_types": [LINEAR, FULL, LINEAR],
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
    },
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}

QWEN35_MOE = QWEN35 | {
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 12,
    "num_experts": 13,
    "num_experts_per_tok": 5,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 96,
}

# With few index heads, many positions would tie at a score of 0.
FLASH_NEXT = QWEN35_MOE | {
    "num_hidden_layers": 4,
    "layer_types": [LINEAR, LINEAR, FULL, LINEAR],
    "output_gate_type": "sigmoid",
    "hc_count": 4,
    "hc_lowrank": 64,
    "indexer_n_heads": 14,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 120,
    "indexer_compress_ratio": 4,
    "ple_layer_ids": [2],
    "ple_embed_dim": 128,
    "ple_conv_kernel_size": 4,
    "ngram_size": 3,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 50,
    # It ends n-grams, so it is a token that the prompts have often.
    "eos_token_id": 13,
}

# Real activations reach the real limit of 10. These would not.
HYPER = {"hc_mult": 4, "hc_sinkhorn_iters": 20, "hc_eps": 1e-6, "swiglu_limit": 0.75}

DEEPSEEK4 = HYPER | {
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "heavily_compressed_attention", "compressed_sparse_attention"],
    "mlp_layer_types": ["hash_moe", "hash_moe", "moe"],
    # Like the real 128, the second spans pages of the cache.
    "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 72},
    "sliding_window": 13,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "q_lora_rank": 64,
    "o_groups": 4,
    "o_lora_rank": 40,
    "index_n_heads": 21,
    "index_head_dim": 32,
    "index_topk": 70,
    "rope_parameters": {
        "main": {"rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": 0.25},
        "compress": {
            "rope_type": "yarn",
            "rope_theta": 160000.0,
            "partial_rotary_factor": 0.25,
            "factor": 4.0,
            "original_max_position_embeddings": 1024,
            "attention_factor": 1.0,
        },
    },
    "partial_rotary_factor": 0.25,
    "intermediate_size": 64,
    "moe_intermediate_size": 64,
    "n_routed_experts": 11,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "routed_scaling_factor": 1.5,
}

KIMI_LINEAR = {
    "num_hidden_layers": 3,
    "layer_types": [LINEAR, FULL, LINEAR],
    "mlp_layer_types": ["dense", "sparse", "sparse"],
    "num_attention_heads": 5,
    "num_key_value_heads": 5,
    "linear_num_heads": 5,
    "linear_head_dim": 64,
    "linear_conv_kernel_dim": 4,
    "q_lora_rank": None,
    "kv_lora_rank": 96,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 64,
    # transformers gives Kimi's latent norm this epsilon whatever the config says.
    "rms_norm_eps": 1e-6,
    "num_local_experts": 11,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 64,
    "routed_scaling_factor": 2.4,
}

GLM5_NEXT = (
    KIMI_LINEAR
    | HYPER
    | {
        "q_lora_rank": 64,
        "qk_rope_head_dim": 0,
        "linear_lower_bound": -5.0,
        "norm_topk_prob": True,
        "index_n_heads": 21,
        "index_head_dim": 32,
        "index_topk": 200,
        "index_kpool": 4,
    }
)

KIMI_K3 = KIMI_LINEAR | {
    "num_hidden_layers": 4,
    "layer_types": [LINEAR, FULL, LINEAR, FULL],
    "mlp_layer_types": ["dense", "sparse", "sparse", "sparse"],
    "q_lora_rank": 64,
    "linear_lower_bound": -5.0,
    "n_shared_experts": 2,
    "expert_latent_size": 96,
    "attn_res_block_size": 2,
    # Smaller than the real 4 and 25, like the activations.
    "situ_beta": 0.5,
    "situ_linear_beta": 1.25,
}
