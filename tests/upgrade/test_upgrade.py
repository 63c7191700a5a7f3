"""A released resman is filled and stopped, and the present code starts on its data folder."""

import base64
import hmac
import json
import re
import subprocess
import sys
from pathlib import Path

import base58
import httpx
import psycopg
import pytest

from tests.support.commands import plain_environment, run_resman
from tests.support.waiting import wait_for
from tests.upgrade import reading
from tests.upgrade.api import FLEET, NODE, PATIENCE, STORE
from tests.upgrade.outside import DOWNLOAD
from tests.upgrade.records import API_KEY, AWKWARD, OWN_SECRET, QUEUE_SECRET
from tests.upgrade.workload import PRODUCED_LOG, UPLOAD

pytestmark = [pytest.mark.lab, pytest.mark.long, pytest.mark.timeout(600)]  # the first test also pays for the upgrade
on_containers = pytest.mark.parametrize("jobs", ["docker", "kubernetes"], indirect=True)
on_processes = pytest.mark.parametrize("jobs", ["process"], indirect=True)

SUCCEEDED = ("succeeded", None)
SECRETS = b"***|***\n" + base64.b64encode(f"{OWN_SECRET}|{QUEUE_SECRET}\n".encode()) + b"\n"


def test_everything_reads_back_whole(upgrade):
    path = f"/jobs/{upgrade.workloads['process']['controller']}/logs"
    token = upgrade.before[path].split()[0]
    expected = {**upgrade.before, path: upgrade.before[path].replace(token, b"*" * len(token))}
    differences = reading.differences(expected, upgrade.after)
    assert not differences, "\n".join(differences)


def test_every_route_of_the_release_is_read_back(upgrade):
    assert upgrade.unread_routes == {"/health", "/diagnosis", "/applications/{app_id}/suggestion"}  # they store nothing


def test_a_migration_meets_rows_in_any_table(upgrade, docker_lab):
    assert upgrade.empty_tables == set()


def test_logs_and_files_are_the_same_bytes(upgrade, jobs):
    job = jobs["succeeded"]
    assert upgrade.after[f"/jobs/{job}/logs"] == PRODUCED_LOG
    assert upgrade.after[f"/jobs/{job}/files/out/twice"] == UPLOAD * 2


def test_a_log_of_the_release_reads_the_same_once_it_has_moved_to_storage(upgrade, jobs):
    job = jobs["succeeded"]
    in_rows = "SELECT blob_id IS NULL FROM jobs_logchunk JOIN jobs_attempt AS a ON a.id = attempt_id WHERE job_id = %s"
    with psycopg.connect(upgrade.new.env["RESMAN_DATABASE_URL"], autocommit=True) as database:
        wait_for(lambda: set(database.execute(in_rows, [job])) == {(False,)}, "the log to move", PATIENCE)
    assert (upgrade.api.log(job), upgrade.api.log(job, tail=2)) == (PRODUCED_LOG, b"2999\n3000\n")
    assert upgrade.api.log(job, stream="stdout") == PRODUCED_LOG


def test_a_workspace_of_the_release_travels_as_a_folder_in_both_directions(upgrade, jobs, tmp_path):
    job, client = jobs["succeeded"], {name: upgrade.new.env[name] for name in ("RESMAN_URL", "RESMAN_TOKEN")}
    (tmp_path / "new").mkdir()
    (tmp_path / "new/link").symlink_to("twice")
    for copy in ((tmp_path / "new", f"{job}:out"), (f"{job}:out", tmp_path / "back")):
        done = run_resman("cp", *copy, **client)
        assert done.returncode == 0, done.stderr
    assert ((tmp_path / "back/link").is_symlink(), (tmp_path / "back/link").read_bytes()) == (True, UPLOAD * 2)


@pytest.mark.parametrize("client", ["released", "present"])
def test_a_program_that_follows_the_released_docs_works(upgrade, client, tmp_path):
    python = upgrade.records.release.folder() / "bin/python" if client == "released" else sys.executable
    env = plain_environment(**{name: upgrade.new.env[name] for name in ("RESMAN_URL", "RESMAN_TOKEN")})
    command = [python, "-P", Path(__file__).with_name("documented.py"), "process", "shell"]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    printed = [r"b'one\ntwo\n' succeeded", r"b'two\n' [('out/deep/both', 2)]", "AB", r"'one\ntwo\n' AB"]
    assert (done.returncode, done.stdout.splitlines()) == (0, printed), done.stderr


