"""Plans and forecasts, mostly for machines that aren't there."""

import json
import random
import re

import pytest
from gguf import GGUFReader

from support import numoe
from support.gguf_files import as_gguf
from support.topologies import Node, write_topology

GIB = 2**30
GLM = ("--shape", "glm-4.7", "--type", "q8_0")
FLASH = ("--shape", "glm-4.7-flash", "--type", "q8_0")
X3950 = ("--topology", "x3950")


def plan_and_log(*options):
    result = numoe.succeed("plan", *options, "-o", "json")
    return json.loads(result.stdout), result.stderr


def plan(*options):
    return plan_and_log(*options)[0]


def of_ranks(made, key):
    return [rank[key] for rank in made["ranks"]]


@pytest.fixture
def topology(tmp_path):
    return lambda *sockets, **more: ("--topology", write_topology(tmp_path / "t.xml", sockets, **more))


def test_glm_on_the_x3950_agrees_with_arithmetic_on_paper():
    made, log = plan_and_log(*GLM, *X3950, "--socket-bandwidth", 58)
    assert (made["attention"], made["experts"], made["fits"], log) == ("sharded", "sliced", True, "")
    assert of_ranks(made, "cpus") == [list(range(18 * node, 18 * node + 18)) for node in range(8)]
    # Each has the 89 routers whole, which are F32.
    routers = 89 * 5120 * 160 * 4
    share = (made["model_size"] - routers) / 8 + routers
    assert of_ranks(made, "weight_bytes") == pytest.approx([share] * 8, rel=0.005)
    # A KV head each, with f16 keys and values.
    assert of_ranks(made, "cache_bytes") == pytest.approx([92 * 2 * 128 * 2 * made["n_ctx"]] * 8, rel=0.001)
    assert made["ranks"][3]["rows"]["ffn_up_exps"] == {"begin": 576, "end": 768, "matrices": 160}
    # Four for a dense layer, two more for a router and a shared expert; then the embedding and the logits.
    assert made["exchanges_per_token"] == 6 * 89 + 4 * 3 + 2
    assert sum(of_ranks(made, "bytes_per_token")) == pytest.approx(35.1e9, rel=0.005)

    # Reading the bytes on the critical path at 58 GB/s bounds each placement.
    bounds = {("sharded", "sliced"): 13.2, ("sharded", "whole"): 7.4, ("coordinator", "sliced"): 3.6}
    rates = {
        (one["attention"], one["experts"]): one["forecast"]["decode_ts"]
        for one in [made, *made["alternatives"]]
    }
    assert all(0.85 * bound < rates[placement] < bound for placement, bound in bounds.items())


def test_what_a_layer_of_glm_asks_of_eight_sockets():
    made = plan(*GLM, *X3950, "-d", 64)
    # Six jobs of products or attention, and a meeting to collect each of the heads and the two results.
    assert round(made["barriers_per_token"] / 92) == 9
    # Of a token, a rank lacks 7/8 of the heads, of the hidden values of 9 experts and of two inputs, all
    # with 36 bytes for 32 values. Of the two results it needs f32, but only for its eighth of the tokens.
    token = 7 / 8 * ((12288 + 9 * 1536 + 2 * 5120) * 36 / 32 + 2 * 5120 * 4 / 8)
    assert made["prefill"]["tokens"] == 512
    assert made["prefill"]["bytes_received"] == pytest.approx([92 * 512 * token] * 8, rel=0.01)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("glm4moe", ("--ranks", 4, "--attention", "sharded")),
        ("glm-flash", ("--ranks", 4, "--attention", "sharded", "--ranks-per-host", 2)),
        ("qwen3next", ("--ranks", 2, "--attention", "coordinator")),
    ],
)
def test_bytes_and_barriers_are_those_of_a_real_run(model_file, tmp_path, name, options):
    # So many heads that several threads collect them.
    wide = as_gguf("glm4moe", num_attention_heads=32, head_dim=128)
    path = wide.write(tmp_path / "m.gguf", "Q8_0") if name == "glm4moe" else model_file(name, "Q8_0")
    model = ("-m", path, "--experts", "sliced", "-sm", "graph")
    options = (*model, *options, "-t", 4 * options[1])
    made = plan(*options, "-c", 1024)
    bench = ("bench", *options, "-r", 1, "-o", "json")
    [prefill] = json.loads(numoe.succeed(*bench, "-p", 512, "-n", 0).stdout)
    # The plan's token is in the middle of an answer of 128.
    [decode] = json.loads(numoe.succeed(*bench, "-p", 0, "-n", 1, "-d", 64).stdout)
    for planned, counted in [(made["prefill"], prefill), (made["decode"], decode)]:
        assert planned["barriers"] == counted["barriers"]
        # The bytes of embeddings that a lead receives depend on the tokens, unless all ranks are summed.
        first = 1 if "coordinator" in options else 0
        assert sum(planned["bytes_received"][first:]) == sum(counted["bytes_received"][first:]) > 0


