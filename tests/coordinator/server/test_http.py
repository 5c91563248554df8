"""The plain routes, the guards and the limits."""

import json
import os
import signal
import socket

import pytest

from support import numoe, processes
from support.chat_models import chatting
from support.server import events_of, serving, wait_for

QUESTION = [{"role": "user", "content": "Tide?"}]
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return chatting().write(tmp_path_factory.mktemp("http") / "tiny.gguf")


@pytest.fixture(scope="module")
def server(model):
    with serving(model, "-c", 100000, "--ignore-eos") as server:
        yield server


def raw(server, request):
    with socket.create_connection(("127.0.0.1", server.port), numoe.HANG_SECONDS) as connection:
        connection.sendall(request)
        return connection.makefile("rb").read()


def test_the_model_is_described(server, model):
    assert "listening on http://127.0.0.1:" in server.log
    assert server.json("/health") == {"status": "ok"}
    assert server.json("/v1/models/tiny.gguf")["id"] == "tiny.gguf"
    props = server.json("/props")
    assert (props["default_generation_settings"]["n_ctx"], props["total_slots"]) == (100000, 4)
    text = "Marée <|user|> 🌊"
    ids = server.json("/tokenize", {"content": text})["tokens"]
    assert ids == json.loads(numoe.succeed("tokenize", "-m", model, "-p", text, "--no-bos").stdout)
    assert server.json("/detokenize", {"tokens": ids})["content"] == text
    pieces = [
        token["piece"] for token in server.json("/tokenize", {"content": text, "with_pieces": True})["tokens"]
    ]
    assert (
        b"".join(bytes(piece) if isinstance(piece, list) else piece.encode() for piece in pieces).decode()
        == text
    )


def test_metrics_count_requests_tokens_and_each_ranks_work(server):
    before = server.figures()
    for _ in range(2):
        server.complete(list(range(300, 340)), n_predict=5)
    server.error(400, "/completion", {})
    awaited = {
        ("numoe_requests_total", "/completion", "200"): 2,
        ("numoe_requests_total", "/completion", "400"): 1,
        ("numoe_rank_sent_bytes_total", "1"): 1,
    }
    after = server.figures_once({key: before.get(key, 0) + gain for key, gain in awaited.items()})
    gained = {key: value - before.get(key, 0) for key, value in after.items()}
    assert gained["numoe_requests_total", "/completion", "200"] == 2
    assert (gained["llamacpp:prompt_tokens_total",], gained["llamacpp:tokens_predicted_total",]) == (41, 10)
    assert (gained["numoe_cache_hits_total",], gained["numoe_cached_tokens_total",]) == (1, 39)
    for name in ("compute_seconds", "waiting_seconds", "weight_bytes", "sent_bytes"):
        assert min(gained[f"numoe_rank_{name}_total", rank] for rank in "01") > 0


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": "Tide?"}, "messages"),
        (CHAT, {"messages": [7]}, "messages[0]"),
        (CHAT, {"messages": [{"role": "king"}]}, "messages[0].role"),
        (
            CHAT,
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type",
        ),
        (CHAT, {"temperature": "hot"}, "temperature"),
        (CHAT, {"top_p": 1.5}, "top_p"),
        (CHAT, {"max_tokens": 2.5}, "max_tokens"),
        (CHAT, {"stream": "yes"}, "stream"),
        (CHAT, {"stop": [1]}, "stop[0]"),
        (CHAT, {"n": 0}, "n"),
        (CHAT, {"id_slot": 4}, "id_slot"),
        (CHAT, {"logit_bias": {"1031": 1}}, "logit_bias"),
        (CHAT, {"tools": [{"function": {}}]}, "tools[0].function.name"),
        (CHAT, {"tool_choice": "some"}, "tool_choice"),
        (CHAT, {"response_format": {"type": "json_schema"}}, "response_format.schema"),
        (CHAT, {"logit_bias": {"7 " * 9000: 1}}, "logit_bias"),
        (CHAT, {"functions": [{"name": "tide"}]}, "functions"),
        (CHAT, {"grammar": "root ::= 'a'"}, "grammar"),
        ("/v1/completions", {}, "prompt"),
        ("/v1/completions", {"prompt": [1, 1031]}, "prompt[1]"),
        ("/completion", {"prompt": "a", "echo": True}, "echo"),
        ("/v1/messages", {"system": 5}, "system"),
        (
            "/v1/messages",
            {"messages": [{"role": "user", "content": [{"type": "image"}]}]},
            "messages[0].content[0].type",
        ),
        ("/v1/responses", {"input": [{"type": "function_call_output"}]}, "input[0].call_id"),
        ("/detokenize", {"tokens": [-1]}, "tokens[0]"),
        ("/slots/0?action=keep", {}, "action"),
    ],
)
def test_a_malformed_request_names_the_field(server, route, fields, named):
    error = server.error(400, route, {"messages": QUESTION} | fields)
    assert error["param"] == named
    assert error["message"].startswith(f"'{named}' ")
    assert "; " in error["message"]


