import json
import random
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import load, save

from support import numoe, tensor_values, tiny_models
from support.gguf_files import as_gguf
from support.mock_hub import MOST_REPLY_BYTES, REPOSITORY, MockHub

CONTENT = random.Random(1).randbytes(300_000)
SIDE_FILES = [
    *(f"{start}-m-Q8_0.gguf" for start in ("mmproj", "mtp", "eagle3", "dflash", "dspark")),
    *("MTP/m-Q8_0-MTP.gguf", "dflash/m-BF16.gguf", "extra/mtp-m-Q8_0.gguf", "mtp-m/Q8_0.gguf"),
    *("imatrix_unsloth.gguf", "m.imatrix.gguf", "m-BF16-imatrix.gguf", "extra/imatrix-Q8_0.gguf"),
]
SHARDS = [f"m-0000{number}-of-00003.gguf" for number in (1, 2, 3)]


@pytest.fixture
def hub(tmp_path):
    with MockHub() as server:
        server.environment = {
            "HF_ENDPOINT": server.url,
            "NUMOE_CACHE": tmp_path / "cache",
            "HF_TOKEN": "",
            "no_proxy": "*",
        }
        yield server
        server.shutdown()


def pull(hub, suffix="", **launch):
    result = numoe.succeed("pull", REPOSITORY + suffix, environment=hub.environment, **launch)
    return Path(result.stdout.decode().removesuffix("\n"))


def refusal(hub, name=REPOSITORY):
    return numoe.refusal("pull", name, environment=hub.environment)


@pytest.fixture
def folder(tmp_path):
    """Where the repository's files go."""
    path = tmp_path / "cache" / REPOSITORY
    path.mkdir(parents=True)
    return path


def version(letter, names=SHARDS):
    return {name: f"{letter}{name}".encode() for name in names}


def models_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.gguf")}


def add_checkpoint(hub, folder, name):
    model = tiny_models.MODELS[name]
    tiny_models.save_checkpoint(model, folder)
    reference = tiny_models.read_reference("byte_pairs")
    keys, tokenizer = reference["keys"], reference["files"][model.tokenizer]
    normal = [token for token, kind in zip(keys["tokens"], keys["token_type"], strict=True) if kind == 1]
    tokenizer["model"] |= {
        "vocab": {token: index for index, token in enumerate(normal)},
        "merges": keys["merges"],
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": "<|im_end|>", "chat_template": "{{ messages }}"})
    )
    hub.add_folder(folder)


@pytest.mark.parametrize(
    ("suffix", "chosen"),
    [
        ("", "m-Q8_0.gguf"),
        (":f16", "m.F16.gguf"),
        (":Q4_K", "a b/m-Q4_K.gguf"),
        (":m-BF16.gguf", "m-BF16.gguf"),
    ],
)
def test_chooses_one_file(hub, suffix, chosen):
    names = [
        "README.md",
        "m-BF16.gguf",
        "m.F16.gguf",
        "m-Q4_K_M.gguf",
        "a b/m-Q4_K.gguf",
        "mmproj-Q8_0.gguf",
        "m-Q8_0.gguf",
    ]
    hub.files = {name: name.encode() for name in names}
    assert pull(hub, suffix).read_text() == chosen
    assert hub.downloads == [(chosen, 0)]


@pytest.mark.parametrize(
    ("models", "suffix", "chosen"),
    [
        (["m-UD-Q4_K_XL.gguf"], "", "m-UD-Q4_K_XL.gguf"),
        (["m-Q4_K_M.gguf", "Q8_0/m.gguf"], ":Q8_0", "Q8_0/m.gguf"),
        (["m-Q4_K_M.gguf", "m-mtp-Q8_0.gguf"], "", "m-Q4_K_M.gguf"),
        (["m-Q8_0.gguf", "m-Q8_0-MTP.gguf"], ":Q8_0", "m-Q8_0.gguf"),
        (["m-MTP-Q4_K_M.gguf", "m-MTP-Q8_0.gguf"], "", "m-MTP-Q8_0.gguf"),
        (["m-IQ2_XXS-imatrix.gguf"], "", "m-IQ2_XXS-imatrix.gguf"),
        (["imatrix/m-Q4_0.gguf"], "", "imatrix/m-Q4_0.gguf"),
        (["m-Q8_0.gguf"], ":mtp-m-Q8_0.gguf", "mtp-m-Q8_0.gguf"),
    ],
)
def test_side_files_are_passed_over_unless_named(hub, models, suffix, chosen):
    hub.files = {name: name.encode() for name in SIDE_FILES + models}
    assert pull(hub, suffix).read_text() == chosen


