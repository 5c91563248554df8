"""Drafts in the server: among other requests, from the prompt cache, under a schema and with sampling."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import drafters
from support.server import serving

FIXED = ("--no-spec-autotune", "--draft-max", 5)
KINDS = [("mtp", "glm-dsa"), ("assistant", "gemma4"), ("draft", "qwen3next"), ("ngram", "qwen3next")]


def tokens(seed, count):
    return random.Random(seed).choices(range(300, 310), k=count)


def answer(reply):
    return reply["content"], reply["tokens"], reply.get("completion_probabilities")


def counts(reply):
    return reply["timings"]["draft_n"], reply["timings"]["draft_n_accepted"]


@pytest.mark.parametrize(("kind", "name"), KINDS)
@pytest.mark.parametrize("tuning", [FIXED, ()])
def test_a_crowd_in_a_small_context_gets_the_same_answers(tmp_path, kind, name, tuning):
    def converse(server, seed):
        choose, history, replies = random.Random(seed), tokens(seed % 2, 150), []
        for turn in range(4):
            prompt = history[: choose.choice([len(history), len(history) - 3, 140, 20])][:250] + tokens(
                turn, 9
            )
            sampling = {"temperature": choose.choice([0, 0.7]), "seed": seed, "n_probs": 3}
            replies.append(server.complete(prompt, n_predict=choose.choice([1, 2, 20, 90]), **sampling))
            history = prompt + replies[-1]["tokens"]
        return replies

    def crowd(*options):
        with serving(model, "-c", 500, "-ub", 48, *options) as server, ThreadPoolExecutor(6) as pool:
            return sum(pool.map(lambda seed: converse(server, seed), range(6)), []), server.figures()

    model, drafter = drafters.write_pair(tmp_path, kind, name)
    replies, figures = crowd(*drafter, *tuning)
    assert list(map(answer, replies)) == list(map(answer, crowd("--spec-type", "none")[0]))
    drafted, accepted = np.sum(list(map(counts, replies)), axis=0)
    assert (figures["numoe_drafted_tokens_total",], figures["numoe_accepted_tokens_total",]) == (
        drafted,
        accepted,
    )
    # What the autotuner drafts depends on the clock.
    assert not tuning or 0 < accepted < drafted


@pytest.mark.parametrize(("kind", "name"), KINDS)
def test_drafts_are_the_same_from_the_prompt_cache(tmp_path, kind, name):
    model, drafter = drafters.write_pair(tmp_path, kind, name)
    sampling = {"temperature": 1, "seed": 1, "n_predict": 60}
    with serving(model, *drafter, *FIXED, "--parallel", 2, "--slot-save-path", tmp_path) as server:

        def check(prompt, **fields):
            cached = server.complete(prompt, **sampling, **fields)
            cold = server.complete(prompt, **sampling, cache_prompt=False, id_slot=1)
            assert cached["timings"]["cache_n"] > 250
            assert (answer(cached), counts(cached)) == (answer(cold), counts(cold))
            server.json("/slots/1?action=erase", {})

        first = tokens(0, 300)
        reply = server.complete(first, **sampling, id_slot=0)
        server.json("/slots/0?action=save", {"filename": "saved"})
        check(first + reply["tokens"] + [5], id_slot=0)
        check(first[:-2] + [7, 8, 9], id_slot=0)
        server.complete(tokens(1, 50), id_slot=0)
        check(first + [6], id_slot=0)
        server.json("/slots/0?action=restore", {"filename": "saved"})
        check(first + reply["tokens"] + [4], id_slot=0)


def test_a_schema_and_stop_texts_hold(tmp_path):
    model, _ = drafters.write_pair(tmp_path, "ngram", "glm4moe")
    schema = {"type": "array", "items": {"type": "string", "maxLength": 12}, "minItems": 4, "maxItems": 4}

    def ask(*options):
        with serving(model, *options) as server:
            shaped = server.complete("A list", json_schema=schema, n_predict=400, ignore_eos=False)
            whole = server.complete("A list", n_predict=12)
            return shaped, server.complete("A list", n_predict=12, stop=[whole["content"][-3:]])

    drafted, plain = ask("--model-draft", model, *FIXED), ask("--spec-type", "none")
    assert len(json.loads(drafted[0]["content"])) == 4
    assert 0 < counts(drafted[0])[1] < counts(drafted[0])[0]
    assert drafted[1]["stop_type"] == "word"
    assert list(map(answer, drafted)) == list(map(answer, plain))


def test_timings_add_up_the_drafts_of_all_choices(tmp_path):
    model, _ = drafters.write_pair(tmp_path, "ngram", "llama")
    request = {"messages": [{"role": "user", "content": "Tide?"}], "max_tokens": 7, "temperature": 0, "n": 2}
    with serving(model, "--model-draft", model, *FIXED, "--chat-template", "chatml", "-np", 1) as server:
        assert counts(server.json("/v1/chat/completions", request)) == (10, 10)


def test_sampling_keeps_its_distribution(tmp_path):
    """Pearson's test of the second token, which is checked against a guess, by the model's own odds."""
    model, drafter = drafters.write_pair(tmp_path, "mtp", "glm4moe")
    prompt, draws, kept = tokens(0, 8), 1500, 4
    sampling = {"temperature": 1, "top_k": kept, "top_p": 1, "min_p": 0, "n_predict": 3, "n_probs": 0}
    with serving(model, *drafter, *FIXED, ranks=1) as server:

        def odds(text):
            likeliest = server.complete(text, n_predict=1, n_probs=kept)["completion_probabilities"][0]
            weights = {entry["id"]: np.exp(entry["logprob"]) for entry in likeliest["top_logprobs"]}
            return {token: weight / sum(weights.values()) for token, weight in weights.items()}

        expected = {
            (first, second): draws * chance * then
            for first, chance in odds(prompt).items()
            for second, then in odds([*prompt, first]).items()
        }
        replies = [server.complete(prompt, **sampling, seed=seed) for seed in range(draws)]
    seen = Counter(tuple(reply["tokens"][:2]) for reply in replies)
    assert set(seen) <= set(expected)
    assert min(expected.values()) > 5
    assert 0.05 < np.mean([counts(reply)[1] for reply in replies]) < 0.95
    # The 99.9th percentile of chi-squared with 15 degrees of freedom.
    assert sum((seen[pair] - count) ** 2 / count for pair, count in expected.items()) < 37.7
