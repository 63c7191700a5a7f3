"""What the Helm chart renders. tests/deploy/test_helm.py installs it."""

import base64
import json
import tomllib

import pytest
import yaml

from tests.support.helm import CHART, HelmError, run_helm

pytestmark = pytest.mark.slow

REQUIRED = {"image": {"repository": "resman"}, "databaseUrl": "postgresql://db/resman", "redisUrl": "redis://redis"}
OWN_SECRET = {"existingSecret": "mine", "databaseUrl": "", "redisUrl": ""}
INGRESS = {"enabled": True, "host": "resman.example.com"}


class Rendered:
    def __init__(self, release="resman", **values):
        text = run_helm("template", release, CHART, "--namespace", "team", values=REQUIRED | values)
        self.objects = [item for item in yaml.safe_load_all(text) if item]
        templates = [item["spec"]["template"] for item in self.all("Deployment") + self.all("Job")]
        self.pods = {pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod for pod in templates}
        assert set(self.pods) == {"web", "worker", "migration"}

    def all(self, kind):
        return [item for item in self.objects if item["kind"] == kind]

    def env(self, component):
        [container] = self.pods[component]["spec"]["containers"]
        return {item["name"]: item.get("value") or item["valueFrom"] for item in container["env"]}


@pytest.mark.parametrize("values", [{}, OWN_SECRET | {"ingress": INGRESS, "jobs": {"listNodes": True}}])
def test_the_chart_passes_lint(values):
    assert "0 chart(s) failed" in run_helm("lint", "--strict", CHART, values=REQUIRED | values)


def test_the_default_tag_is_the_projects_version():
    version = tomllib.loads((CHART.parents[2] / "pyproject.toml").read_text())["project"]["version"]
    assert Rendered().pods["web"]["spec"]["containers"][0]["image"] == f"resman:{version}"


def test_the_oidc_rule_may_be_a_map():
    rule = {"repository_owner_id": 1234567890, "ref": ["refs/heads/main"]}
    env = Rendered(settings={"RESMAN_OIDC_REQUIRED_CLAIMS": rule}).env("web")
    assert env["RESMAN_OIDC_REQUIRED_CLAIMS"] == json.dumps(rule, sort_keys=True, separators=(",", ":"))


def test_storage_is_the_database_unless_a_bucket_or_a_claim_is_given():
    assert "RESMAN_STORAGE_URL" not in Rendered().env("web")
    assert "RESMAN_STORAGE_URL" not in Rendered(storage=None).env("web")

    bucket = {"url": "s3://team/resman", "endpoint": "https://s3.example.com", "secret": "keys"}
    with_bucket, with_claim = Rendered(storage={"bucket": bucket}), Rendered(storage={"claim": "files"})
    for component in ("web", "worker"):
        env = with_bucket.env(component)
        assert (env["RESMAN_STORAGE_URL"], env["AWS_ENDPOINT_URL"]) == (bucket["url"], bucket["endpoint"])
        assert env["AWS_SECRET_ACCESS_KEY"] == {"secretKeyRef": {"name": "keys", "key": "AWS_SECRET_ACCESS_KEY"}}

        pod = with_claim.pods[component]["spec"]
        assert with_claim.env(component)["RESMAN_STORAGE_URL"] == "file:///storage"
        assert {"name": "storage", "persistentVolumeClaim": {"claimName": "files"}} in pod["volumes"]
        assert {"name": "storage", "mountPath": "/storage"} in pod["containers"][0]["volumeMounts"]

    with pytest.raises(HelmError, match="not both"):
        Rendered(storage={"bucket": bucket, "claim": "files"})


