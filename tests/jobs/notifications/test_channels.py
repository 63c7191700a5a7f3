import json
import logging
import ssl
from datetime import timedelta
from ipaddress import ip_address

import pytest
from aiosmtpd.smtp import AuthResult
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from jobs import control, inactive_users
from jobs.models import AuditEntry, Delivery, NotificationChannel
from jobs.notifications import Message, channels, messages, slack, tell
from jobs.secrets.rotation import rotate_keys
from jobs.util import outbound
from jobs.webhooks import outbox
from resman import environment
from resman.local.certificates import self_signed
from resman.local.ports import LOOPBACK, free_port
from tests.support.api import Api, faults, ok, refused
from tests.support.notifications import deliver_all, serving_mail, told
from tests.support.records import make_job, make_user

ROUTE = "/notification-channels"
HELLO = Message("hello", "Hello", "there")


@pytest.fixture
def api(db):
    return Api(make_user("ada"))


def add(api, target):
    return ok(api.post(ROUTE, {"target": target}))


def try_out(api, channel):
    sent = ok(api.post(f"{ROUTE}/{channel['id']}/test"))
    deliver_all()
    return ok(api.get(f"{ROUTE}/{channel['id']}/deliveries", limit=1, filter_exp=f"id eq {sent['id']}"))[0]


def test_a_url_is_never_shown_stored_or_logged_whole(api, endpoint, caplog, settings):
    caplog.set_level(logging.DEBUG)
    channel = add(api, f"{endpoint.url}/500/hidden-token\n")
    settings.RESMAN_ENCRYPTION_KEYS = ["newer"]
    rotate_keys()
    settings.SECRET_KEY = "another"
    assert (channel["kind"], channel["target"]) == ("slack", endpoint.url.removeprefix("http://"))
    outcome = try_out(api, channel)
    assert [request.path for request in endpoint.requests] == ["/500/hidden-token"]
    assert (outcome["status"], outcome["attempts"], outcome["error"]) == ("failed", 1, "the endpoint answered 500")
    listed = ok(api.get(ROUTE, limit=10))
    assert listed[0]["problem"] == outcome["error"]
    rows = [list(model.objects.values()) for model in (NotificationChannel, Delivery, AuditEntry)]
    assert "hidden-token" not in f"{channel} {listed} {rows} {caplog.text}"
    audited = AuditEntry.objects.filter(target_type="notification_channel").order_by("pk")
    assert [each.action for each in audited] == ["create", "test"]


def test_a_try_that_is_under_way_does_not_hide_the_last_problem(api, endpoint):
    channel = add(api, f"{endpoint.url}/500")
    try_out(api, channel)
    tell(api.user.pk, HELLO)
    assert outbox.claim(*outbox.due_ids(workers=1))
    assert ok(api.get(f"{ROUTE}/{channel['id']}"))["problem"] == "the endpoint answered 500"


def test_users_text_mentions_no_one_and_links_nowhere():
    name = "<!channel> <https://example.org|x> @everyone [a](b) www.example.org & ü"
    body = json.loads(slack.body(name, name))
    assert not any(markup in body["text"] for markup in ("<", ">", "://", "@everyone", "](", "www."))
    assert body["text"].replace("\N{ZERO WIDTH SPACE}", "").endswith("@everyone [a](b) www.example.org &amp; ü")
    assert (body["mrkdwn"], body["parse"]) == (False, "none")


@pytest.mark.usefixtures("mail_server")
@pytest.mark.parametrize(
    "target",
    [
        *("", "ada", "a@example.org, b@example.org", "a@example.org\nBcc: b@example.org", "Ada <a@example.org>"),
        *("b%example.net@example.org", '"b@example.net"@example.org', "a@example..org", f"{'a' * 300}@example.org"),
        *("ftp://127.0.0.1/", "http://127.0.0.1/", "https://private.test/", "https://"),
    ],
)
def test_a_bad_target_is_refused(api, target, monkeypatch):
    monkeypatch.setattr(outbound, "_look_up", lambda host: [ip_address("127.0.0.1")])
    assert faults(api.post(ROUTE, {"target": target})) == [["body", "target"]]


