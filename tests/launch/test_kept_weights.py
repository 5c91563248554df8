"""--keep-weights, in an IPC namespace of its own, so that no test sees or frees anybody's real weights."""

import os
import re
import shutil
import subprocess

import pytest

from support import gpus, numoe, processes
from support.gguf_files import as_gguf
from support.server import serving, started, wait_for
from support.topologies import Node, write_topology

PROMPT = "The ferry left"


class Host:
    def __init__(self, process):
        self.prefix = ("nsenter", "--preserve-credentials", "--user", "--ipc", "--target", process)

    def run(self, model, *options, **launch):
        """Returns the logits, and how many ranks found their weights."""
        logits, log = numoe.logits_and_log(
            model, PROMPT, "--keep-weights", *options, prefix=self.prefix, **launch
        )
        return logits, int(re.search(r"(\d+) of \d+ ranks found their weights kept", log)[1])

    def output(self, *arguments):
        return numoe.succeed(*arguments, prefix=self.prefix).stdout.decode()

    def states(self):
        rows = [re.split(r" {2,}", line.strip()) for line in self.output("weights", "list").splitlines()[1:]]
        return [(row[0], row[-2]) for row in rows]

    def modes(self):
        table = numoe.succeed("/proc/sysvipc/shm", program="cat", prefix=self.prefix).stdout.decode()
        return [line.split()[2] for line in table.splitlines()[1:]]


@pytest.fixture
def host():
    command = ["unshare", "--user", "--map-root-user", "--ipc", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this host has no user namespaces")
        yield Host(holder.pid)


@pytest.mark.parametrize(("name", "ranks"), [("glm4moe", 1), ("glm-dsa", 3), ("qwen4exp", 2)])
def test_a_second_start_attaches_and_has_the_same_bits(host, model_file, name, ranks):
    model = model_file(name, "Q8_0")
    expected = numoe.logits(model, PROMPT, "--ranks", 1)
    for kept, options in [(0, ()), (ranks, ("-c", 200, "-ub", 5, "-t", ranks))]:
        logits, found = host.run(model, "--ranks", ranks, *options)
        numoe.assert_same_bits(logits, expected)
        assert found == kept
    assert host.states() == [(f"{rank}/{ranks}", "idle") for rank in range(ranks)]
    assert set(host.modes()) == {"600"}


def test_a_card_fetches_experts_from_kept_weights(host, model_file):
    model = model_file("glm4moe", "Q8_0")
    options = ("-ngl", "all", "--cpu-moe", "--expert-cache", "always", "--ranks", 2, *gpus.EXACT)
    for kept in (0, 2):
        logits, found = host.run(model, *options, tokens=2, program=gpus.EMULATED)
        numoe.assert_same_bits(logits, gpus.cpu_logits(model, PROMPT, *gpus.EXACT))
        assert found == kept


def test_another_plan_or_a_changed_file_is_loaded_afresh(host, model_file, tmp_path):
    path = shutil.copy2(model_file("glm4moe"), tmp_path / "m.gguf")
    first, _ = host.run(path, "--ranks", 2)
    logits, found = host.run(path, "--ranks", 2, "--experts", "whole")
    numoe.assert_same_bits(logits, first)
    assert found == 0 and len(host.states()) == 2

    # In place, with its size and its time of modification as they were.
    times, model = path.stat(), as_gguf("glm4moe")
    model.tensors["blk.0.attn_output.weight"] = -model.tensors["blk.0.attn_output.weight"]
    model.write(path)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    logits, found = host.run(path, "--ranks", 2, "--experts", "whole")
    numoe.assert_same_bits(logits, numoe.logits(path, PROMPT, "--ranks", 1))
    assert found == 0 and (logits != first).any() and len(host.states()) == 2


def test_a_half_written_slice_is_loaded_afresh(host, model_file):
    model = model_file("glm4moe")
    environment = {"LD_PRELOAD": str(numoe.BUILD / "tests/libstalled_disk.so"), "CROWDED_DISK": "100"}
    settings = {"ranks": 1, "prefix": host.prefix, "environment": environment, "until": "parameters"}
    with serving(model, "--keep-weights", **settings) as server:
        wait_for(lambda: host.states() == [("0/1", "loading")])
        server.process.kill()
    wait_for(lambda: host.states() == [("0/1", "unfinished")])
    logits, found = host.run(model, "--ranks", 1)
    numoe.assert_same_bits(logits, numoe.logits(model, PROMPT, "--ranks", 1))
    assert found == 0 and host.states() == [("0/1", "idle")]


def test_they_are_named_and_freed(host, model_file, tmp_path):
    idle, busy = model_file("glm4moe"), model_file("llama")
    host.run(idle, "--ranks", 1)
    assert "numoe weights free" in host.output("plan", "-m", busy)
    assert b"numoe weights free" in numoe.attempt("doctor", prefix=host.prefix).stdout
    small = {"HWLOC_XMLFILE": write_topology(tmp_path / "small.xml", [[Node(0, 2, 0.5)]])}
    too_large = ("run", "-m", busy, "-p", "a", "-c", 16_000_000, "--ranks", 1)
    shortage = numoe.refusal(*too_large, prefix=host.prefix, environment=small)
    assert "of kept weights, which numoe weights free" in shortage
    with serving(busy, "--keep-weights", ranks=1, prefix=host.prefix) as server:
        assert host.states() == [("0/1", "idle"), ("0/1", "in use")]
        host.output("weights", "free")
        assert host.states() == [("0/1", "in use")]
        host.output("weights", "free", "--all")
        assert server.complete(PROMPT)["tokens_predicted"] == 4
    assert host.modes() == []


def test_replicas_behind_a_front_find_theirs_after_a_death(host, model_file):
    with started("-m", model_file("llama"), "--keep-weights", "--replicas", 2, prefix=host.prefix) as front:
        os.kill(processes.children(front.process.pid)[0], 9)
        front.logged(r"(?s)starting it again.*1 of 1 ranks found their weights kept")


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="its two nodes are CPUs 0 and 1")
def test_a_front_seats_its_models_as_before_whatever_their_kept_weights_take(host, tmp_path):
    """The second start sees less free memory, by just what is kept."""
    model = as_gguf("qwen3moe", num_experts=256, moe_intermediate_size=256).write(tmp_path / "m.gguf")
    nodes = {
        "HWLOC_THISSYSTEM": "1",
        "HWLOC_XMLFILE": str(write_topology(tmp_path / "two.xml", [[Node(0, 1, 8)], [Node(1, 1, 8)]])),
    }
    options = ("-m", model, "--replicas", "auto", "--keep-weights", "-c", 256, "-ub", 16)
    script = f'mount --bind {tmp_path}/meminfo /proc/meminfo && exec "$@"'
    prefix = (*host.prefix, "unshare", "--mount", "sh", "-c", script, "sh")
    size = model.stat().st_size >> 10
    for found, free in enumerate([size * 7 // 2, size * 3 // 2]):
        (tmp_path / "meminfo").write_text(f"MemTotal: 16000000 kB\nMemAvailable: {free} kB\n")
        with started(*options, environment=nodes, prefix=prefix) as front:
            assert front.log.count(f"{found} of 1 ranks found their weights kept") == 2, front.log
