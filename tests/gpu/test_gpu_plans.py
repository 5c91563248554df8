"""Plans with cards, described or present."""

import math
import re

import pytest

from launch.test_plan import FLASH, GIB, GLM, X3950, plan, plan_and_log
from support import gpus, numoe

DESKTOP = ("--machine", "cpu=zen4,cores=16,memory=128G,bandwidth=60", "-c", 8192, "-ngl", "auto")


def test_a_model_that_fits_is_bound_by_its_card():
    made = plan(*FLASH, *DESKTOP, "--gpus", "A6000")
    [card] = made["gpus"]
    assert (made["attention"], made["n_gpu_expert_layers"], card["cached_experts"]) == ("gpu", 46, 0)
    assert card["bytes"] == pytest.approx(made["model_size"], rel=0.1)
    # A token reads 3.6 G of its weights, and the card has a peak of 768 GB/s.
    limit = 768e9 / (3.6e9 * 34 / 32)
    assert limit / 3 < made["forecast"]["decode_ts"] < limit


def test_whole_layers_give_way_to_the_cache_gradually():
    options = ("--shape", "glm-4.7-flash", "--type", "q4_0", *DESKTOP, "--gpus", "rtx3090")
    needed = math.ceil(plan(*options)["gpus"][0]["bytes"] / 2**20)
    plans = [plan(*options, "--gpu-memory", needed - short) for short in (0, 20, 1000, 8000)]
    enough, barely, nearly, few = ((made["n_gpu_expert_layers"], made["n_ubatch"]) for made in plans)
    assert (enough, barely, nearly[1], few[0]) == ((46, 2048), (46, 1024), 2048, 0)
    # Three layers' experts have 970 MiB. That is a quarter of twelve, and streaming takes half a layer's.
    assert 46 - 16 <= nearly[0] <= 46 - 12
    # The cache starts full, so a prompt sends fewer experts.
    assert plans[3]["forecast"]["prefill_ts"] > 1.2 * plan(*options, "--cpu-moe")["forecast"]["prefill_ts"]


def test_a_context_that_crowds_the_experts_out_is_named():
    options = (*FLASH, "--machine", "cpu=zen4,cores=16,memory=128G", "-ngl", "auto", "--gpus")
    made, log = plan_and_log(*options, "rtx3090")
    found = re.search(r"lower -c: 32768 tokens in place of (\d+) would leave ([\d.]+) GiB", log)
    # A token has 576 values of two bytes in each of 47 layers.
    assert float(found[2]) == pytest.approx((int(found[1]) - 32768) * 576 * 2 * 47 / GIB, rel=0.1)
    assert made["n_gpu_expert_layers"] < 46
    for quiet in (["rtx3090", "-c", found[1]], ["rtx3090", "--cpu-moe"], ["h100"]):
        assert "lower -c" not in plan_and_log(*options, *quiet)[1]


def test_described_cards_are_used_beside_a_described_link():
    assert (
        plan(*FLASH, *DESKTOP, "--host-count", 2, "--link", "1gbe", "--gpus", "a6000")["attention"] == "gpu"
    )


def test_two_cards_cache_experts_and_stream_them_in_long_steps():
    options = (*GLM, *X3950, "-c", 16384, "-ngl", "auto", "--gpus", "l40s,l40s")
    made = plan(*options)
    assert [card["layers"]["end"] for card in made["gpus"]] == [46, 92]
    assert (made["n_gpu_expert_layers"], made["n_ubatch"]) == (0, 8192)
    for card in made["gpus"]:
        # An expert has 25 MB, and each layer gets as many.
        assert card["cached_experts"] > 500
        assert 0 <= card["free_bytes"] - card["bytes"] < 46 * 25.1e6


def test_prefill_follows_the_link():
    options = ("--shape", "glm-4.7-flash", "--type", "q4_0", *DESKTOP, "--gpus", "h100", "--cpu-moe")
    slow, fast = (
        plan(*options, "--stream-experts", "always", "--pcie-bandwidth", speed)["forecast"]
        for speed in (2, 4)
    )
    # A step of 512 tokens sends all experts, but for those of the last layer, which has only one token.
    seconds = 45 * 64 * 3 * 2048 * 1536 * 18 / 32 / 2e9
    assert slow["prefill_ts"] == pytest.approx(512 / seconds, rel=0.05)
    assert fast["prefill_ts"] == pytest.approx(2 * slow["prefill_ts"], rel=0.05)
    assert fast["decode_ts"] == slow["decode_ts"]


def test_whole_layers_relieve_a_host_that_is_short_of_memory():
    made, log = plan_and_log(
        *FLASH, *DESKTOP, "--machine", "cpu=zen4,cores=8,memory=16G", "--gpus", "rtx3090"
    )
    assert made["fits"] and made["n_gpu_expert_layers"] > 23 and made["ranks"][0]["weight_bytes"] < 16 * GIB
    assert "the host's memory is short" in log


def test_a_present_card_is_planned_as_a_run_would_place_it(model_file):
    options = ("-m", model_file("glm4moe"), "-ngl", "auto", "-ncmoe", 2)
    launch = {"program": gpus.EMULATED, "environment": gpus.first_card_only()}
    assert gpus.placements(numoe.succeed("plan", *options, **launch).stdout.decode()) == [(0, 3, 1)]
    assert not gpus.placements(numoe.succeed("plan", *options, *X3950, **launch).stdout.decode())


def test_an_unknown_card_is_refused():
    assert "give the nearest of rtx3060" in numoe.refusal("plan", *FLASH, "--gpus", "voodoo2")
