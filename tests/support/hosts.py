"""Hosts as network namespaces, joined by a bridge in one more."""

import os
import subprocess
from contextlib import contextmanager

import pytest

SUBNET = "10.77.0"


def ip(line, check=True):
    return subprocess.run(["ip", *line.split()], capture_output=True, text=True, check=check)


class Hosts:
    """Host i is called host{i}, counted from 1. Its `folder(i)` appears to it as `local`."""

    def __init__(self, root, count):
        self.root, self.count = root, count
        self.prefix = f"numoe{os.getpid()}-"
        self.local = root / "local"
        self.local.mkdir()
        self.agent = root / "on"
        self.agent.write_text(
            f"#!/bin/sh\nn=${{1##*.}}; shift\nexec ip netns exec {self.prefix}$n unshare --uts --mount "
            f'sh -c "hostname host$n; mount --bind {root}/host$n {self.local}; $*"\n'
        )
        self.agent.chmod(0o755)

    def folder(self, host):
        return self.root / f"host{host}"

    def connect(self):
        switch = f"-n {self.prefix}0"
        ip(f"{switch} link add switch up type bridge")
        for host in range(1, self.count + 1):
            self.folder(host).mkdir()
            name = f"{self.prefix}{host}"
            ip(f"netns add {name}")
            ip(f"{switch} link add port{host} master switch up type veth peer name eth0 netns {name}")
            for line in (f"addr add {SUBNET}.{host}/24 dev eth0", "link set eth0 up", "link set lo up"):
                ip(f"-n {name} {line}")

    def cut_off(self, host):
        """Its packets vanish, as when a switch fails."""
        ip(f"-n {self.prefix}0 link set port{host} nomaster")

    def processes(self):
        return [
            int(pid)
            for host in range(1, self.count + 1)
            for pid in ip(f"netns pids {self.prefix}{host}").stdout.split()
        ]

    def launch(self, ranks_each=1):
        """Settings for numoe.attempt. The first host runs mpirun."""
        addresses = ",".join(f"{SUBNET}.{host}:{ranks_each}" for host in range(1, self.count + 1))
        options = ("--mca", "plm_rsh_agent", self.agent, "-H", addresses, "--bind-to", "none")
        prefix = ("ip", "netns", "exec", f"{self.prefix}1", "unshare", "--uts", "--mount", "sh", "-c")
        prefix += (f'hostname host1; mount --bind {self.folder(1)} {self.local}; exec "$@"', "-")
        return {"mpirun": self.count * ranks_each, "mpirun_options": options, "prefix": prefix}


@contextmanager
def make_hosts(root, count):
    hosts = Hosts(root, count)
    if (made := ip(f"netns add {hosts.prefix}0", check=False)).returncode != 0:
        pytest.skip(f"needs root, to make network namespaces: {made.stderr.strip()}")
    try:
        hosts.connect()
        yield hosts
    finally:
        for process in hosts.processes():
            os.kill(process, 9)
        for host in range(count + 1):
            ip(f"netns del {hosts.prefix}{host}", check=False)
