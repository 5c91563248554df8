"""What /metrics says, and the dashboard's queries of it on a real Prometheus."""

import json
import math
import re
import shutil
import subprocess
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import fronts
from support.gguf_files import as_gguf
from support.server import serving, started, wait_for

DASHBOARD = json.loads((Path(__file__).parents[3] / "packaging/dashboard.json").read_text())


def test_histograms_agree_with_the_answers_timings(model_file):
    with serving(model_file("glm4moe"), "--spec-type", "none") as server:
        start = time.monotonic()
        timings = [server.complete(prompt, n_predict=30)["timings"] for prompt in ("Tide", "Ferry " * 50)]
        elapsed = time.monotonic() - start
        figures = server.figures()
    counts = [figures[(f"numoe_{name}_seconds_count",)] for name in ("queue", "first_token", "token")]
    assert counts == [2, 2, 58] and figures[("numoe_token_seconds_bucket", "+Inf")] == 58
    decode = sum(own["predicted_ms"] for own in timings) / 1000
    assert figures[("numoe_token_seconds_sum",)] == pytest.approx(decode)
    waited = figures[("numoe_first_token_seconds_sum",)] - figures[("numoe_queue_seconds_sum",)]
    assert waited == pytest.approx(sum(own["prompt_ms"] for own in timings) / 1000)
    assert min(waited, decode) > 0 and figures[("numoe_first_token_seconds_sum",)] + decode < elapsed


def test_the_use_of_experts_comes_on_request(model_file):
    active = as_gguf("qwen3moe").keys["*.expert_used_count"]
    with serving(model_file("qwen3moe"), "--spec-type", "none") as server:
        server.figures("?experts=1")
        server.complete([5, 6, 7], n_predict=8)
        assert not any("numoe_expert_choices_total" in key for key in server.figures())
        figures = server.figures("?experts=1")
    first_layer = [value for key, value in figures.items() if key[:2] == ("numoe_expert_choices_total", "0")]
    assert sum(first_layer) == (3 + 7) * active


def test_a_route_has_one_label_however_it_is_spelt(model_file):
    with serving(model_file("llama"), ranks=1) as server:
        for path in ("/models", "/v1/models", "/v1/models/a", "/models/b", "/nothing"):
            server.ask(path)
        expected = {
            ("numoe_requests_total", "/v1/models", "200"): 2,
            ("numoe_requests_total", "/v1/models/{id}", "200"): 2,
            ("numoe_requests_total", "other", "404"): 1,
        }
        figures = server.figures_once(expected)
    counts = {key: value for key, value in figures.items() if key[0] == "numoe_requests_total"}
    assert {key: value for key, value in counts.items() if key[1] != "/metrics"} == expected


def test_a_drafter_that_does_not_pay_is_said_to_be_idle(model_file):
    with serving(model_file("llama"), "-md", model_file("llama", "Q8_0"), ranks=1) as server:
        server.complete("Tide", n_predict=300, temperature=5, top_k=0, top_p=1, min_p=0, seed=1, n_probs=0)
        idle = int(server.logged(r"the drafter idle for (\d+) tokens since it did not pay")[1])
        assert server.figures()[("numoe_drafter_idle_tokens_total",)] == idle


@contextmanager
def prometheus(folder, port):
    """Gives a function that asks its API."""
    job = {
        "job_name": "numoe",
        "params": {"experts": ["1"]},
        "static_configs": [{"targets": [f"127.0.0.1:{port}"]}],
    }
    (folder / "p.yml").write_text(
        json.dumps({"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]})
    )
    command = [
        "prometheus",
        "--config.file=p.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stderr=log) as process:
        try:
            address = wait_for(
                lambda: re.search(r'Listening on" address=(\S+)', (folder / "log").read_text())
            )[1]
            wait_for(lambda: "ready to receive" in (folder / "log").read_text())
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def ask(route, **query):
                return json.load(
                    opener.open(f"http://{address}/api/v1/{route}?{urllib.parse.urlencode(query)}")
                )["data"]

            yield ask
        finally:
            process.kill()


@pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")
def test_every_query_of_the_dashboard(tmp_path):
    def values(expression, model):
        query = expression.replace("$model", model).replace("$__rate_interval", "10m")
        return [float(series["value"][1]) for series in ask("query", query=query)["result"]]

    def has_seen_work():
        front.complete("ab" * 20, model="glm", n_predict=20)
        return sum(values("increase(numoe_first_token_seconds_count[10m])", "")) > 0

    models = fronts.write_models(tmp_path)
    with started("--models-dir", models) as front, prometheus(tmp_path, front.port) as ask:
        wait_for(has_seen_work)
        metric, label = re.fullmatch(
            r"label_values\((.*), (.*)\)", DASHBOARD["templating"]["list"][1]["query"]
        ).groups()
        assert ask(f"label/{label}/values", **{"match[]": metric}) == ["glm", "llama", "qwen"]
        for panel in DASHBOARD["panels"]:
            for target in panel["targets"]:
                found = values(target["expr"], "glm")
                # With no GPU or no draft, those shares are 0/0.
                may_be_void = "expert_cache" in target["expr"] or "drafted" in target["expr"]
                assert found and (may_be_void or any(map(math.isfinite, found))), target["expr"]
                assert not values(target["expr"], "another")
