"""Token ids against those of the `tokenizers` and `sentencepiece` libraries."""

import json

import pytest

from support import numoe, texts
from support.gguf_files import GgufModel
from support.tiny_models import read_reference
from support.vocabularies import tokenizer_keys

KINDS = ["gpt-2", "smollm", "llama-bpe", "glm4", "qwen2", "sentencepiece"]


@pytest.fixture
def tokenize(tmp_path):
    def run(kind, *options, **launch):
        path = tmp_path / f"{kind}.gguf"
        if not path.exists():
            GgufModel("llama", tokenizer_keys(kind)).write(path)
        return json.loads(numoe.succeed("tokenize", "-m", path, *options, **launch).stdout)

    return run


@pytest.mark.parametrize("kind", KINDS)
def test_ids_match_the_reference(tokenize, kind):
    if kind == "sentencepiece":
        samples, expected = texts.SAMPLES, read_reference(kind)[kind]
    else:
        samples, expected = (
            texts.SAMPLES + texts.SAMPLES_WITH_SPECIAL_TOKENS,
            read_reference("byte_pairs")[kind],
        )
    for text, ids in zip(samples, expected, strict=True):
        assert tokenize(kind, "-p", text) == ids, text


@pytest.mark.parametrize(("kind", "bos"), [("llama-bpe", "<|begin_of_text|>"), ("sentencepiece", "<s>")])
def test_there_is_exactly_one_bos(tokenize, kind, bos):
    plain = tokenize(kind, "-p", "Hello")
    assert tokenize(kind, "-p", bos + "Hello") == plain
    assert tokenize(kind, "-p", "Hello", "--no-bos") == plain[1:]


def test_control_tokens_can_stay_text(tokenize):
    spellings = read_reference("byte_pairs")["keys"]["tokens"]
    tokens = [
        spellings[token] for token in tokenize("qwen2", "-p", "<|im_end|><think>", "--no-parse-special")
    ]
    assert "".join(tokens) == "<|im_end|><think>"
    assert "<|im_end|>" not in tokens
    assert tokens[-1] == "<think>"


@pytest.mark.parametrize("saved", [b"a b\nc", b"a b\nc\n", b"a b\r\nc\r\n", b"\xef\xbb\xbfa b\r\nc"])
def test_a_file_reads_the_same_however_it_was_saved(tokenize, tmp_path, saved):
    (tmp_path / "prompt é.txt").write_bytes(saved)
    assert tokenize("glm4", "-f", tmp_path / "prompt é.txt") == tokenize("glm4", "-p", "a b\nc")


def test_escapes_are_read_only_on_request(tokenize):
    assert tokenize("glm4", "-e", "-p", r"a\n\\n\q") == tokenize("glm4", "-p", "a\n\\n\\q")


@pytest.mark.parametrize("kind", ["glm4", "sentencepiece"])
@pytest.mark.parametrize("character", ["a", " ", "="])
def test_a_megabyte_without_a_break(tokenize, kind, character):
    # A quadratic method would run into the limit for hangs.
    assert len(tokenize(kind, "-f", "-", stdin=character.encode() * 2**20 + b"x")) > 2**15


def test_under_mpirun_the_ids_are_printed_once(tokenize):
    assert tokenize("qwen2", "-p", "Hello", mpirun=3) == tokenize("qwen2", "-p", "Hello", "--ranks", 2)
