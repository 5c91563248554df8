import functools

import pytest

pytest.register_assert_rewrite("support")

from support import gpus  # noqa: E402
from support.gguf_files import as_gguf  # noqa: E402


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