def test_side_files_alone_are_no_model(hub, tmp_path):
    hub.files = version("a", SIDE_FILES)
    assert "only files that go with a model" in refusal(hub)
    add_checkpoint(hub, tmp_path / "upload", "qwen2")
    assert pull(hub).name == "tiny-Q8_0.gguf"


def test_a_type_that_only_a_drafter_has_is_not_found(hub):
    hub.files = version("a", ["m-Q4_K_M.gguf", "m-dflash-Q8_0.gguf"])
    assert "no file for 'Q8_0'" in refusal(hub, REPOSITORY + ":Q8_0")
    assert pull(hub, ":dflash-Q8_0").name == "m-dflash-Q8_0.gguf"


@pytest.mark.parametrize("drafter", ["mtp-m-Q8_0.gguf", "m-MTP-Q8_0.gguf"])
@pytest.mark.parametrize("suffix", ["", ":Q8_0"])
def test_a_cached_side_file_is_not_taken_for_the_model(hub, folder, model_file, suffix, drafter):
    hub.files = {drafter: CONTENT, "m-Q8_0.gguf": model_file("qwen2", "Q8_0").read_bytes()}
    pull(hub, ":" + drafter)
    (folder / "default").write_text(drafter)
    command = ("run", "-hf", REPOSITORY + suffix, "-p", "a", "-n", 1)
    assert "/m-Q8_0.gguf: qwen2" in numoe.succeed(*command, environment=hub.environment).stderr


@pytest.mark.parametrize(
    ("part", "headers", "seconds"),
    [
        ("/tree/", {"RateLimit": '"api";r=0;t=2', "RateLimit-Policy": '"fixed window";"api";q=500;w=300'}, 2),
        ("/blobs/", {"Retry-After": 2, "RateLimit": '"resolvers";r=17;t=299'}, 2),
        ("/revision/", {}, 0.5),
    ],
)
def test_waits_as_long_as_the_hub_says(hub, part, headers, seconds):
    hub.files, hub.rate_limits = {"m.gguf": CONTENT}, {part: (headers, seconds)}
    assert pull(hub).read_bytes() == CONTENT
    assert hub.refusals == 1


def test_a_wait_of_a_day_is_not_blamed_on_the_name(hub):
    hub.files, hub.rate_limits = {"m.gguf": CONTENT}, {"/resolve/": ({"Retry-After": 86400}, 86400)}
    assert "limits the rate of requests (HTTP 429); run it again later" in refusal(hub)


def test_a_very_large_file_comes_in_ranges(hub):
    hub.files = {"m.gguf": bytes(MOST_REPLY_BYTES) + CONTENT}
    path = pull(hub)
    with path.open("rb") as file:
        file.seek(MOST_REPLY_BYTES)
        assert file.read() == CONTENT
    path.unlink()


def test_a_new_version_replaces_the_old_only_when_it_is_whole(hub, folder):
    hub.files = version("a")
    pull(hub)
    hub.files, hub.replies_left = version("b"), 2
    assert f"cannot download '{SHARDS[2]}'" in refusal(hub)
    assert models_in(folder) == version("a")
    hub.replies_left = None
    pull(hub)
    assert models_in(folder) == version("b")
    assert len(hub.downloads) == 6


def test_a_download_that_broke_off_is_not_finished_with_another_version(hub, folder):
    hub.files, hub.replies_left = version("a"), 1
    refusal(hub)
    (folder / f"{SHARDS[1]}.partial").write_bytes(version("a")[SHARDS[1]][:9])
    hub.files, hub.replies_left = version("b"), None
    pull(hub)
    assert models_in(folder) == version("b")


def test_an_upload_during_a_download_changes_nothing(hub, folder):
    hub.files, hub.after_download = version("a"), lambda: hub.files.update(version("b"))
    pull(hub)
    assert models_in(folder) == version("a")


def test_a_mirror_that_knows_no_commits_mixes_nothing_either(hub, folder):
    hub.knows_commits = False
    hub.files, hub.after_download = version("a"), lambda: hub.files.update(version("b"))
    assert "wrong checksum" in refusal(hub)
    pull(hub)
    assert models_in(folder) == version("b")


