"""`Client`, which joins the parts that `calls.py` describes."""

from collections.abc import Callable
from typing import Self

from resman.client import credentials
from resman.client.errors import warn
from resman.client.hosts import HostCalls
from resman.client.job_data import JobDataCalls
from resman.client.job_files.calls import JobFileCalls
from resman.client.notifications import NotificationCalls
from resman.client.paths import LocalPath
from resman.client.pools import PoolCalls
from resman.client.ports import PortCalls
from resman.client.reruns import RerunCalls
from resman.client.reservations import ReservationCalls
from resman.client.results import ResultCalls
from resman.client.schedules import ScheduleCalls
from resman.client.secrets import SecretCalls
from resman.client.stores import StoreCalls
from resman.client.transport import Transport
from resman.client.webhooks import WebhookCalls


class Client(
    HostCalls,
    JobDataCalls,
    JobFileCalls,
    NotificationCalls,
    PoolCalls,
    PortCalls,
    RerunCalls,
    ReservationCalls,
    ResultCalls,
    ScheduleCalls,
    SecretCalls,
    StoreCalls,
    WebhookCalls,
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()
