"""Has a compiler read each unit of a configured build, without generating code.

Usage: check_syntax.py BUILD_FOLDER

Most of the time would go to a few large headers, so those are precompiled in their common combinations. A
source gets only a combination that it includes anyway, so a missing #include is still an error.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
LARGE_HEADER = re.compile(r"filesystem|fmt/format\.h|(spdlog|nlohmann|gtest|gmock)/.*|.*\.pb\.h")
OTHER_HEADER_TO_PRECOMPILE = re.compile(r"\w+|fmt/.*")
# Fewer sources would not repay the time that precompiling takes.
LEAST_SHARERS = 3


@dataclass
class Unit:
    """A file to compile, and what it includes from outside the source tree."""

    file: Path
    command: list[str]
    headers: frozenset[str]

    def large_headers(self) -> frozenset[str]:
        return frozenset(filter(LARGE_HEADER.fullmatch, self.headers))

    def instruction_sets(self) -> frozenset[str]:
        return frozenset(word for word in self.command if word.startswith("-m"))


@cache
def outside_headers(file: Path) -> frozenset[str]:
    headers: set[str] = set()
    for name in re.findall(r'^#include [<"](.*?)[>"]', file.read_text(encoding="utf-8"), re.MULTILINE):
        if (ROOT / name).is_file():
            headers |= outside_headers(ROOT / name)
        elif LARGE_HEADER.fullmatch(name) or OTHER_HEADER_TO_PRECOMPILE.fullmatch(name):
            headers.add(name)
    return frozenset(headers)


def read_sources(build: Path) -> list[Unit]:
    """Without the generated ones."""
    sources = []
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        file, words = Path(entry["file"]), shlex.split(entry["command"])
        if not file.is_relative_to(build / "generated"):
            # A precompiled header fits only sources that agree with it in these.
            command = [*words[: words.index("-o")], "-O2", "-fPIC", "-pthread"]
            sources.append(Unit(file, command, outside_headers(file)))
    return sources


def group_sources(sources: list[Unit]) -> list[list[Unit]]:
    groups = defaultdict(list)
    for source in sources:
        groups[source.large_headers(), source.instruction_sets()].append(source)
    return [group for group in groups.values() if len(group) >= LEAST_SHARERS]


def precompile(group: list[Unit], file: Path) -> Unit:
    common = frozenset.intersection(*(source.headers for source in group))
    file.write_text("".join(f"#include <{name}>\n" for name in sorted(common)))
    # The shortest command has the fewest macros that other targets lack.
    command = min((source.command for source in group), key=len)
    is_clang = "clang" in Path(command[0]).name
    output = ["-fpch-instantiate-templates", f"-o{file}.pch"] if is_clang else [f"-o{file}.gch"]
    subprocess.run([*command, "-c", "-xc++-header", file, *output], check=True)
    return Unit(file, command, common)


def is_clean(source: Unit, precompiled: list[Unit]) -> bool:
    fitting = [
        header
        for header in precompiled
        if header.headers <= source.headers and header.instruction_sets() == source.instruction_sets()
    ]
    best = max(fitting, key=lambda header: (len(header.large_headers()), len(header.headers)), default=None)
    options = ["-fsyntax-only", *(["-include", str(best.file)] if best else [])]
    result = subprocess.run([*source.command, *options, source.file], stderr=subprocess.PIPE, check=False)
    print(result.stderr.decode(errors="replace"), end="", flush=True)
    return result.returncode == 0


def main(build: Path) -> int:
    sources = read_sources(build)
    groups = group_sources(sources)
    with TemporaryDirectory(dir=build) as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        files = [Path(folder, f"{number}.h") for number in range(len(groups))]
        precompiled = list(pool.map(precompile, groups, files))
        results = list(pool.map(lambda source: is_clean(source, precompiled), sources))
    print(f"{results.count(True)} of {len(results)} sources compile without a warning")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
