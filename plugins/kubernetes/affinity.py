"""Says which nodes a Pod may have. A node is known by its name, from which its hostname label may differ."""

from collections.abc import Iterable

from plugins.kubernetes.client import Json
from plugins.values import HostChoice

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def node_affinity(hosts: HostChoice) -> Json | None:
    """One term must hold, with all of its fields. A field takes exactly one name."""
    terms = [{}] if hosts.only is None else [{"matchFields": [_name("In", name)]} for name in hosts.only]
    if hosts.only is None and not hosts.never:
        return None
    return _requiring([_without(term, hosts.never) for term in terms] or [{}])  # an empty term matches no node


def narrowed(pod: Json, never: Iterable[str]) -> Json | None:
    """The Pod's node affinity with these nodes ruled out too, or None if they already are.

    Until its gate is lifted, Kubernetes lets a Pod's terms gain fields, and change in no other way.
    """
    present = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
    terms, never = present["nodeSelectorTerms"] if present else [{}], list(never)
    wanted = [_without(term, never) if term or not present else term for term in terms]
    return None if wanted == terms else _requiring(wanted)


def _without(term: Json, never: Iterable[str]) -> Json:
    fields = term.get("matchFields", [])
    named = {
        operator: {name for each in fields if each["operator"] == operator for name in each["values"]}
        for operator in ("In", "NotIn")
    }
    added = [name for name in never if name not in named["NotIn"] and (not named["In"] or name in named["In"])]
    return {**term, "matchFields": [*fields, *(_name("NotIn", name) for name in added)]} if added else term


def _requiring(terms: list[Json]) -> Json:
    return {REQUIRED: {"nodeSelectorTerms": terms}}


def _name(operator: str, name: str) -> Json:
    return {"key": "metadata.name", "operator": operator, "values": [name]}
