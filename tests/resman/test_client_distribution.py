"""What `resman-client` declares, against what its code imports. `make test-wheel` installs and runs it."""

import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path
from types import SimpleNamespace

import click
import grimp
import pytest
from click.testing import CliRunner
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from resman.cli import distribution, main

ROOT = Path(__file__).parents[2]
FULL = tomllib.loads((ROOT / "pyproject.toml").read_text())
CLIENT = tomllib.loads((ROOT / "deploy/client/pyproject.toml").read_text())
SHIPPED = CLIENT["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
[CONTRACT] = [each for each in FULL["tool"]["importlinter"]["contracts"] if each.get("id") == "client"]
COMES_WITH = {"pydantic_core": "pydantic", "typing_extensions": "pydantic", "httpcore": "httpx"}


@pytest.fixture(scope="module")
def imported():
    """Every module that the client and its commands import, however late, but for the server's own commands."""
    graph = grimp.build_graph("resman", "jobs", "plugins", include_external_packages=True, cache_dir=None)
    for pattern in CONTRACT["ignored_imports"]:
        for each in graph.find_matching_direct_imports(pattern):
            graph.remove_import(**each)
    packages = CONTRACT["source_modules"]
    return {*packages}.union(*(graph.find_upstream_modules(each, as_package=True) for each in packages))


def test_it_ships_the_modules_that_it_imports(imported):
    def path_of(module):
        path = module.replace(".", "/")
        if module in CONTRACT["source_modules"]:
            return path
        return f"{path}/__init__.py" if (ROOT / path).is_dir() else f"{path}.py"

    ours = {each for each in imported if each.startswith("resman.")} | {"resman", "resman.__main__"}
    inside = tuple(f"{each}." for each in CONTRACT["source_modules"])
    needed = {f"../../{path_of(each)}": path_of(each) for each in ours if not each.startswith(inside)}
    assert needed == SHIPPED, "Change force-include in deploy/client/pyproject.toml."


def test_it_depends_on_what_it_imports_as_the_full_one_does(imported):
    owners = packages_distributions()
    foreign = {each for each in imported if each.partition(".")[0] not in {"resman", *sys.stdlib_module_names}}
    names = {canonicalize_name(owners[COMES_WITH.get(each, each)][0]) for each in foreign}
    by_name = {canonicalize_name(Requirement(each).name): each for each in FULL["project"]["dependencies"]}
    needed = sorted(by_name.get(name, f"{name}, which pyproject.toml lacks too") for name in names)
    assert needed == sorted(CLIENT["project"]["dependencies"]), "Change them in deploy/client/pyproject.toml."


def test_the_two_are_released_together():
    for key in ("version", "requires-python", "scripts"):
        assert CLIENT["project"][key] == FULL["project"][key]


@pytest.mark.parametrize("command", ["up", "demo", "web", "worker", "ping", "manage", "ssh-gateway", "flow validate -"])
def test_a_command_of_the_server_says_what_to_install(monkeypatch, command):
    monkeypatch.setattr(distribution, "name", lambda: distribution.CLIENT)
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 1
    assert "needs the server's code, which resman-client lacks. Run `pip uninstall" in result.stderr


def test_the_server_refuses_to_run_on_the_files_of_two_versions(monkeypatch):
    versions = {"resman": "0.2.0", "resman-client": "0.2.0"}
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [SimpleNamespace(version=versions[name])])
    distribution.check_server_is_installed("resman up")
    versions["resman-client"] = "0.3.0"
    with pytest.raises(click.ClickException, match="differ in version"):
        distribution.check_server_is_installed("resman up")
