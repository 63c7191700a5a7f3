"""Images that the tests make: those that run as a user other than root, and those with Python."""

import io
import re
import secrets
import subprocess
import sys
import tarfile
from contextlib import contextmanager


@contextmanager
def image_with_user(docker_lab, user, table="etc/passwd"):
    """One whose name is in the lab's registry. It knows the user app, with the ids 1234 and 55."""
    api, name = docker_lab.client.api, f"{docker_lab.registry}/{secrets.token_hex(6)}"
    line, archive = b"app:x:1234:55::/:/bin/sh\n", io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo(table)
        member.size = len(line)
        tar.addfile(member, io.BytesIO(line))
        if table != "etc/passwd":
            link = tarfile.TarInfo("etc/passwd")
            link.type, link.linkname = tarfile.SYMTYPE, f"../{table}"
            tar.addfile(link)
    container = api.create_container(docker_lab.image, "true")
    api.put_archive(container, "/", archive.getvalue())
    api.commit(container, name, changes=f"USER {user}")
    api.remove_container(container)
    try:
        yield name
    finally:
        api.remove_image(name, force=True)


# Prints the files that an interpreter needs for these modules, which an executor's job and the tutorial use.
_FILES_OF_PYTHON = """
import abc, copyreg, dataclasses, dis, enum, itertools, logging, opcode, os, pathlib, pickle, platform, struct, sys
import ast, json, threading, traceback, types, typing, unicodedata, uuid, warnings, weakref, encodings.ascii
for module in list(sys.modules.values()):
    for path in (getattr(module, "__file__", None), getattr(module, "__cached__", None)):
        if path and os.path.exists(path):
            print(path)
"""


def _python_archive():
    python = sys._base_executable
    files = {python, *subprocess.check_output([python, "-I", "-S", "-c", _FILES_OF_PYTHON], text=True).splitlines()}
    linked = subprocess.check_output(["ldd", python, *(each for each in files if each.endswith(".so"))], text=True)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for path in sorted(files | set(re.findall(r"(/\S+) \(0x", linked))):
            tar.add(path)
        link = tarfile.TarInfo("opt/bin/python3")
        link.type, link.linkname = tarfile.SYMTYPE, python
        tar.addfile(link)
    return archive.getvalue()


@contextmanager
def python_image(docker_lab):
    """One in the lab's registry with this Python, a part of its standard library and nothing else. It is not root's."""
    api, name = docker_lab.client.api, f"{docker_lab.registry}/python-{secrets.token_hex(6)}"
    api.import_image_from_data(_python_archive(), name, changes=["ENV PATH=/opt/bin", "USER 1234:55"])
    try:
        assert any("aux" in line for line in list(api.push(name, "latest", stream=True, decode=True)))
        yield name
    finally:
        api.remove_image(name, force=True)


@contextmanager
def stand_in_for_python(docker_lab, name):
    """The lab reaches no public registry, so this Python and BusyBox's shell take the name of a public image."""
    api = docker_lab.client.api
    container = api.create_container(docker_lab.image, "true")
    api.put_archive(container, "/", _python_archive())
    api.commit(container, *name.split(":"), changes="ENV PATH=/opt/bin:/bin")
    api.remove_container(container)
    try:
        yield name
    finally:
        api.remove_image(name, force=True)
