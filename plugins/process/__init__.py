"""Runs commands on the worker's own machine, without containers."""

from plugins.process.plugin import ProcessPlugin

__all__ = ["ProcessPlugin"]