def test_a_file_that_is_the_hubs_needs_no_receipt(hub, folder):
    hub.files = version("a")
    for name, content in hub.files.items():
        (folder / name).write_bytes(content)
    pull(hub)
    assert not hub.downloads
    hub.files = version("b")
    pull(hub)
    assert models_in(folder) == version("b")


@pytest.mark.parametrize("own", ["placed", "edited", "link", "link to nothing"])
def test_a_file_of_the_users_is_not_replaced(hub, folder, tmp_path, own):
    hub.files, path = version("a"), folder / SHARDS[1]
    if own != "placed":
        pull(hub)
    if own.startswith("link"):
        path.rename(tmp_path / "elsewhere")
        path.symlink_to(tmp_path / ("elsewhere" if own == "link" else "unmounted"))
    else:
        path.write_bytes(version("c")[path.name])
    before = {file: file.lstat().st_ctime_ns for file in folder.iterdir()}
    hub.files = version("b")
    assert f"'{path}' differs from the file in '{REPOSITORY}', and may be your own" in refusal(hub)
    assert {file: file.lstat().st_ctime_ns for file in folder.iterdir()} == before


def test_a_file_that_the_user_adds_during_a_download_is_not_replaced(hub, folder):
    hub.files, hub.after_download = {"m.gguf": CONTENT}, lambda: (folder / "m.gguf").write_text("mine")
    assert "may be your own" in refusal(hub)
    assert (folder / "m.gguf").read_text() == "mine"


def test_a_note_of_the_users_is_not_replaced(hub, folder):
    hub.files = {"m.gguf": CONTENT}
    (folder / "default").write_text("my settings\n")
    assert "move it" in refusal(hub)
    assert (folder / "default").read_text() == "my settings\n"


def test_an_empty_upload_replaces_nothing(hub):
    hub.files = {"m.gguf": CONTENT}
    path = pull(hub)
    hub.files = {"m.gguf": b""}
    assert "is now empty" in refusal(hub)
    assert path.read_bytes() == CONTENT


def test_variables_may_name_a_repository_and_its_file(hub, model_file):
    hub.files = {"m-Q8_0.gguf": b"", "m-F32.gguf": model_file("qwen2").read_bytes()}
    variables = {"LLAMA_ARG_HF_REPO": REPOSITORY, "LLAMA_ARG_HF_FILE": "m-F32.gguf"}
    assert (
        "m-F32.gguf: qwen2"
        in numoe.succeed("run", "-p", "a", "-n", 1, environment=hub.environment | variables).stderr
    )


def test_split_model_is_fetched_once_and_then_runs_without_the_hub(hub, model_file, tmp_path):
    (tmp_path / "upload/Q8_0").mkdir(parents=True)
    as_gguf("qwen2").write(tmp_path / "upload/Q8_0/m.gguf", "Q8_0", split_max_tensors=10)
    hub.add_folder(tmp_path / "upload")
    options = ("-p", "Hello", "-n", 8, "--temp", 0)
    expected = numoe.succeed("run", "-m", model_file("qwen2", "Q8_0"), *options).stdout

    first = numoe.succeed(
        "run", "-hf", f"{REPOSITORY}:q8_0", *options, "--ranks", 2, environment=hub.environment
    )
    assert first.stdout == expected
    assert "downloading Q8_0/m-00003-of-00003.gguf: 100%" in first.stderr
    assert pull(hub, mpirun=2).name == "m-00001-of-00003.gguf"
    assert len(hub.downloads) == 3
    hub.token = "now locked"
    assert numoe.succeed("run", "-hf", REPOSITORY, *options, environment=hub.environment).stdout == expected


def test_a_bare_name_does_not_settle_for_whatever_is_cached(hub, model_file):
    hub.files = {"m-Q4_K_M.gguf": CONTENT, "m-Q8_0.gguf": model_file("qwen2", "Q8_0").read_bytes()}
    numoe.succeed("pull", REPOSITORY + ":Q4_K_M", environment=hub.environment)
    log = numoe.succeed("run", "-hf", REPOSITORY, "-p", "a", "-n", 1, environment=hub.environment).stderr
    assert "m-Q8_0.gguf: qwen2" in log


