"""Judges plugins by what the workers find."""

from jobs.hosts import isolation_check
from jobs.hosts.connection_check import Finding, probe
from jobs.models import Plugin
from resman.diagnosis import Check


def plugin_checks() -> list[Check]:
    if not (plugins := list(Plugin.objects.current().order_by("name"))):
        remedy = "Run `resman init`, or add one in the admin or with `resman apply`."
        return [Check("plugins", False, "None is registered, so jobs have nowhere to run.", remedy)]
    findings = probe(plugins)
    checks = [judge(plugin, [each for each in findings if each.plugin_id == plugin.pk]) for plugin in plugins]
    names = {plugin.pk: plugin.name for plugin in plugins}
    return checks + [
        Check(f"isolation {names[plugin_id]}", each.holds, each.detail, each.remedy)
        for (plugin_id, _), tried in isolation_check.check(findings).items()
        for each in tried
    ]


def judge(plugin: Plugin, findings: list[Finding]) -> Check:
    """One worker is enough for an engine: the others may be on machines that cannot reach it."""
    name = f"plugin {plugin.name}"
    if not findings:
        return Check(name, False, "No worker has tried it.", "Run `resman worker`, and see that it reaches Redis.")
    reached = {each.engine: each.detail for each in findings if each.reached}
    faults = [each for each in findings if each.engine not in reached and (each.engine or not reached)]
    if not faults:
        engines = ", ".join(f"{engine} ({detail})" for engine, detail in reached.items())
        return Check(name, True, f"Workers reach {engines}.")
    reasons = dict.fromkeys(f"{each.engine or each.worker}: {each.detail.rstrip('.')}" for each in faults)
    remedy = (
        "See that the runtime is up, that a worker can reach it, and that the plugin's attributes hold its address "
        "and credentials."
    )
    return Check(name, False, f"{'; '.join(reasons)}.", remedy)
