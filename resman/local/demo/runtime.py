"""Chooses the demo's plugin: Docker where an engine and the image can be had, else plain processes."""

import contextlib
import os
import threading
from dataclasses import dataclass, field

import click
import docker
from docker.errors import APIError, ImageNotFound

from plugins.docker import DockerPlugin
from plugins.errors import PluginError
from plugins.values import PullPolicy
from resman import environment

ANSWER_SECONDS = 15
PULL_SECONDS = 60


@dataclass(frozen=True)
class Runtime:
    explanation: str
    image: str
    plugin: dict[str, str]
    attributes: dict[str, str] = field(default_factory=dict)  # of the runtime config
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.plugin["module_name"].removeprefix("plugins.")


def choose() -> Runtime:
    #: The image that `resman demo` runs. It needs `sh` and `sleep`.
    image = environment.text("RESMAN_DEMO_IMAGE", "busybox")
    if obstacle := _obstacle_to_docker(image):
        return Runtime(
            f"Using the process plugin, which runs commands on this machine: {obstacle}.",
            image,
            {"module_name": "plugins.process", "class_name": "ProcessPlugin"},
            settings={"RESMAN_ALLOW_PROCESS_PLUGIN": "1"},
        )
    return Runtime(
        f"Using Docker: an engine answers and has the image {image}.",
        image,
        {"module_name": "plugins.docker", "class_name": "DockerPlugin"},
        attributes={"image": image, "pull_policy": PullPolicy.IF_MISSING},
    )


def remove_remains(chosen: Runtime, installation: str) -> None:
    """The worker leaves its mark and idle networks on Docker. The process plugin's mark goes with the demo's folder."""
    if chosen.plugin["class_name"] == DockerPlugin.__name__:
        for engine in DockerPlugin({}).engines(installation):
            with contextlib.closing(engine), contextlib.suppress(PluginError):
                engine.write_mark("", "")
                engine.tidy("")


def _obstacle_to_docker(image: str) -> str | None:
    try:
        client = docker.from_env(timeout=ANSWER_SECONDS)
    except Exception:  # each of the SDK's transports has errors of its own
        return f"no Docker engine answers at {'DOCKER_HOST' if os.environ.get('DOCKER_HOST') else 'the local socket'}"
    with contextlib.closing(client):
        try:
            client.images.get(image)
        except ImageNotFound:
            click.echo(f"  Pulling {image}, for at most {PULL_SECONDS} s")
            if failure := _pull(client, image):
                return f"Docker could not pull {image} ({failure}). RESMAN_DEMO_IMAGE can name another image"
        except Exception as error:
            return f"Docker could not look up the image {image} ({_words(error)})"
    return None


def _pull(client: docker.DockerClient, image: str) -> str | None:
    outcome: list[str | None] = []

    def pull() -> None:
        try:
            client.images.pull(image)
        except Exception as error:
            outcome.append(_words(error))
        else:
            outcome.append(None)

    thread = threading.Thread(target=pull, daemon=True)  # the SDK puts no time limit on a pull
    thread.start()
    thread.join(PULL_SECONDS)
    return outcome[0] if outcome else f"not done after {PULL_SECONDS} s"


def _words(error: Exception) -> str:
    return str(error.explanation if isinstance(error, APIError) else error)
