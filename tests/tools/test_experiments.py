"""Emulated links, probes, sweeps and traces. An emulated delay is a floor, so it can be asserted."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from support import numoe, tiny_models
from support.hosts import make_hosts
from support.server import wait_for

QUICK = ("-p", 0, "-n", 2, "-r", 1)


def bench(model, *options):
    return json.loads(numoe.succeed("bench", "-m", model, *QUICK, "-o", "json", *options).stdout)


def plan(*options):
    return json.loads(numoe.succeed("plan", "-o", "json", *options).stdout)


@pytest.fixture(scope="module")
def saved_probe(tmp_path_factory, model_file):
    path = tmp_path_factory.mktemp("probe") / "probe.json"
    text = numoe.succeed("probe", "-m", model_file("glm4moe"), "--ranks", 2, "--save", path).stdout.decode()
    assert "| MPI_Allreduce |" in text
    return path


@pytest.mark.parametrize("hosts", [("--ranks", 3), ("--ranks", 4, "--ranks-per-host", 2)])
def test_emulation_changes_no_bit(model_file, hosts):
    link = ("--link", "1gbe", "--link-jitter", "100us")
    logits, log = numoe.logits_and_log(model_file("glm4moe"), tiny_models.MEDIUM_PROMPT, *hosts, *link)
    assert "emulating a link of 25 µs + 100 µs, 0.9415 Gbit/s" in log
    numoe.assert_same_bits(logits, numoe.logits(model_file("glm4moe"), tiny_models.MEDIUM_PROMPT))


def test_a_probe_may_come_through_a_pipe(model_file, saved_probe):
    options = ("-m", model_file("llama"), "--ranks", 2, "-o", "json", "--probe")
    piped = numoe.succeed("plan", *options, "-", stdin=saved_probe.read_bytes())
    assert piped.stdout == numoe.succeed("plan", *options, saved_probe).stdout


def test_units_as_people_type_them(model_file, saved_probe):
    def values(option, texts, key):
        options = ("--ranks", 2, "--probe", saved_probe, option)
        return [bench(model_file("llama"), *options, text)[0][key] for text in texts]

    times = ["50us", "50µs", "50 μs", "0.05ms", "50USEC"]
    assert values("--link-latency", times, "link_latency_us") == [50] * 5
    rates = ["10G", "10Gbit", "10 Gbit/s", "10gbps", "1.25GB/s"]
    assert values("--link-bandwidth", rates, "link_gbits") == [10] * 5


def test_a_report_replaces_neither_a_probe_nor_the_trace(model_file, saved_probe, tmp_path):
    run = ("run", "-m", model_file("llama"), "-p", "a", "-n", 1, "--report")
    assert "would replace" in numoe.refusal(*run, saved_probe.with_suffix(".html"))
    assert "would replace" in numoe.refusal(*run, tmp_path / "a.html", "--trace", tmp_path / "a.json")
    for _ in range(2):
        numoe.succeed(*run, tmp_path / "a.html")


def test_one_host_has_no_link_and_no_split_by_layer(model_file, saved_probe):
    options = (
        "--ranks",
        2,
        "--ranks-per-host",
        2,
        "--probe",
        saved_probe,
        "-sm",
        "graph,layer",
        "-o",
        "json",
    )
    result = numoe.succeed("bench", "-m", model_file("llama"), *QUICK, *options, "--link-latency", "1ms,2ms")
    assert [point["link_latency_us"] for point in json.loads(result.stdout)] == [0]
    assert "layer is left out" in result.stderr


@pytest.mark.parametrize(
    ("option", "text", "cure"),
    [
        ("--link-latency", "50", "as in 50us"),
        ("--link-latency", "-5us", "as in 50us"),
        ("--link-jitter", "nanms", "as in 50us"),
        ("--link-latency", "2s", "limit of 100ms"),
        ("--link-latency", "5us,6us", "only bench"),
        ("--link-bandwidth", "10", "as in 10Gbit"),
        ("--link-bandwidth", "0G", "as in 10Gbit"),
        ("--link-bandwidth", "1k", "limit of 10Mbit"),
        ("--link", "wifi", "ib-edr"),
        ("--report", "page.json", ".html"),
        ("--trace", "/absent/trace.json", "absent"),
    ],
)
def test_a_bad_value_is_refused_with_an_example(model_file, option, text, cure):
    assert cure in numoe.refusal("run", "-m", model_file("llama"), "-p", "a", option, text)


def test_a_probe_sees_an_emulated_link():
    link = ("--link-latency", "2ms", "--link-bandwidth", "80Mbit")
    probe = json.loads(numoe.succeed("probe", "--ranks", 2, "-o", "json", *link).stdout)
    [link] = probe["links"]
    for timing in link["timings"]:
        assert timing["max"] >= timing["p99"] >= timing["p50"] >= 2e-3 + timing["bytes"] / 1e7
    assert [series["method"] for series in probe["gathers"]] == [
        "numoe, MPI messages",
        "MPI_Allgather",
        "MPI_Allreduce",
    ]


def test_a_saved_probe_decides_the_plan(model_file, saved_probe, tmp_path):
    probe = json.loads(saved_probe.read_text())
    assert all(node["latency"] > 0 for rank in probe["ranks"] for node in rank["nodes"])
    for rank, factor in zip(probe["ranks"], (3, 1), strict=True):
        rank.update({key: factor * 1e9 for key in rank if key.endswith("per_second")})
    probe["gather"] = {"latency": 1e-9, "bytes_per_second": 1e12}
    (tmp_path / "uneven.json").write_bytes(
        ("\ufeff" + json.dumps(probe, indent=1).replace("\n", "\r\n")).encode()
    )
    shape = ("--shape", "glm-4.7-flash", "--type", "q2_k", "-c", 512, "--ranks", 2)
    first, second = plan(*shape, "--probe", tmp_path / "uneven.json")["ranks"]
    assert first["weight_bytes"] / second["weight_bytes"] == pytest.approx(3, rel=0.15)

    run = ("run", "-m", model_file("llama"), "-p", "a", "-n", 1, "--probe")
    numoe.succeed(*run, saved_probe, "--ranks", 2, "--link", "10gbe")
    assert "probe again" in numoe.refusal(*run, saved_probe, "--ranks", 3)
    for content, cause in [
        ("{}", "no probe's result"),
        (json.dumps(probe | {"emulated": "1 ms"}), "emulated link"),
        (json.dumps(probe | {"version": 2}), "version 2"),
        (json.dumps(probe | {"ranks": 1}), "does not fit"),
    ]:
        (tmp_path / "bad.json").write_text(content)
        assert cause in numoe.refusal(*run, tmp_path / "bad.json")


def test_a_slow_link_makes_auto_split_by_layer():
    hosts = (
        "--shape",
        "glm-4.7",
        "--type",
        "q4_k",
        "--topology",
        "x3950",
        "--hosts",
        "a,b",
        "-c",
        512,
        "--numa-nodes",
        "0-3",
    )
    assert [plan(*hosts, "--link", link)["split_mode"] for link in ("ib-edr", "1gbe")] == ["graph", "layer"]


def test_a_one_way_exchange_hides_behind_the_next(model_file, saved_probe):
    options = ("--ranks", 2, "-sm", "graph", "--attention", "coordinator", "--experts", "sliced")
    near, far = bench(model_file("qwen3moe"), *options, "--probe", saved_probe, "--link-latency", "20ms,21ms")
    # Two for the experts of each of 2 layers, and two for the logits.
    assert 1 / far["forecast_ts"] - 1 / near["forecast_ts"] == pytest.approx(6e-3)


def test_a_sweep_writes_a_page_and_its_data(model_file, tmp_path, page):
    model = shutil.copy(model_file("glm4moe"), tmp_path / "<img src=x>.gguf")
    sweep = ("--ranks", "2,1", "-sm", "graph,layer", "--attention", "sharded", "--experts", "sliced")
    results = bench(model, *sweep, "--link-latency", "0,1ms,5ms", "--report", tmp_path / "r.html")
    points = [(result["n_ranks"], result["split_mode"], result["link_latency_us"]) for result in results]
    assert points == [(2, mode, delay) for mode in ("graph", "layer") for delay in (0, 1000, 5000)] + [
        (1, "graph", 0)
    ]
    # Each of 3 layers has at least 4 gathers.
    assert results[2]["avg_ts"] < 1 / (12 * 5e-3)
    assert (results[2]["is_auto_choice"], results[5]["is_auto_choice"]) == (False, True)
    saved = json.loads((tmp_path / "r.json").read_text())
    assert saved["results"] == results
    rows = list(csv.DictReader((tmp_path / "r.csv").open()))
    assert [float(row["forecast_ts"]) for row in rows] == [result["forecast_ts"] for result in results]
    assert "0,1ms,5ms" in rows[0]["options"]
    assert rows[0]["build"] == saved["setting"]["build"]

    page.set_content((tmp_path / "r.html").read_text())
    assert "<img src=x>" in page.locator("h1").text_content()
    by_latency = page.locator("h2:text-is('Speed against latency') + section")
    lines = by_latency.locator("polyline").all()
    assert [len(line.get_attribute("points").split()) for line in lines] == [3] * 6
    assert {"Links over shared memory", "Expert use", "Load of each rank"} < set(
        page.locator("h2").all_text_contents()
    )
    assert "NaN" not in page.locator("body").inner_text()


def test_the_page_labels_and_plots_every_swept_option(model_file, tmp_path, page):
    sweep = ("-p", 40, "-ub", "8,32", "-d", "0,50", "-t", "1,2", "--ranks", 1)
    bench(model_file("llama"), *sweep, "--report", tmp_path / "r.html")
    page.set_content((tmp_path / "r.html").read_text())
    headings = page.locator("h2").all_text_contents()
    assert {"Speed against depth", "Speed against -t", "Speed against -ub"} < set(headings)
    titles = [text for text in page.locator("text").all_text_contents() if text.endswith("tokens/s")]
    assert {"pp40, -ub 8: tokens/s", "pp40 @ d50, -ub 32: tokens/s", "pp40 @ d50: tokens/s"} < set(titles)
    loads = [text for text in page.locator("figcaption").all_text_contents() if "of computing" in text]
    assert len({text.split(";")[0] for text in loads}) == 2 * 8
    assert "NaN" not in page.content().split("</script>")[-1]


def test_placements_take_their_repetitions_in_turn(model_file, tmp_path, saved_probe):
    """Stopped in its second round, a sweep has a sample of each placement."""
    sweep = ("--ranks", 2, "--attention", "sharded,coordinator", "--probe", saved_probe, "-r", 100000)
    data = tmp_path / "r.json"

    def sample_counts():
        return [len(result["samples_ts"]) for result in json.loads(data.read_text())["results"]]

    command = numoe.command_line(
        "bench", "-m", model_file("llama"), *QUICK, *sweep, "--report", tmp_path / "r.html"
    )
    with subprocess.Popen(command) as process:
        wait_for(lambda: data.exists() and sample_counts()[0] > 2)
        process.send_signal(signal.SIGINT)
    first, second = sample_counts()
    assert first - second in (0, 1)


def test_scaling_over_nodes_refuses_a_fixed_number_of_threads():
    two_nodes = {"HWLOC_SYNTHETIC": "numa:2 core:1 pu:1"}
    assert "-t would give" in numoe.refusal("bench", "--scaling", "-t", 2, environment=two_nodes)


def test_cpu_time_lost_to_another_program_is_reported(model_file):
    """A rival on the same CPU gets about half of it, and more only makes the loss larger."""
    on_one_cpu = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    options = ("-p", 2000, "-n", 0, "-r", 3, "-o", "json")
    with subprocess.Popen([*on_one_cpu, sys.executable, "-c", "while True: pass"]) as rival:
        try:
            result = numoe.succeed("bench", "-m", model_file("llama"), *options, prefix=on_one_cpu)
        finally:
            rival.kill()
    assert json.loads(result.stdout)[0]["cpu_lost_share"] > 0.2
    assert re.search(r"^warning: during pp2000 .* lost \d+% of its CPU time", result.stderr, re.MULTILINE)


def test_scaling_over_hosts_writes_a_page_to_paste(model_file, tmp_path, page):
    with make_hosts(tmp_path, 2) as hosts:
        options = ("--scaling", "--hosts", hosts.addresses(":1"), "-t", 1, "-sm", "graph")
        report = ("--report", tmp_path / "r.html")
        result = numoe.succeed("bench", "-m", model_file("glm4moe"), *QUICK, *options, *report, **hosts.on())
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    first, last = results[0], results[-1]
    assert [(point["n_hosts"], len(point["samples_ts"])) for point in (first, last)] == [(1, 1), (2, 1)]
    assert (first["n_ranks"], first["exchange_share"]) == (1, 0)
    assert last["exchange_share"] > 0
    text = result.stdout.decode()
    assert f"| {last['forecast_ts']:.2f} | {last['avg_ts'] / first['avg_ts']:.2f} |" in text
    assert re.search(r"^- .*: \d+ cores and .* NUMA nodes?$", text, re.MULTILINE)
    assert "A gather over TCP" in text
    assert not re.search(f"host1|10.77|{model_file('glm4moe').parent}", text)
    page.set_content((tmp_path / "r.html").read_text())
    assert page.locator("pre").text_content() == text
    assert "Speed against ranks" in page.locator("h2").all_text_contents()


def test_scaling_needs_no_model_and_leaves_none_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A small folder for temporary files makes it choose a small model.
    small_tmp = (
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=300m none tmp && "$@" && ls tmp',
        "-",
    )
    (tmp_path / "tmp").mkdir()
    if subprocess.run([*small_tmp, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("needs root, to mount a folder")
    options = ("bench", "--scaling", "--ranks", "1,2", *QUICK)
    text = numoe.succeed(*options, prefix=small_tmp, environment={"TMPDIR": tmp_path / "tmp"}).stdout.decode()
    assert "synthetic glm-4.7-flash with 1 layers" in text
    assert re.findall(r"^\| 1 \| (\d+) \|", text, re.MULTILINE) == ["1", "2"]
    assert "numoe-" not in text
    assert (tmp_path / "numoe-scaling.html").exists()


def test_the_page_finds_the_crossover(model_file, tmp_path, page, saved_probe):
    sweep = (
        "--ranks",
        2,
        "--attention",
        "sharded,coordinator",
        "--experts",
        "sliced",
        "--probe",
        saved_probe,
    )
    [first, second] = bench(model_file("glm4moe"), *sweep, "--report", tmp_path / "r.html")
    # Times of 1 + latency / 50, and of 3, are equal at 100 µs.
    points = [(first, 10, 1.2), (first, 1000, 21), (second, 10, 3), (second, 1000, 3)]
    data = json.loads((tmp_path / "r.json").read_text())
    data["results"] = [
        result
        | {"n_hosts": 2, "link_latency_us": delay, "avg_ts": 1 / seconds, "cpu_lost_share": delay / 2000}
        for result, delay, seconds in points
    ]
    text = (tmp_path / "r.html").read_text()
    page.set_content(text.replace((tmp_path / "r.json").read_text().strip(), json.dumps(data)))
    assert "Crossover near 100 µs, between 10 and 1000" in page.locator("figcaption").first.text_content()
    assert "CPU time in 2 of 4 points" in page.locator("section").first.text_content()


def test_an_interrupted_sweep_keeps_its_points(model_file, tmp_path, saved_probe):
    sweep = (
        "--ranks",
        2,
        "--ranks-per-host",
        2,
        "--probe",
        saved_probe,
        "-n",
        1000000,
        "--report",
        tmp_path / "r.html",
    )
    with subprocess.Popen(numoe.command_line("bench", "-m", model_file("llama"), *QUICK, *sweep)) as process:
        wait_for((tmp_path / "r.html").exists)
        process.send_signal(signal.SIGINT)
    assert [result["test"] for result in json.loads((tmp_path / "r.json").read_text())["results"]] == ["tg2"]


def spans(trace, rank, name):
    events = [event for event in trace["traceEvents"] if (event["name"], event["pid"]) == (name, rank + 1)]
    return [(event["ts"], event["ts"] + event["dur"]) for event in events]


def traced(model, folder, *options, **launch):
    files = ("--trace", folder / "t.json", "--report", folder / "r.html")
    logits, log = numoe.logits_and_log(model, "Once upon a time", "--ignore-eos", *files, *options, **launch)
    return logits, log, json.loads((folder / "t.json").read_text())


def test_a_trace_accounts_for_every_step(model_file, tmp_path):
    logits, log, trace = traced(model_file("glm4moe"), tmp_path, "--ranks", 2, "--link-latency", "3ms")
    numoe.assert_same_bits(logits, numoe.logits(model_file("glm4moe"), "Once upon a time", "--ignore-eos"))
    assert "waiting for the slowest rank" in log
    summary = trace["metadata"]["summary"]["decode"]
    for phase in ("attention", "experts", "vocabulary", "exchange", "waiting"):
        steps = [(rank, step) for rank in (0, 1) for step in spans(trace, rank, "decode")]
        inside = sum(
            end - start
            for rank, step in steps
            for start, end in spans(trace, rank, phase)
            if step[0] <= start < step[1] - 1e-4
        )
        assert inside / sum(end - start for _, (start, end) in steps) == pytest.approx(
            summary[phase], abs=1e-6
        )
    assert summary["tokens"] == 3
    assert summary["seconds_per_token"] > 12 * 3e-3

    [use] = json.loads((tmp_path / "r.json").read_text())["results"]
    # The first layer is dense, and the last one sees only tokens with logits. Each chooses 3 of 10.
    assert [sum(layer) for layer in use["expert_use"]] == [0, 3 * (use["n_prompt"] + 3), 3 * 4]
    assert [len(layers) for layers in use["rank_seconds"]] == [3, 3]


def test_hosts_with_other_clocks_share_one_timeline(model_file, tmp_path):
    with make_hosts(tmp_path, 2) as hosts:
        hosts.agent.write_text(
            hosts.agent.read_text().replace("unshare", "unshare --time --fork --monotonic 86400")
        )
        options = ("--hosts", hosts.addresses(":1"), "--link-latency", "3ms")
        _, _, trace = traced(model_file("glm4moe"), tmp_path, *options, **hosts.on())
    for ours, theirs in zip(spans(trace, 0, "decode"), spans(trace, 1, "decode"), strict=True):
        assert max(ours[0], theirs[0]) < min(ours[1], theirs[1]), "the same step overlaps itself"