def test_tokens_and_grants_allow_what_they_did(upgrade):
    api, tokens, jobs = upgrade.api, upgrade.records.tokens, upgrade.workloads["process"]

    def statuses(method, path):
        return {name: api.send(method, path, token=token).status_code for name, token in tokens.items()}

    job = f"/jobs/{jobs['failed']}"
    expected = {"alice": 200, "scoped": 200, "bob": 200, "read_only": 200, "stranger": 404, "revoked": 401}
    assert statuses("GET", job) == expected
    assert statuses("POST", f"{job}/cancel") == {**expected, "bob": 403, "read_only": 403}
    assert api.send("GET", f"/jobs/{jobs['over-budget']}", token=tokens["scoped"]).status_code == 404
    assert (
        api.get("/me", token=upgrade.records.issuer.token(sub="7", preferred_username="other"))["username"] == "carol"
    )
    assert upgrade.new.env["RESMAN_TOKEN"] == upgrade.old.env["RESMAN_TOKEN"]

    address = api.get(job)["address"]
    signature = base58.b58encode(upgrade.records.signing_key.sign(address.encode())).decode()
    assert api.get(f"{NODE}/job/{address}/ops", headers={"Authorization": f"{address}:{signature}"})


def test_the_password_opens_the_admin_which_shows_every_kind_of_record(upgrade):
    with httpx.Client(base_url=upgrade.api.url, timeout=60, trust_env=False) as browser:
        browser.get("/admin/login/")
        login = {"username": "admin", "password": upgrade.old.env["RESMAN_ADMIN_PASSWORD"]}
        reply = browser.post("/admin/login/", data={**login, "csrfmiddlewaretoken": browser.cookies["resman_csrf"]})
        assert reply.status_code == 302

        def links(page, pattern):
            return sorted(set(re.findall(f'href="({pattern})"', browser.get(page).raise_for_status().text)))

        lists = {
            page for app in ("jobs", "accounts", "auth") for page in links(f"/admin/{app}/", rf"/admin/{app}/\w+/")
        }
        records = {page: each for each in lists for page in links(each, rf"{each}[^/\"]+/change/")[:1]}
        jobs = [f"/admin/jobs/job/{job}/change/" for job in upgrade.workloads["process"].jobs.values()]
        assert len(lists) > 20
        for page in ["/admin/", *records, *jobs]:
            status = browser.get(page).status_code
            # The worker merges counters and deletes old transfers, so one may be gone from its list by now.
            is_passing = page.startswith(("/admin/jobs/tally/", "/admin/jobs/transfer/", "/admin/jobs/transferpart/"))
            is_gone = status == 404 and is_passing and not links(records[page], page)
            assert status == 200 or is_gone, f"{page} gave {status}"


def test_doctor_names_the_stored_near_misses(upgrade):
    checks = upgrade.api.get("/diagnosis")["checks"]
    problems = " ".join(check["detail"] for check in checks if not check["ok"])
    named = {key in problems for key in ("netwrok", "helper_imgae", "imgae")}
    assert named == {upgrade.records.release.stores_near_misses}, problems


def test_a_submission_that_is_sent_again_finds_its_job(jobs):
    assert jobs.send("failed") == jobs["failed"]


def test_jobs_that_ended_between_the_releases_keep_their_own_results(upgrade, jobs):
    api = upgrade.api
    assert api.verdict(jobs["succeeds-meanwhile"]) == SUCCEEDED
    assert api.verdict(jobs["fails-meanwhile"]) == ("failed", "exit_code")
    assert api.exit_codes(jobs["fails-meanwhile"]) == [3]
    assert api.log(jobs["succeeds-meanwhile"]) == api.log(jobs["fails-meanwhile"]) == b"before\nafter\n"


