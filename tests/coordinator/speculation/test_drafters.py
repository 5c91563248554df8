"""Drafts change no bit of an answer, and are those of an independent implementation."""

import functools
import json
import re
import shutil

import numpy as np
import pytest

from support import drafters, gpus, numoe, tiny_models
from support.gguf_files import as_gguf
from support.tiny_models import VOCABULARY, relative_errors

FAMILIES = [
    "glm4moe",
    "glm-flash",
    "glm-dsa",
    "gemma4",
    "qwen3next",
    "qwen3moe",
    "granitemoe",
    "llama",
    "qwen2",
]
HEADS = [("mtp", name) for name in drafters.WITH_MTP] + [
    ("assistant", name) for name in drafters.WITH_ASSISTANT
]
FIXED = ("--no-spec-autotune", "--draft-max", drafters.DRAFT_TOKENS)
EXACT_CACHE = ("-ctk", "f32", "-ctv", "f32")
# States are kept as f16, and so lose what an f16 cache does.
STATE_TOLERANCE = 2e-3
PLACEMENTS = [
    ("--ranks", 8, "-ub", 7),
    ("--ranks", 3, "--attention", "coordinator", "--experts", "whole"),
    ("--ranks", 4, "--ranks-per-host", 2, "-ts", "3,1,0,2"),
    ("--ranks", 5, "--ranks-per-host", 2, "-sm", "layer", "-ub", 64),
]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return functools.cache(functools.partial(drafters.write_pair, tmp_path_factory.mktemp("drafters")))


class Run:
    def __init__(
        self, folder, model, *options, prompt=drafters.PROMPT, tokens=drafters.GENERATED_TOKENS, **launch
    ):
        options += ("--ignore-eos", "--draft-logits-out", folder / "drafts")
        self.logits, self.log = numoe.logits_and_log(model, prompt, *options, tokens=tokens, **launch)
        self.drafts = np.fromfile(folder / "drafts", "<f4").reshape(-1, VOCABULARY)
        counts = re.search(r"(\d+) of (\d+) drafted tokens accepted", self.log)
        self.accepted, self.drafted = map(int, counts.groups()) if counts else (0, 0)


@pytest.fixture
def run(tmp_path):
    return functools.partial(Run, tmp_path)


@pytest.mark.parametrize(("kind", "name"), HEADS)
@pytest.mark.parametrize("step_tokens", [5, 512])
def test_draft_logits_match_transformers(pair, run, kind, name, step_tokens):
    model, drafter = pair(kind, name, "F32")
    result = run(
        model, *drafter, *FIXED, *EXACT_CACHE, "-ub", step_tokens, "--ranks", 2, sampling=drafters.SAMPLING
    )
    expected = np.load(tiny_models.REFERENCE / f"drafts-{name}.npy")
    assert 0 < result.accepted < result.drafted
    assert relative_errors(result.drafts[:, drafters.COLUMNS], expected).max() < STATE_TOLERANCE


@pytest.mark.parametrize(("kind", "name"), HEADS)
@pytest.mark.parametrize("part", ["attn_output(_b)?", "ffn_down(_exps)?"])
def test_a_drafter_without_a_part_fails_that_comparison(pair, run, tmp_path, kind, name, part):
    if kind == "mtp":
        lacking = drafters.with_mtp(name).without(rf"blk\.{drafters.layer_count(name)}\.{part}\.")
        files = [lacking.write(tmp_path / "m.gguf")]
    else:
        lacking = drafters.assistant(name).without(rf"\.{part}\.")
        files = [pair(kind, name, "F32")[0], "-md", lacking.write(tmp_path / "a.gguf")]
    result = run(*files, *FIXED, *EXACT_CACHE, sampling=drafters.SAMPLING, tokens=3)
    expected = np.load(tiny_models.REFERENCE / f"drafts-{name}.npy")
    assert relative_errors(result.drafts[:1, drafters.COLUMNS], expected[:1]).min() > 2 * STATE_TOLERANCE


@pytest.mark.parametrize("name", ["llama", "gemma4", "qwen3next"])
def test_a_draft_model_guesses_what_it_would_write_itself(pair, run, name):
    model, _ = pair("ngram", name)
    result = run(model, "--model-draft", model, *FIXED, "-ub", 64, tokens=21)
    assert (result.accepted, result.drafted) == (15, 15)
    numoe.assert_same_bits(result.drafts, np.delete(result.logits, slice(0, None, 4), axis=0))


@pytest.mark.parametrize(
    ("kind", "name"), HEADS + [(kind, name) for kind in ("ngram", "draft") for name in FAMILIES]
)
def test_greedy_logits_are_unchanged(pair, run, kind, name):
    model, drafter = pair(kind, name)
    # Longer than Gemma's window. The penalty keeps the text from settling into a cycle.
    settings = {"tokens": 150, "sampling": ("--temp", 0, "--frequency-penalty", 0.2, "--repeat-last-n", 37)}
    result = run(model, *drafter, "--no-spec-autotune", "-ub", 32, **settings)
    assert 0 < result.accepted < result.drafted
    numoe.assert_same_bits(result.logits, run(model, "--spec-type", "none", **settings).logits)


