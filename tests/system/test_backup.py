"""The commands of docs/operations.md."""

import os
import subprocess

import psycopg
from django.db import connection

from resman.local.account import Account
from resman.local.programs import find_postgres
from tests.support.engine import await_job, await_output, run_script
from tests.support.records import make_queue
from tests.support.waiting import wait_for


def test_a_restored_dump_has_the_history_and_picks_up_a_running_job(stack, tmp_path):
    programs, gate, dump = find_postgres(Account(os.getuid(), os.getgid())), tmp_path / "gate", tmp_path / "resman.dump"
    original = stack.env["RESMAN_DATABASE_URL"]
    subprocess.run(["mkfifo", gate], check=True)
    stack.web()
    stack.worker()
    queue = make_queue()
    ended = await_job(run_script(queue, r"printf 'a\377'; exit 3"))
    running = run_script(queue, f"echo before; cat {gate}")
    await_output(running, b"before")

    subprocess.run([programs / "pg_dump", "--format", "custom", "--file", dump, original], check=True)
    stack.stop()
    with psycopg.connect(original, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {connection.settings_dict['NAME']}_restored")
    restored = f"{original}_restored"
    subprocess.run([programs / "pg_restore", "--no-owner", "--dbname", restored, dump], check=True)

    api = stack.serve(RESMAN_DATABASE_URL=restored)
    stack.run("resman", "worker", RESMAN_DATABASE_URL=restored)
    gate.write_text("after\n")
    wait_for(lambda: api.get(f"/jobs/{running.pk}/status").json() == "succeeded", "the running job to succeed")
    assert api.get(f"/jobs/{running.pk}/logs").content == b"before\nafter\n"
    assert api.get(f"/jobs/{ended.pk}/logs").content == b"a\xff"
