import ssl
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, Self, Unpack

import httpx

from resman.client import credentials, files
from resman.client.catalogue import CatalogueCalls
from resman.client.changes import Changes, changes_body
from resman.client.errors import ApiError, ConflictError, NotFoundError, warn
from resman.client.filters import all_of, equals
from resman.client.inputs import InputCalls
from resman.client.job_files.calls import JobFileCalls
from resman.client.logs import LogChoice, as_text, log_query, read_log
from resman.client.notifications import NotificationCalls
from resman.client.outputs import Outputs
from resman.client.params import as_texts
from resman.client.paths import LocalPath
from resman.client.pipelines import PipelineCalls
from resman.client.pools import PoolCalls
from resman.client.ports import PortCalls
from resman.client.progress import Progress, reporting
from resman.client.records import Application, Attempt, Event, File, FlowEndpoint, Host, Job, Queue
from resman.client.reservations import ReservationCalls
from resman.client.results import ResultCalls
from resman.client.schedules import ScheduleCalls
from resman.client.secrets import SecretCalls
from resman.client.stores import StoreCalls
from resman.client.submissions import FlowFields, JobFields, JobKeywords, as_list, check_keywords, fill, fill_field
from resman.client.transport import NODE_PATH, Transport
from resman.client.waiting import JobLike, WaitCalls
from resman.client.webhooks import WebhookCalls
from resman.client.workdir import StoredWorkdir
from resman.client.workdir.calls import WorkdirCalls
from resman.log_lines import LogPiece

PAGE = 100
HISTORY_PAGE = 1000

HostLike = Host | int | str