def test_goes_on_after_a_broken_connection(hub):
    hub.files, hub.bytes_per_reply = {"m.gguf": CONTENT}, 120_000
    assert pull(hub).read_bytes() == CONTENT
    assert [first for _, first in hub.downloads] == [0, 120_000, 240_000]


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_resumes_in_a_later_run(hub, tmp_path, honours_ranges):
    hub.files, hub.bytes_per_reply, hub.replies_left = {"m.gguf": CONTENT}, 120_000, 1
    assert "cannot download 'm.gguf'" in refusal(hub)
    assert not list(tmp_path.rglob("*.gguf"))
    hub.bytes_per_reply, hub.replies_left, hub.honours_ranges = None, None, honours_ranges
    assert pull(hub).read_bytes() == CONTENT
    assert hub.downloads[-1] == ("m.gguf", 120_000)


def test_a_corrupt_download_is_not_kept(hub):
    hub.files, hub.served_instead = {"m.gguf": CONTENT}, {"m.gguf": CONTENT[::-1]}
    assert "wrong checksum" in refusal(hub)
    hub.served_instead = {}
    assert pull(hub).read_bytes() == CONTENT


def test_a_gated_model_needs_the_token(hub):
    hub.files, hub.token = {"m.gguf": CONTENT}, "secret"
    assert "HF_TOKEN" in refusal(hub)
    hub.environment["HF_TOKEN"] = "secret"
    assert pull(hub).read_bytes() == CONTENT


def test_a_listed_path_cannot_leave_the_cache(hub):
    hub.files = {"../../../escaped.gguf": CONTENT}
    assert "neither GGUF nor safetensors" in refusal(hub)
    assert not hub.downloads


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("tiny", "OWNER/NAME"),
        ("../tiny", "OWNER/NAME"),
        ("owner/other", "HTTP 404"),
        (
            REPOSITORY,
            "several models that fit; after a colon, give a type or name out of: m-Q4_0.gguf, m-Q6_K.gguf",
        ),
        (REPOSITORY + ":Q2_K", "no file for 'Q2_K'"),
    ],
)
def test_bad_name(hub, name, cause):
    hub.files = {"m-Q4_0.gguf": CONTENT, "m-Q6_K.gguf": CONTENT}
    assert cause in refusal(hub, name)


@pytest.mark.parametrize("name", ["granitemoe", "llama-biased", "qwen2", "qwen3", "qwen3moe"])
def test_converts_safetensors_as_the_gguf_package_does(hub, model_file, tmp_path, name):
    add_checkpoint(hub, tmp_path / "upload", name)
    path = pull(hub)
    assert sorted(file.name for file in path.parent.glob("[!.]*")) == ["default", "tiny-Q8_0.gguf"]

    converted, expected = gguf.GGUFReader(path), gguf.GGUFReader(model_file(name, "Q8_0"))
    assert {tensor.name for tensor in converted.tensors} == {tensor.name for tensor in expected.tensors}
    assert converted.fields["tokenizer.chat_template"].contents() == "{{ messages }}"
    prompt = tiny_models.MODELS[name].prompt + "<|im_end|><think>"
    numoe.assert_same_bits(numoe.logits(path, prompt), numoe.logits(model_file(name, "Q8_0"), prompt))


def test_a_conversion_keeps_the_recommended_sampling(hub, tmp_path):
    add_checkpoint(hub, tmp_path / "upload", "qwen3")
    sampling = {"temperature": 0.5, "top_k": 20, "top_p": 1, "min_p": None, "repetition_penalty": 1.25}
    hub.files["generation_config.json"] = json.dumps(sampling).encode()
    fields = gguf.GGUFReader(pull(hub)).fields
    kept = {key.split(".")[2]: field.contents() for key, field in fields.items() if ".sampling." in key}
    assert kept == {"temp": 0.5, "top_k": 20, "top_p": 1, "penalty_repeat": 1.25}


def doubled(safetensors):
    return save({name: 2 * tensor for name, tensor in load(safetensors).items()})


@pytest.mark.parametrize("is_sharded", [False, True])
def test_weights_left_over_from_another_upload_are_not_converted(hub, tmp_path, is_sharded):
    add_checkpoint(hub, tmp_path / "upload", "qwen2")
    expected = pull(hub).read_bytes()
    weights = hub.files["model.safetensors"]
    hub.files["model_old.safetensors"] = doubled(weights)
    if is_sharded:
        shard = "model-00001-of-00001.safetensors"
        hub.files[shard] = hub.files.pop("model.safetensors")
        index = {"weight_map": dict.fromkeys(load(weights), shard)}
        hub.files["model.safetensors.index.json"] = json.dumps(index).encode()
    hub.environment["NUMOE_CACHE"] = tmp_path / "other"
    assert pull(hub).read_bytes() == expected


