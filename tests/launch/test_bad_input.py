"""Each fault gives one message with its cause and cure, and ends all ranks."""

import os
import re
import struct

import numpy as np
import pytest

from support import numoe, texts
from support.gguf_files import Encoded, as_gguf

LAUNCHES = {"alone": ((), {}), "self-launched": (("--ranks", 3), {}), "mpirun": ((), {"mpirun": 3})}


def run_refusal(path, *options, **launch):
    return numoe.refusal("run", "-m", path, "-p", "Hello", "-n", 2, *options, **launch)


def cheap_refusal(path):
    """As run_refusal, and checks the peak of resident memory."""
    if numoe.IS_SANITIZED:
        return run_refusal(path)
    preload = ("-x", f"LD_PRELOAD={numoe.BUILD / 'tests' / 'libmemory_usage.so'}")
    result = numoe.attempt("run", "-m", path, "-p", "Hello", mpirun=1, mpirun_options=preload)
    assert result.returncode == 1
    assert int(re.search(r"^usage 0 \d+ (\d+)", result.stderr, re.MULTILINE)[1]) < 100 * 2**20
    return re.search(r"^error: (.*; .*)", result.stderr, re.MULTILINE)[1]


@pytest.fixture(params=LAUNCHES)
def refusal(request):
    options, launch = LAUNCHES[request.param]
    return lambda path, *more: run_refusal(path, *options, *more, **launch)


def test_missing_file(refusal, tmp_path):
    assert f"'{tmp_path}/absent.gguf': No such file" in refusal(tmp_path / "absent.gguf")


def test_truncated_file(refusal, model_file, tmp_path):
    path = tmp_path / "cut.gguf"
    path.write_bytes(model_file("qwen2").read_bytes()[:-1000])
    assert f"'{path}' is truncated" in refusal(path)


def test_foreign_file(refusal, tmp_path):
    path = tmp_path / "page.gguf"
    path.write_text("<!DOCTYPE html><title>Sign in</title>")
    assert f"'{path}' is not a GGUF file" in refusal(path)


def test_missing_shard(refusal, tmp_path):
    first = as_gguf("qwen2").write(tmp_path / "m.gguf", split_max_tensors=10)
    (tmp_path / "m-00002-of-00003.gguf").unlink()
    assert f"shard 2 of 3 is missing: '{tmp_path}/m-00002-of-00003.gguf'" in refusal(first)


def test_unknown_family(refusal, tmp_path):
    model = as_gguf("qwen2")
    model.family = "mamba"
    message = refusal(model.write(tmp_path / "m.gguf"))
    assert "family 'mamba'" in message
    assert "glm4moe" in message


def test_types_without_kernels_are_all_named(refusal, tmp_path):
    model = as_gguf("qwen2", hidden_size=256)
    path = model.write(tmp_path / "m.gguf", "Q8_0", {"1.ffn_up": "TQ1_0", "0.attn_k.weight": "TQ2_0"})
    assert "TQ1_0 (tensor 'blk.1.ffn_up.weight'), TQ2_0 (tensor 'blk.0.attn_k.weight')" in refusal(path)


def test_a_forks_smaller_type_42_is_not_read_as_q2_0(tmp_path):
    model = as_gguf("qwen2", hidden_size=256)
    shape = model.tensors["blk.0.attn_q.weight"].shape
    model.tensors["blk.0.attn_q.weight"] = Encoded(42, shape, np.zeros((shape[0], 2 * 34), np.uint8))
    message = run_refusal(model.write(tmp_path / "m.gguf"))
    assert "'blk.0.attn_q.weight' is too short for llama.cpp's Q2_0" in message


def test_wrong_shape(refusal, tmp_path):
    model = as_gguf("glm4moe")
    model.tensors["blk.2.ffn_up_exps.weight"] = np.zeros((9, 96, 160), np.float32)
    message = refusal(model.write(tmp_path / "m.gguf"))
    assert "'blk.2.ffn_up_exps.weight' has the shape [160, 96, 9]" in message
    assert "[160, 96, 10]" in message


def test_prompt_beyond_the_context(refusal, model_file):
    message = refusal(model_file("qwen2"), "-p", texts.STORY, "-c", 16)
    assert "the context holds 16" in message
    assert "raise -c" in message


def test_non_finite_logits(refusal, tmp_path):
    model = as_gguf("glm4moe")
    model.tensors["blk.0.attn_output.weight"][159, 3] = np.nan
    path = model.write(tmp_path / "m.gguf")
    assert f"'{path}' gave a non-finite logit" in refusal(path)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "tensor", ["0.attn_norm.weight", "0.attn_k.bias", "1.attn_v.bias", "1.post_attention_norm.weight"]
)
def test_rounding_to_eight_bits_does_not_hide_a_non_finite_value(tmp_path, tensor, value):
    model = as_gguf("glm4moe")
    model.tensors[f"blk.{tensor}"][5] = value
    assert "non-finite logit" in run_refusal(model.write(tmp_path / "m.gguf", "Q8_0"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("*.block_count", 0),
        ("*.embedding_length", 2**31),
        ("*.attention.head_count", 0),
        ("*.attention.head_count", "twelve"),
        ("*.attention.head_count_kv", 5),
        ("*.attention.layer_norm_rms_epsilon", float("nan")),
        ("*.rope.dimension_count", 26),
        ("*.rope.scaling.type", "longrope"),
        ("*.expert_used_count", 11),
        ("*.expert_group_count", 2),
        ("*.expert_gating_func", 3),
        ("*.nextn_predict_layers", 3),
        ("tokenizer.ggml.model", "bert"),
        ("tokenizer.ggml.pre", "tekken"),
        ("tokenizer.ggml.token_type", [1, 1]),
    ],
)
def test_bad_key(tmp_path, key, value):
    model = as_gguf("glm4moe")
    model.keys[key] = value
    assert f"key '{key.replace('*', 'glm4moe')}'" in run_refusal(model.write(tmp_path / "m.gguf"))


