"""Requests through a front, while its children come and go."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from support import fronts, numoe, processes
from support.chat_models import chatting
from support.server import events_of, serving, started, wait_for
from support.topologies import Node, write_topology


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return fronts.write_models(tmp_path_factory.mktemp("models"))


def chances(server, **fields):
    return server.complete("High water", **fields)["completion_probabilities"]


def first_cpu_of(process):
    return min(os.sched_getaffinity(process))


def test_requests_go_by_their_model_and_get_a_lone_servers_bits(models):
    with started("--models-dir", models) as front:
        assert set(fronts.states(front).values()) == {"unloaded"}
        for name in ("glm", "qwen"):
            with serving(models / f"{name}.gguf", ranks=1) as lone:
                assert chances(front, model=name) == chances(lone)
        assert fronts.states(front) == {"glm": "loaded", "llama": "unloaded", "qwen": "loaded"}
        chat = {"model": "qwen", "messages": [{"role": "user", "content": "Tide?"}], "max_tokens": 2}
        assert front.json("/v1/messages", chat)["model"] == "qwen"
        assert (
            "glm, llama, qwen" in front.error(404, "/v1/chat/completions", chat | {"model": "gpt"})["message"]
        )
        assert "names no model" in front.error(400, "/completion", {"prompt": "a"})["message"]

        counted = ("numoe_requests_total", "qwen", "/v1/messages", "200")
        figures = front.figures_once({counted: 1})
        assert figures[("llamacpp:tokens_predicted_total", "glm", "0")] == 4
        assert figures[counted] == 1
        assert figures[("numoe_replica_ready", "llama", "0")] == 0
        children = processes.descendants(front.process.pid)
        front.process.kill()
        processes.expect_all_to_end(children)


def test_children_are_no_way_around_the_keys(models):
    one, other = ({"Authorization": f"Bearer {key}"} for key in ("one", "other"))
    with started("--models-dir", models, environment={"LLAMA_API_KEY": "one,other"}) as front:
        body = {"model": "glm", "prompt": "A long and secret prompt", "n_predict": 1}
        front.error(401, "/completion", body)
        front.error(401, "/models/load", body)
        front.json("/completion", body, one)
        assert front.json("/completion", body, one)["timings"]["cache_n"] > 0
        assert front.json("/completion", body, other)["timings"]["cache_n"] == 0

        [child] = fronts.children_of(front, "glm")
        listening = subprocess.run(["ss", "-Hltnp"], capture_output=True, text=True, check=True).stdout
        assert f"pid={front.process.pid}," in listening and f"pid={child}," not in listening
        words = Path(f"/proc/{child}/cmdline").read_bytes().split(b"\0")
        address = b"\0" + words[words.index(b"--front-socket") + 1]
        with socket.socket(socket.AF_UNIX) as direct, suppress(ConnectionResetError, BrokenPipeError):
            direct.connect(address.ljust(108, b"\0"))
            direct.sendall(b"GET /props HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert direct.recv(100) == b""


def test_the_idlest_is_unloaded_when_memory_is_short(models, tmp_path):
    host = {"HWLOC_XMLFILE": str(write_topology(tmp_path / "host.xml", [[Node(0, 2, 2)]]))}
    with started("--models-dir", models, "--cache-ram", 690, environment=host) as front:
        for name in ("glm", "qwen", "glm", "llama"):
            chances(front, model=name)
        assert fronts.states(front) == {"glm": "loaded", "llama": "loaded", "qwen": "unloaded"}


def test_a_model_that_cannot_fit_is_refused_and_unloads_none(models, tmp_path):
    host = {"HWLOC_XMLFILE": str(write_topology(tmp_path / "host.xml", [[Node(0, 2, 2)]]))}
    preset = "[small]\nm = MODELS/glm.gguf\n[huge]\nm = MODELS/llama.gguf\nc = 8000000\nreplicas = 2"
    with fronts.with_preset(models, preset, "--models-max", 1, environment=host) as front:
        chances(front, model="small")
        message = front.error(500, "/completion", {"model": "huge", "prompt": "a"})["message"]
        assert "only 2.00 GiB free" in message and "lower ctx-size, lower replicas" in message
        assert fronts.states(front) == {"small": "loaded", "huge": "unloaded"}


@pytest.mark.parametrize("options", [("--replicas", 2), ("--cache-ram", 2048)])
def test_a_shortened_context_is_told(tmp_path, options):
    host = {"HWLOC_XMLFILE": str(write_topology(tmp_path / "host.xml", [[Node(0, 2, 2)]]))}
    model = chatting("qwen3moe")
    model.keys["*.context_length"] = 2**22
    model.write(tmp_path / "long.gguf")
    with started("--models-dir", tmp_path, *options, environment=host) as front:
        context = front.json("/props?model=long")["default_generation_settings"]["n_ctx"]
        assert front.json("/v1/models/long")["max_model_len"] == context < 2**22
        front.logged(rf"warning: \[long\] the context is {context} tokens")


def test_no_model_is_unloaded_in_mid_answer(models):
    with (
        started("--models-dir", models, "--models-max", 1, "-c", 60000) as front,
        ThreadPoolExecutor() as pool,
    ):
        connection, events = fronts.begin_answer(front, "glm")
        waiting = pool.submit(chances, front, model="qwen")
        front.logged(r"\[glm\] unloading")
        decoded = front.json("/stats?model=glm")["generated_tokens"]
        assert all("content" in next(events) for _ in range(decoded + 300))
        assert not waiting.done()
        events.close()
        connection.close()
        assert len(waiting.result()) == 4
        assert fronts.states(front) == {"glm": "unloaded", "llama": "unloaded", "qwen": "loaded"}


def test_a_stream_is_kept_alive_while_its_model_loads(models):
    slow = {"LD_PRELOAD": str(numoe.BUILD / "tests/libstalled_disk.so"), "CROWDED_DISK": "10"}
    with started("--models-dir", models, "-c", 100, environment=slow) as front:
        idle = front.send("/v1/models")
        idle.getresponse().read()
        body = {"model": "llama", "stream": True, "n_predict": 2}
        sent = [front.send("/completion", body | {"prompt": "7" * length}) for length in (5, 500)]
        good, bad = (connection.getresponse() for connection in sent)
        assert good.readline() == bad.readline() == b":\n"
        assert list(events_of(good))[-1]["tokens_predicted"] == 2
        assert [event["error"]["n_ctx"] for event in events_of(bad)] == [100]
        # A keep-alive fixes the status, so the time before a request must not count towards it.
        idle.request("POST", "/completion", json.dumps(body | {"model": "glm", "prompt": "7"}))
        assert select.select([idle.sock], [], [], 0.5)[0] == []


def test_models_load_and_unload_as_told(models):
    with started("--models-dir", models, "--no-models-autoload") as front:
        assert "/models/load" in front.error(400, "/completion", {"model": "glm", "prompt": "a"})["message"]
        front.json("/models/load", {"model": "glm"})
        assert len(chances(front, model="glm")) == 4
        front.json("/models/unload", {"model": "glm"})
        wait_for(lambda: not processes.children(front.process.pid))
        assert fronts.states(front)["glm"] == "unloaded"


def test_a_lost_child_is_started_again_and_touches_no_other(models):
    with started("--models-dir", models, "--peer-timeout", 2, "-c", 60000) as front:
        expected = chances(front, model="glm")
        (_lost, lost), (connection, other) = (fronts.begin_answer(front, name) for name in ("glm", "qwen"))
        os.kill(*fronts.children_of(front, "glm"), signal.SIGKILL)
        *_, last = lost
        assert "is being started again" in last["error"]["message"]
        assert chances(front, model="glm") == expected
        assert all("content" in next(other) for _ in range(100))
        other.close()
        connection.close()

        [frozen] = fronts.children_of(front, "glm")
        os.kill(frozen, signal.SIGSTOP)
        processes.expect_all_to_end([frozen])
        assert chances(front, model="glm") == expected
        figures = front.figures()
        assert [figures[("numoe_replica_deaths_total", name, "0")] for name in ("glm", "qwen")] == [2, 0]


def test_a_child_with_a_long_queue_is_not_taken_for_dead(models):
    with started("--models-dir", models, "-np", 1, "-c", 60000) as front:
        connection, events = fronts.begin_answer(front, "llama")
        queued = [
            front.send("/completion", {"model": "llama", "prompt": "a", "n_predict": 1}) for _ in range(380)
        ]
        wait_for(lambda: front.json("/stats")["waiting"] == 380)
        time.sleep(2.5)  # Until the front has asked after its health.
        events.close()
        connection.close()
        assert {waiting.getresponse().status for waiting in queued} == {200}


def test_a_conversation_goes_back_to_its_replica(models):
    def turn(messages):
        response = front.ask("/v1/chat/completions", {"messages": messages, "max_tokens": 2})
        return response.getheader("X-Numoe-Replica"), json.loads(response.body)["timings"]["cache_n"]

    with started("-m", models / "glm.gguf", "--replicas", 2) as front:
        chats = [[{"role": "user", "content": topic * 10}] for topic in ("Tides. ", "Ferries? ")]
        homes = [turn(chat)[0] for chat in chats]
        assert sorted(homes) == ["0", "1"]
        for index in (1, 1, 0, 0, 1):
            chats[index] += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "More"}]
            replica, cached = turn(chats[index])
            assert replica == homes[index] and cached > 30


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="only their CPUs tell the replicas apart")
def test_a_numbered_slot_does_not_wait_for_a_replica_that_cannot_start(models, tmp_path):
    model = Path(shutil.copy(models / "glm.gguf", tmp_path))
    with started("-m", model, "--replicas", 2, "--alias", "glm") as front:
        model.unlink()
        os.kill(min(fronts.children_of(front, "glm"), key=first_cpu_of), signal.SIGKILL)
        wait_for(lambda: front.figures()[("numoe_replica_ready", "glm", "0")] == 0)
        assert "the first replica of 'glm'" in front.error(503, "/slots")["message"]
        assert len(chances(front)) == 4


def test_a_short_soak(models):
    script = Path(__file__).parents[3] / "benchmarks/front_soak.py"
    files = sorted(models.glob("*.gguf"))
    command = [
        sys.executable,
        script,
        *files,
        "--numoe",
        numoe.PROGRAM,
        "--requests",
        "600",
        "--round",
        "150",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=numoe.HANG_SECONDS, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
