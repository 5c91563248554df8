import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_INCLUDE = {
    "base": set(),
    "kernels": {"base"},
    "comm": {"base"},
    "node": {"base"},
    "gpu": {"base", "kernels"},
    "engine": {"base", "kernels", "gpu", "comm", "node"},
    "coordinator": {"base", "kernels", "gpu", "comm", "node", "engine"},
    "launch": {"base", "kernels", "gpu", "comm", "node", "engine", "coordinator"},
}


def test_every_folder_of_the_build_has_a_place():
    built = re.findall(r"^numoe_folder\((\w+)", (ROOT / "CMakeLists.txt").read_text(encoding="utf-8"), re.M)
    assert {*built, "gpu"} == set(MAY_INCLUDE)


def test_no_family_names_a_rank():
    families = list((ROOT / "engine/families").glob("*.cpp"))
    assert families
    for source in families:
        assert not re.search(r"\.ranks?\b|\bplan\(\)|comm::", source.read_text(encoding="utf-8")), source


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_includes_point_downward(folder):
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp", ".cu")]
    assert sources
    for source in sources:
        included = set(re.findall(r'#include "([^/"]+)[/"]', source.read_text(encoding="utf-8")))
        assert included <= MAY_INCLUDE[folder] | {folder}, source
