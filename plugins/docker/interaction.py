"""Interactive containers, whose own command has a client's input, and perhaps a terminal."""

from contextlib import suppress

from docker.errors import NotFound

from plugins import input_gate
from plugins.channels import TerminalSize
from plugins.docker.client import CALL_ERRORS, Client, describe_error
from plugins.docker.containers import Json
from plugins.docker.execution import Streams
from plugins.docker.wire import Wire
from plugins.errors import CannotRunError, ImageMissingError
from plugins.values import Interaction, Workload

DETACH_KEYS = "%FF,%FE,%FD,%FF,%FE,%FD"  # no text has these. The default would hold back Ctrl-P


def add_input(client: Client, request: Json, workload: Workload) -> None:
    """Change a request to create the container."""
    if not workload.interactive:
        return
    has_terminal = workload.interactive == Interaction.TERMINAL
    # A terminal outlives its client's connection. A pipe's end is told by closing that connection's input.
    request |= {"OpenStdin": True, "Tty": has_terminal, "StdinOnce": not has_terminal, "Cmd": None}
    request["Entrypoint"] = list(input_gate.gated("/bin/sh", _words(client, workload), workload.interactive))


def _words(client: Client, workload: Workload) -> list[str]:
    """What the engine would run."""
    assert workload.image
    if workload.command:
        return [*workload.command, *workload.arguments]
    try:
        image = client.inspect_image(workload.image)["Config"] or {}
    except NotFound as error:
        raise ImageMissingError(describe_error(error)) from None
    if not (words := [*(image.get("Entrypoint") or ()), *(workload.arguments or image.get("Cmd") or ())]):
        raise CannotRunError("neither the job nor its image names a command")
    return words


class MainCommand(Streams):
    def __init__(self, client: Client, container_id: str, terminal: TerminalSize | None, *, is_first: bool) -> None:
        self._client, self._container_id = client, container_id
        query = f"stream=1&stdin=1&stdout=1&stderr=1&detachKeys={DETACH_KEYS}"
        path = f"/v{client.api_version}/containers/{container_id}/attach?{query}"
        super().__init__(Wire.upgrade(client.new_connection(), path, None), terminal)
        if is_first:
            self.send(input_gate.opener(has_terminal=self._has_terminal))

    def close(self) -> None:
        self._wire.close()

    def resize(self, size: TerminalSize) -> None:
        if self._has_terminal:
            with suppress(*CALL_ERRORS):  # it has ended, which `receive` tells
                self._client.resize(self._container_id, height=size.rows, width=size.columns)

    def exit_code(self) -> None:
        return None
