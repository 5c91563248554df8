import re

import numpy as np
import pytest

from support import numoe
from support.gguf_files import as_gguf, reciting
from support.tiny_models import VOCABULARY


def completion(path, *options, prompt="Hello", **launch):
    return numoe.succeed("run", "-m", path, "-p", prompt, *options, **launch).stdout


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("name", "spellings", "text"),
    [
        (
            "qwen2",
            ["Ġlighthouse", "Ċ", "Ã", "©", "<|im_start|>", "<think>", "<|im_end|>", "b"],
            " lighthouse\né<think>",
        ),
        ("llama", ["▁the", "<0x0A>", "<0xE6>", "<0xB8>", "<0xA1>", "</s>", "b"], " the\n渡"),
    ],
)
def test_prints_only_the_completion_up_to_its_end(tmp_path, name, spellings, text, ranks):
    path = reciting(as_gguf(name), "x", spellings).write(tmp_path / "m.gguf")
    assert completion(path, "--ranks", ranks, prompt="渡x").decode() == text


def test_special_and_ignore_eos(tmp_path):
    path = reciting(as_gguf("qwen2"), "x", ["y", "<|im_end|>"]).write(tmp_path / "m.gguf")
    assert completion(path, "--special", prompt="x") == b"y<|im_end|>"
    assert len(numoe.logits(path, "x", tokens=9)) == 2
    assert len(numoe.logits(path, "x", "--ignore-eos", tokens=9)) == 9


def test_a_seed_fixes_the_text_however_it_is_split(model_file):
    options = (model_file("qwen3moe"), "-n", 30, "--temp", 1.5, "--ignore-eos")
    text = completion(*options, "--seed", 7)
    assert completion(*options, "--seed", 7, mpirun=3) == text
    assert completion(*options, "--seed", 8) != text


@pytest.mark.parametrize("option", [("--top-k", 1), ("--top-p", 0), ("--min-p", 1)])
def test_each_filter_at_its_limit_is_greedy(model_file, option):
    options = (model_file("qwen3moe"), "-n", 20)
    assert completion(*options, "--temp", 2, *option) == completion(*options, "--temp", 0)


@pytest.mark.parametrize("penalty", ["--repeat-penalty", "--presence-penalty", "--frequency-penalty"])
def test_each_penalty_breaks_a_loop(tmp_path, penalty):
    model = reciting(as_gguf("qwen2"), "x", ["y", "x"])
    model.tensors["output.weight"][model.keys["tokenizer.ggml.tokens"].index("z")] = 9
    options = (model.write(tmp_path / "m.gguf"), "-n", 2, "--temp", 0)
    assert completion(*options, prompt="x") == b"yx"
    assert completion(*options, penalty, 50, prompt="x") == b"yz"
    assert completion(*options, penalty, 50, "--repeat-last-n", 1, prompt="x") == b"yx"


@pytest.mark.parametrize("prompt", [":", "--mca", "-ub", "$(id) `id` 'a' \"b\" {} [1,2] \\n é\nline"])
def test_a_self_launch_leaves_the_prompt_as_it_is(model_file, tmp_path, prompt):
    path = model_file("qwen2")
    numoe.succeed(
        "run",
        "-m",
        path,
        "-f",
        "-",
        "-n",
        1,
        "--ranks",
        2,
        "--logits-out",
        tmp_path / "out",
        stdin=prompt.encode(),
    )
    from_input = np.fromfile(tmp_path / "out", "<f4").reshape(-1, VOCABULARY)
    numoe.assert_same_bits(numoe.logits(path, prompt, "--ranks", 2, tokens=1), from_input)


def test_a_full_context_ends_the_answer_with_a_warning(model_file):
    result = numoe.succeed("run", "-m", model_file("qwen2"), "-p", "x", "-c", 70, "--ignore-eos")
    assert "the context of 70 is full" in result.stderr
    assert "decode: 69 tokens" in result.stderr


def test_the_log_gives_placement_and_speed(model_file):
    log = numoe.succeed("run", "-m", model_file("qwen2"), "-p", "x", "-n", 3, "--ranks", 2, "-t", 5).stderr
    assert re.findall(r"rank (\d) on \S+: (\d) threads on CPU", log) == [("0", "3"), ("1", "2")]
    assert re.search(r"decode: 2 tokens, [\d.]+ tokens/s", log)
