"""Perplexity against that of transformers, by llama-perplexity's method."""

import re

import pytest

from support import numoe, texts
from support.tiny_models import read_reference

EXPECTED = read_reference("perplexity")
EXACT_CACHE = ("-ctk", "f32", "-ctv", "f32")


def measure(model, *options, **launch):
    result = numoe.succeed(
        "perplexity", "-m", model, "-f", "-", *options, stdin=texts.LONG_PROMPT.encode(), **launch
    )
    value, error = re.fullmatch(rb"Final estimate: PPL = (\S+) \+/- (\S+)\n", result.stdout).groups()
    return float(value), float(error), result.stderr


@pytest.mark.parametrize("name", EXPECTED)
def test_it_matches_transformers(model_file, name):
    expected = EXPECTED[name]
    value, error, log = measure(model_file(name), "-c", expected["context"], *EXACT_CACHE)
    assert value == pytest.approx(expected["perplexity"], rel=1e-5)
    assert error == pytest.approx(expected["standard_error"], rel=1e-4)
    assert re.findall(r"chunk (\d+) of", log) == [str(chunk + 1) for chunk in range(expected["chunks"])]


def test_splitting_and_batching_change_no_digit(model_file):
    model, options = model_file("gemma4", "Q8_0"), ("-c", 301, "--chunks", 2)
    alone = measure(model, *options)
    assert "chunk 2 of 2" in alone[2]
    assert measure(model, *options, "-ub", 7, "--ranks", 3)[:2] == alone[:2]
    assert measure(model, *options, "-ub", 200, mpirun=2)[:2] == alone[:2]


@pytest.mark.parametrize(
    ("options", "cause"), [((), "0 tokens"), (("-p", "Hi"), "one chunk of 512"), (("-c", 2), "-c")]
)
def test_too_little_text_is_refused(model_file, options, cause):
    assert cause in numoe.refusal("perplexity", "-m", model_file("qwen2"), *options)
