"""Jobs whose containers may call the API."""

from django.conf import settings

from jobs.submission.sources import Sources
from jobs.util.errors import InvalidError


def is_controller(sources: Sources) -> bool:
    """Only the runtime config can say so, since administrators write it."""
    return (sources.config.attributes or {}).get("api_access") is True


def controller_env(sources: Sources) -> dict[str, str]:
    """All but the token, which is added as each container is made, so that it is never stored."""
    if not is_controller(sources):
        return {}
    need = f"Application {sources.application} has api_access on queue {sources.queue}"
    url = api_url(sources, "application_id", need)
    return {"RESMAN_URL": url, "RESMAN_QUEUE_ID": str(sources.queue.pk), **certificate_env(url)}


def certificate_env(url: str) -> dict[str, str]:
    """What a container needs in order to trust the `api_url`."""
    is_private = settings.RESMAN_PUBLIC_CERTIFICATE and url == settings.RESMAN_PUBLIC_URL.rstrip("/")
    return {"RESMAN_CA_CERTIFICATE": settings.RESMAN_PUBLIC_CERTIFICATE} if is_private else {}


def api_url(sources: Sources, field: str, need: str, *, takes_self_signed: bool = True) -> str:
    """Where the queue's containers reach resman. If that is not known, `field` is refused, and `need` says why."""
    plugin = sources.queue.plugin
    url = plugin.attributes.get("api_url") or settings.RESMAN_CONTAINER_API_URL
    if not url and sources.plugin.shares_worker_network:
        url = settings.RESMAN_LOCAL_API_URL
    if url:
        return url.rstrip("/")
    if not settings.RESMAN_PUBLIC_URL:
        obstacle = "resman does not know where containers reach its API"
    elif not takes_self_signed and _is_self_signed(settings.RESMAN_PUBLIC_CERTIFICATE):
        obstacle = f"they would not trust the self-signed certificate of {settings.RESMAN_PUBLIC_URL}"
    else:
        return settings.RESMAN_PUBLIC_URL.rstrip("/")
    remedy = f"set the attribute api_url of plugin {plugin}, or RESMAN_CONTAINER_API_URL"
    raise InvalidError.at(field, message=f"{need}, but {obstacle}: {remedy}, or give `resman up` a --container-host")


def _is_self_signed(pem: str) -> bool:
    from cryptography import x509  # it would add to every worker's memory

    try:
        certificate = x509.load_pem_x509_certificate(pem.encode())
    except ValueError:
        return False
    return certificate.issuer == certificate.subject