def test_missing_tensor(tmp_path):
    model = as_gguf("qwen2")
    del model.tensors["blk.1.attn_v.weight"]
    assert "no tensor 'blk.1.attn_v.weight'" in run_refusal(model.write(tmp_path / "m.gguf"))


def test_a_tensor_that_would_be_ignored(tmp_path):
    model = as_gguf("qwen2")
    model.tensors["blk.0.attn_sub_norm.weight"] = np.ones(5, np.float32)
    assert "has a tensor 'blk.0.attn_sub_norm.weight'" in run_refusal(model.write(tmp_path / "m.gguf"))


def test_tokenizer_of_another_size(tmp_path):
    model = as_gguf("qwen3")
    model.tensors["token_embd.weight"] = model.tensors["token_embd.weight"][:1000]
    assert "1000 rows, but the tokenizer has 1031" in run_refusal(model.write(tmp_path / "m.gguf"))


def test_swapped_shards(tmp_path):
    first = as_gguf("qwen2").write(tmp_path / "m.gguf", split_max_tensors=10)
    (tmp_path / "m-00002-of-00003.gguf").write_bytes((tmp_path / "m-00003-of-00003.gguf").read_bytes())
    assert "is really shard 3 of 3" in run_refusal(first)


def header(tensors=0, keys=0, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


def tensor_info(extents, type_id):
    return struct.pack(f"<Q1sI{len(extents)}QIQ", 1, b"t", len(extents), *extents, type_id, 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a GGUF file"),
        (header()[:10], "truncated"),
        (header(version=1), "version 1"),
        (header(tensors=2**62), f"claims {2**62} tensors"),
        (header(keys=1) + struct.pack("<Q", 2**63), f"claims {2**63} bytes for a name"),
        (header(keys=2**16 + 1), "claims 65537 keys"),
        (header(keys=1) + struct.pack("<Q1sIQ", 1, b"k", 8, 2**27), f"claims {2**27} bytes for a string"),
        (header(keys=1) + struct.pack("<Q1sIIQ", 1, b"k", 9, 0, 2**27), f"claims {2**27} values for key 'k'"),
        (header(keys=1) + struct.pack("<Q1sIIQ", 1, b"k", 9, 8, 2**40), f"claims {2**40} values for key 'k'"),
        (header(keys=1) + struct.pack("<Q1sI", 1, b"k", 77), "value type 77"),
        (header(tensors=1) + tensor_info([32], 4242), "tensor 't' has the unknown type 4242"),
        (header(tensors=1) + tensor_info([2**32, 2**32], 0), "tensor 't' claims"),
        (header(tensors=1) + tensor_info([33], 8), "rows of 33 weights"),
        (header(tensors=1) + tensor_info([1] * 5, 0), "5 dimensions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_header(tmp_path, content, cause):
    (tmp_path / "m.gguf").write_bytes(content)
    if "claims" in cause:  # The file must be long enough to bear the claim out.
        os.truncate(tmp_path / "m.gguf", 2**30)
    assert cause in cheap_refusal(tmp_path / "m.gguf")


@pytest.mark.parametrize("key", ["block_count", "embedding_length", "attention.head_count", "expert_count"])
@pytest.mark.parametrize("size", [2**23, 2**31])
def test_an_absurd_size_in_a_key_takes_no_memory(tmp_path, key, size):
    model = as_gguf("granitemoe")
    model.keys[f"granitemoe.{key}"] = size
    message = cheap_refusal(model.write(tmp_path / "m.gguf"))
    assert key in message or "tensor" in message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--temp", "nan"), "--temp"),
        (("--top-p", "0,9"), "--top-p"),
        (("-ub", 0), "--ubatch-size"),
        (("-t", -2), "--threads"),
        (("--attention", "gpu"), "--attention"),
        (("-ctk", "q4_0"), "cache type 'q4_0'"),
        (("--kernels", "neon"), "'neon' kernels"),
        (("-nonsense",), "no option -nonsense"),
        (("--frobnicate",), "--frobnicate"),
        (("-p", ""), "prompt is empty"),
        (("-p", b"caf\xe9"), "not UTF-8: byte 3"),
        (("--logits-out", "/no/such/folder/x"), "/no/such/folder/x"),
        (("--ranks", 3), "mpirun started 2 ranks"),
    ],
)
def test_bad_option(model_file, options, cause):
    assert cause in run_refusal(model_file("qwen2"), *options, mpirun=2)


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("run", "--logits-out"),
        ("run", "--trace"),
        ("run", "--report"),
        ("bench", "--trace"),
        ("probe", "--save"),
    ],
)
def test_no_output_overwrites_the_model(model_file, tmp_path, command, option):
    content = model_file("qwen2").read_bytes()
    (tmp_path / "blob.html").write_bytes(content)
    (tmp_path / "link").symlink_to(tmp_path / "blob.html")
    prompt = ("-p", "1") if command != "probe" else ()
    for output in (tmp_path / "blob.html", tmp_path / "other.gguf")[: 1 if option == "--report" else 2]:
        assert "could overwrite" in numoe.refusal(command, "-m", tmp_path / "link", *prompt, option, output)
    assert (tmp_path / "blob.html").read_bytes() == content