def test_a_running_job_ends_once_and_its_dependant_gets_the_secrets(upgrade, jobs):
    api = upgrade.api
    jobs.open("running")
    assert api.verdict(jobs["running"]) == api.verdict(jobs["dependant"]) == SUCCEEDED
    assert (api.exit_codes(jobs["running"]), jobs.times_run("running")) == ([0], 1)
    assert api.log(jobs["running"]) == b"before\nafter\n" + SECRETS
    assert api.log(jobs["dependant"]) == SECRETS + f"{AWKWARD} 1 1\n".encode()


def test_a_running_job_can_be_cancelled(upgrade, jobs):
    upgrade.api.post(f"/jobs/{jobs['to-cancel']}/cancel")
    assert upgrade.api.verdict(jobs["to-cancel"]) == ("failed", "cancelled")
    assert not jobs.runtime.runs(jobs["to-cancel"])


def test_a_job_that_the_release_was_stopping_is_cancelled_though_it_exits_with_0(upgrade, jobs):
    jobs.open("stopping")
    assert upgrade.api.verdict(jobs["stopping"]) == ("failed", "cancelled")
    assert upgrade.api.exit_codes(jobs["stopping"]) == [0]


@pytest.mark.parametrize("name", ["array", "gang"])
def test_each_replica_runs_once(upgrade, jobs, name):
    jobs.open(name)
    assert upgrade.api.verdict(jobs[name]) == SUCCEEDED
    logs = [upgrade.api.log(jobs[name], replica=replica) for replica in (0, 1)]
    assert (logs, jobs.times_run(name)) == ([b"before\nafter\n0\n", b"before\nafter\n1\n"], 2)


def test_a_job_that_runs_over_its_budget_is_spared(upgrade, jobs):
    jobs.open("over-budget")
    assert upgrade.api.verdict(jobs["over-budget"]) == SUCCEEDED


def test_a_waiting_job_without_memory_runs_on_a_queue_with_a_memory_total(upgrade, jobs):
    upgrade.api.post(f"/queues/{upgrade.records.queues[f'{jobs.runtime.name}-memory']}/resume")
    assert upgrade.api.verdict(jobs["no-memory"]) == SUCCEEDED
    assert upgrade.api.log(jobs["no-memory"]) == b"ran\n"
    assert upgrade.api.get(f"/jobs/{jobs['no-memory']}")["resources"]["memory_gb"] == 0.25  # all that the queue has


@pytest.mark.parametrize("jobs", ["process", "docker"], indirect=True)
def test_a_held_job_gets_what_was_uploaded(upgrade, jobs):
    upgrade.api.post(f"/jobs/{jobs['held']}/release")
    assert upgrade.api.verdict(jobs["held"]) == SUCCEEDED
    assert upgrade.api.log(jobs["held"]) == UPLOAD


@on_processes
def test_a_whole_rerun_gets_the_uploads_that_were_still_stored_and_is_refused_without_them(upgrade, jobs):
    api = upgrade.api
    api.post(f"/jobs/{jobs['held']}/release")
    api.ended(jobs["held"])
    again = api.post(f"/jobs/{jobs['held']}/rerun")
    assert (api.verdict(again), api.log(again)) == (SUCCEEDED, UPLOAD)
    assert api.send("POST", f"/jobs/{jobs['succeeded']}/rerun").status_code == 409


def test_an_old_job_can_be_run_again(upgrade, jobs):
    again = upgrade.api.post(f"/jobs/{jobs['cleaned']}/rerun")
    assert (upgrade.api.verdict(again), upgrade.api.log(again)) == (SUCCEEDED, b"kept\n")


@on_containers
def test_a_running_flow_goes_on_with_its_earlier_results(upgrade, jobs):
    jobs.open("flow")
    assert (upgrade.api.verdict(jobs["flow"]), jobs.times_run("flow")) == (SUCCEEDED, 1)
    copied = DOWNLOAD if jobs.runtime.name == "docker" else b""
    assert upgrade.api.log(jobs["flow"], op="report") == b"42\n" + copied
    _, posted = wait_for(lambda: upgrade.outside.posts[f"/results/{jobs.runtime.name}"], "the results to be posted")[0]
    assert json.loads(posted) == upgrade.api.get(f"{NODE}/job/{jobs['flow']}/results")