def test_a_checkpoint_takes_nothing_from_an_earlier_attempt_at_another_version(hub, tmp_path):
    add_checkpoint(hub, tmp_path / "upload", "qwen2")
    new = dict(hub.files)
    hub.files["chat_template.jinja"] = b"old template"
    hub.files["config.json"] = new["config.json"].replace(b"4096", b"2048")
    hub.replies_left = 4
    assert "cannot download 'model.safetensors'" in refusal(hub)
    hub.files, hub.replies_left = new, None
    fields = gguf.GGUFReader(pull(hub)).fields
    assert fields["qwen2.context_length"].contents() == 4096
    assert fields["tokenizer.chat_template"].contents() == "{{ messages }}"


def test_a_conversion_follows_the_hub_and_spares_the_users_files(hub, folder, tmp_path):
    add_checkpoint(hub, tmp_path / "upload", "qwen2")
    notes = folder / "checkpoint" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("mine")
    first = pull(hub).read_bytes()
    assert list(notes.parent.iterdir()) == [notes]
    hub.downloads.clear()
    path = pull(hub)
    assert not hub.downloads

    hub.files["model.safetensors"] = doubled(hub.files["model.safetensors"])
    assert pull(hub).read_bytes() != first
    path.write_bytes(b"mine")
    assert pull(hub).read_bytes() == b"mine"


def test_rounds_inexact_weights_as_the_gguf_package_does(hub, tmp_path, monkeypatch):
    def inexact(_, shape):
        return np.random.RandomState(1).standard_normal(shape).astype(np.float16)

    monkeypatch.setattr(tensor_values, "random_tensor", inexact)
    add_checkpoint(hub, tmp_path / "upload", "qwen2")
    for type_name in ("Q8_0", "BF16", "F16"):
        tensors = gguf.GGUFReader(pull(hub, ":" + type_name)).tensors
        tensor = next(tensor for tensor in tensors if tensor.name == "output.weight")
        weights = inexact("", (tiny_models.VOCABULARY, 160)).astype(np.float32)
        assert (
            tensor.data.tobytes()
            == gguf.quants.quantize(weights, gguf.GGMLQuantizationType[type_name]).tobytes()
        )


@pytest.mark.parametrize(
    ("name", "cause"), [("glm4moe", "model type is 'glm4_moe'"), ("qwen3-yarn", "RoPE scaling")]
)
def test_an_unconvertible_checkpoint_is_refused_before_its_weights_are_fetched(hub, tmp_path, name, cause):
    add_checkpoint(hub, tmp_path / "upload", name)
    assert cause in refusal(hub)
    assert all(path.endswith(".json") for path, _ in hub.downloads)


def test_a_truncated_checkpoint_leaves_no_model(hub, tmp_path):
    add_checkpoint(hub, tmp_path / "upload", "qwen2")
    hub.files["model.safetensors"] = hub.files["model.safetensors"][:-100]
    assert "does not fit its place in 'model.safetensors'" in refusal(hub)
    assert not list(tmp_path.rglob("*.gguf*"))


def test_a_size_that_gguf_cannot_hold_is_not_cut(hub, tmp_path):
    add_checkpoint(hub, tmp_path / "upload", "qwen2")
    config = json.loads(hub.files["config.json"]) | {"max_position_embeddings": 2**32 + 64}
    hub.files["config.json"] = json.dumps(config).encode()
    assert f"context_length is {2**32 + 64}" in refusal(hub)


@pytest.mark.parametrize("key", ["hidden_size", "head_dim", "num_key_value_heads"])
@pytest.mark.parametrize("value", [1e77, -2, 2.5, "2"])
def test_a_size_must_be_a_whole_number(hub, tmp_path, key, value):
    add_checkpoint(hub, tmp_path / "upload", "qwen2")
    hub.files["config.json"] = json.dumps(json.loads(hub.files["config.json"]) | {key: value}).encode()
    assert f"has {json.dumps(value)} in place of a size" in refusal(hub)


def test_weights_beyond_f16_do_not_become_infinite(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_values, "random_tensor", lambda _, shape: np.full(shape, 2**17, np.float32))
    add_checkpoint(hub, tmp_path / "upload", "granitemoe")
    assert "too large for F16" in refusal(hub, REPOSITORY + ":F16")
