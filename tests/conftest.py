import functools
import os
import shutil
import subprocess

import pytest

pytest.register_assert_rewrite("support")

from support import gpus  # noqa: E402
from support.gguf_files import as_gguf  # noqa: E402

# A host's card is only for the tests that ask for one.
os.environ["LLAMA_ARG_N_GPU_LAYERS"] = "0"


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """Gives the path of a tiny model in a given type, written on first use."""
    folder = tmp_path_factory.mktemp("models")

    @functools.cache
    def write(name, matrix_type="F32"):
        return as_gguf(name).write(folder / f"{name}-{matrix_type}.gguf", matrix_type)

    return write


@pytest.fixture(params=["emulated", "real"])
def gpu_program(request, model_file):
    """A numoe that has a GPU."""
    return gpus.program_for(request.param, model_file("llama"))


@pytest.fixture
def page():
    """In Chromium. A fault in its script fails the test."""
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if (
        path
        and b"requires the chromium snap" in subprocess.run([path, "--version"], capture_output=True).stderr
    ):
        pytest.skip("Ubuntu's Chromium is a snap, which a container cannot install")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=path).new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        yield page
        assert not faults