@pytest.mark.parametrize(("kind", "name"), [*HEADS, ("draft", "qwen3next")])
def test_drafts_have_the_same_bits_however_the_model_is_split(pair, run, kind, name):
    model, drafter = pair(kind, name)
    # Long enough for ranks to divide the reading of a cache.
    settings = {"prompt": tiny_models.MODELS[name].prompt, "tokens": 9}
    alone = run(model, *drafter, *FIXED, "--ranks", 1, "-t", 1, **settings)
    for placement in PLACEMENTS:
        split = run(model, *drafter, *FIXED, *placement, **settings)
        numoe.assert_same_bits(split.drafts, alone.drafts)
        numoe.assert_same_bits(split.logits, alone.logits)


@pytest.mark.parametrize(
    ("kind", "name", "offload"),
    [
        ("mtp", "glm-flash", ("-ngl", "all", "--cpu-moe", "--ranks", 2)),
        ("mtp", "deepseek4", ("-ngl", 1, "--ranks", 2)),
        ("mtp", "qwen35moe", ("-ngl", "all", "--device", "CUDA0,CUDA0")),
        ("mtp", "qwen4exp", ("-ngl", "all", "--cpu-moe")),
        ("assistant", "gemma4", ("-ngl", "all", "--device", "CUDA0,CUDA0")),
        ("assistant", "gemma4-dense", ("-ngl", 1, "--ranks", 2)),
        ("assistant", "gemma4-dense", ("-ngl", "all")),
        ("draft", "llama", ("-ngl", "all")),
    ],
)
def test_a_gpu_changes_no_draft(pair, run, gpu_program, kind, name, offload):
    model, drafter = pair(kind, name)
    settings = {"prompt": "The tide came in", "tokens": 6}
    result = run(model, *drafter, *FIXED, *offload, *gpus.EXACT, program=gpu_program, **settings)
    assert "attention gpu" in result.log
    expected = run(model, *drafter, *FIXED, *gpus.EXACT, **settings)
    numoe.assert_same_bits(result.drafts, expected.drafts)
    numoe.assert_same_bits(result.logits, expected.logits)


@pytest.mark.parametrize("family", ["gemma4_mtp", "gemma4_assistant"])
def test_every_spelling_of_an_assistant(pair, run, tmp_path, family):
    model, drafter = pair("assistant", "gemma4")
    other = drafters.assistant("gemma4", family)
    other.remove("rope_freqs")
    other.tensors["mtp_centroids.weight"] = np.ones((4, drafters.ASSISTANT_WIDTH), np.float32)
    respelt = run(model, "--spec-type", "mtp", "-md", other.write(tmp_path / "a.gguf", "Q8_0"), *FIXED)
    numoe.assert_same_bits(respelt.drafts, run(model, *drafter, *FIXED).drafts)


def block_alone(name):
    block = drafters.with_mtp(name)
    block.remove(rf"blk\.[^{drafters.layer_count(name)}]\.")
    return block


def test_an_mtp_block_in_a_file_of_its_own(pair, run, tmp_path):
    apart = run(
        pair("ngram", "glm-dsa")[0], "-md", block_alone("glm-dsa").write(tmp_path / "b.gguf", "Q8_0"), *FIXED
    )
    numoe.assert_same_bits(apart.drafts, run(pair("mtp", "glm-dsa")[0], *FIXED).drafts)


def test_an_mtp_block_uses_its_own_embedding_and_head(pair, run, tmp_path):
    model = drafters.with_mtp("glm4moe")
    # The two signs of the embedding cancel, and the head doubles the logits.
    model.tensors["blk.3.nextn.embed_tokens.weight"] = -model.tensors["token_embd.weight"]
    model.tensors["blk.3.nextn.enorm.weight"] *= -1
    model.tensors["blk.3.nextn.shared_head_head.weight"] = 2 * model.tensors["output.weight"]
    own = run(model.write(tmp_path / "m.gguf", "Q8_0"), *FIXED)
    numoe.assert_same_bits(own.drafts, 2 * run(pair("mtp", "glm4moe")[0], *FIXED).drafts)


def test_an_mtp_block_goes_to_the_gpu_with_its_experts_and_its_own_head(run, tmp_path):
    model = drafters.with_mtp("glm4moe")
    model.tensors["blk.3.nextn.shared_head_head.weight"] = -model.tensors["output.weight"]
    model.remove("shared_head_norm")
    path, settings = model.write(tmp_path / "m.gguf", "Q8_0"), {"prompt": "The tide", "tokens": 4}
    drafting, plain = (
        run(
            path,
            *FIXED,
            *gpus.EXACT,
            "-ngl",
            "all",
            "--spec-type",
            kind,
            program=gpus.EMULATED,
            **settings,
        )
        for kind in ("mtp", "none")
    )
    assert (gpus.placements(plain.log), gpus.placements(drafting.log)) == ([(0, 3, 2)], [(0, 3, 3)])
    numoe.assert_same_bits(drafting.drafts, run(path, *FIXED, *gpus.EXACT, **settings).drafts)


