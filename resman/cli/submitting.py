"""Submits a job, follows it to its end, and cancels it on a signal."""

import signal
import threading
from collections.abc import Callable, Collection

import click

from resman.cli.console import Console
from resman.cli.errors import SIGNALLED, CommandError
from resman.cli.exit_codes import RESMAN_FAILED, exit_code_of
from resman.cli.following import Follow
from resman.cli.inside_options import stay_with
from resman.cli.outputs import bring_back
from resman.cli.pipelines import see_to_its_end
from resman.client import Client, InvalidError, Job, Pipeline, Problem, ResmanError

# The options that are not named after the field of the API that they set.
_OPTIONS = {
    ("resources_requested", "cpu"): "--cpu",
    ("resources_requested", "memory_gb"): "--memory",
    ("resources_requested", "nvidia_gpu"): "--gpu",
    ("attributes", "image"): "--image",
    ("application_id",): "--app",
    ("queue_id",): "--queue",
    ("add_timeout_seconds",): "--timeout",
    ("retry", "max_attempts"): "--retries, plus the first attempt",
}
_HOW_TO_ALLOW = (
    ". To allow it, an administrator adds the image, or a pattern such as NAME:*, to the queue's"
    " attributes.allowed_images: in the admin, or with `resman export` and `resman apply`."
)


def submit_and_follow(
    client: Client,
    submit: Callable[[], Job | Pipeline],
    *,
    detach: bool,
    kept: Collection[int] = (),
    stay: Follow = stay_with,
) -> int:
    """Return the exit code. The `kept` jobs of a pipeline that goes on have been shown before."""
    console = Console()
    canceller = _Canceller(client, console)
    try:
        job = submit()
    except InvalidError as error:
        raise refusal(error) from error
    canceller.aim_at(job)
    if detach and not canceller.signal:
        click.echo(job.id)
        return 0
    if isinstance(job, Pipeline):
        code = see_to_its_end(client, job, console, kept)
        return SIGNALLED + canceller.signal if canceller.signal else code
    console.say(f"job {job.id} is submitted")
    job = stay(client, job, console)
    has_outputs = bring_back(client, job, console.say)
    if not job.succeeded:
        console.say(f"job {job.id} {job.outcome}: {job.failed_reason}")
    elif console.misses_output:
        console.say(f"job {job.id} succeeded, but not all of its output could be shown")
    if job.param_names:
        console.say(f"`resman results {job.id}` shows each replica's params and result")
    if canceller.signal:
        return SIGNALLED + canceller.signal
    return exit_code_of(client, job) or (RESMAN_FAILED if console.misses_output or not has_outputs else 0)


def refusal(error: InvalidError, exit_code: int = RESMAN_FAILED) -> CommandError:
    own = [each for each in click.get_current_context().command.params if isinstance(each, click.Option)]
    flags = {(each.name,): each.opts[-1] for each in own} | _OPTIONS
    options = [(flags.get(_field(problem)), problem) for problem in error.problems]  # type: ignore[arg-type]
    message = "; ".join(dict.fromkeys(f"{flag}: {each.message}" if flag else str(each) for flag, each in options))
    return CommandError(with_advice(message or str(error)), exit_code)


def with_advice(message: str) -> str:
    return message + _HOW_TO_ALLOW if "allowed_images" in message else message


def _field(problem: Problem) -> tuple[str | int, ...]:
    """A flag applies to every step of a pipeline, and --output gives each of the outputs."""
    field = problem.location[3:] if problem.location[1:2] == ("steps",) else problem.location[1:]
    return field[:1] if field[:1] == ("outputs",) else field


class _Canceller:
    """The first signal cancels the job, even one whose submission is under way. The second gives up waiting."""

    def __init__(self, client: Client, console: Console) -> None:
        self.signal = 0
        self._client, self._console = client, console
        self._signalled = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._handle)

    def aim_at(self, job: Job | Pipeline) -> None:
        threading.Thread(target=self._cancel_when_signalled, args=[job], daemon=True).start()

    def _handle(self, number: int, _: object) -> None:
        if self.signal:
            raise SystemExit(SIGNALLED + number)
        self.signal = number
        self._signalled.set()

    def _cancel_when_signalled(self, job: Job | Pipeline) -> None:
        self._signalled.wait()
        named = f"{'pipeline' if isinstance(job, Pipeline) else 'job'} {job.id}"
        try:
            if isinstance(job, Pipeline):
                self._client.cancel_pipeline(job)
            else:
                self._client.cancel(job)
        except ResmanError as error:
            self._console.say(f"{named} could not be cancelled: {error} Interrupt again to leave it running.")
        else:
            self._console.say(f"{named} is being cancelled; interrupt again to stop waiting for it")