def test_pods_are_confined_and_only_workers_get_a_token():
    for component, pod in Rendered().pods.items():
        [container] = pod["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["limits"]["memory"]
        assert pod["spec"]["automountServiceAccountToken"] is False
        assert ("serviceAccountToken" in str(pod["spec"]["volumes"])) == (component == "worker")
        assert ("livenessProbe" in container) == (component != "migration")


def test_by_default_jobs_get_a_namespace_of_their_own():
    chart = Rendered()
    [namespace], [role] = chart.all("Namespace"), chart.all("Role")
    assert namespace["metadata"]["name"] == role["metadata"]["namespace"] == "team-jobs"
    assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "baseline"
    assert not chart.all("ClusterRole") + chart.all("Ingress")


def test_each_listed_namespace_gets_a_role_and_the_first_is_the_default():
    chart = Rendered(jobs={"namespaces": ["gpu", "123", "team"], "allowReleaseNamespace": True, "listNodes": True})
    for kind in ("Role", "RoleBinding"):
        assert {item["metadata"]["namespace"] for item in chart.all(kind)} == {"gpu", "123", "team"}
    assert chart.pods["worker"]["metadata"]["annotations"]["resman/job-namespace"] == "gpu"
    assert chart.all("ClusterRole")[0]["rules"] == [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]
    assert not chart.all("Namespace")


def test_reading_usage_is_a_right_of_its_own():
    (role,) = Rendered(jobs={"readUsage": True}).all("ClusterRole")
    assert role["rules"] == [{"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": ["get"]}]


def test_secrets_appear_only_in_secrets():
    url = "postgresql://resman:p%40ss'$(word)@db/resman"
    chart = Rendered(databaseUrl=url)
    data = {key: base64.b64decode(text).decode() for item in chart.all("Secret") for key, text in item["data"].items()}
    assert data["RESMAN_DATABASE_URL"] == url
    assert len(data["RESMAN_SECRET_KEY"]) == 64
    assert "p%40ss" not in str(chart.objects)


def test_an_existing_secret_replaces_the_charts():
    chart = Rendered(**OWN_SECRET)
    assert not chart.all("Secret")
    for component in chart.pods:
        sources = [value["secretKeyRef"]["name"] for value in chart.env(component).values() if isinstance(value, dict)]
        assert sources == ["mine"] * 4


@pytest.mark.parametrize("change", [{"redisUrl": "redis://other"}, {"settings": {"RESMAN_LOG_LEVEL": "DEBUG"}}])
def test_a_changed_setting_replaces_every_pod(change):
    before, after = Rendered(), Rendered(**change)
    assert all(before.pods[component] != after.pods[component] for component in before.pods)
    assert before.all("Job")[0]["metadata"]["name"] != after.all("Job")[0]["metadata"]["name"]


def test_rendering_again_replaces_no_pod():
    assert Rendered().pods == Rendered().pods


def test_a_user_s_uploads_start_with_little_room_on_a_disk_that_web_cannot_see():
    name = "RESMAN_UPLOAD_BYTES_PER_USER"
    assert Rendered(settings={"RESMAN_LOG_LEVEL": "DEBUG"}).env("web")[name] == str(5 * 1024**3)
    assert Rendered(settings={name: 50 * 1024**3}).env("web")[name] == str(50 * 1024**3)


def test_settings_arrive_as_written():
    settings = {"RESMAN_LOG_LIMIT_BYTES": 16777216, "RESMAN_HTTPS": True, "RESMAN_PROCESS_DIR": "/a/$(B)"}
    env = Rendered(settings=settings).env("worker")
    assert [env[name] for name in settings] == ["16777216", "true", "/a/$$(B)"]


@pytest.mark.parametrize(("tls_secret", "https"), [("certificate", "1"), ("", "0")])
def test_an_ingress_sets_the_hosts_and_the_scheme(tls_secret, https):
    chart = Rendered(ingress=INGRESS | {"tlsSecret": tls_secret}, allowedHosts=["other.example.com"])
    env = chart.env("web")
    service = {"resman", "resman.team", "resman.team.svc", "resman.team.svc.cluster.local"}
    assert service | {"resman.example.com", "other.example.com"} < set(env["RESMAN_ALLOWED_HOSTS"].split(","))
    assert (env["RESMAN_HTTPS"], env["RESMAN_TRUSTED_PROXIES"]) == (https, "*")
    tls = [{"hosts": ["resman.example.com"], "secretName": tls_secret}] if tls_secret else None
    assert chart.all("Ingress")[0]["spec"].get("tls") == tls


def test_an_endpoint_domain_reaches_the_ingress_and_the_settings():
    chart = Rendered(ingress=INGRESS | {"tlsSecret": "certificate", "endpointDomain": "jobs.example.net"})
    spec, hosts = chart.all("Ingress")[0]["spec"], ["resman.example.com", "*.jobs.example.net"]
    assert [rule["host"] for rule in spec["rules"]] == spec["tls"][0]["hosts"] == hosts
    assert chart.env("worker")["RESMAN_ENDPOINT_DOMAIN"] == "jobs.example.net"


def test_placement_and_extras_reach_the_pod():
    placement = {"nodeSelector": {"pool": "system"}, "tolerations": [{"operator": "Exists"}]}
    volume, mount = {"name": "ca", "secret": {"secretName": "ca"}}, {"name": "ca", "mountPath": "/ca"}
    extras = {"extraEnv": [{"name": "A", "value": "b"}], "extraVolumes": [volume], "extraVolumeMounts": [mount]}
    chart = Rendered(worker=placement, image={"repository": "resman", "pullSecrets": ["registry"]}, **extras)
    spec = chart.pods["worker"]["spec"]
    assert spec == spec | placement | {"imagePullSecrets": [{"name": "registry"}]}
    assert (spec["volumes"][-1], spec["containers"][0]["volumeMounts"][-1]) == (volume, mount)
    assert chart.env("worker")["A"] == "b"
    assert "nodeSelector" not in chart.pods["web"]["spec"]


@pytest.mark.parametrize("release", ["a" * 53, "1.2"])
def test_any_release_name_gives_valid_names(release):
    chart = Rendered(release)
    for item in chart.all("Service") + chart.all("Job"):
        name = item["metadata"]["name"]
        assert (name[0].isalpha(), "." in name, len(name) <= 63) == (True, False, True)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": {}}, "Set image.repository"),
        ({"databaseUrl": ""}, "Set databaseUrl"),
        ({"redisUrl": ""}, "Set redisUrl"),
        ({"existingSecret": "mine"}, "not both"),
        ({"ingress": {"enabled": True}}, "Set ingress.host"),
        ({"jobs": {"namespaces": ["team"]}}, "could mount resman's Secrets"),
        ({"jobs": {"namespaces": ["Not valid"]}}, "namespaces"),
        ({"settings": {"RESMAN_MAIL_PASSWORD": "word"}}, "readable in every Pod's spec"),
        ({"settings": {"RESMAN_SECRET_KEY": "key"}}, "readable in every Pod's spec"),
        ({"workers": {"replicas": 3}}, "workers"),
        ({"web": {"replicas": -1}}, "replicas"),
    ],
)
def test_bad_values_are_refused_with_the_cause(values, words):
    with pytest.raises(HelmError, match=words):
        Rendered(**values)
