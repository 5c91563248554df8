"""Has a compiler read each source of a configured build by itself, without generating code.

Usage: check_syntax.py BUILD_FOLDER [--headers]

Most of the time would go to headers, so their common combinations are precompiled. A file gets only a
combination that it includes anyway, so a missing #include is still an error. That changes their order, which
can hide one that a header misses, so --headers has each of those read by itself too.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
LARGE_HEADER = re.compile(
    r"filesystem|chrono|immintrin\.h|fmt/format\.h|.*\.pb\.h|(spdlog|nlohmann|gtest|gmock|CLI)/.*"
)
# Rough costs, only to choose what to precompile: of a large header in small ones, of precompiling in reads.
LARGE_HEADER_COST = 10
PRECOMPILING_COST = 2.5


@dataclass(frozen=True)
class Headers:
    """What a source includes, directly or not, and the options that change their meaning."""

    names: frozenset[str]
    instruction_sets: frozenset[str]

    def cost(self) -> int:
        return sum(LARGE_HEADER_COST if LARGE_HEADER.fullmatch(name) else 1 for name in self.names)

    def covers(self, other: "Headers") -> bool:
        return other.names <= self.names and other.instruction_sets == self.instruction_sets


@dataclass
class Source:
    file: Path
    command: list[str]
    headers: Headers
    precompiled: Headers | None = None


@cache
def included_by(file: Path) -> frozenset[str]:
    text = file.read_text(encoding="utf-8")
    names: set[str] = set()
    # A macro or a condition may change what follows it.
    for name in re.findall(
        r'^#include [<"](.*?)[>"]', re.split(r"(?m)^#(?:if|define)", text)[0], re.MULTILINE
    ):
        if not name.endswith((".cpp", ".cu", ".inc")):
            names |= {name, *(included_by(ROOT / name) if (ROOT / name).is_file() else ())}
    return frozenset(names)


def read_sources(build: Path) -> list[Source]:
    """Without the generated ones."""
    entries = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    commands = sorted((Path(entry["file"]), shlex.split(entry["command"])) for entry in entries)
    # A precompiled header fits only sources that agree with it in these.
    shared = sorted({word for _, words in commands for word in words if word.startswith("-D")})
    shared += ["-O2", "-fPIC", "-pthread", "-Winvalid-pch", "-Wimplicit-fallthrough"]
    if "clang" not in Path(commands[0][1][0]).name:
        shared.append(
            "--param=ggc-min-heapsize=2000000"
        )  # Collecting garbage would take a tenth of the time.
    return [
        Source(
            file,
            [*words[: words.index("-o")], *shared],
            Headers(included_by(file), frozenset(word for word in words if word.startswith("-m"))),
        )
        for file, words in commands
        if not file.is_relative_to(build / "generated")
    ]


def headers_as_sources(sources: list[Source]) -> list[Source]:
    """Each with the options of the least demanding source that includes it."""
    headers = {}
    for source in sorted(sources, key=lambda source: source.headers.cost(), reverse=True):
        for file in (ROOT / name for name in source.headers.names if (ROOT / name).is_file()):
            included = Headers(included_by(file), source.headers.instruction_sets)
            headers[file] = Source(file, [*source.command, "-xc++-header"], included)
    return list(headers.values())


def choose_precompiled(sources: list[Source]) -> None:
    """Of what neighbours have in common, takes the combination that saves most, until none saves anything."""
    candidates = dict.fromkeys(
        Headers(first.headers.names & second.headers.names, first.headers.instruction_sets)
        for gap in (1, 2, 5, 20)
        for first, second in zip(sources, sources[gap:], strict=False)
    )
    users = {
        headers: [source for source in sources if source.headers.covers(headers)] for headers in candidates
    }
    costs = {None: 0} | {headers: headers.cost() for headers in candidates}

    def saving(headers: Headers) -> float:
        saved = sum(max(0, costs[headers] - costs[source.precompiled]) for source in users[headers])
        return saved - PRECOMPILING_COST * costs[headers]

    while saving(best := max(candidates, key=saving)) > 0:
        for source in users[best]:
            if costs[best] > costs[source.precompiled]:
                source.precompiled = best


def succeeds(command: list[str | Path]) -> bool:
    result = subprocess.run(command, stderr=subprocess.PIPE, check=False)
    print(result.stderr.decode(errors="replace"), end="", flush=True)
    return result.returncode == 0


def count_clean(sources: list[Source], build: Path) -> int:
    """The sources share their precompiled headers, if they have any."""
    first = sources[0]
    with TemporaryDirectory(dir=build) as folder:
        options = ["-fsyntax-only"]
        if first.precompiled:
            file = Path(folder, "precompiled.h")
            file.write_text("".join(f"#include <{name}>\n" for name in sorted(first.precompiled.names)))
            is_clang = "clang" in Path(first.command[0]).name
            output = ["-fpch-instantiate-templates", f"-o{file}.pch"] if is_clang else [f"-o{file}.gch"]
            if not succeeds([*first.command, "-c", "-xc++-header", file, *output]):
                return 0
            options += ["-include", str(file)]
        return sum(succeeds([*source.command, *options, source.file]) for source in sources)


def main(build: Path, with_headers: bool) -> int:
    sources = read_sources(build)
    if with_headers:
        sources = sorted(sources + headers_as_sources(sources), key=lambda source: source.file)
    choose_precompiled(sources)
    groups: dict[Headers | Path, list[Source]] = {}
    for source in sources:
        groups.setdefault(source.precompiled or source.file, []).append(source)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        largest_first = sorted(groups.values(), key=len, reverse=True)
        clean = sum(pool.map(lambda group: count_clean(group, build), largest_first))
    print(f"{clean} of {len(sources)} files compile without a warning")
    return 0 if 0 < clean == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), "--headers" in sys.argv[2:]))
