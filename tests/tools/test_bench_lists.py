"""llama-bench's lists and ranges, and llama-sweep-bench's table."""

import json
import shutil

import pytest

from support import numoe


def records(*options):
    lines = numoe.succeed("bench", "-r", 1, "-w", 0, "-o", "jsonl", *options).stdout.splitlines()
    return [json.loads(line) for line in lines]


def test_ranges_stand_for_their_numbers(model_file):
    points = records("-m", model_file("llama"), "-p", "1-2,16-50+16", "--n-gen=2-9*2")
    assert " ".join(point["test"] for point in points) == "pp1 pp2 pp16 pp32 pp48 tg2 tg4 tg8"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("-p", "64-16"), "does not rise"),
        (("-p", "0-16*2"), "does not rise"),
        (("-p", "1-999999"), "over 1024 numbers"),
        (("-c", 64), "requires --sweep"),
        (("--sweep", "-d", 64), "excludes"),
        (("--sweep", "-n", "4,8"), "only one -n"),
        (("--sweep", "-n", 0), "always decodes"),
        (("-pg", "4-8+4"), "4-8+4"),
    ],
)
def test_what_cannot_be_measured_is_refused(model_file, options, cause):
    assert cause in numoe.refusal("bench", "-m", model_file("llama"), *options)


@pytest.mark.parametrize("ranks", [1, 2])
def test_models_batches_and_cache_types_make_every_combination(model_file, ranks):
    models = f"{model_file('llama')},{model_file('glm4moe')}"
    points = records("-m", models, "-b", "4,8", "-ctk", "f16,q8_0", "-p", 8, "-n", 0, "--ranks", ranks)
    assert [(p["model_type"].split()[0], p["n_ubatch"], p["type_k"], p["type_v"]) for p in points] == [
        (family, batch, keys, "f16")
        for family in ("llama", "glm4moe")
        for batch in (4, 8)
        for keys in ("f16", "q8_0")
    ]


def test_a_name_with_a_comma_is_one_model(model_file, tmp_path):
    path = shutil.copy(model_file("llama"), tmp_path / "a,b.gguf")
    assert len(records("-m", path, "-m", model_file("glm4moe"), "-p", 2, "-n", 0)) == 2


def test_a_missing_model_is_named_before_any_is_measured(model_file):
    result = numoe.attempt("bench", "-m", f"{model_file('llama')},absent.gguf")
    assert "'absent.gguf': No such file" in result.stderr
    assert (result.returncode, result.stdout) == (1, b"")


@pytest.mark.parametrize("name", ["gemma4", "qwen3next"])
def test_a_sweep_prints_its_table_and_plots_it(model_file, tmp_path, page, name):
    options = ("--sweep", "-c", 100, "-ub", 32, "--report", tmp_path / "s.html")
    lines = numoe.succeed("bench", "-m", model_file(name), *options).stdout.decode().splitlines()
    heading, _, *rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "|" in line]
    assert heading == ["PP", "TG", "N_KV", "T_PP s", "S_PP t/s", "T_TG s", "S_TG t/s"]
    assert [row[:3] for row in rows] == [["32", "8", str(depth)] for depth in (0, 32, 64)]
    speeds = {r["test"]: r["avg_ts"] for r in json.loads((tmp_path / "s.json").read_text())["results"]}
    prefill, decode = speeds["pp32 @ d64"], speeds["tg8 @ d64"]
    assert rows[2][3:] == [f"{32 / prefill:.3f}", f"{prefill:.2f}", f"{8 / decode:.3f}", f"{decode:.2f}"]
    page.goto((tmp_path / "s.html").as_uri())
    for test in ("pp32", "tg8"):
        assert page.locator("figure", has_text=f"{test}: tokens/s").locator("circle").count() == 3
