"""The check of single files, on a project of a few lines whose sources share a precompiled header."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/lib/check_syntax.py"
# The name of the header sorts after cstdint, so precompiling puts it there.
CLEAN = {"octet.h": "#include <cstdint>\nusing Byte = std::uint8_t;\n"} | {
    f"{name}.cpp": '#include "octet.h"\n#include <cstdint>\nByte byte;\n' for name in "abcd"
}


def check(root, files):
    (root / "scripts/lib").mkdir(parents=True)
    for name, text in files.items():
        (root / name).write_text(text)
    commands = [
        {"file": str(root / name), "command": f"c++ -I{root} -Wconversion -Werror -o {name}.o -c {name}"}
        for name in files
        if name.endswith(".cpp")
    ]
    (root / "compile_commands.json").write_text(json.dumps(commands))
    script = shutil.copy(SCRIPT, root / "scripts/lib")
    return subprocess.run([sys.executable, script, root, "--headers"], capture_output=True, text=True)


def test_clean_files_pass(tmp_path):
    result = check(tmp_path, CLEAN)
    assert (result.returncode, result.stdout) == (0, "5 of 5 files compile without a warning\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.cpp", "std::uint8_t byte;\n"),
        ("a.cpp", CLEAN["a.cpp"] + "Byte narrow(int wide) { return wide; }\n"),
        ("octet.h", "using Byte = std::uint8_t;\n"),
    ],
)
def test_a_missing_include_or_a_warning_fails(tmp_path, name, text):
    result = check(tmp_path, CLEAN | {name: text})
    assert result.returncode == 1
    assert f"{name}:" in result.stdout
