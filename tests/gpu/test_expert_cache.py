"""A card's cache of single experts changes no bit, and says how it does."""

import json
import re

import pytest
from playwright.sync_api import expect

from support import gpus, numoe
from support.gguf_files import as_gguf
from support.server import serving

PROMPT = "The ferry left at dawn"


def slots_of(log):
    return tuple(map(int, re.search(r"a cache for (\d+) of the (\d+) other experts", log).groups()))


def hit_rate(log):
    return int(re.search(r"(\d+)% of chosen experts found in the GPU's cache", log)[1])


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    """A model, and the options that leave a card room for about a third of its experts, which have 12 MiB."""
    model = as_gguf("qwen3moe", num_experts=32, moe_intermediate_size=256)
    path = model.write(tmp_path_factory.mktemp("cache") / "m.gguf")
    options = ("-ngl", "all", "-ub", 32, "--stream-experts", "never")
    log = gpus.run_with_cpu_bits(gpus.EMULATED, path, "a", *options, "--cpu-moe")
    return path, (*options, "--gpu-memory", int(gpus.mebibytes_used(log)[0]) + 5)


@pytest.mark.parametrize("ranks", [("--ranks", 1), ("--ranks", 3), ("--ranks", 2, "--experts", "whole")])
def test_hits_misses_and_replacements_change_no_bit(gpu_program, tight, ranks):
    path, options = tight
    log = gpus.run_with_cpu_bits(gpu_program, path, PROMPT, *options, *ranks, tokens=40)
    slots, experts = slots_of(log)
    assert (gpus.placements(log), experts) == ([(0, 2, 0)], 64)
    assert 8 <= slots < 32
    assert 0 < hit_rate(log) < 100


@pytest.mark.parametrize("name", ["gpt-oss", "kimi-k3", "gemma4"])
def test_rarer_kinds_of_experts_cached_and_streamed(gpu_program, model_file, name):
    options = (
        "-ngl",
        "all",
        "--cpu-moe",
        "--expert-cache",
        "always",
        "--stream-experts",
        "always",
        "--ranks",
        2,
    )
    log = gpus.run_with_cpu_bits(
        gpu_program, model_file(name, "Q8_0"), PROMPT * 2, *options, "-ub", 20, tokens=4
    )
    assert hit_rate(log) == 100


def test_options_keep_experts_out_of_it(tight):
    path, options = tight
    for more in [("--cpu-moe",), ("--ranks", 2, "--ranks-per-host", 1)]:
        assert "a cache for" not in gpus.run_with_cpu_bits(gpus.EMULATED, path, "a", *options, *more)


def test_the_server_reports_it(tight, page):
    path, options = tight
    with serving(path, *options, "-c", 128, "-np", 1, "--spec-type", "none", program=gpus.EMULATED) as server:
        server.complete(PROMPT, n_predict=60, temperature=2, seed=1)
        page.goto(server.url)
        expect(page.locator("#hits")).to_contain_text(f"{hit_rate(server.log)}% of choices")
        figures, logged = server.figures(), hit_rate(server.log)
        choices, hits, uploads = (
            figures[(f"numoe_expert_cache_{name}_total",)] for name in ("choices", "hits", "uploads")
        )
    active = as_gguf("qwen3moe").keys["*.expert_used_count"]
    assert choices == 59 * 2 * active
    assert round(100 * hits / choices) == logged
    assert 0 < uploads <= (choices + len(PROMPT) * 2 * active) / 32


def test_choices_that_stay_on_the_card_are_counted(model_file, tmp_path):
    uses = []
    for layers in (0, "all"):
        command = ("run", "-m", model_file("deepseek4"), "-p", "Tide", "-n", 3, "--temp", 0, *gpus.EXACT)
        numoe.succeed(*command, "-ngl", layers, "--report", tmp_path / "r.html", program=gpus.EMULATED)
        uses.append(json.loads((tmp_path / "r.json").read_text())["results"][0]["expert_use"])
    assert uses[0] == uses[1] and sum(uses[0][0]) > 0
