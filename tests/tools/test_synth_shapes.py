"""The shapes of `numoe synth` against what is published of the real models."""

import re

import gguf
import numpy as np
import pytest

from support import numoe

# Of the published checkpoints, less any block for multi-token prediction. Gemma's includes rope_freqs.
PARAMETERS = {
    "glm-4.7": 352_797_829_024,
    "glm-4.7-flash": 29_943_393_920,
    "glm-5.1": 743_911_218_432,
    "gemma-4-26b": 25_233_142_046,
    "qwen3-coder-next": 79_674_391_296,
}
# The published files' tensors and parameters, likewise.
NEWER = {
    "qwen3.5-35b": (733, 34_660_610_688),
    "qwen3.5-397b": (1098, 396_346_350_336),
    "qwen3.8-flash-next": (1224, 176_943_899_520),
    "deepseek-v4-flash": (1328, 284_334_567_511),
    "minimax-m2": (809, 228_689_764_864),
    "gpt-oss-120b": (687, 116_829_156_672),
    "gpt-oss-20b": (459, 20_914_757_184),
}
EXPERTS = 10
# The fewest that have each kind of layer.
LAYERS = {"glm-4.7-flash": 1, "glm-5.1": 1, "gemma-4-26b": 6, "qwen3-coder-next": 4}


def dry_run(shape, *options):
    """The summary's numbers, by the word that follows each."""
    summary = numoe.succeed("synth", "--shape", shape, "--dry-run", *options).stdout.decode()
    return {unit: int(number) for number, unit in re.findall(r" (\d+) ([a-z]+)", summary)}


def small_options(shape):
    return "--layers", LAYERS[shape], "--expert-count", EXPERTS, "--vocab", 2048


class SmallModel:
    def __init__(self, shape, path):
        numoe.succeed("synth", "--shape", shape, *small_options(shape), path)
        self.path, self.reader = path, gguf.GGUFReader(path)
        self.family = self.reader.fields["general.architecture"].contents()
        self.tensors = {tensor.name: tensor for tensor in self.reader.tensors}

    def key(self, name):
        return self.reader.fields[f"{self.family}.{name}"].contents()

    def values(self, name):
        return gguf.quants.dequantize(self.tensors[name].data, self.tensors[name].tensor_type)

    def layers_with(self, name):
        return [layer for layer in range(self.key("block_count")) if f"blk.{layer}.{name}" in self.tensors]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    models = {shape: SmallModel(shape, folder / f"{shape}.gguf") for shape in LAYERS}
    yield models
    for model in models.values():
        model.path.unlink()


@pytest.mark.parametrize(("shape", "parameters"), PARAMETERS.items())
def test_the_full_size_has_the_real_parameter_count(shape, parameters):
    assert dry_run(shape)["parameters"] == parameters


@pytest.mark.parametrize(("shape", "counts"), NEWER.items())
def test_the_full_size_has_the_real_tensor_count_too(shape, counts):
    sizes = dry_run(shape)
    assert (sizes["tensors"], sizes["parameters"]) == counts


def test_glm_flash_has_the_real_parameter_count_with_its_mtp_block():
    assert dry_run("glm-5.3-flash", "--mtp")["parameters"] == 320_759_404_382


@pytest.mark.parametrize("shape", [*NEWER, "glm-5.3-flash", "kimi-linear", "kimi-k3"])
def test_a_few_layers_fit_a_small_machine_and_the_whole_has_a_plan(shape):
    assert dry_run(shape, "--layers", 4, "--expert-count", 18)["bytes"] < 8 << 30
    placement = ("--attention", "sharded", "--experts", "sliced", "--numa-nodes", 0)
    assert (
        b"Forecast"
        in numoe.succeed("plan", "--shape", shape, "--topology", "x3950", "-c", 4096, *placement).stdout
    )


def test_fewer_layers_shrink_the_vocabulary():
    sizes = dry_run("glm-4.7-flash", "--layers", 8)
    assert (sizes["layers"], sizes["experts"], sizes["tokens"]) == (8, 64, 26368)


@pytest.mark.parametrize("shape", ["gemma-4-26b", "qwen3-coder-next"])
def test_no_kind_of_layer_may_be_left_out(shape):
    error = numoe.refusal("synth", "--shape", shape, "--layers", LAYERS[shape] - 1, "--dry-run")
    assert f"at least {LAYERS[shape]}" in error


def test_only_a_dry_run_needs_no_file(tmp_path):
    assert "--dry-run" in numoe.refusal("synth", "--shape", "glm-5.1")
    dry_run("glm-4.7-flash", *small_options("glm-4.7-flash"), tmp_path / "m.gguf")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shape", LAYERS)
def test_a_dry_run_foretells_the_file(small, shape):
    foretold = dry_run(shape, *small_options(shape))
    assert foretold["bytes"] == small[shape].path.stat().st_size
    assert foretold["parameters"] == sum(tensor.n_elements for tensor in small[shape].reader.tensors)


@pytest.mark.parametrize("shape", LAYERS)
def test_tensors_have_the_names_and_types_of_published_files(small, shape):
    model = small[shape]
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == model.family)
    known = {gguf.TENSOR_NAMES[kind] for kind in gguf.MODEL_TENSORS[architecture]}
    for name, tensor in model.tensors.items():
        assert re.sub(r"\.(weight|bias|scale)$", "", re.sub(r"^blk\.\d+", "blk.{bid}", name)) in known
        stays_f32 = len(tensor.shape) == 1 or re.search(r"ffn_gate_inp|ssm_conv1d|indexer\.proj", name)
        assert tensor.tensor_type.name == ("F32" if stays_f32 else "Q8_0"), name


@pytest.mark.parametrize("shape", LAYERS)
def test_every_layer_spreads_tokens_over_experts(small, shape):
    embeddings = small[shape].values("token_embd.weight")
    for layer in range(LAYERS[shape]):
        scores = embeddings @ small[shape].values(f"blk.{layer}.ffn_gate_inp.weight").T
        favourites = np.bincount(scores.argmax(axis=1), minlength=EXPERTS)
        assert favourites.min() > favourites.mean() / 2


def test_gemma_keeps_its_layer_pattern(small):
    model = small["gemma-4-26b"]
    assert model.key("attention.sliding_window_pattern") == [True] * 5 + [False]
    assert model.key("attention.head_count_kv") == [8] * 5 + [2]
    assert model.layers_with("attn_v.weight") == [0, 1, 2, 3, 4]
    np.testing.assert_array_equal(model.values("rope_freqs.weight"), np.float32([1] * 64 + [1e30] * 192))


def test_gemma_scales_embeddings_to_one_and_does_not_echo_them(small):
    embeddings = small["gemma-4-26b"].values("token_embd.weight")
    states = embeddings * np.sqrt(embeddings.shape[1])
    assert states.std() == pytest.approx(1, rel=0.05)
    own_logits = (states * small["gemma-4-26b"].values("output_norm.weight") * embeddings).sum(axis=1)
    assert abs(own_logits.mean()) < 1


def test_qwen_keeps_its_layer_pattern_and_its_states_fade(small):
    model = small["qwen3-coder-next"]
    assert model.layers_with("ssm_a") == [0, 1, 2]
    assert model.layers_with("attn_q.weight") == [3]
    assert (model.values("blk.0.ssm_a") < 0).all()
