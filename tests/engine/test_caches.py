"""The types of the cache, and the memory that it takes."""

import re

import pytest

from engine.test_families import errors
from support import numoe
from support.gguf_files import as_gguf
from support.tiny_models import MODELS

# Rounding keys and values to 8 bits costs about 0.6% each, in up to four layers.
Q8_CACHE_TOLERANCE = 2e-2
UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def cache_bytes(model, *options):
    log = numoe.succeed("bench", "-m", model, "-r", 1, "-n", 0, *options).stderr
    size, unit = re.search(r"up to (\S+) (\S+) of cache", log).groups()
    return float(size) * UNITS[unit]


@pytest.mark.parametrize(
    ("keys", "values"), [("q8_0", "q8_0"), ("Q8_0", "f16"), ("f32", "q8_0"), ("bf16", "bf16")]
)
@pytest.mark.parametrize("name", ["glm4moe", "deepseek-v3", "glm-dsa", "gemma4", "qwen3next", "deepseek4"])
def test_narrow_caches_match_transformers(model_file, name, keys, values):
    assert errors(name, model_file(name), "-ctk", keys, "-ctv", values, tokens=1).max() < Q8_CACHE_TOLERANCE


@pytest.mark.parametrize("name", ["glm-dsa", "gemma4"])
def test_a_q8_0_cache_gives_the_same_bits_when_split(model_file, name):
    run = (model_file(name), MODELS[name].prompt, "-ctk", "q8_0", "-ctv", "q8_0")
    numoe.assert_same_bits(numoe.logits(*run, "--ranks", 3, "-ub", 33), numoe.logits(*run))


def test_a_value_type_that_a_latent_cannot_have_is_reported(model_file):
    command = ("run", "-m", model_file("glm-flash"), "-p", "a", "-n", 1, "-ctv", "q8_0")
    assert "-ctv does nothing" in numoe.succeed(*command).stderr
    assert "-ctv" not in numoe.succeed(*command, "-ctk", "q8_0").stderr


def test_only_latents_are_cached(model_file):
    config = MODELS["glm-flash"].config
    blocks = -(-(config["kv_lora_rank"] + config["qk_rope_head_dim"]) // 32)
    for cache_type, block_bytes in [("f16", 64), ("q8_0", 34)]:
        expected = 1024 * config["num_hidden_layers"] * blocks * block_bytes
        assert cache_bytes(model_file("glm-flash"), "-p", 1024, "-ctk", cache_type) == pytest.approx(
            expected, rel=1e-3
        )


def test_sliding_layers_keep_only_their_window(tmp_path):
    model = as_gguf(
        "gemma4", layer_types=["sliding_attention"] * MODELS["gemma4"].config["num_hidden_layers"]
    )
    path = model.write(tmp_path / "m.gguf")
    assert cache_bytes(path, "-p", 4000) == cache_bytes(path, "-p", 1000)
