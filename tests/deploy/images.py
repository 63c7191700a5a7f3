"""Images made on this machine, from Debian's packages, because the lab reaches no registry.

They are stand-ins for the official `python`, `postgres` and `redis` images.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
STAND_INS = Path(__file__).with_name("stand_ins")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "resman" / "test-images"
SUITE, PYTHON_VERSION = "bookworm", (3, 11)
PYTHON_PACKAGES = "python3,python3-venv,ca-certificates,openssh-client"
SERVER_PACKAGES = "postgresql-15,redis-server"
LEFT_OUT = ["./var/cache/apt/archives/*.deb", "./var/lib/apt/lists/*_*", "./usr/share/doc", "./usr/share/locale"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    if result.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}")
    return result.stdout


def cached(name, recipe, make):
    """The file or folder that `make(path)` creates, made once for each recipe and never seen half done."""
    path = CACHE / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            make(Path(scratch) / name)
            if not path.exists():  # another run may have been quicker
                (Path(scratch) / name).rename(path)
    return path


def debian_root(packages):
    def make(tarball):
        root = tarball.with_name("tree")
        # debootstrap mounts /proc in the root; in a namespace of its own, no mount can outlive it.
        run("unshare", "--mount", "debootstrap", "--variant=minbase", f"--include={packages}", SUITE, root)
        run("tar", "-C", root, *(f"--exclude={path}" for path in LEFT_OUT), "--numeric-owner", "-cf", tarball, ".")

    return cached("root", f"{SUITE} {packages}", make)


def dependency_wheels():
    def make(folder):
        run(sys.executable, "-m", "pip", "wheel", "-c", ROOT / "constraints.txt", "-w", folder, *requirements)

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    requirements = project["project"]["dependencies"] + project["build-system"]["requires"]
    requirements.append("async-timeout")  # redis needs it on Debian's Python, 3.11.2, but maybe not on this one
    return cached("wheels", f"{PYTHON_VERSION} {requirements} {(ROOT / 'constraints.txt').read_text()}", make)


def copy_checkout(folder):
    """The checkout as it is now, less what git ignores."""
    for name in run("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)


class Builder:
    def __init__(self, lab):
        self._lab = lab

    def docker(self, *arguments):
        return run("docker", "--host", self._lab.url, *arguments)

    def build(self, tag, dockerfile, context, *options, **arguments):
        arguments = [f"--build-arg={name}={value}" for name, value in arguments.items()]
        self.docker("build", "--force-rm", "--tag", tag, "--file", dockerfile, *options, *arguments, context)
        return tag

    def root(self, packages):
        tarball = debian_root(packages)
        tag = f"debian-stand-in:{tarball.name}"
        if not self._lab.client.images.list(tag):
            self.docker("import", "--change=ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", tarball, tag)
        return tag

    def server(self, name):
        dockerfile = STAND_INS / f"{name}.Dockerfile"
        return self.build(f"{name}-stand-in:lab", dockerfile, STAND_INS, ROOT=self.root(SERVER_PACKAGES))

    def resman(self, context):
        """Only the dependencies come from the cache: the Dockerfile builds resman's own wheel from the checkout."""
        copy_checkout(context)
        shutil.copytree(dependency_wheels(), context / "wheels")
        dockerfile, base = context / "deploy" / "Dockerfile", self.root(PYTHON_PACKAGES)
        return self.build("resman:lab", dockerfile, context, "--network=none", BASE_IMAGE=base, OFFLINE=1)