def test_bad_requests_do_not_disturb_another(server):
    request = {"prompt": "Tide?", "n_predict": 300, "seed": 3}
    expected = server.json("/completion", request)["tokens"]
    running = server.send("/completion", request)
    for body, cause in [
        (b"", "not JSON"),
        (b'{"a": "\xff"}', "not JSON"),
        (b"[]", "send an object"),
        (b"[" * 1000000, "128 deep"),
        (json.dumps(dict.fromkeys(range(100000), 0)).encode(), "4096 keys"),
        (b"[" + b"0," * 3000000, "2000000 values"),
    ]:
        assert cause in server.error(400, CHAT, body)["message"]
    assert "32" in server.error(413, CHAT, b" " * (33 << 20))["message"]
    server.error(431, "/health", headers={"Cookie": "a" * 70000})
    server.error(405, CHAT)
    server.error(404, "/../etc")
    assert "--slot-save-path" in server.error(501, "/slots/0?action=save", {"filename": "a"})["message"]
    assert raw(server, b"\x16\x03\x01 hello\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert json.load(running.getresponse())["tokens"] == expected


def test_the_ways_in_which_clients_speak_http(server):
    body = b'\xef\xbb\xbf{"prompt": "a", "n_predict": 1, "stream": true}'
    old = raw(server, b"POST /completion HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    assert old.partition(b"\r\n\r\n")[2].startswith(b"data: ")
    chunked = b"POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunked += b'6\r\n{"cont\r\n9\r\nent":"a"}\r\n0\r\n\r\n'
    both = raw(server, chunked + b"HEAD /health HTTP/1.1\r\nConnection: close\r\n\r\n")
    assert (both.count(b"100 Continue"), both.count(b"200 OK"), both[-4:]) == (1, 2, b"\r\n\r\n")


def test_a_full_queue_is_refused_and_drains(server):
    waiting = [server.send("/completion", {"prompt": "a", "n": 128}) for _ in range(3)]
    wait_for(lambda: server.json("/stats")["waiting"] == 380)
    assert "384" in server.error(429, CHAT, {"messages": QUESTION})["message"]
    for connection in waiting:
        connection.close()
    wait_for(lambda: server.ask(CHAT, {"messages": QUESTION, "max_tokens": 1}).status == 200)
    wait_for(lambda: not server.busy_slots())


def test_a_port_in_use_is_refused_before_the_load(server, model):
    assert "already in use" in numoe.refusal("serve", "-m", model, "--port", server.port, "--ranks", 2)


def test_health_is_503_while_loading(model):
    slow = {"LD_PRELOAD": str(numoe.BUILD / "tests" / "libstalled_disk.so"), "SLOW_DISK": "1"}
    with serving(model, environment=slow, until="parameters") as server:
        assert server.error(503, "/health")["message"] == "Loading model"
        server.error(503, CHAT, {"messages": QUESTION})


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP, "stop"])
def test_open_requests_get_an_error_when_the_server_ends(model, fault):
    with serving(model, "-c", 100000, "--ignore-eos", "--peer-timeout", 4) as server:
        stream = server.send(CHAT, {"messages": QUESTION, "stream": True}).getresponse()
        plain = server.send(CHAT, {"messages": QUESTION})
        wait_for(lambda: len(server.busy_slots()) == 2)
        family = processes.descendants(server.process.pid)
        if fault == "stop":
            server.process.terminate()
        else:
            os.kill(processes.children(family[0])[-1], fault)
        *_, last = events_of(stream)
        assert ("rank 1" if fault == signal.SIGSTOP else "lost a rank") in last["error"]["message"]
        assert plain.getresponse().status == 500
        assert server.process.wait(numoe.HANG_SECONDS) != 0
        processes.expect_all_to_end(family)


def test_it_serves_under_a_plain_mpirun(model):
    with serving(model, mpirun=2) as server:
        assert server.complete("Tide?")["tokens_predicted"] == 4
