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
}


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_includes_point_downward(folder):
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp", ".cu")]
    assert sources
    for source in sources:
        included = set(re.findall(r'#include "([^/"]+)/', source.read_text(encoding="utf-8")))
        assert included <= MAY_INCLUDE[folder] | {folder}, source
