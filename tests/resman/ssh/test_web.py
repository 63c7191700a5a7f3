"""The stock `ssh`, `scp` and `sftp`, through web, into a job that is a process on this machine."""

import os
import random
import shutil
import subprocess

import pytest
from django.utils import timezone

from jobs import control
from jobs.models import AuditEntry
from resman.accounts.models import Token
from resman.ssh import sftp
from tests.support.inside import Laptop, await_line
from tests.support.records import make_user
from tests.support.sessions import PATIENCE

pytestmark = pytest.mark.slow

NAMES = ["plain", "-rf", 'it\'s $(a) `b` "c" *', "naïve ü", "empty"]


def test_ssh_runs_a_command_as_the_tokens_user_until_the_token_goes(job, laptop, server):
    ssh = laptop.openssh("ssh")
    done = laptop.run(*ssh, f"{job.name}+0.resman", "cat; echo $PLACE >&2; exit 6", stdin=bytes(range(256)))
    assert (done.returncode, done.stdout, done.stderr) == (6, bytes(range(256)), b"inside\n")
    entry = AuditEntry.objects.get(action="enter")
    assert (entry.actor, entry.address, entry.changes["way"]["new"]) == (job.owner.username, "127.0.0.1", "ssh")

    assert b"Only the job's own ports" in laptop.run(*ssh, "-W", "other.invalid:80", f"{job.pk}.resman").stderr
    stranger = Laptop(server, make_user(), laptop.folder).run(*ssh, f"{job.pk}.resman", "true")
    assert (stranger.returncode, b"There is no job" in stranger.stderr) == (255, True)

    with laptop.started(*ssh, f"{job.pk}.resman", "echo ready >&2; cat") as client:
        await_line(client, "ready")
        Token.objects.update(revoked_at=timezone.now())
        assert client.wait(PATIENCE) == 255


def test_a_connection_ends_with_its_job(job, laptop):
    with laptop.started(*laptop.openssh("ssh"), "-vN", f"{job.pk}.resman") as client:
        await_line(client, "Entering interactive session")
        control.cancel([job.pk], "the test")
        await_line(client, f"Job {job.pk} has ended")
        assert client.wait(PATIENCE) == 255


def test_scp_copies_a_tree_both_ways_with_its_modes_and_times(job, laptop):
    (tree := laptop.folder / "tree" / "sub").mkdir(parents=True)
    for seed, name in enumerate(NAMES):
        (tree / name).write_bytes(random.Random(seed).randbytes({"plain": 4 * 1024**2 + 1, "empty": 0}.get(name, 99)))
        (tree / name).chmod(0o444 if seed else 0o750)
        os.utime(tree / name, (10**9, 10**9 + seed))
    for source, target in (("tree", f"{job.pk}.resman:"), (f"{job.pk}.resman:tree", "back")):
        done = laptop.run(*laptop.openssh("scp"), "-s", "-rp", source, target)
        assert (done.returncode, done.stderr) == (0, b"")

    def facts(folder):
        return {each.name: (each.read_bytes(), each.stat().st_mode, each.stat().st_mtime) for each in folder.iterdir()}

    assert facts(laptop.folder / "back" / "sub") == facts(tree)


def test_sftp_changes_files_and_reports_what_fails(job, laptop):
    (laptop.folder / "long").write_text("long text")
    (laptop.folder / "short").write_text("long")
    lines = [
        *("mkdir d", "put long d/a", "put short d/a", "get d/a cut", "reput long d/a", "rename d/a d/b"),
        *("ln -s b d/link", "get d/link whole", "chmod 600 d/b", "ls -l d", "-get missing", "-rmdir d"),
        *("-put long /dev/full", "-df", "rm d/b", "rm d/link", "rmdir d"),
    ]
    done = laptop.run(*laptop.openssh("sftp"), "-b", "-", f"{job.pk}.resman", stdin="\n".join(lines).encode())
    assert done.returncode == 0, done.stderr
    assert [(laptop.folder / name).read_text() for name in ("cut", "whole")] == ["long", "long text"]
    assert (b"-rw-------" in done.stdout, b"Avail" in done.stdout) == (True, False)  # `df` would be the server's
    for words in (b'missing" not found', b"rmdir", b"close remote: Failure"):
        assert words in done.stderr


def test_a_folder_does_not_seem_empty_in_an_image_without_find(tmp_path):
    (tmp_path / "stat").symlink_to(shutil.which("stat"))
    listing = subprocess.run(["/bin/sh", "-c", sftp.LIST, "sh", tmp_path], env={"PATH": tmp_path}, capture_output=True)
    assert (listing.returncode, b"find" in listing.stderr) == (127, True)


def test_installing_keeps_the_users_configuration_and_is_repeatable(laptop):
    (kept := laptop.folder / "dotfile").write_bytes(b"Host mine\n    User caf\xe9\n")
    (config := laptop.folder / ".ssh" / "config").parent.mkdir()
    config.symlink_to(kept)
    for _ in range(2):
        assert laptop.resman("ssh-config", "--install").returncode == 0
    assert (config.is_symlink(), kept.read_bytes().count(b"Include")) == (True, 1)
    assert b"hostkeyalias resman" in laptop.run("ssh", "-F", config, "-G", "7.resman").stdout
    settings = laptop.run("ssh", "-F", config, "-G", "mine").stdout
    assert (b"user caf\xe9" in settings, b"proxycommand" in settings) == (True, False)
