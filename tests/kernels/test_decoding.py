"""Repacking loses nothing: panels unpack to exactly what a reference makes of the stored rows."""

import subprocess

import numpy as np
import pytest

from support import numoe, quants


@pytest.mark.parametrize("name", quants.ALL_TYPES)
def test_random_bits_decode_exactly(name):
    # Enough for every entry of every codebook, and a last panel that is not full.
    depth = 768
    rows = quants.random_rows(name, 403, depth)
    program = [numoe.BUILD / "tests" / "decode_rows", name, str(depth)]
    output = subprocess.run(program, input=rows.tobytes(), capture_output=True, check=True).stdout
    actual, expected = np.frombuffer(output, "<f4").reshape(-1, depth), quants.decode(name, rows)
    finite = np.isfinite(expected)
    assert finite.mean() > 0.8
    np.testing.assert_array_equal(actual[finite], expected[finite])
    assert not np.isfinite(actual[~finite]).any()