def test_only_four_exchanges_of_a_layer_wait_for_other_hosts():
    hosts = (*GLM, *X3950, *numoe.FULLY_SPLIT, "--host-count", 2, "-c", 1024, "--numa-nodes", "0-3")
    near, far = (1 / made["forecast"]["decode_ts"] for made in plan(*hosts, "--link-latency", "10ms,11ms"))
    assert (far - near) / 1e-3 == pytest.approx(4 * 92 + 2)  # With the embedding and the logits.


def test_a_small_model_leaves_sockets_idle_unless_told_otherwise(model_file):
    small = ("-m", model_file("glm4moe", "Q8_0"), *X3950)
    made = plan(*small)
    assert (made["n_ranks_used"], made["exchanges_per_token"]) == (1, 0)
    assert made["forecast"]["decode_ts"] > plan(*small, "--attention", "sharded")["forecast"]["decode_ts"]
    assert [plan(*model, *X3950)["n_ranks_used"] for model in (FLASH, (*small[:2], "-sm", "graph"))] == [8, 8]


def test_too_few_threads_are_told_their_cost():
    made, log = plan_and_log(*GLM, *X3950, "-t", 64)
    [losses] = re.findall(
        r"^warning: -t 64 leaves 80 cores idle, .* cost (\d+)% of prefill and (\d+)% of decode; ", log
    )
    all_cores = plan(*GLM, *X3950)["forecast"]
    shares = [made["forecast"][speed] / all_cores[speed] for speed in ("prefill_ts", "decode_ts")]
    prefill_loss, decode_loss = map(int, losses)
    assert [prefill_loss, decode_loss] == [round(100 * (1 - share)) for share in shares]
    assert 45 < prefill_loss < 100 * 80 / 144
    # Eight cores still read all of a socket's bandwidth.
    assert shares[1] > 0.98


def test_a_machine_from_a_short_description():
    made = plan(*FLASH, "--machine", "CPU=Zen-4, sockets=2, cores=32, memory=768GB", "-c", 512)
    assert (of_ranks(made, "nodes"), of_ranks(made, "threads")) == ([[0], [1]], [32, 32])
    # Twelve channels of DDR5-4800, at the share of its peak that a Haswell's four of DDR4-2133 reach.
    assert of_ranks(made, "bandwidth_gbs") == pytest.approx([50 * (12 * 4800) / (4 * 2133)] * 2)
    haswell = ("--machine", "cpu=haswell,sockets=8,cores=18,memory=1T")
    assert plan(*FLASH, *haswell)["forecast"] == plan(*FLASH, *X3950)["forecast"]
    small = plan(*FLASH, "--machine", "cpu=zen5,cores=16,memory=16G,bandwidth=60GB/s")
    assert (small["fits"], of_ranks(small, "bandwidth_gbs")) == (False, [60])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cpu=m4,cores=8,memory=64G", "nearest of haswell"),
        ("cpu=zen4,cores=8", "lacks memory"),
        ("cpu=zen4,cores=8.5,memory=64G", "whole number"),
        ("cpu=zen4,cores=0,memory=64G", "not from 1 to 512"),
        ("cpu=zen4,cores=8,memory=64MB", "as in memory=768G"),
        ("2 x EPYC", "takes only cpu"),
    ],
)
def test_a_bad_description(text, cause):
    assert cause in numoe.refusal("plan", *FLASH, "--machine", text)