class Client(
    CatalogueCalls,
    InputCalls,
    JobFileCalls,
    NotificationCalls,
    PipelineCalls,
    PoolCalls,
    PortCalls,
    ReservationCalls,
    ResultCalls,
    ScheduleCalls,
    SecretCalls,
    StoreCalls,
    WaitCalls,
    WebhookCalls,
    WorkdirCalls,
):
    """Threads may share one. Where a job, queue or application is asked for, an int is its id and a str its name."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_certificate: LocalPath | None = None,
        retry_seconds: float = 60,
        on_warning: Callable[[str], object] = warn,
    ) -> None:
        """What is not given comes from the environment, the saved login, or the `resman up` that runs here.

        `on_warning` gets the text of each of the server's warnings. By default it issues a `ServerWarning`.
        """
        self._transport = Transport(credentials.find(url, token, ca_certificate), retry_seconds, on_warning)

    @property
    def url(self) -> str:
        return self._transport.url

    @property
    def authorization(self) -> str:
        """The header's value, for the Node API and its socket."""
        return self._transport.authorization

    @property
    def ssl_context(self) -> ssl.SSLContext:
        """What it trusts, for other connections to the same server."""
        return self._transport.ssl_context

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def request(self, method: str, path: str, **options: Any) -> Any:
        """Calls any route, such as `/metrics`, and returns its JSON.

        The options are httpx's (`params`, `json`, `content`, `headers`, `timeout`), and `repeatable`: whether the
        request may be sent again when its fate is unknown.
        """
        return self._transport.json(method, path, **options)

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """As `request`, but it returns the whole reply, which need not be JSON."""
        return self._transport.send(method, path, **options)

    def iterate(self, path: str, where: str | None = None, *, newest_first: bool = False) -> Iterator[dict[str, Any]]:
        """Every item of any list that has ids. Pages follow by id, so that inserts and deletions shift nothing."""
        return self._pages(path, where, newest_first=newest_first)

    def queues(self, where: str | None = None) -> Iterator[Queue]:
        return map(Queue.model_validate, self.iterate("/queues", where))

    def queue(self, queue: int | str) -> Queue:
        if isinstance(queue, int):
            return Queue.model_validate(self.request("GET", f"/queues/{queue}"))
        if found := next(self.queues(equals("name", queue)), None):
            return found
        names = ", ".join(each.name for each in islice(self.queues(), 20))
        raise NotFoundError(f"There is no queue named {queue}. The queues include: {names or 'none yet'}.")

    def default_queue(self) -> Queue:
        """Of the queues that you may submit to, the one named `default`, or the only one."""
        return Queue.model_validate(self.request("GET", "/default-queue"))

    def queue_names(self) -> dict[int, str]:
        """By id."""
        return {each.id: each.name for each in self.queues()}

    def hosts(self, where: str | None = None, *, queue: int | str | None = None) -> Iterator[Host]:
        only = {} if queue is None else {"queue_id": self.queue(queue).id}
        return map(Host.model_validate, self._pages("/hosts", where, params=only))

    def host(self, host: int | str) -> Host:
        if isinstance(host, int):
            return Host.model_validate(self.request("GET", f"/hosts/{host}"))
        found = list(self.hosts(equals("name", host)))
        if not found:
            raise NotFoundError(f"There is no host named {host}.")
        if len(found) > 1:
            ids = ", ".join(f"{each.id} of plugin {each.plugin}" for each in found)
            raise ConflictError(f"Several hosts are named {host}: {ids}. Give an id.")
        return found[0]

    def cordon(self, host: HostLike) -> None:
        self._switch(host, "cordon")

    def drain(self, host: HostLike) -> None:
        self._switch(host, "drain")

    def uncordon(self, host: HostLike) -> None:
        self._switch(host, "uncordon")

    def applications(self, where: str | None = None) -> Iterator[Application]:
        return map(Application.model_validate, self.iterate("/applications", where))

    def application(self, application: int | str) -> Application:
        """A name is `NAME:VERSION`, or `NAME` for the version that was added last."""
        if isinstance(application, int):
            return Application.model_validate(self.request("GET", f"/applications/{application}"))
        name, colon, version = application.rpartition(":")
        readings = [all_of(equals("name", name), equals("version", version))] if colon else []
        for where in [*readings, equals("name", application)]:
            if found := next(self._pages("/applications", where, newest_first=True, size=1), None):
                return Application.model_validate(found)
        raise NotFoundError(f"There is no application {application}.")

    def submit(self, name: str, *, idempotency_key: str | None = None, **keywords: Unpack[JobKeywords]) -> Job:
        """`command` replaces the entrypoint, and `arguments` follow it. However often it is sent, one job is made."""
        check_keywords(self.submit, JobKeywords, keywords)
        return self.job(self._create("/jobs", self.job_body(name, **keywords), idempotency_key))

    def job_body(
        self,
        name: str,
        *,
        queue: int | str | None = None,
        application: int | str | None = None,
        image: str | None = None,
        command: Sequence[str] | None = None,
        arguments: Sequence[str] = (),
        cpu: float | None = None,
        memory_gb: float | None = None,
        gpus: int | None = None,
        **fields: Unpack[JobFields],
    ) -> dict[str, Any]:
        """What `submit` would send to `POST /jobs`. It stores the inputs, and submits nothing."""
        check_keywords(self.job_body, JobFields, fields)
        body: dict[str, Any] = {"name": name, "arguments": as_list("arguments", arguments), **fields}
        fill_field(body, "attributes", image=image, command=None if command is None else as_list("command", command))
        fill_field(body, "resources_requested", cpu=cpu, memory_gb=memory_gb, nvidia_gpu=gpus)
        if (params := fields.get("params")) is not None:
            body["params"] = as_texts(params)
        body["queue_id"] = self._queue_id(queue)
        application_id = self.application(application).id if isinstance(application, str) else application
        if "after" in fields:
            body["after"] = self._earlier_ids(fields["after"])
        if "inputs" in fields:
            body["inputs"] = self._stored_inputs(fields["inputs"])
        if (workdir := body.pop("workdir", None)) is not None:
            body = self._with_workdir(body, workdir)
        return fill(body, application_id=application_id)

    def check_job(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """Refuses what `job_body` returned as a submission would, or says what would become of it."""
        return self.request("POST", "/jobs/dry-run", json=body, repeatable=True)

    def submit_flow(
        self,
        name: str,
        *,
        queue: int | str | None = None,
        definition: Mapping[str, Any],
        cpu: float | None = None,
        memory_gb: float | None = None,
        gpus: int | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[FlowFields],
    ) -> Job:
        """The amounts are for each op."""
        check_keywords(self.submit_flow, FlowFields, fields)
        body: dict[str, Any] = {"name": name, "definition": dict(definition), **fields}
        fill_field(body, "resources_requested", cpu=cpu, memory_gb=memory_gb, nvidia_gpu=gpus)
        body["queue_id"] = self._queue_id(queue)
        return self.job(self._create("/flows", body, idempotency_key))

    def submit_batch(self, jobs: Sequence[Mapping[str, Any]], *, idempotency_key: str | None = None) -> list[int]:
        """Stores all of up to 1,000 bodies of `POST /jobs`, or none."""
        return self._create("/jobs/batch", [dict(each) for each in jobs], idempotency_key)

    def rerun(
        self,
        job: JobLike,
        *,
        failed_only: bool = False,
        workdir: LocalPath | StoredWorkdir | None = None,
        idempotency_key: str | None = None,
        **changes: Unpack[Changes],
    ) -> Job:
        """Submits an ended job again, as a new one that differs by the changes. `workdir` replaces its folder."""
        check_keywords(self.rerun, Changes, changes)
        body = {"failed_only": failed_only, "hold": False, **changes_body(changes, lambda name: self.queue(name).id)}
        if workdir is not None:
            body |= self._new_workdir(job := self.job(job), workdir)
        return self.job(self._create(f"/jobs/{self._id(job)}/rerun", body, idempotency_key))

    def update(self, job: JobLike, *, idempotency_key: str | None = None, **changes: Unpack[Changes]) -> Job:
        """Changes a live job's timeout, or a waiting one's other options. However often it is sent, it counts once."""
        check_keywords(self.update, Changes, changes)
        body = changes_body(changes, lambda name: self.queue(name).id)
        path, headers = f"/jobs/{self._id(job, unique=True)}", {"Idempotency-Key": idempotency_key or str(uuid.uuid4())}
        return Job.model_validate(self.request("PATCH", path, json=body, headers=headers))

    def jobs(self, where: str | None = None, *, newest_first: bool = False, with_hosts: bool = False) -> Iterator[Job]:
        """`with_hosts` gives each its `hosts`: where it runs, or once it has ended, where it ran."""
        pages = self._pages("/jobs", where, newest_first=newest_first, params={"with_hosts": with_hosts or None})
        return map(Job.model_validate, pages)

    def job(self, job: JobLike, *, unique: bool = False) -> Job:
        """Reads it afresh. Of several jobs with one name this is the newest, or with `unique` an error."""
        if not isinstance(job, str):
            return Job.model_validate(self.request("GET", f"/jobs/{self._id(job)}"))
        found = list(islice(self._pages("/jobs", equals("name", job), newest_first=True, size=2), 2))
        if not found:
            raise NotFoundError(f"There is no job named {job}.")
        if unique and len(found) > 1:
            newest = f"{found[0]['id']} and {found[1]['id']}"
            raise ConflictError(f"Several jobs are named {job}; the newest are {newest}. Give an id.")
        return Job.model_validate(found[0])

    def cancel(self, job: JobLike) -> None:
        self._control(job, "cancel")

    def clean(self, job: JobLike) -> None:
        self._control(job, "clean")

    def cancel_matching(self, where: str) -> int:
        """Cancels every live job that matches and that you may control, whoever owns it. Returns how many."""
        return self.request("POST", "/jobs/cancel", json={"filter_exp": where})

    def clean_matching(self, where: str) -> int:
        """Cleans every job that matches and that you may control, whoever owns it. Returns how many."""
        return self.request("POST", "/jobs/clean", json={"filter_exp": where})

    def release(self, job: JobLike) -> None:
        self._control(job, "release")

    def flow_endpoints(self, job: JobLike) -> list[FlowEndpoint]:
        """The URLs of a flow's exposed ports. Only those who may stop it get any."""
        try:
            found = self.request("GET", f"{NODE_PATH}/job/{self._id(job)}/endpoints")["urls"]
        except ApiError as error:
            if error.status != httpx.codes.BAD_REQUEST:  # the Node API's way to say that there are none
                raise
            return []
        return [
            FlowEndpoint(op=it["opID"], port=it["port"], url=it["url"], status=it["status"]) for it in found.values()
        ]

    def attempts(self, job: JobLike, where: str | None = None) -> Iterator[Attempt]:
        return map(Attempt.model_validate, self._pages(f"/jobs/{self._id(job)}/attempts", where, size=HISTORY_PAGE))

    def events(self, job: JobLike, where: str | None = None) -> Iterator[Event]:
        pages = self._pages(f"/jobs/{self._id(job)}/events", where, key="number", size=HISTORY_PAGE)
        return map(Event.model_validate, pages)

    def logs(self, job: JobLike, *, timestamps: bool = False, **choice: Unpack[LogChoice]) -> Iterator[bytes]:
        """A replica's output, or an op's, in pieces. A dropped connection is resumed at the very byte.

        It is the latest attempt's, but following with no `attempt` and no `tail` covers them all, from the first.
        If bytes are missing from what is asked for, `IncompleteLogError` follows the last piece.
        """
        check_keywords(self.logs, LogChoice, choice)
        query = log_query(choice) | {"timestamps": timestamps or None}
        return as_text(read_log(self._transport, self._id(job), query), timestamps=timestamps)

    def log_pieces(self, job: JobLike, *, previews: bool = False, **choice: Unpack[LogChoice]) -> Iterator[LogPiece]:
        """As `logs`, but each piece has its stream and its time. A preview replaces the last one of its stream."""
        check_keywords(self.log_pieces, LogChoice, choice)
        return read_log(self._transport, self._id(job), log_query(choice), previews=previews)

    def files(self, job: JobLike, path: str = "") -> list[File]:
        """The workspace's files at or below `path`."""
        return files.list_files(self._transport, self._id(job), path)

    def upload(
        self,
        job: JobLike,
        source: LocalPath | bytes | Sequence[LocalPath],
        path: str,
        *,
        progress: Progress | None = None,
    ) -> None:
        """Stores a local file or folder, or bytes, at `path` in the workspace. A list of sources goes into `path`.

        Raises `IncompleteCopyError` for what could not be copied, once the rest has arrived.
        """
        with reporting(progress) as progress:
            files.upload(self._transport, self._id(job, unique=True), source, path, progress)

    def download(
        self, job: JobLike, path: str | Sequence[str], target: LocalPath, *, progress: Progress | None = None
    ) -> None:
        """Fetches a file or a folder as `target`, or a list of them into it. A file is replaced once it is whole.

        Raises `IncompleteCopyError` for what could not be copied, once the rest has arrived.
        """
        with reporting(progress) as progress:
            files.download(self._transport, self._id(job), path, target, progress)

    def outputs(
        self, job: JobLike, *, replica: int | None = None, attempt: int | None = None, continued: bool = False
    ) -> Outputs:
        """The job's stored outputs, to list, download or delete.

        With `continued`, those that are read of a rerun of failed replicas include the other replicas'.
        """
        read_job = (lambda _: job) if isinstance(job, Job) else self.job
        return Outputs(self._transport, partial(self._id, job), read_job, replica, attempt, continued)

    def _id(self, job: JobLike, *, unique: bool = False) -> int:
        if isinstance(job, str):
            job = self.job(job, unique=unique)
        return job if isinstance(job, int) else job.id

    def _queue_id(self, queue: int | str | None) -> int:
        if queue is None:
            return self.default_queue().id
        return queue if isinstance(queue, int) else self.queue(queue).id

    def _control(self, job: JobLike, action: str) -> None:
        self.request("POST", f"/jobs/{self._id(job, unique=True)}/{action}", repeatable=True)

    def _switch(self, host: HostLike, action: str) -> None:
        found = host if isinstance(host, Host) else self.host(host)
        self.request("POST", f"/hosts/{found.id}/{action}", repeatable=True)

    def _create(self, path: str, body: object, key: str | None) -> Any:
        return self.request("POST", path, json=body, headers={"Idempotency-Key": key or str(uuid.uuid4())})

    def _pages(
        self,
        path: str,
        where: str | None,
        *,
        newest_first: bool = False,
        key: str = "id",
        size: int = PAGE,
        params: Mapping[str, Any] | None = None,
    ) -> Iterator[dict[str, Any]]:
        order, beyond = ("desc", "lt") if newest_first else ("asc", "gt")
        query = {"limit": size, "order_by": f"{key} {order}", "filter_exp": where or None, **(params or {})}
        while True:
            page = self.request("GET", path, params=query)
            yield from page
            if len(page) < size:
                return
            query["filter_exp"] = all_of(where, f"{key} {beyond} {page[-1][key]}")
