"""Hosts as hwloc's XML describes them."""

from dataclasses import dataclass


@dataclass
class Node:
    number: int
    cores: int
    gibibytes: float


def bitmap(numbers):
    value = sum(1 << number for number in numbers)
    words = [value >> shift & 0xFFFFFFFF for shift in range(0, max(value.bit_length(), 1), 32)]
    return ",".join(f"0x{word:08x}" for word in reversed(words))


def element(kind, index, cpus, nodes, inside="", more=""):
    sets = "".join(
        f' {start}cpuset="{bitmap(cpus)}" {start}nodeset="{bitmap(nodes)}"' for start in ("", "complete_")
    )
    return f'<object type="{kind}" os_index="{index}"{sets}{more}>\n{inside}</object>\n'


def write_topology(path, sockets, threads_per_core=1):
    """`sockets` is a list of lists of Node. Second hardware threads are numbered after all first ones."""
    total = sum(node.cores for socket in sockets for node in socket)
    first = 0

    def cpus_of(cores):
        return [core + total * sibling for core in cores for sibling in range(threads_per_core)]

    packages = ""
    for index, socket in enumerate(sockets):
        groups, socket_first = "", first
        for node in socket:
            cores, own = range(first, first := first + node.cores), [node.number]
            size = f' local_memory="{int(node.gibibytes * 2**30)}"'
            inside = element("NUMANode", node.number, cpus_of(cores), own, more=size)
            for core in cores:
                threads = "".join(element("PU", cpu, [cpu], own) for cpu in cpus_of([core]))
                inside += element("Core", core, cpus_of([core]), own, threads)
            groups += element("Group", node.number, cpus_of(cores), own, inside, ' kind="1001"')
        numbers = [node.number for node in socket]
        packages += element("Package", index, cpus_of(range(socket_first, first)), numbers, groups)
    cpus, nodes = cpus_of(range(total)), [node.number for socket in sockets for node in socket]
    allowed = f' allowed_cpuset="{bitmap(cpus)}" allowed_nodeset="{bitmap(nodes)}"'
    path.write_text(
        '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE topology SYSTEM "hwloc2.dtd">\n'
        '<topology version="2.0">\n'
        f"{element('Machine', 0, cpus, nodes, packages, allowed)}</topology>\n"
    )
    return path
