import io
import os
import pty
import sys
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobs.models import Secret
from jobs.util import crypto
from resman.cli.errors import CommandError
from resman.cli.hidden_input import MAX_BYTES, read_hidden
from tests.support.records import make_queue, make_secret, make_user
from tests.support.waiting import wait_for

KEY = "-----BEGIN KEY-----\nabc\n-----END KEY-----\n"


def held(**which):
    return crypto.decrypt(Secret.objects.get(**which).encrypted_value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("saved", "meant"), [*((f" é $x {end}", " é $x ") for end in ("", "\n", "\r\n", "\n\n")), (KEY, KEY)]
)
def test_a_value_is_the_same_however_it_was_saved(encoding, saved, meant):
    assert read_hidden("Value", io.BytesIO(saved.encode(encoding))) == meant


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(b"\n", "is empty"), (b"\x80\x81", "not UTF-8"), (b"x" * (MAX_BYTES + 1), "too large")],
    ids=["empty", "binary", "large"],
)
def test_what_is_no_value_is_refused(content, complaint):
    with pytest.raises(CommandError, match=complaint):
        read_hidden("Value", io.BytesIO(content))


@pytest.mark.parametrize("typed", [b" pass word\n", b"first\nsecond\n", b"first\nsecond"])
def test_the_prompt_hides_one_line_and_refuses_a_paste_of_several(monkeypatch, typed):
    keyboard, terminal = pty.openpty()
    with os.fdopen(terminal) as stdin, os.fdopen(keyboard, "wb", buffering=0) as keys, ThreadPoolExecutor() as threads:
        monkeypatch.setattr(sys, "stdin", stdin)
        usual = termios.tcgetattr(terminal)
        answer = threads.submit(read_hidden, "Value")
        wait_for(lambda: not termios.tcgetattr(terminal)[3] & termios.ECHO, "the echo to be off")
        keys.write(typed)
        if b"second" in typed:
            assert "takes one line" in answer.exception().message
        else:
            assert answer.result() == " pass word"
        assert termios.tcgetattr(terminal) == usual
        keys.write(b"next\n")
        assert os.read(terminal, 100) == b"next\n", "nothing of the paste is left for the shell"


def test_secrets_are_set_replaced_and_deleted(by_admin, tmp_path):
    queue = make_queue(name="gpu")
    make_secret(make_user("ada"), "hf", "of ada")
    for on_the_line in (["hf", "hunter2"], ["hf=hunter2"]):
        assert "hunter2" not in by_admin("secrets", "set", *on_the_line, code=2).output
    by_admin("secrets", "set", "hf", stdin="first\n")
    by_admin("secrets", "set", "hf", "--exact", stdin="second\n")
    (tmp_path / "key").write_text(KEY)
    by_admin("secrets", "set", "hf", "-q", "gpu", "--shared", "--from-file", tmp_path / "key")
    by_admin("secrets", "set", "ghcr", "--registry", "ghcr.io", "--username", "ci", stdin="password\n")
    assert [
        [it[name] for name in ("NAME", "OWNER", "QUEUE", "SHARED", "REGISTRY")] for it in by_admin.table("secrets")
    ] == [
        ["hf", "ada", "-", "no", "-"],
        ["hf", "admin", "-", "no", "-"],
        ["hf", "-", "gpu", "yes", "-"],
        ["ghcr", "admin", "-", "no", "ghcr.io"],
    ]
    by_admin("secrets", "unshare", "hf", "-q", "gpu")
    assert [it["shared"] for it in by_admin.json("secrets", "-q", "gpu")] == [False]
    assert (held(queue=queue), held(owner=by_admin.user, name="hf")) == (KEY, "second\n")
    assert '"password"' in held(name="ghcr")

    by_admin("secrets", "delete", "hf")
    assert "You have no secret named hf." in by_admin("secrets", "delete", "hf", code=1).stderr
    assert held(owner__username="ada") == "of ada"
    by_admin("secrets", "delete", "hf", "--owner", "ada")
    by_admin("secrets", "delete", "hf", "-q", "gpu")
    assert Secret.objects.get().name == "ghcr"
