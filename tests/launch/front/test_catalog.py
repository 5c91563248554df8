"""Which models a front offers, and with which options."""

import shutil

import pytest

from support import fronts, numoe
from support.mock_hub import REPOSITORY, MockHub
from support.server import started

PRESET = """\
version = 1

; As llama.cpp's manual writes them: long names, short names and variables.
[*]
c = 300
jinja = true

[big model]
model = MODELS/glm.gguf   # A comment.
alias = gpt-4, default
LLAMA_ARG_N_PARALLEL = 3
load-on-startup = true

[small]
m = "MODELS/qwen.gguf"
ctx-size = 200
Temp = 0.25
no-webui = true
slot-save = 0

[broken]
model = MODELS/llama.gguf
lora = x.gguf
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return fronts.write_models(tmp_path_factory.mktemp("é"))


def settings_of(front, name):
    props = front.json(f"/props?model={name}")
    settings = props["default_generation_settings"]
    return settings["n_ctx"], props["total_slots"], settings["params"]["temperature"]


@pytest.mark.parametrize(
    "text", [PRESET, "\ufeff" + PRESET.replace("\n", "\u00a0\r\n")], ids=["plain", "windows"]
)
def test_a_section_beats_the_shared_one_which_beats_the_environment(models, text):
    environment = {"LLAMA_ARG_CTX_SIZE": "100", "LLAMA_ARG_TEMP": "0.5"}
    with fronts.with_preset(models, text, environment=environment) as front:
        assert fronts.states(front) == {"big model": "loaded", "small": "unloaded", "broken": "unloaded"}
        assert settings_of(front, "default") == (300, 3, 0.5)
        assert settings_of(front, "small") == (200, 4, 0.25)
        assert "[small]: these options do nothing here: no-webui slot-save" in front.log
        assert "there is no option 'lora'" in front.error(500, "/props?model=broken")["message"]
        assert front.json("/v1/models/big%20model")["max_model_len"] == 300


def test_the_command_line_beats_all(models):
    with fronts.with_preset(models, PRESET, "-c", 150) as front:
        assert settings_of(front, "small") == (150, 4, 0.25)


def test_a_folder_offers_its_files_and_sub_folders(models, tmp_path):
    (tmp_path / "Qwen Q8").mkdir()
    (tmp_path / "owner/repository").mkdir(parents=True)
    (tmp_path / "owner/repository/c.gguf").symlink_to(models / "llama.gguf")
    for name in [
        "a.gguf",
        "mmproj-a.gguf",
        "._a.gguf",
        "notes.txt",
        "Qwen Q8/b.gguf",
        "Qwen Q8/mmproj-F16.gguf",
    ]:
        shutil.copy(models / "qwen.gguf", tmp_path / name)
    (tmp_path / "cut.gguf").write_bytes((models / "glm.gguf").read_bytes()[:-1000])
    with started("--models-dir", f"{tmp_path}/") as front:
        assert list(fronts.states(front)) == ["a", "cut", "Qwen Q8", "owner/repository"]
        assert (
            front.complete("Tide", model="Qwen Q8")["content"] == front.complete("Tide", model="a")["content"]
        )
        assert "'cut' cannot be loaded" in front.error(500, "/completion", {"model": "cut"})["message"]
        shutil.copy(models / "glm.gguf", tmp_path / "cut.gguf")
        assert front.complete("Tide", model="cut")["tokens_predicted"] == 4


def test_replicas_are_counted_for_a_file_that_only_the_hub_tells_from_a_drafter(models, tmp_path):
    with MockHub() as hub:
        hub.files = {"m-MTP-Q8_0.gguf": (models / "glm.gguf").read_bytes()}
        environment = {"HF_ENDPOINT": hub.url, "NUMOE_CACHE": str(tmp_path), "HF_TOKEN": "", "no_proxy": "*"}
        with started("-hf", REPOSITORY, "--replicas", "auto", environment=environment) as front:
            assert front.complete("Tide")["tokens_predicted"] == 4
        hub.shutdown()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[a]\nmodel = a.gguf\nctx-size 5", "line 3 of"),
        ("[*]\napi-key = secret\n[a]\nmodel = a.gguf", "all models share the front's keys"),
        ("[a]\nctx-size = 5", "it names no model"),
        ("[*]\nc = 5", "there is no model to serve"),
    ],
)
def test_a_bad_preset_is_refused(tmp_path, text, cause):
    (tmp_path / "bad.ini").write_text(text)
    assert cause in numoe.refusal("serve", "--models-preset", tmp_path / "bad.ini", "--port", 0)