def test_mail_is_refused_unless_it_can_go_there(api, settings):
    assert "RESMAN_MAIL_HOST" in api.post(ROUTE, {"target": "ada@example.org"}).text
    settings.EMAIL_HOST, settings.RESMAN_MAIL_DOMAINS = "127.0.0.1", ["Example.org"]
    assert "only to example.org" in api.post(ROUTE, {"target": "ada@example.net"}).text
    assert add(api, "ada@EXAMPLE.org")["kind"] == "mail"


@pytest.mark.parametrize("value", ["", "resman", "a@example.org\nBcc: b@example.org"])
def test_a_mail_server_needs_a_sender(monkeypatch, value):
    monkeypatch.setenv("RESMAN_MAIL_FROM", value)
    with pytest.raises(ImproperlyConfigured, match="RESMAN_MAIL_FROM"):
        environment.sender("RESMAN_MAIL_FROM", required=True)


def test_a_subject_is_not_read_as_an_encoded_word(api, mail_server):
    add(api, "ada@example.org")
    tell(api.user.pk, Message("hello", "=?utf-8?q?a=0Ab?=", ""))
    deliver_all()
    assert mail_server.mails[0][1]["Subject"] == "[resman] = ?utf-8?q?a=0Ab?="


def test_mail_goes_to_one_address_whatever_its_subject_holds(api, mail_server):
    add(api, "ada@example.org")
    tell(api.user.pk, Message("hello", "ü\r\nBcc: b@example.org", "one\n.\ntwo"))
    deliver_all()
    [(recipients, mail)] = mail_server.mails
    assert (recipients, mail["Bcc"], mail["Subject"]) == (["ada@example.org"], None, "[resman] ü  Bcc: b@example.org")
    *_, one, dot, two, _, _, origin = mail.get_content().splitlines()
    assert (one, dot, two, origin.startswith("The resman user ada added this address.")) == ("one", ".", "two", True)
    assert mail["Message-ID"] == f"<{Delivery.objects.get(status='delivered').message_id}@example.org>"


@pytest.mark.usefixtures("mail_server")
def test_a_test_tells_what_the_mail_server_did_and_any_other_message_is_retried(api, settings):
    unknown, known = add(api, "unknown@example.org"), add(api, "ada@example.org")
    assert try_out(api, known)["status"] == "delivered"
    assert try_out(api, unknown)["error"] == "the mail server answered 550 No such user"
    settings.EMAIL_PORT = free_port()
    assert try_out(api, known)["error"].startswith("the connection to the mail server failed")
    tell(api.user.pk, HELLO)
    deliver_all()
    assert Delivery.objects.filter(status="pending", attempts=1, next_attempt_at__gt=timezone.now()).count() == 2


@pytest.mark.filterwarnings("ignore:Session.login_data is deprecated")
@pytest.mark.parametrize("starttls", [True, False])
def test_mail_checks_the_certificate_and_logs_in(api, settings, tmp_path, monkeypatch, starttls):
    def authenticator(server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"resman", b"right"), handled=False)

    certificate, context = self_signed(tmp_path, [LOOPBACK], []), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate.path, tmp_path / "certificate.key")
    security = {"tls_context": context} if starttls else {"ssl_context": context, "auth_require_tls": False}
    with serving_mail(settings, authenticator=authenticator, **security) as mailbox:
        settings.EMAIL_USE_TLS, settings.EMAIL_USE_SSL, settings.EMAIL_HOST_USER = starttls, not starttls, "resman"
        channel = add(api, "ada@example.org")

        def error_with(password):
            settings.EMAIL_HOST_PASSWORD = password
            return try_out(api, channel)["error"]

        assert "certificate verify failed" in error_with("right")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate.path))
        assert error_with("wrong") == "the mail server refused RESMAN_MAIL_USER and RESMAN_MAIL_PASSWORD"
        assert error_with("ü").endswith("must be ASCII")
        assert (error_with("right"), len(mailbox.mails)) == (None, 1)


