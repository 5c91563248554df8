"""LLAMA_ARG_* variables in place of options."""

from support import numoe
from support.chat_models import chatting
from support.server import started


def test_a_server_needs_no_option(model_file):
    environment = {
        "LLAMA_ARG_MODEL": str(model_file("llama")),
        "LLAMA_ARG_ALIAS": "tiny",
        "LLAMA_ARG_CTX_SIZE": "300",
        "LLAMA_ARG_N_PARALLEL": "3",
        "LLAMA_ARG_PORT": "1",  # The command line has another.
        "LLAMA_ARG_THREADS": "",
        "LLAMA_ARG_ENDPOINT_METRICS": "1",
        "LLAMA_ARG_EMBEDDINGS": "false",
    }
    with started(environment=environment) as server:
        assert "3 slots in a context of 300 tokens" in server.log
        assert "do nothing here: LLAMA_ARG_ENDPOINT_METRICS LLAMA_ARG_EMBEDDINGS" in server.log
        assert server.json("/v1/models")["data"][0]["id"] == "tiny" and server.port != 1


def test_reasoning_can_be_turned_off(tmp_path):
    chat = {"messages": [{"role": "user", "content": "Tide?"}]}
    with started(
        "-m", chatting().write(tmp_path / "m.gguf"), environment={"LLAMA_ARG_REASONING": "off"}
    ) as server:
        assert server.json("/apply-template", chat)["prompt"].endswith("<|assistant|></think>")


def test_all_ranks_of_other_commands_follow_them(model_file):
    run = ("run", "-p", "Tide", "--temp", 0, "--ranks", 2)
    environment = {"LLAMA_ARG_MODEL": model_file("llama"), "LLAMA_ARG_N_PREDICT": 3, "LLAMA_ARG_PORT": 80}
    expected = numoe.succeed(*run, "-m", model_file("llama"), "-n", 3).stdout
    assert numoe.succeed(*run, environment=environment).stdout == expected


def test_one_that_would_change_answers_or_has_a_bad_value_is_refused(model_file):
    serve = ("serve", "-m", model_file("llama"), "--port", 0)
    for name, cause in [("LORA", "LORA stands for"), ("MLOCK", "MLOCK is 'x'"), ("CTX_SIZE", " variable")]:
        assert f"LLAMA_ARG_{cause}" in numoe.refusal(*serve, environment={f"LLAMA_ARG_{name}": "x"})