@on_containers
def test_cleaning_removes_what_the_release_made(upgrade, jobs):
    job = jobs["succeeded"]
    assert jobs.runtime.containers(job)
    upgrade.api.post(f"/jobs/{job}/clean")
    wait_for(lambda: upgrade.api.get(f"/jobs/{job}")["cleaned"], "the job to be cleaned")
    wait_for(lambda: not jobs.runtime.containers(job), "its container to go")
    assert upgrade.api.log(job) == PRODUCED_LOG


@on_processes
def test_a_controller_s_token_still_submits_children(upgrade, jobs):
    api, records = upgrade.api, upgrade.records
    token = upgrade.before[f"/jobs/{jobs['controller']}/logs"].split()[0].decode()
    body = {"name": "child", "queue_id": records.queues["process"], "application_id": records.application}
    child = api.ended(api.post("/jobs", {**body, "arguments": ["true"]}, token=token))
    beyond = {**body, "queue_id": records.queues["process-memory"]}  # outside the token that submitted it
    refusal = api.send("POST", "/jobs", json=beyond, token=token)
    assert (refusal.status_code, refusal.json()["detail"][0]["loc"]) == (422, ["body", "queue_id"])
    jobs.open("controller")
    assert (child["status"], child["parent_job_id"]) == ("succeeded", jobs["controller"])
    assert api.verdict(jobs["controller"]) == SUCCEEDED


@on_processes
def test_a_reservation_holds_its_host_until_it_is_released(upgrade, jobs):
    api = upgrade.api
    api.post(f"/jobs/{jobs['in-reservation']}/release")
    assert api.verdict(jobs["in-reservation"]) == SUCCEEDED
    assert api.get(f"/jobs/{jobs['outside-reservation']}/status") == "pending"
    route = f"{FLEET}/reservations/{upgrade.records.reservation}"
    with pytest.raises(AssertionError, match="sets its maximum_reservation_seconds"):
        api.post(f"{route}/extend", {"durationSeconds": 7200})
    api.call("DELETE", route)
    assert api.verdict(jobs["outside-reservation"]) == SUCCEEDED


@on_processes
def test_a_webhook_is_signed_with_its_old_secret(upgrade, jobs):
    def delivery():
        sent = upgrade.outside.posts["/hook"]
        return [each for each in sent if json.loads(each[1])["data"]["job_id"] == jobs["succeeds-meanwhile"]]

    headers, body = wait_for(delivery, "a delivery by the new worker")[0]
    key = base64.b64decode(upgrade.records.webhook["secret"].removeprefix("whsec_"))
    digest = hmac.digest(key, f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body, "sha256")
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"


def test_a_store_goes_on(upgrade):
    api, (_, under_way, queued) = upgrade.api, upgrade.records.rollouts
    assert api.get(f"{STORE}/resources/latest")["resources"]["main"]["api_key"] == API_KEY
    assert [each["rollout_id"] for each in api.post(f"{STORE}/queues/rollouts/dequeue", {"limit": 5})] == [queued]
    attempt = api.post(f"{STORE}/rollouts/{under_way}/attempts/latest", {"status": "succeeded"})
    following = api.post(f"{STORE}/spans/next", {"rollout_id": under_way, "attempt_id": attempt["attempt_id"]})
    assert following == {"sequence_id": 3}
    assert api.get(f"{STORE}/rollouts/{under_way}")["status"] == "succeeded"


def test_a_pool_keeps_its_runner_whose_token_still_works(upgrade):
    api, runner = upgrade.api, upgrade.records.runner
    assert [each["job_id"] for each in api.get("/stores/math/pool")["runners"]] == [runner]
    token = upgrade.records.runner_token
    assert api.get(f"{STORE}/rollouts", token=token) == api.get(f"{STORE}/rollouts")
    assert api.log(runner).strip() == b"*" * len(token)


def test_no_process_met_an_unexpected_error(upgrade):
    for name in ("web.log", "worker.log"):
        assert "Traceback" not in (upgrade.new.folder / name).read_text()
