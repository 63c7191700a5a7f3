"""Makes .venv and installs resman into it. It needs nothing but Python, and says so on one that is too old."""

import importlib.util
import shutil
import subprocess
import sys
import venv
from pathlib import Path

VENV = Path(".venv")
PYTHON = str(VENV / "bin" / "python")
PINNED = ["--quiet", "--constraint", "constraints.txt"]
PROJECT = [*PINNED, "--editable", ".[dev]"]


def succeeds(*command: str, silently: bool = False) -> bool:
    output = subprocess.DEVNULL if silently else None
    try:
        return subprocess.call(command, stdout=output, stderr=output) == 0
    except OSError:
        return False


def find_pip() -> "list[str] | None":
    """Debian and Ubuntu ship Python without ensurepip, but the system's pip can install into any environment."""
    if importlib.util.find_spec("ensurepip") and not succeeds(PYTHON, "-m", "pip", "--version", silently=True):
        succeeds(PYTHON, "-m", "ensurepip", silently=True)
    for pip in ([PYTHON, "-m", "pip"], [sys.executable, "-m", "pip", "--python", PYTHON]):
        if succeeds(*pip, "--version", silently=True):
            return [*pip, "--disable-pip-version-check"]
    return None


def install_with(uv: "str | None") -> bool:
    # Where Python may not cache bytecode, every start would compile Django again.
    compiling = ["--compile-bytecode"] if sys.dont_write_bytecode else []
    return uv is not None and succeeds(uv, "pip", "install", *compiling, "--python", PYTHON, *PROJECT)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("resman needs Python 3.11 or newer, not " + sys.version.split()[0] + ". Try: make PYTHON=python3.12")
    print("Installing resman and its dependencies into .venv", flush=True)
    if not succeeds(PYTHON, "-c", "", silently=True):
        venv.create(VENV, clear=True, symlinks=True)
    uv = shutil.which("uv") or shutil.which("uv", path=str(VENV / "bin"))
    if install_with(uv):
        return
    pip = find_pip()
    if pip is None:
        sys.exit("This Python has neither ensurepip nor pip. On Debian or Ubuntu: apt install python3-venv")
    # uv is several times as fast, but does not read pip's configuration, so pip has the last try.
    if uv is None and succeeds(*pip, "install", *PINNED, "uv") and install_with(str(VENV / "bin" / "uv")):
        return
    if not succeeds(*pip, "install", *PROJECT):
        sys.exit("Could not install the dependencies: see the messages above.")


if __name__ == "__main__":
    main()
