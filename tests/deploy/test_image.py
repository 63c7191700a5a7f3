import tomllib

import pytest

from tests.deploy.images import ROOT

MOST_ADDED_MB = 400  # over the base image: room for the dependencies to grow, but not for a compiler


@pytest.fixture
def run_in_image(builder, resman_image):
    def run(*command):
        locked_down = ["--rm", "--read-only", "--tmpfs=/tmp", "--cap-drop=ALL", "--network=none"]
        settings = ["SECRET_KEY=test", "DATABASE_URL=postgresql://unused/unused", "REDIS_URL=redis://unused"]
        options = [*locked_down, *(f"--env=RESMAN_{setting}" for setting in settings), f"--entrypoint={command[0]}"]
        return builder.docker("run", *options, resman_image, *command[1:]).strip()

    return run


def test_the_entrypoint_is_the_checkouts_resman(builder, resman_image):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert builder.docker("run", "--rm", "--network=none", resman_image, "--version").split()[-1] == version


def test_it_runs_as_a_user_who_owns_none_of_the_code(run_in_image):
    assert run_in_image("id") == "uid=10001(resman) gid=10001(resman) groups=10001(resman)"
    assert run_in_image("find", "/opt/resman", "!", "-user", "root") == ""


def test_it_needs_no_writable_root(run_in_image):
    assert "no issues" in run_in_image("resman", "manage", "check")


def test_ssh_works_for_its_user(run_in_image):
    assert "user resman" in run_in_image("ssh", "-G", "localhost").splitlines()  # -G prints, and connects to nothing


def test_it_holds_the_pinned_versions_and_no_tools(run_in_image):
    def pins(text):
        return {line.split(";")[0].strip().lower().replace("_", "-") for line in text.splitlines()}

    installed = pins(run_in_image("pip", "freeze", "--exclude=resman"))
    assert installed <= pins((ROOT / "constraints.txt").read_text())
    names = {pin.split("==")[0] for pin in installed}
    assert "django" in names
    assert not names & {"pytest", "hatchling"}
    assert not {"inputs", "source"} & set(run_in_image("ls", "/").split())


def test_it_is_small(docker_lab, resman_image, capsys):
    *added, base = [layer["Size"] / 1e6 for layer in docker_lab.client.images.get(resman_image).history()]
    with capsys.disabled():
        print(f"\n{resman_image} adds {sum(added):.0f} MB to a base of {base:.0f} MB")
    assert sum(added) < MOST_ADDED_MB
