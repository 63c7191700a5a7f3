"""The runtimes of the old installation: how each is registered, and what it holds, asked without resman."""

import shlex
import sys

import psutil

from tests.support.cluster import KUBERNETES
from tests.support.records import DOCKER

IMAGE = "busybox:lab"


class Process:
    has_containers = False
    queue_attributes = {}
    fetch = shlex.join([sys.executable, "-Ic", "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"])

    def __init__(self, name, folder):
        self.name, self._folder = name, str(folder)
        attributes = {"name": name, "state_dir": self._folder, "cpu": 64, "memory_gb": 64, "gpus": [{"id": "0"}]}
        self.plugin = {"module_name": "plugins.process", "class_name": "ProcessPlugin", "attributes": attributes}

    def runs(self, job):
        variables = (each.info["environ"] or {} for each in psutil.process_iter(["environ"]))
        return any(each.get("RESMAN_JOB_ID") == str(job) and self._folder in each.get("HOME", "") for each in variables)


class Docker:
    name = "docker"
    has_containers = True
    queue_attributes = {}
    fetch = "wget -qO /dev/null"

    def __init__(self, lab, key=None, registry_image=None):
        self._client, self._key, self.registry_image = lab.client.api, key, registry_image
        host = {"name": "lab", "url": lab.url, "cpu": 64, "memory_gb": 64, "gpus": []}
        registries = {"registry.invalid": {"username": "ci", "password": "registry-password"}}
        attributes = {"hosts": [host], "publish_address": lab.node_ip, "registries": registries}
        self.plugin = {**DOCKER, "attributes": attributes}

    def runs(self, job):
        return any(each["State"] == "running" for each in self.containers(job))

    def containers(self, job):
        labels = [f"resman.installation={self._key}", f"resman.job={job}"]
        return self._client.containers(all=True, filters={"label": labels})


class Kubernetes:
    name = "kubernetes"
    has_containers = True
    fetch = Docker.fetch

    def __init__(self, lab, namespace, storage):
        self._core, self._namespace, self.queue_attributes = lab.core, namespace, storage
        attributes = {"kubeconfig": lab.kubeconfig.read_text(), "namespace": namespace, "helper_image": IMAGE}
        self.plugin = {**KUBERNETES, "attributes": {**attributes, "publish_address": lab.node_ip}}

    def runs(self, job):
        return any(pod.status.phase == "Running" for pod in self.containers(job))

    def containers(self, job):
        return self._core.list_namespaced_pod(self._namespace, label_selector=f"resman.job={job}").items
