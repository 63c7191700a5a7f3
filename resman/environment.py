"""Reads settings from the environment, with errors that name the variable."""

import json
import os
import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from jobs.util.addresses import API_URL_FORM, is_api_url


def required(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise ImproperlyConfigured(f"{name} is not set. `resman up` writes every setting to the `env` file it names.")
    return value


def flag(name: str, *, default: bool = False) -> bool:
    value = os.environ.get(name, "").strip().lower()
    if value not in {"", "0", "false", "no", "1", "true", "yes"}:
        raise ImproperlyConfigured(f"{name} must be 1 or 0, not {value!r}.")
    return value in {"1", "true", "yes"} if value else default


def number(name: str, default: int, *, least: int = 1) -> int:
    if not (value := os.environ.get(name, "").strip()):
        return default
    if not value.isdecimal() or int(value) < least:
        wanted = f"a whole number above {least - 1}" if least else "a whole number"
        raise ImproperlyConfigured(f"{name} must be {wanted}, not {value!r}.")
    return int(value)


def amount(name: str, default: float, *, least: float, most: float) -> float:
    if not (value := text(name)):
        return default
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", value) or not least <= float(value) <= most:
        raise ImproperlyConfigured(f"{name} must be a number from {least:,} to {most:,}, not {value!r}.")
    return float(value)


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def storage_url(name: str) -> str:
    """A folder's path is taken for its `file://` URL."""
    if (value := text(name)).startswith("/"):
        return Path(value).as_uri()
    if value and not re.fullmatch(r"file:///[^?#]*|s3://[^/@:?#\s]+(/[^?#]*)?", value):
        raise ImproperlyConfigured(f"{name} must look like file:///FOLDER or s3://BUCKET/PREFIX, with no credentials.")
    return value


def choice(name: str, default: str, *others: str) -> str:
    if (value := text(name, default).lower()) not in (default, *others):
        raise ImproperlyConfigured(f"{name} must be {' or '.join((default, *others))}, not {value!r}.")
    return value


def web_address(name: str, default: str = "") -> str:
    if (value := text(name, default)) and not value.startswith(("https://", "http://")):
        raise ImproperlyConfigured(f"{name} must begin with https:// or http://.")
    return value


def url(name: str) -> str:
    if (value := os.environ.get(name, "").strip()) and not is_api_url(value):
        raise ImproperlyConfigured(f"{name} must be {API_URL_FORM}.")
    return value


def domain(name: str) -> str:
    if (value := text(name).lower()) and not re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)*(:[0-9]{1,5})?", value):
        raise ImproperlyConfigured(f"{name} must be a domain, such as jobs.example.net or jobs.localhost:8000.")
    return value


def sender(name: str, *, required: bool) -> str:
    value = text(name)
    if (value or required) and not re.fullmatch(r"[^@<>\r\n]*<[^@<>\s]+@[\w.-]+>|[^@<>\s]+@[\w.-]+", value):
        raise ImproperlyConfigured(f"{name} must be the address that mail comes from, such as resman@example.org.")
    return value


def words(name: str, default: str = "") -> list[str]:
    return (os.environ.get(name) or default).replace(",", " ").split()


def names(name: str) -> list[str]:
    """Parted by commas alone, since a name may hold spaces."""
    return [each.strip() for each in text(name).split(",") if each.strip()]


def claim_patterns(name: str) -> dict[str, list[str]]:
    """By claim, the values of which it must have one. Numbers and booleans become text, as JSON spells them."""
    form = '{"repository_owner_id": "65", "ref": ["refs/heads/main", "refs/tags/*"]}'
    refusal = ImproperlyConfigured(f"{name} must be a JSON object that gives claims a value or a list, such as {form}.")
    try:
        given = json.loads(text(name, "{}"))
    except ValueError:
        raise refusal from None
    if not isinstance(given, dict):
        raise refusal
    listed = {claim: value if isinstance(value, list) else [value] for claim, value in given.items()}
    if not all(values and all(isinstance(each, str | int) for each in values) for values in listed.values()):
        raise refusal
    return {claim: [it if isinstance(it, str) else json.dumps(it) for it in values] for claim, values in listed.items()}


def networks(name: str) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(word) for word in words(name)]
    except ValueError as error:
        raise ImproperlyConfigured(f"{name} must list addresses or networks, such as 10.1.0.0/16: {error}.") from None
