"""Runs every `sh` example of docs/guides/ on the demo. A `console` example needs the reader's own names."""

import json
import re
from pathlib import Path

import pytest

from tests.support.demo import demo_shell, examples_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[2] / "docs"
GUIDES = {path.stem: path.read_text() for path in sorted((DOCS / "guides").glob("*.md"))}
ON_DOCKER = ["flows", "endpoints"]
TESTED_APART = ["webhooks", "tutorial", "plugins"]  # below, and in test_tutorial.py and test_examples.py
API_FUNCTION = re.search(r"^api\(\) \{.*?^\}", (DOCS / "reference/api.md").read_text(), re.DOTALL | re.MULTILINE)[0]


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with demo_shell(tmp_path_factory.mktemp("reader"), RESMAN_OUTBOUND_ALLOWED_NETWORKS="127.0.0.1") as run:
        yield with_api(run)


@pytest.fixture(scope="module")
def docker_shell(tmp_path_factory, docker_lab):
    folder = tmp_path_factory.mktemp("reader")
    with demo_shell(folder, DOCKER_HOST=docker_lab.url, RESMAN_DEMO_IMAGE=docker_lab.image) as run:
        yield run


def with_api(run):
    """The function that the guides take from the reference, except that a refusal fails the script."""
    return lambda script: run(f"{API_FUNCTION.replace('curl ', 'curl --fail-with-body ')}\n{script}")


def follow(page, shell):
    examples = examples_in(page)
    assert examples
    for script, shown in examples:
        assert shown in shell(script), script


@pytest.mark.parametrize("guide", [name for name in GUIDES if name not in ON_DOCKER + TESTED_APART])
def test_a_guide_runs_on_processes(shell, guide):
    wait_for(lambda: shell("api '/jobs?limit=1&filter_exp=finished_at+eq+null'") == "[]", "earlier jobs to end")
    follow(GUIDES[guide], shell)


@pytest.mark.parametrize("guide", ON_DOCKER)
def test_a_guide_runs_on_docker(docker_shell, docker_lab, guide):
    follow(GUIDES[guide].replace("image: busybox", f"image: {docker_lab.image}"), docker_shell)


def test_the_guides_webhook_is_told_of_a_job(shell, endpoint):
    [(script, _)] = examples_in(GUIDES["webhooks"].replace("https://hooks.example.org/resman", f"{endpoint.url}/200"))
    webhook_id, secret = re.fullmatch(r"Created webhook (\d+)\. .* (\S+)", shell(script)).groups()
    shell("resman run --queue demo --image busybox --name noticed -- true")

    def events():
        return [(body["data"]["name"], body["type"]) for body in (json.loads(each.body) for each in endpoint.requests)]

    wait_for(lambda: ("noticed", "job.succeeded") in events(), "the delivery")
    assert secret.startswith("whsec_")
    shell(f"resman webhooks delete {webhook_id}")
