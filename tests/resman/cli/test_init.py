"""From `resman up --host` to a job, as its administrator and a colleague would go."""

import re

import httpx
import pytest
import yaml

from resman.client import Client
from resman.client.certificates import read_certificates, trusting
from tests.support.commands import Up, run_resman
from tests.support.engine import removing_containers

pytestmark = pytest.mark.slow

KEY = "from jobs import installation; print(installation.key())"


def test_a_new_installation_runs_a_job_and_serves_colleagues(tmp_path, docker_lab, kubernetes_lab):
    own, colleague = ({"XDG_CONFIG_HOME": str(tmp_path / name)} for name in ("own", "colleague"))
    runtimes = {"DOCKER_HOST": docker_lab.url, "KUBECONFIG": str(kubernetes_lab.kubeconfig)}
    address, certificate = kubernetes_lab.host_ip, tmp_path / "data" / "certificate.pem"

    def command(*arguments, config=own):
        done = run_resman(*arguments, **config)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with Up(tmp_path / "data", "--host", address, **own, **runtimes) as up:
        url = re.search(r"ready at (\S+)", up.output)[1]
        assert url.startswith(f"https://{address}:")
        cluster = up.request("POST", "/init?dry_run=true", json={"runtime": "kubernetes"}).json()["document"]
        assert cluster["queues"][0]["maximum_allowed_resources"]["nvidia_gpu"] == 2
        assert cluster["plugins"][0]["attributes"] == {"helper_image": kubernetes_lab.image}

        [queue] = yaml.safe_load(command("init"))["queues"]
        assert (queue["plugin"], queue["maximum_allowed_resources"]["cpu"]) == (
            "docker",
            docker_lab.client.info()["NCPU"],
        )

        # A colleague's browser.
        with httpx.Client(base_url=url, verify=trusting(read_certificates(certificate)), trust_env=False) as browser:
            assert browser.get("/admin/", follow_redirects=True).url.path == "/admin/login/"
            login = {"username": "admin", "password": up.env["RESMAN_ADMIN_PASSWORD"], "next": "/admin/"}
            login["csrfmiddlewaretoken"] = browser.cookies["resman_csrf"]
            page = browser.post("/admin/login/", data=login, headers={"Origin": url}, follow_redirects=True)
            assert (page.status_code, page.url.path) == (200, "/admin/")
            assert "Strict-Transport-Security" not in page.headers  # it would bind the machine's other ports too
            assert all(cookie.secure for cookie in browser.cookies.jar)
        with pytest.raises(httpx.TransportError):
            httpx.get(f"{url.replace('https', 'http')}/readyz", trust_env=False)

        # A colleague's command line.
        sign_in = {"input": up.env["RESMAN_TOKEN"], **colleague}
        assert "resman login --ca-certificate" in run_resman("login", url, **sign_in).stderr
        assert run_resman("login", url, "--ca-certificate", certificate, **sign_in).returncode == 0
        key = re.search(r"[0-9a-f]{8}", command("manage", "shell", "-v0", "-c", KEY, config=up.env))[0]
        with removing_containers(docker_lab, key=key):
            (tmp_path / "words").write_text("hello\n")
            job = ("--image", docker_lab.image, "--input", tmp_path / "words")
            assert (
                command("run", *job, "--", "sh", "-c", 'cat "$RESMAN_WORKSPACE/words"', config=colleague) == "hello\n"
            )

            # A controller is told an address that it reaches, and the certificate with which the client gets in.
            script = f'nc -w 30 {address} {url.rpartition(":")[2]} -e true && echo "$RESMAN_URL $RESMAN_CA_CERTIFICATE"'
            attributes = {"image": docker_lab.image, "command": ["sh", "-c", script], "api_access": True}
            application = {"name": "controller", "version": "1"}
            config = {"application": application, "queue": "default", "attributes": attributes}
            up.request("POST", "/apply", json={"applications": [application], "runtime_configs": [config]})
            told_url, told_certificate = command("run", "--app", "controller").split(maxsplit=1)
            with Client(told_url, up.env["RESMAN_TOKEN"], ca_certificate=told_certificate) as client:
                assert client.default_queue().name == "default"
            assert up.stop() == 0

    assert "run `resman init`" in up.output
    assert "resman login URL" in run_resman("jobs", **own).stderr
