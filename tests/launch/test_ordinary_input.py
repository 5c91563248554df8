"""A user's locale, folders and spelling change no result."""

import json
import shutil
import subprocess

import pytest

from support import numoe
from support.gguf_files import as_gguf
from support.server import serving

SAMPLED = ("-n", 8, "--temp", "0.9", "--top-p", "0.95", "--seed", 1, "--ignore-eos")


@pytest.fixture(scope="module")
def german(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locales")
    subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", folder / "de_DE.UTF-8"], check=True)
    environment = {"LOCPATH": str(folder), "LC_ALL": "de_DE.UTF-8"}
    assert subprocess.check_output([shutil.which("locale"), "decimal_point"], env=environment) == b",\n"
    return environment


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_decimal_comma_changes_no_answer(model_file, german, ranks):
    options = ("-m", model_file("qwen3moe"), "-p", "Grüße", *SAMPLED, "--ranks", ranks)
    for command in (("run",), ("chat", "-st", "--chat-template", "{{ 1.5 }}{{ messages[0].content }}")):
        expected = numoe.succeed(*command, *options).stdout
        assert expected and numoe.succeed(*command, *options, environment=german).stdout == expected


def test_a_decimal_comma_changes_no_figure(model_file, german):
    plan = ("plan", "-m", model_file("qwen3moe"), "--topology", "x3950", "--socket-bandwidth", "57.5")
    for output in ("text", "json"):
        line = (*plan, "--hosts", "a,b", "--link-latency", "1.5us", "-o", output)
        assert numoe.succeed(*line, environment=german).stdout == numoe.succeed(*line).stdout

    request = {"prompt": "Grüße", "n_predict": 8, "temperature": 0.9, "seed": 1, "n_probs": 2}
    answers = []
    for environment in ({}, german):
        with serving(model_file("qwen3moe"), environment=environment) as server:
            answers.append(json.loads(server.ask("/completion", request).body)["completion_probabilities"])
            assert server.ask("/metrics").body.count(b"0,") == 0
    assert answers[0] and answers[0] == answers[1]


@pytest.mark.parametrize("launch", [{}, {"mpirun": 2}], ids=["self-launched", "mpirun"])
def test_spaces_and_accents_in_every_path(model_file, tmp_path, launch):
    folder = tmp_path / "mes modèles (été)"
    folder.mkdir()
    model = as_gguf("qwen2").write(folder / "le modèle.gguf", split_max_tensors=10)
    (folder / "la requête.txt").write_text("Hello\n")
    program = shutil.copy(numoe.PROGRAM, folder)

    def logits(*options, out, **more):
        numoe.succeed("run", *options, *SAMPLED, "--ranks", 2, "--logits-out", out, **more)
        return out.read_bytes()

    expected = logits("-m", model_file("qwen2"), "-p", "Hello", out=tmp_path / "plain")
    options = ("-m", model, "-f", folder / "la requête.txt", "--trace", folder / "la tracé.json")
    home = {"TMPDIR": folder, "HOME": folder}
    assert (
        logits(*options, out=folder / "résultat 1", program=program, environment=home, **launch) == expected
    )
    assert json.loads((folder / "la tracé.json").read_text())["traceEvents"]


def test_a_type_in_either_case(model_file):
    def outputs(name):
        shape = ("--shape", "glm-4.7-flash", "--type", name)
        return (
            numoe.succeed("synth", *shape, "--dry-run", "m.gguf").stdout,
            json.loads(numoe.succeed("plan", *shape, "--topology", "x3950", "-o", "json").stdout),
            numoe.logits(model_file("qwen2"), "Hello", "-ctk", name, "-ctv", name).tobytes(),
        )

    assert outputs("Q8_0") == outputs("q8_0")
