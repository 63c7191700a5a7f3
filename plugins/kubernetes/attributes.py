"""The attributes of the Kubernetes plugin, and of its queues."""

import re
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, ValidationInfo, field_validator, model_validator

from plugins.attributes import IMAGE, AbsolutePath

_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_WORD = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
OBJECT_NAME = re.compile(rf"(?=.{{1,253}}$){_LABEL}(?:\.{_LABEL})*")
MAX_KUBECONFIG_CHARACTERS = 256 * 1024
# Each of these would let whoever registers a plugin run a program on the workers, or read their files.
LOCAL_KUBECONFIG_KEYS = {
    "users": ("user", ("exec", "auth-provider", "tokenFile", "client-certificate", "client-key")),
    "clusters": ("cluster", ("certificate-authority",)),
}


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {expected}")
        return text

    return AfterValidator(check)


Namespace = Annotated[str, _matching(rf"(?=.{{1,63}}$){_LABEL}", "at most 63 lowercase letters, digits or '-'")]
ObjectName = Annotated[str, _matching(OBJECT_NAME.pattern, "at most 253 lowercase letters, digits, '-' or '.'")]
LabelKey = Annotated[
    str, _matching(rf"(?:{_LABEL}(?:\.{_LABEL})*/)?{_WORD}", "a label's key, such as example.com/pool")
]
LabelValue = Annotated[str, _matching(rf"(?:{_WORD})?", "at most 63 letters, digits, '-', '_' or '.'")]
Address = Annotated[str, _matching(r"[A-Za-z0-9.-]{1,253}|[0-9A-Fa-f:]*:[0-9A-Fa-f]*", "a host name or an IP address")]


def parse_kubeconfig(text: str) -> dict[str, Any]:
    """No message quotes the text, which holds credentials."""
    try:
        config = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError):
        raise ValueError("the kubeconfig is not valid YAML") from None
    if not isinstance(config, dict) or not config.get("clusters") or not config.get("contexts"):
        raise ValueError("expected the text of a kubeconfig with clusters and contexts, not its path")
    for section in ("clusters", "contexts", "users"):
        entries = config.get(section) or []
        if not isinstance(entries, list) or not all(
            isinstance(entry, dict) and isinstance(entry.get(section[:-1]), dict) for entry in entries
        ):
            raise ValueError(f"the kubeconfig's {section} are malformed")
    for section, (kind, keys) in LOCAL_KUBECONFIG_KEYS.items():
        for entry in config.get(section) or []:
            if found := [key for key in keys if key in entry[kind]]:
                raise ValueError(
                    f"a stored kubeconfig may name no program or file, but has {found[0]}: embed the credentials "
                    "(kubectl config view --minify --flatten), or use the worker's KUBECONFIG and set context"
                )
    return config


@lru_cache(maxsize=16)  # every submission loads its plugin, and parsing YAML would be a quarter of its cost
def _contexts_in(kubeconfig: str) -> tuple[object, tuple[object, ...]]:
    """The name of the current context, and those of all."""
    config = parse_kubeconfig(kubeconfig)
    return config.get("current-context"), tuple(entry.get("name") for entry in config["contexts"])


class KubernetesAttributes(BaseModel):
    kubeconfig: str | None = Field(default=None, max_length=MAX_KUBECONFIG_CHARACTERS, repr=False)
    context: Annotated[str, Field(min_length=1, max_length=1000)] | None = Field(default=None, validate_default=True)
    namespace: Namespace | None = None
    publish_address: Address | None = None
    cluster_domain: ObjectName = "cluster.local"
    allowed_host_paths: list[AbsolutePath] = []
    helper_image: Annotated[str, _matching(IMAGE.pattern, "an image's name")] = "busybox:1.37"
    pull_grace_seconds: Annotated[float, Field(ge=0, le=86_400, allow_inf_nan=False)] = 30

    @field_validator("kubeconfig")
    @classmethod
    def _check_kubeconfig(cls, text: str | None) -> str | None:
        if text is not None:
            _contexts_in(text)
        return text

    @field_validator("context")
    @classmethod
    def _check_context(cls, context: str | None, info: ValidationInfo) -> str | None:
        if text := info.data.get("kubeconfig"):
            current, names = _contexts_in(text)
            if (context or current) not in names:
                raise ValueError("expected the name of one of the kubeconfig's contexts")
        return context


class Toleration(BaseModel, extra="forbid"):
    key: LabelKey | Literal[""] = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: LabelValue = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    seconds: Annotated[int, Field(ge=0, lt=2**63)] | None = Field(
        default=None,
        validation_alias=AliasChoices("tolerationSeconds", "toleration_seconds"),
        serialization_alias="tolerationSeconds",
    )

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("the operator Exists takes no value")
        if self.operator == "Equal" and not self.key:
            raise ValueError("a toleration without a key needs the operator Exists")
        if self.seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds needs the effect NoExecute")
        return self


class QueueAttributes(BaseModel):
    namespace: Namespace | None = None
    node_selector: dict[LabelKey, LabelValue] | None = Field(default=None, max_length=100)
    tolerations: list[Toleration] | None = Field(default=None, max_length=100)
    service_account: ObjectName | None = None
    automount_service_account_token: bool | None = None
    image_pull_secrets: list[ObjectName] | None = Field(default=None, max_length=100)
    service_type: Literal["ClusterIP", "NodePort", "LoadBalancer"] | None = None
    workspace_storage_class: ObjectName | Literal[""] | None = None
    workspace_size: Annotated[str, _matching(r"[1-9][0-9]{0,5}[MGT]i?", "a size such as 10Gi")] | None = None
    workspace_access_mode: Literal["ReadWriteOnce", "ReadWriteMany"] | None = None
    run_as_user: Annotated[int, Field(strict=True, gt=0, lt=2**31)] | None = None

    def options(self) -> dict[str, Any]:
        """For `Workload.options`."""
        return self.model_dump(exclude={"namespace"}, exclude_defaults=True, by_alias=True)
