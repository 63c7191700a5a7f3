"""The client's calls about queues, applications and plugins. `POST /apply` creates and changes them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import quote

from resman.client.calls import Calls
from resman.client.errors import NotFoundError
from resman.client.filters import all_of, equals
from resman.client.records import Application, Queue, Record


class Plugin(Record):
    name: str
    module_name: str
    class_name: str


class CatalogueCalls(Calls):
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

    def queue_usage(self, queue: int | str) -> dict[str, Any]:
        """What is used, free and waiting, in all and for each of its `owners`."""
        return self.request("GET", f"/queues/{self._queue_id(queue)}/usage")

    def pause_queue(self, queue: int | str) -> None:
        """It still takes jobs, and admits none."""
        self._switch_queue(queue, "pause")

    def drain_queue(self, queue: int | str) -> None:
        """It refuses new jobs, and runs those that it has."""
        self._switch_queue(queue, "drain")

    def resume_queue(self, queue: int | str) -> None:
        self._switch_queue(queue, "resume")

    def delete_queue(self, queue: int | str) -> None:
        self.request("DELETE", f"/queues/{self._queue_id(queue)}")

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

    def suggestion(self, application: int | str) -> dict[str, Any]:
        """The `resources` that its recent jobs needed, or the `reason` that there are none."""
        return self.request("GET", f"/applications/{self.application(application).id}/suggestion")

    def delete_application(self, application: int | str) -> None:
        self.request("DELETE", f"/applications/{self.application(application).id}")

    def delete_runtime_config(self, application: int | str, queue: int | str) -> None:
        route = f"/app-runtime-config/{self._queue_id(queue)}/application/{self.application(application).id}"
        self.request("DELETE", route)

    def plugins(self) -> list[Plugin]:
        return [Plugin.model_validate(each) for each in self.request("GET", "/plugins")]

    def delete_plugin(self, name: str) -> None:
        if name not in {each.name for each in self.plugins()}:  # or it could name another route
            raise NotFoundError(f"There is no plugin named {name}.")
        self.request("DELETE", f"/plugins/{quote(name, safe='')}")

    def _queue_id(self, queue: int | str | None) -> int:
        if queue is None:
            return self.default_queue().id
        return queue if isinstance(queue, int) else self.queue(queue).id

    def _switch_queue(self, queue: int | str, action: str) -> None:
        self.request("POST", f"/queues/{self._queue_id(queue)}/{action}", repeatable=True)
