"""Several hosts, over TCP, each with its own copy of the model."""

import re
import shutil
import subprocess
import time

import pytest

from support import numoe
from support.gguf_files import as_gguf
from support.hosts import make_hosts
from support.processes import expect_all_to_end


@pytest.fixture
def hosts(request, tmp_path, model_file):
    with make_hosts(tmp_path, getattr(request, "param", 2)) as made:
        for host in range(1, made.count + 1):
            shutil.copy(model_file("glm4moe", "Q8_0"), made.folder(host) / "m.gguf")
        yield made


@pytest.mark.parametrize(("hosts", "ranks_each"), [(2, 2), (3, 1)], indirect=["hosts"])
def test_hosts_give_the_bits_of_one_rank(hosts, ranks_each, model_file):
    logits, log = numoe.logits_and_log(hosts.local / "m.gguf", "Hello", **hosts.launch(ranks_each))
    assert len(set(re.findall(r"rank \d on (host\d)", log))) == hosts.count
    numoe.assert_same_bits(logits, numoe.logits(model_file("glm4moe", "Q8_0"), "Hello"))


@pytest.mark.parametrize("difference", ["key", "weights"])
def test_another_file_of_the_same_name_is_refused(hosts, difference):
    other = as_gguf("glm4moe")
    if difference == "key":
        other.keys["*.rope.freq_base"] = 5e5
    else:
        other.tensors["blk.2.ffn_up_exps.weight"] *= 2
    other.write(hosts.folder(2) / "m.gguf", "Q8_0")
    message = numoe.refusal("run", "-m", hosts.local / "m.gguf", "-p", "a", **hosts.launch())
    found = re.search(r"fingerprint (\w+) for rank 1 on host2, but (\w+) on host1", message)
    assert found[1] != found[2]


def test_another_build_is_refused(hosts):
    program = numoe.PROGRAM.read_bytes()
    digest = re.search(r'"(\w{12})"', (numoe.BUILD / "generated" / "source_digest.cpp").read_text())[1]
    for host, build in [(1, digest), (2, "0123456789ab")]:
        (hosts.folder(host) / "numoe").write_bytes(program.replace(digest.encode(), build.encode()))
        (hosts.folder(host) / "numoe").chmod(0o755)
    message = numoe.refusal("run", "-m", "any.gguf", program=hosts.local / "numoe", **hosts.launch())
    assert f"rank 1 on host2 is build 0123456789ab, but rank 0 on host1 is build {digest}" in message


def test_both_sides_of_a_cut_link_end(hosts):
    arguments = ("bench", "-m", hosts.local / "m.gguf", "-r", 1000000, "--peer-timeout", 6)
    with subprocess.Popen(
        numoe.command_line(*arguments, **hosts.launch()), stderr=subprocess.PIPE, text=True
    ) as job:
        try:
            next(line for line in job.stderr if "rank 1 on" in line)
            time.sleep(0.5)  # Until the other has heard of the timeout.
            processes = hosts.processes()
            hosts.cut_off(2)
            assert job.wait(numoe.HANG_SECONDS) != 0
        finally:
            job.kill()
        expect_all_to_end(processes)
        assert "error: rank 1 on host2 has not answered" in job.stderr.read()
