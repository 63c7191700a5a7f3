"""The installation's mark, as a label of an empty volume. Labels cannot change, so each mark gets a new volume."""

from contextlib import suppress

from docker.errors import NotFound

from plugins.docker.client import Client

OWNER_LABEL = "resman.mark-installation"
SERIAL_LABEL = "resman.mark-serial"
TEXT_LABEL = "resman.mark"


def read(client: Client, installation: str) -> str:
    found = _volumes(client, installation)
    return found[-1][2] if found else ""


def write(client: Client, installation: str, text: str) -> None:
    """The new one is made before the old ones go, so that a reader always finds one."""
    old = _volumes(client, installation)
    if text:
        serial = old[-1][0] + 1 if old else 1
        labels = {OWNER_LABEL: installation, SERIAL_LABEL: str(serial), TEXT_LABEL: text}
        client.create_volume(f"resman-mark-{installation}-{serial}", labels=labels)
    for _, name, _ in old:
        with suppress(NotFound):
            client.remove_volume(name)


def _volumes(client: Client, installation: str) -> list[tuple[int, str, str]]:
    """Serial, name and text, oldest first."""
    volumes = client.volumes(filters={"label": f"{OWNER_LABEL}={installation}"})["Volumes"] or ()
    return sorted((int(each["Labels"][SERIAL_LABEL]), each["Name"], each["Labels"][TEXT_LABEL]) for each in volumes)
