"""The client's calls about queues, applications and plugins. `POST /apply` creates and changes them."""

from typing import Any
from urllib.parse import quote

from resman.client.calls import Calls
from resman.client.errors import NotFoundError
from resman.client.records import Record


class Plugin(Record):
    name: str
    module_name: str
    class_name: str


class CatalogueCalls(Calls):
    """A part of `Client`."""

    def queue_usage(self, queue: int | str) -> dict[str, Any]:
        """What is used, free and waiting, in all and for each of its `owners`."""
        return self._transport.json("GET", f"/queues/{self._queue_id(queue)}/usage")

    def pause_queue(self, queue: int | str) -> None:
        """It still takes jobs, and admits none."""
        self._switch_queue(queue, "pause")

    def drain_queue(self, queue: int | str) -> None:
        """It refuses new jobs, and runs those that it has."""
        self._switch_queue(queue, "drain")

    def resume_queue(self, queue: int | str) -> None:
        self._switch_queue(queue, "resume")

    def delete_queue(self, queue: int | str) -> None:
        self._transport.json("DELETE", f"/queues/{self._queue_id(queue)}")

    def suggestion(self, application: int | str) -> dict[str, Any]:
        """The `resources` that its recent jobs needed, or the `reason` that there are none."""
        return self._transport.json("GET", f"/applications/{self.application(application).id}/suggestion")

    def delete_application(self, application: int | str) -> None:
        self._transport.json("DELETE", f"/applications/{self.application(application).id}")

    def delete_runtime_config(self, application: int | str, queue: int | str) -> None:
        route = f"/app-runtime-config/{self._queue_id(queue)}/application/{self.application(application).id}"
        self._transport.json("DELETE", route)

    def plugins(self) -> list[Plugin]:
        return [Plugin.model_validate(each) for each in self._transport.json("GET", "/plugins")]

    def delete_plugin(self, name: str) -> None:
        if name not in {each.name for each in self.plugins()}:  # or it could name another route
            raise NotFoundError(f"There is no plugin named {name}.")
        self._transport.json("DELETE", f"/plugins/{quote(name, safe='')}")

    def _switch_queue(self, queue: int | str, action: str) -> None:
        self._transport.json("POST", f"/queues/{self._queue_id(queue)}/{action}", repeatable=True)