def test_lists_of_hosts_and_links_give_a_line_each():
    options = (
        *FLASH,
        "--machine",
        "cpu=zen3,cores=16,memory=64G",
        "--host-count",
        "1,2",
        "--link",
        "1gbe,ib-edr",
    )
    plans = plan(*options)
    assert [(made["n_hosts"], made["split_mode"]) for made in plans] == [
        (1, "graph"),
        (2, "layer"),
        (2, "graph"),
    ]
    lines = numoe.succeed("plan", *options).stdout.decode().splitlines()
    for made, line in zip(plans, lines[4:7], strict=True):
        assert f" {made['forecast']['decode_ts']:.1f} " in line
    assert "add --machine" in numoe.refusal("plan", *FLASH, "--host-count", 2)


# The MiB that llama-quantize --dry-run (b9222) gives for each shape in F16.
@pytest.mark.parametrize(
    ("shape", "mix", "mebibytes"),
    [
        ("glm-4.7", "Q4_K_M", 203184.82),
        ("glm-4.7", "Q3_K_M", 160532.11),
        ("glm-4.7-flash", "Q4_K_S", 16272.50),
        ("glm-5.1", "Q5_K_M", 502636.91),
        ("gemma-4-26b", "Q5_K_S", 17138.40),
        ("qwen3-coder-next", "Q5_K_S", 52441.72),
        ("qwen3-coder-next", "Q4_K_M", 46237.05),
    ],
)
def test_a_mix_is_as_large_as_llama_quantize_makes_it(shape, mix, mebibytes):
    made = plan("--shape", shape, "--type", mix, *X3950, "--numa-nodes", 0, "-c", 512)
    assert made["model_size"] / 2**20 == pytest.approx(mebibytes, rel=2e-4)


