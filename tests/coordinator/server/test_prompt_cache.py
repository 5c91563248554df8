"""Batching and the prompt cache change no bit, and spare what they should."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support import numoe, tiny_models
from support.server import events_of, serving, wait_for

FAMILIES = ["glm4moe", "glm-flash", "glm-dsa", "gemma4", "qwen3next", "qwen3moe", "granitemoe", "llama"]
FAMILIES += ["qwen35moe", "qwen4exp", "deepseek4", "glm5-next", "kimi-k3", "minimax-m2", "gpt-oss"]
CANNOT_REWIND = ["gemma4", "qwen3next", "deepseek4", "qwen4exp"]


def tokens(seed, count):
    return random.Random(seed).choices(range(300, 700), k=count)


def odds(reply):
    return reply["completion_probabilities"]


def evaluated(reply):
    return reply["timings"]["prompt_n"]


def assert_as_from_cold(server, prompt, reply):
    cold = server.complete(prompt, cache_prompt=False, n_predict=len(reply["tokens"]))
    assert cold["timings"]["cache_n"] == 0
    assert odds(reply) == odds(cold)


def test_the_odds_are_those_of_run(model_file):
    logits = numoe.logits(model_file("glm4moe"), tiny_models.MEDIUM_PROMPT, "--ignore-eos").astype(np.float64)
    expected = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    with serving(model_file("glm4moe")) as server:
        steps = odds(server.complete(tiny_models.MEDIUM_PROMPT))
    for step, row in zip(steps, expected, strict=True):
        ids = [entry["id"] for entry in step["top_logprobs"]]
        assert ids == list(np.argsort(-row, kind="stable")[:100])
        # They are rounded to f32.
        np.testing.assert_allclose(
            [entry["logprob"] for entry in step["top_logprobs"]], row[ids], rtol=2**-22
        )


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_batches_and_resumes(model_file, name):
    with serving(model_file(name, "Q8_0"), "--parallel", 8, "-ub", 64) as server:
        prompts = [tokens(seed, 20 + 25 * seed) for seed in range(8)]
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(lambda prompt: server.complete(prompt, n_predict=24), prompts))
        assert server.figures()["llamacpp:n_busy_slots_per_decode",] > 1

        first, answer = prompts[-1], together[-1]["tokens"]
        follow_up = first + answer + tokens(20, 30)
        continued = server.complete(follow_up)
        assert evaluated(continued) == 31, "the last sampled token was never evaluated"
        # GLM's template takes back the <think> that ended the last prompt, and drops the reasoning.
        rewritten = follow_up[:-1] + [299] + tokens(21, 9)
        resumed = server.complete(rewritten)
        assert evaluated(resumed) == 10

        for prompt, reply in [
            *zip(prompts, together, strict=True),
            (follow_up, continued),
            (rewritten, resumed),
        ]:
            assert_as_from_cold(server, prompt, reply)


@pytest.mark.parametrize("name", ["glm4moe", *CANNOT_REWIND])
@pytest.mark.parametrize("slots", [1, 2])
def test_side_requests_do_not_evict_a_conversation(model_file, name, slots):
    with serving(model_file(name), "--parallel", slots, "-c", 800) as server:
        conversation = tokens(0, 700)
        conversation += server.complete(conversation)["tokens"]
        for seed in range(1, 6):
            server.complete(conversation[:5] + [seed] + tokens(seed, 120))
        reply = server.complete(conversation + [5, 6])
        assert evaluated(reply) == 3
        assert_as_from_cold(server, conversation + [5, 6], reply)


@pytest.mark.parametrize("name", ["glm4moe", *CANNOT_REWIND])
def test_conversations_share_a_system_prompt(model_file, name):
    system = tokens(0, 600)
    prompts = [system + [seed] + tokens(seed, 99) for seed in (1, 2, 3)]
    with serving(model_file(name)) as server:
        replies = [server.complete(prompt) for prompt in prompts]
        # A model that cannot rewind first needs a checkpoint where they part.
        assert [evaluated(reply) for reply in replies] == [700, 188 if name in CANNOT_REWIND else 100, 100]
        assert_as_from_cold(server, prompts[2], replies[2])


@pytest.mark.parametrize(
    ("name", "mebibytes"), [("glm4moe", 1), ("glm4moe", 0), ("gemma4", 4), ("qwen3next", 64)]
)
def test_a_crowd_in_a_small_context_gets_the_same_answers(model_file, name, mebibytes):
    def converse(seed):
        choose, history, turns = random.Random(seed), tokens(seed % 2, 280), []
        for turn in range(6):
            prompt = history[: choose.choice([len(history), len(history) - 3, 270, 20])][:420] + tokens(
                seed + turn, 9
            )
            turns.append((prompt, server.complete(prompt, n_predict=choose.choice([1, 20, 120]), n_probs=3)))
            history = prompt + turns[-1][1]["tokens"]
        return turns

    with serving(
        model_file(name, "Q8_0"), "-c", 640, "--cache-ram", mebibytes, "-ub", 128, ranks=1
    ) as server:
        with ThreadPoolExecutor(6) as pool:
            turns = [turn for turns in pool.map(converse, range(6)) for turn in turns]
        assert server.json("/stats")["saved_bytes"] <= mebibytes << 20
        for prompt, reply in turns:
            cold = server.complete(prompt, cache_prompt=False, n_predict=len(reply["tokens"]), n_probs=3)
            assert odds(reply) == odds(cold)


def test_answers_that_outgrow_the_context_take_turns(model_file):
    with serving(model_file("gemma4"), "-c", 300) as server:
        prompts = [tokens(seed, 50) for seed in range(3)]
        replies = server.complete(prompts, n_predict=1000)
        assert [(reply["tokens_predicted"], reply["stop_type"]) for reply in replies] == [(251, "limit")] * 3
        assert server.figures()["numoe_preemptions_total",] > 0
        assert_as_from_cold(server, prompts[2], replies[2])


def test_a_long_prompt_does_not_stall_a_stream(model_file):
    with serving(model_file("glm4moe"), "-c", 100000, "-ub", 64, "--ignore-eos") as server:
        stream = server.send("/completion", {"prompt": "a", "stream": True})
        next(event for event in events_of(stream.getresponse()) if event["tokens"])
        long = server.send("/completion", {"prompt": tokens(0, 20000)})

        def progress(least):
            slots = server.busy_slots()
            return (
                len(slots) == 2 and slots[1]["n_past"] > least and (slots[0]["n_decoded"], slots[1]["n_past"])
            )

        before = wait_for(lambda: progress(0))
        after = wait_for(lambda: progress(before[1] + 200))
        assert (after[1] - before[1]) / (after[0] - before[0]) == 17, "a quarter of -ub, and its own place"
        long.close()
        stream.close()


def act(server, action, name, slot=0):
    return server.json(f"/slots/{slot}?action={action}", {"filename": name})


@pytest.mark.parametrize("name", ["glm4moe", "glm-dsa", *CANNOT_REWIND])
def test_a_saved_slot_is_restored_under_another_rank_count(model_file, tmp_path, name):
    prompt = tokens(0, 300)
    with serving(model_file(name), "--slot-save-path", tmp_path / "new folder") as server:
        answer = server.complete(prompt, n_predict=30)["tokens"]
        saved = act(server, "save", "é.bin")
        assert (saved["n_saved"], saved["n_written"]) == (
            329,
            (tmp_path / "new folder" / "é.bin").stat().st_size,
        )
        assert server.json("/slots/0?action=erase", {})["n_erased"] == 329
    with serving(model_file(name), "--slot-save-path", tmp_path / "new folder", ranks=3) as server:
        assert act(server, "restore", "é.bin", slot=2)["n_restored"] == 329
        for later, expected in [(prompt + answer + [7], 2), (prompt[:-1] + [7], 1)]:
            reply = server.complete(later)
            assert evaluated(reply) == expected
            assert_as_from_cold(server, later, reply)


def test_a_slot_file_of_version_1_opens(model_file, tmp_path):
    shutil.copy(Path(__file__).with_name("gemma4-version-1.slot"), tmp_path / "old")
    prompt = list(range(300, 307))
    with serving(
        model_file("gemma4"), "--slot-save-path", tmp_path, "--kernels", "portable", ranks=1
    ) as server:
        assert act(server, "restore", "old")["n_restored"] == 6
        reply = server.complete(prompt)
        assert evaluated(reply) == 1
        assert_as_from_cold(server, prompt, reply)


def test_a_bad_slot_file_changes_nothing(model_file, tmp_path):
    folder = ("--slot-save-path", tmp_path)
    for file, name, options in [
        ("model", "llama", ()),
        ("types", "glm4moe", ("-ctk", "f32")),
        ("rope", "glm4moe", ("--rope-freq-base", 99)),
        ("long", "glm4moe", ()),
    ]:
        with serving(model_file(name), *folder, *options, ranks=1) as server:
            server.complete(tokens(0, 300))
            act(server, "save", file)

    with serving(model_file("glm4moe"), *folder, "-c", 200, ranks=1) as server:
        server.complete(tokens(1, 100))
        act(server, "save", "good")
        good = (tmp_path / "good").read_bytes()
        for file, content in {
            "empty": b"",
            "cut": good[:-1],
            "flipped": good[:-99] + bytes([good[-99] ^ 1]) + good[-98:],
            "newer": good[:16] + b"\2" + good[17:],
            "huge": good[:24] + b"\x7f" * 8 + good[32:],
        }.items():
            (tmp_path / file).write_bytes(content)
        (tmp_path / "link").symlink_to(tmp_path / "good")
        for file, cause in {
            "model": "another model",
            "types": "cache types",
            "rope": "RoPE",
            "long": "raise -c",
            "empty": "no slot that numoe saved",
            "cut": "damaged",
            "flipped": "damaged",
            "huge": "damaged",
            "newer": "version 2",
            "absent": "no slot was saved",
            "link": "is a link",
        }.items():
            assert cause in server.error(400, "/slots/0?action=restore", {"filename": file})["message"]
        for file in ["../out", "/out", "..", "", "a\0b", "a\\b", "model.gguf", "x" * 300]:
            assert server.error(400, "/slots/0?action=save", {"filename": file})["param"] == "filename"
        assert evaluated(server.complete(tokens(1, 100))) == 1


def test_a_save_replaces_only_a_slot_and_not_by_an_empty_one(model_file, tmp_path):
    for name in ("notes", "a.partial"):
        (tmp_path / name).write_text("mine")
    with serving(model_file("glm4moe"), "--slot-save-path", tmp_path, ranks=1) as server:
        server.complete(tokens(0, 20), id_slot=0)
        assert "would replace" in server.error(400, "/slots/0?action=save", {"filename": "notes"})["message"]
        assert act(server, "save", "a")["n_written"] == act(server, "save", "a")["n_written"]
        assert "is empty" in server.error(400, "/slots/1?action=save", {"filename": "a"})["message"]
        assert act(server, "restore", "a", slot=1)["n_restored"] == 23
    assert (tmp_path / "notes").read_text() == (tmp_path / "a.partial").read_text() == "mine"
