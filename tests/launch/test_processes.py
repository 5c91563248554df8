"""Starting, binding and ending ranks."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import numoe
from support.processes import children, expect_all_to_end


@contextmanager
def endless_job(model, *options):
    """Gives the job and its ranks once they have loaded, and afterwards expects them all to end."""
    arguments = ("bench", "-m", model, "-r", 1000000, "--ranks", 3, *options)
    with subprocess.Popen(numoe.command_line(*arguments), stderr=subprocess.PIPE, text=True) as job:
        try:
            next(line for line in job.stderr if "rank 2 on" in line)
            (mpirun,) = children(job.pid)
            ranks = children(mpirun)
            assert len(ranks) == 3
            yield job, ranks
        finally:
            job.terminate()
    expect_all_to_end([mpirun, *ranks])


@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_rank_is_named_and_ends_the_job(model_file, victim):
    with endless_job(model_file("qwen2")) as (job, ranks):
        os.kill(ranks[victim], signal.SIGKILL)
        assert job.wait(numoe.HANG_SECONDS) == 1
        log = job.stderr.read()
    assert f"rank {victim} with PID" in log
    assert "error: a rank was lost" in log


@pytest.mark.parametrize("victim", [0, 2])
def test_a_frozen_rank_is_named_and_ends_the_job(model_file, victim):
    with endless_job(model_file("qwen2"), "--peer-timeout", 4) as (job, ranks):
        mapped = Path(f"/proc/{ranks[victim]}/maps").read_text()
        time.sleep(0.5)  # Until the others have heard of the timeout.
        os.kill(ranks[victim], signal.SIGSTOP)
        assert job.wait(numoe.HANG_SECONDS) == 1
        log = job.stderr.read()
    assert f"error: rank {victim} on {socket.gethostname()} has not answered" in log
    assert [name for name in re.findall(r"/dev/shm/\S+", mapped) if Path(name).exists()] == []


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_is_stuck_while_loading_is_named(model_file, victim):
    stalled = (
        "-x",
        f"LD_PRELOAD={numoe.BUILD / 'tests' / 'libstalled_disk.so'}",
        "-x",
        f"STALLED_RANK={victim}",
    )
    command = ("run", "-m", model_file("qwen2"), "-p", "a", "--peer-timeout", 4)
    message = numoe.refusal(*command, mpirun=2, mpirun_options=stalled)
    assert message.startswith(f"rank {victim} on {socket.gethostname()} has made no progress")


def test_a_job_may_be_suspended_and_may_run_longer_than_the_timeout(model_file):
    with endless_job(model_file("qwen2"), "--peer-timeout", 6) as (job, ranks):
        for signal_number in (signal.SIGSTOP, signal.SIGCONT):
            for rank in ranks:
                os.kill(rank, signal_number)
            time.sleep(4)
        assert job.poll() is None


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_all_ranks(model_file, ending):
    with endless_job(model_file("qwen2")) as (job, _):
        job.send_signal(ending)
        assert job.wait(numoe.HANG_SECONDS) == -ending


@pytest.mark.parametrize("ranks", [1, 2])
def test_pipes_and_full_disks_behave_alike_for_any_rank_count(model_file, ranks):
    arguments = ("run", "-m", model_file("qwen2"), "-n", 9, "--temp", 0)

    def shell(line):
        command = numoe.command_line(*arguments, "-q", "--ranks", ranks)
        return subprocess.run(
            ["bash", "-c", line, "-", *command], capture_output=True, timeout=numoe.HANG_SECONDS
        )

    assert shell('"$@" -f <(echo Hello)').stdout == numoe.succeed(*arguments, "-p", "Hello").stdout
    full = shell('"$@" -p Hello >/dev/full')
    assert full.returncode == 1
    assert full.stderr.splitlines()[-1].startswith(b"error: cannot write to standard output")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_mpiruns_default_binding_is_widened_and_an_explicit_one_kept(model_file):
    def threads(*mpirun_words):
        bench = numoe.command_line(
            "bench", "-m", model_file("qwen2"), "-p", 1, "-n", 0, "-r", 1, "-o", "json"
        )
        command = [*numoe.MPIRUN, "-np", "1", *mpirun_words, *bench]
        output = subprocess.run(command, capture_output=True, check=True, timeout=numoe.HANG_SECONDS).stdout
        return json.loads(output)[0]["n_threads"]

    assert threads() == threads("timeout", "100") == threads("--bind-to", "none")
    assert threads("--bind-to", "core") == 1
    one_core = ("--map-by", "slot:PE=1")
    assert threads(*one_core) <= int(subprocess.check_output([*numoe.MPIRUN, "-np", "1", *one_core, "nproc"]))


@pytest.mark.parametrize("ranks", [1, 2])
def test_weights_beyond_a_nodes_memory_are_refused(model_file, ranks):
    small_node = {"HWLOC_THISSYSTEM": 1, "HWLOC_SYNTHETIC": f"numa:1(memory=3MB) core:{os.cpu_count()} pu:1"}
    message = numoe.refusal(
        "run", "-m", model_file("qwen3moe"), "-p", "a", "--ranks", ranks, environment=small_node
    )
    assert "of weights on NUMA node 0, which has" in message