@pytest.mark.parametrize("experts", ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"])
def test_codebook_types_take_at_most_a_tenth_more_than_their_file(experts):
    made = plan("--shape", "glm-4.7-flash", "--type", experts, *X3950, "--numa-nodes", 0, "-c", 512)
    assert made["model_size"] <= made["ranks"][0]["weight_bytes"] <= 1.1 * made["model_size"]


def test_the_text_has_ranks_rows_exchanges_and_assumptions():
    text = numoe.succeed("plan", *FLASH, *X3950, "--numa-nodes", "2-3,6").stdout.decode()
    assert re.match(r"It fits .* Forecast: [\d.]+ tokens/s in decode", text.splitlines()[1])
    assert re.search(r"^ +2 +x3950 +6 +108-125 +18 +0-46 ", text, re.MULTILINE)
    assert re.search(r"^ffn_up_exps +0-511 x64 +512-1023 x64 +1024-1535 x64$", text, re.MULTILINE)
    assert re.search(r"\d+ exchanges.* \d+ barriers", text)
    assert "reads 50.0 GB/s" in text


@pytest.mark.parametrize(
    "options", [(), ("-ts", "1,2,4", "--experts", "whole"), ("-sm", "layer", "--ranks-per-host", 2)]
)
def test_a_plan_of_this_host_is_what_a_run_loads(model_file, options):
    options = ("-m", model_file("glm4moe-wide", "Q8_0"), "--ranks", 3, *options)
    made = plan(*options)
    log = numoe.succeed("run", *options, "-p", "a", "-n", 1).stderr
    assert f"attention {made['attention']}, experts {made['experts']}" in log
    loaded = [
        float(size) * {"K": 2**10, "M": 2**20}[unit]
        for size, unit in re.findall(r"([\d.]+) (.)iB of weights", log)
    ]
    assert loaded == pytest.approx(of_ranks(made, "weight_bytes"), abs=2**20 / 20)


def test_several_nodes_of_a_socket_share_its_bandwidth(topology):
    sockets = [Node(0, 16, 64), Node(1, 16, 64)], [Node(4, 16, 64), Node(8, 16, 64)]
    made, log = plan_and_log(*FLASH, *topology(*sockets, threads_per_core=2), "--socket-bandwidth", 200)
    assert (of_ranks(made, "nodes"), of_ranks(made, "threads"), log) == ([[0], [1], [4], [8]], [16] * 4, "")
    assert made["ranks"][2]["cpus"] == list(range(32, 48))
    assert of_ranks(made, "bandwidth_gbs") == [100] * 4


def test_nodes_without_memory_or_cpus_get_no_rank_and_a_line_each(topology):
    made, log = plan_and_log(
        *FLASH, *topology([Node(0, 12, 64), Node(1, 4, 0)], [Node(2, 16, 64), Node(3, 0, 256)])
    )
    assert of_ranks(made, "nodes") == [[0], [2]]
    assert re.search(r"^warning: CPU 12-15 has no memory .* costs 13% of prefill; ", log, re.MULTILINE)
    assert re.search(r"^warning: NUMA node 3 has no CPU .* 256.00 GiB stay unused; ", log, re.MULTILINE)


def test_fewer_ranks_than_nodes_are_told_their_cost():
    assert "75% of its reads are remote; " in plan_and_log(*FLASH, *X3950, "--ranks", 2)[1]


def test_shares_follow_cores_unless_given(topology):
    machine = (*FLASH, *topology([Node(0, 6, 64)], [Node(1, 2, 64)]), "--attention", "sharded")
    first, second = of_ranks(plan(*machine), "weight_bytes")
    assert first / second == pytest.approx(3, rel=0.03)
    first, second = of_ranks(plan(*machine, "--tensor-split", "1,3"), "weight_bytes")
    assert second / first == pytest.approx(3, rel=0.03)


def test_a_weak_node_never_makes_prefill_slower(topology):
    machine = (
        *GLM,
        *topology(*[[Node(number, 18 if number < 7 else 6, 128)] for number in range(8)]),
        *numoe.FULLY_SPLIT,
    )
    assert (
        plan(*machine)["forecast"]["prefill_ts"]
        > plan(*machine, "--numa-nodes", "0-6")["forecast"]["prefill_ts"]
    )


def test_sockets_that_cannot_be_used_add_no_bandwidth(topology):
    made = plan(*FLASH, *topology([Node(0, 18, 64)], [Node(1, 18, 0)], [Node(2, 0, 64)]))
    assert of_ranks(made, "bandwidth_gbs") == [50]


def test_a_full_node_is_named_with_the_way_round_it(topology):
    made, log = plan_and_log(*FLASH, *topology([Node(0, 8, 64)], [Node(1, 8, 0.01)]), "-c", 4096)
    assert not made["fits"]
    assert re.search(r"[KM]iB of weights, .* node 1 .*; .*--numa-nodes", log)


def test_shares_make_room_for_the_context_where_that_costs_no_speed(topology):
    nodes = [[Node(number, 18, 128 if number < 7 else 32)] for number in range(8)]
    assert plan(*GLM, *topology(*nodes), *numoe.FULLY_SPLIT)["n_ctx"] == 202752


def test_a_small_node_takes_what_it_can_hold(topology):
    made = plan(*FLASH, *topology([Node(0, 8, 64)], [Node(1, 8, 8)]), "-c", 4096)
    small = made["ranks"][1]
    assert made["fits"]
    assert 7 * GIB < small["weight_bytes"] + small["cache_bytes"] + small["buffer_bytes"] <= 8 * GIB


def test_the_context_shrinks_to_fit_only_if_it_was_left_open(topology):
    machine = (*FLASH, *topology([Node(0, 8, 34)]))
    assert 50_000 < plan(*machine)["n_ctx"] < 90_000
    made, log = plan_and_log(*machine, "-c", 200_000)
    assert not made["fits"]
    assert re.search(r"needs 29.\d\d GiB of weights, 10.\d\d GiB of cache .* which has 34.00 GiB free; ", log)


def test_attention_goes_to_the_only_node_with_room_for_the_context(topology):
    made = plan(*FLASH, *topology([Node(0, 8, 64)], [Node(1, 8, 8)]), "-c", 200_000)
    assert (made["attention"], made["fits"]) == ("coordinator", True)


def test_hosts_are_split_by_layer_if_exchanges_would_cost_more():
    hosts = (*X3950, "--hosts", "a,b")
    assert plan("--shape", "glm-4.7", "--type", "bf16", *hosts)["split_mode"] == "graph"
    made = plan("--shape", "qwen3-coder-next", *hosts, "--link-latency", "100us", "--link-bandwidth", "10G")
    assert (made["split_mode"], made["host_exchanges_per_token"]) == ("layer", 2)
    assert [(layers["begin"], layers["end"]) for layers in of_ranks(made, "layers")] == [(0, 24)] * 8 + [
        (24, 48)
    ] * 8
    assert (
        made["forecast"]["prefill_ts"]
        > 1.1 * plan("--shape", "qwen3-coder-next", *X3950, "-ub", 128)["forecast"]["prefill_ts"]
    )


def test_emulated_hosts_that_take_turns_each_read_with_the_whole_socket():
    socket = (*FLASH, "--machine", "cpu=haswell,sockets=1,cores=32,memory=256G")
    in_turn = plan(*socket, "--ranks", 2, "--ranks-per-host", 1, "-sm", "layer", "--link-latency", "1us")
    assert in_turn["forecast"]["decode_ts"] == pytest.approx(plan(*socket)["forecast"]["decode_ts"], rel=0.1)


@pytest.mark.parametrize("seed", range(24))
def test_on_any_topology_each_cpu_and_row_has_one_owner(model_file, topology, seed):
    """But for the router, which each lead has whole."""
    draw = random.Random(seed)
    numbers = iter(sorted(draw.sample(range(40), 12)))
    nodes_each = draw.randint(1, 2)
    sockets = [
        [Node(next(numbers), draw.randint(0, 9), draw.choice([0, 1, 3, 64])) for _ in range(nodes_each)]
        for _ in range(draw.randint(0, 4))
    ]
    sockets.append([Node(next(numbers), draw.randint(2, 9), 8) for _ in range(nodes_each)])
    path = model_file(draw.choice(["glm4moe", "qwen3moe", "granitemoe"]))
    made = plan(
        *("-m", path, *topology(*sockets, threads_per_core=draw.randint(1, 2))),
        *("--attention", draw.choice(["sharded", "coordinator"]), "--experts", "sliced", "-sm", "graph"),
        *draw.choice([(), ("--hosts", "a,b,c"), ("--ranks", 2)]),
    )
    cpus = [(rank["host"], cpu) for rank in made["ranks"] for cpu in rank["cpus"]]
    assert len(cpus) == len(set(cpus))

    row_counts = {
        tensor.name.split(".")[-2]: tensor.shape
        for tensor in GGUFReader(path).tensors
        if len(tensor.shape) > 1
    }
    kinds = {kind for rows in of_ranks(made, "rows") for kind in rows}
    assert kinds >= {"attn_q", "attn_k", "attn_output", "ffn_gate_inp", "ffn_up_exps", "ffn_down_exps"}
    for kind in kinds & set(row_counts) - {"ffn_gate_inp"}:
        held = [rows[kind] for rows in of_ranks(made, "rows") if kind in rows]
        owned = sorted(row for part in held for row in range(part["begin"], part["end"]))
        assert owned == list(range(row_counts[kind][1])), kind


def test_a_pipeline_is_never_cut_so_fine_that_it_loses():
    def prefill_rate(*hosts):
        return plan("--shape", "qwen3-coder-next", *X3950, *numoe.FULLY_SPLIT, *hosts)["forecast"][
            "prefill_ts"
        ]

    assert prefill_rate("--hosts", "a,b", "-sm", "layer") > 0.98 * prefill_rate()


def test_a_hostfile_as_people_save_it(model_file, tmp_path):
    (tmp_path / "hosts").write_bytes(
        b"\xef\xbb\xbf# ours\r\n a slots=144 # big\r\n\r\nb\tslots = 2\r\nc:3\r\na\r\n"
    )
    made = plan("-m", model_file("qwen2"), *X3950, "--hostfile", tmp_path / "hosts", "-sm", "graph")
    assert "".join(of_ranks(made, "host")) == "a" * 8 + "bb" + "ccc"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            ("--numa-nodes", "7-8"),
            "no NUMA node 8 with memory and CPUs to use; give --numa-nodes some of 0-7",
        ),
        *[
            (("--numa-nodes", nodes), "is no list of nodes")
            for nodes in ("3-1", "0-", "a", "1,,2", "0-99999999", "-1")
        ],
        (("-ts", "1,2"), "has 2 numbers, but there are 8 ranks"),
        (("-ts", "0", "--ranks", 1), "gives no rank anything"),
        (("--hosts", "a,-oProxyCommand=x"), "is no host"),
        (("--hosts", ""), "names no host"),
        (("--hosts", "a;b"), "is no host"),
        (("--hosts", "a:0"), "is no number of ranks"),
        (("--hosts", "a:2,b:2", "--ranks", 3), "cannot be dealt"),
        (("--hostfile", __file__), "line 1"),
        (("--hostfile", "/dev/null"), "names no host"),
        (("--topology", __file__), "is no topology"),
        (("-d", 100, "-c", 50), "beyond the context"),
    ],
)
def test_bad_options(model_file, options, cause):
    assert cause in numoe.refusal("plan", "-m", model_file("qwen2"), *X3950, *options)
