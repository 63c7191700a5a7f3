"""`resman run --dry-run`: what the server would make of a submission."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import click

from resman.cli.output import amounts_in_words, local_time, print_facts, print_text
from resman.cli.submission import Submission
from resman.client import Client, Resources


def show_dry_run(client: Client, submission: Submission) -> None:
    submission.prepare_without_files(client)
    with submission.tracing():
        body = submission.body(client)
        verdicts = client.check_pipeline(body)["steps"] if submission.is_pipeline else [client.check_job(body)]
    for index, (asked, verdict) in enumerate(zip(body.get("steps", [body]), verdicts, strict=True)):
        if index:
            click.echo()
        resolved = verdict["specification"]
        facts = {
            "Step" if submission.is_pipeline else "Job": asked["name"],
            "Queue": client.queue(asked["queue_id"]).name,
            "Image": resolved["image"],
            "Command": shlex.join([*resolved["command"], *resolved["arguments"]]),
            "Resources": amounts_in_words(Resources.model_validate(resolved["resources"])),
            "Replicas": resolved["replica_count"],
            "Timeout": resolved["timeout_seconds"] and f"{resolved['timeout_seconds']} s",
            "Outputs": ", ".join(asked.get("outputs", ())),
        }
        print_facts(facts)
        print_text(_prospect(verdict))


def _prospect(verdict: Mapping[str, Any]) -> str:
    if needs := verdict.get("needs"):
        return f"It would wait for {', '.join(needs)}."
    if verdict["starts_now"]:
        return "It would start now."
    if (reason := str(verdict["reason"]).removesuffix(".")).startswith("it would fail"):
        return f"I{reason[1:]}."
    latest = verdict["estimated_start_at"]
    until = f" It should start by {local_time(datetime.fromisoformat(latest))}." if latest else ""
    return f"It would wait: {reason}.{until}"