def test_the_hourly_limit_is_told_once_and_outlasts_the_channel(api, endpoint, settings, monkeypatch):
    settings.RESMAN_NOTIFICATIONS_PER_HOUR = 3
    monkeypatch.setattr("jobs.notifications.messages._this_hour", lambda: api.user.date_joined)
    channel = add(api, endpoint.url)
    for _ in range(4):
        tell(api.user.pk, HELLO, HELLO)
    assert told("type") == ["hello"] * 3 + ["limit"] + ["hello"] * 5
    assert Delivery.objects.filter(outbox.IS_DUE).count() == 4
    assert api.delete(f"{ROUTE}/{channel['id']}").status_code == 204
    assert refused(api.post(f"{ROUTE}/{add(api, endpoint.url)['id']}/test")) == 409
    assert outbox.due_ids(workers=1) == []
    monkeypatch.setattr("jobs.notifications.messages._this_hour", timezone.now)
    tell(api.user.pk, HELLO)
    assert len(outbox.due_ids(workers=1)) == 1
    monkeypatch.setattr(outbox, "KEPT", -outbox.KEPT)
    outbox.prune_deliveries()
    assert told("type") == ["hello"]


def test_what_is_over_the_limit_comes_as_one_summary_with_the_failures_first(api, endpoint, settings, monkeypatch):
    settings.RESMAN_NOTIFICATIONS_PER_HOUR = 2
    monkeypatch.setattr(messages, "_this_hour", lambda: api.user.date_joined)
    monkeypatch.setattr(messages, "MOST_IN_SUMMARY", 2)
    add(api, f"{endpoint.url}/200"), add(api, f"{endpoint.url}/204")
    for name, status in zip("abcde", ["succeeded"] * 4 + ["failed"], strict=True):
        tell(api.user.pk, Message(f"job.{status}", f"{name} {status}", "text"))
    deliver_all()
    assert len(endpoint.requests) == 4
    Delivery.objects.filter(status="pending").update(next_attempt_at=api.user.date_joined - timedelta(hours=1))
    deliver_all()
    summary = "Notifications that were held back: 4\ne failed\nb succeeded\nAnd 2 more."
    heard = sorted((request.path, json.loads(request.body)["text"]) for request in endpoint.requests[4:])
    assert heard == [("/200", summary), ("/204", summary)]


def test_a_channel_whose_token_has_expired_gets_one_notice_and_no_message(api, endpoint):
    api.user.tokens.update(expires_at=timezone.now() + timedelta(days=1))
    assert "Your token expires" in api.post(ROUTE, {"target": f"{endpoint.url}/200"}).headers["Warning"]
    api.user.tokens.update(expires_at=timezone.now())
    for _ in range(2):
        tell(api.user.pk, HELLO, HELLO)
        deliver_all()
    [text] = [json.loads(request.body)["text"] for request in endpoint.requests]
    assert (text.startswith("Your notifications have stopped"), "Hello" in text, "ada" in text) == (True, False, False)
    assert add(Api(api.user), f"{endpoint.url}/200")["problem"] is None


def test_a_channel_ends_with_its_token_until_it_is_added_again(api, endpoint):
    channel = add(api, f"{endpoint.url}/200")
    api.user.tokens.update(revoked_at=timezone.now())
    api = Api(api.user)
    assert try_out(api, channel)["error"] == ok(api.get(f"{ROUTE}/{channel['id']}"))["problem"] == channels.NO_TOKEN
    assert endpoint.requests == []
    assert add(api, f"{endpoint.url}/200")["id"] == channel["id"]
    assert try_out(api, channel)["status"] == "delivered"


def test_a_user_has_a_limited_number_of_channels(api, endpoint):
    for number in range(channels.MAX_PER_OWNER):
        add(api, f"{endpoint.url}/{number}")
    assert refused(api.post(ROUTE, {"target": endpoint.url})) == 409


def test_a_deactivated_user_is_told_nothing(api, endpoint):
    add(api, endpoint.url)
    control.cancel([make_job(api.user, notify=["end"]).pk], by="test")
    make_job(api.user, notify=["end"])
    api.user.is_active = False
    api.user.save()
    inactive_users.end_work(api.user)
    assert [each.status for each in Delivery.objects.all()] == ["failed"]