def test_a_draft_model_may_have_other_padding(pair, run, tmp_path):
    model, _ = pair("ngram", "llama")
    draft = drafters.target("llama")
    for key in ("tokens", "token_type", "scores"):
        del draft.keys[f"tokenizer.ggml.{key}"][-7:]
    for name in ("token_embd.weight", "output.weight"):
        draft.tensors[name] = draft.tensors[name][:-7]
    options = ("-m", model, "-md", draft.write(tmp_path / "d.gguf", "Q8_0"), "-p", "a", "-n", 9, "--temp", 0)
    assert "6 of 6 drafted" in numoe.succeed("run", *options, *FIXED).stderr


def test_limits_on_a_draft(pair, run):
    model, _ = pair("ngram", "llama")
    itself = ("--model-draft", model, "--no-spec-autotune")
    assert run(model, *itself, "--draft-p-min", 1).drafted == 0
    assert "does nothing" in run(model, *itself, "--draft-max", 0).log
    longest = run(model, *itself, "--draft-max", 64, tokens=35)
    assert longest.accepted == 32
    assert "drafts end at 16 tokens" in longest.log
    assert run(model, *itself, "-ub", 2, tokens=9).accepted == 4


def test_defaults(pair, run, tmp_path):
    assert "with the MTP block" in run(pair("mtp", "glm4moe")[0]).log
    assert "with n-grams" in run(pair("ngram", "glm4moe")[0]).log
    assert "drafting" not in run(pair("mtp", "glm4moe")[0], "--trace", tmp_path / "t.json").log
    faulty = drafters.with_mtp("glm4moe")
    faulty.remove("hnorm")
    path = faulty.write(tmp_path / "m.gguf")
    assert "drafting without the MTP block" in run(path).log
    assert "nextn.hnorm" in numoe.refusal("run", "-m", path, "-p", "a", "--spec-type", "mtp")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--spec-type ngram-mod --spec-ngram-size-n 24 --spec-draft-n-max 5", "5 tokens with n-grams"),
        ("--spec-type ngram -mtp", "with the MTP block"),
        ("--spec-type Draft-MTP", "with the MTP block"),
    ],
)
def test_llama_cpp_spellings(pair, run, line, expected):
    assert expected in run(pair("mtp", "glm4moe")[0], *line.split(), tokens=1).log


def test_plan_counts_a_shapes_mtp_block():
    def weight_bytes(kind):
        options = (
            "--shape",
            "glm-4.7-flash",
            "--type",
            "f32",
            "--topology",
            "x3950",
            "--numa-nodes",
            0,
            "-c",
            64,
        )
        plan = json.loads(numoe.succeed("plan", *options, "--spec-type", kind, "-o", "json").stdout)
        return plan["ranks"][0]["weight_bytes"]

    # The published counts with and without the block, less the block's own embedding and head.
    parameters = 31_221_488_576 - 29_943_393_920 - 2 * 154_880 * 2048
    assert weight_bytes("mtp") - weight_bytes("auto") == pytest.approx(4 * parameters, rel=1e-3)


def test_an_assistant_is_no_model(pair):
    assert "give it with -md" in numoe.refusal("run", "-m", pair("assistant", "gemma4")[1][1], "-p", "a")


def with_keys(model, **keys):
    model.keys |= {f"*.{key}": value for key, value in keys.items()}
    return model


@pytest.mark.parametrize(
    ("name", "make_draft", "options", "reason"),
    [
        ("glm4moe", None, ("--spec-type", "mtp"), "has no MTP block"),
        ("glm4moe", None, ("--spec-type", "draft"), "name one with --model-draft"),
        ("glm4moe", lambda: as_gguf("glm4moe"), ("--spec-type", "mtp"), "is a whole model"),
        ("glm4moe", lambda: as_gguf("llama"), (), "its token"),
        ("glm4moe", lambda: drafters.assistant("gemma4"), (), "it is for the family gemma4"),
        ("glm4moe", lambda: block_alone("glm-flash"), (), "it is for the family deepseek2"),
        ("glm-dsa-shared", lambda: block_alone("glm-dsa"), (), "the model has 4 layers"),
        (
            "gemma4",
            lambda: with_keys(drafters.assistant("gemma4"), embedding_length_out=96),
            (),
            "a width of 96",
        ),
        ("gemma4", lambda: drafters.assistant("gemma4-dense"), (), "3 KV heads of 32 values"),
    ],
)
def test_a_drafter_that_does_not_match_is_refused(model_file, tmp_path, name, make_draft, options, reason):
    if make_draft:
        options += ("--model-draft", make_draft().write(tmp_path / "draft.gguf"))
    assert reason in numoe.refusal("run", "-m", model_file(name), "-p", "a", *options)


def test_logits_do_not_overwrite_the_draft_file(model_file, tmp_path):
    draft = shutil.copy(model_file("llama"), tmp_path / "draft")
    options = ("-m", model_file("llama"), "-md", draft, "-p", "a", "--draft-logits-out", draft)
    assert "could overwrite" in numoe.refusal("run", *options)
    assert "name one file" in numoe.refusal(
        "run", *options[:-1], tmp_path / "l", "--logits-out", tmp_path / "l"
    )
