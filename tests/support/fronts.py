"""A front with several tiny models."""

import os
from pathlib import Path

from support import processes
from support.chat_models import chatting
from support.server import events_of, started

FAMILIES = {"glm": "glm4moe", "qwen": "qwen3moe", "llama": "llama"}
ENDLESS = {"prompt": "Tide", "stream": True, "ignore_eos": True, "temperature": 0}


def write_models(folder):
    for name, family in FAMILIES.items():
        chatting(family).write(folder / f"{name}.gguf")
    return folder


def with_preset(folder, text, *options, **settings):
    """MODELS in the text stands for that folder."""
    path = folder / "models.ini"
    path.write_bytes(text.replace("MODELS", str(folder)).encode())
    return started("--models-preset", path, *options, **settings)


def states(front):
    return {model["id"]: model["status"]["value"] for model in front.json("/v1/models")["data"]}


def children_of(front, name):
    """The processes of a model's replicas."""
    return [
        child
        for child in processes.children(front.process.pid)
        if Path(f"/proc/{child}/cmdline").read_bytes().endswith(b"\0" + os.fsencode(name) + b"\0")
    ]


def begin_answer(front, name, **fields):
    """Returns the connection and the events of an answer that lasts until its context is full."""
    connection = front.send("/completion", ENDLESS | {"model": name} | fields)
    events = events_of(connection.getresponse())
    next(events)
    return connection, events
