"""Runs jobs on a Kubernetes cluster."""

from plugins.kubernetes.plugin import KubernetesPlugin

__all__ = ["KubernetesPlugin"]
