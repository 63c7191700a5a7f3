"""Runs jobs on Docker engines."""

from plugins.docker.plugin import DockerPlugin

__all__ = ["DockerPlugin"]
