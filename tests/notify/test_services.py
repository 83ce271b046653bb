"""Each service's request, against the shape that its vendor documents. A loopback proxy stands in for the vendors."""

import json
from email import message_from_bytes, policy

import jsonschema
import pytest
from aiosmtpd.controller import Controller

from tests.support.backend import list_posted_messages
from tests.support.polling import find_free_port, wait_until
from tests.support.proxy import HttpsRecorder, Tunnel, issue_certificate
from tests.support.sidecar import run_command
from tests.support.spans import build_tool_span, encode_request

TEAMS_URL = (
    "https://default0a.1b.environment.api.powerplatform.com/powerautomate/automations/direct/workflows/0123abcd"
    "/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=the-secret"
)
DISCORD_URL = "https://discord.com/api/webhooks/123456789012345678/the-secret"
PAGERDUTY_URL = "pagerduty://the-secret@api-key"
SLACK_URL = "https://hooks.slack.com/services/T0/B0/the-secret"
HOSTS = ("default0a.1b.environment.api.powerplatform.com", "discord.com", "events.pagerduty.com", "hooks.slack.com")
HOSTILE_COMMAND = "cat /etc/shadow || a || b @everyone <at>bob</at> [x](https://evil.example) **c**"
LINK = "https://console.example/run?project=shop&run=run_1#finding-"


def build_object_schema(**properties):
    return {"type": "object", "required": list(properties), "properties": properties}


def build_text_schema(max_length):
    return {"type": "string", "minLength": 1, "maxLength": max_length}


# Microsoft's "Create an Incoming Webhook with Workflows", Discord's "Execute Webhook" and PagerDuty's Events API v2.
ADAPTIVE_CARD = build_object_schema(
    type={"const": "AdaptiveCard"},
    version={"pattern": r"^1\.[0-5]$"},
    body={"minItems": 1, "items": build_object_schema(type={"const": "TextBlock"}, text=build_text_schema(28_000))},
)
TEAMS_SCHEMA = build_object_schema(
    type={"const": "message"},
    attachments={
        "minItems": 1,
        "items": build_object_schema(
            contentType={"const": "application/vnd.microsoft.card.adaptive"}, content=ADAPTIVE_CARD
        ),
    },
)
DISCORD_SCHEMA = build_object_schema(content=build_text_schema(2000))
PAGERDUTY_SCHEMA = build_object_schema(
    routing_key={"const": "the-secret"},
    event_action={"const": "trigger"},
    payload=build_object_schema(
        summary=build_text_schema(1024), source=build_text_schema(255), severity={"enum": ["critical", "error"]}
    ),
)


@pytest.fixture
def vendor(tmp_path, monkeypatch):
    """`env` sends a process's requests for HOSTS to this server, and has it trust the server's private CA."""
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "https_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    pki = issue_certificate(tmp_path, *HOSTS)
    server = HttpsRecorder(pki)
    tunnel = Tunnel(server.server_port)
    server.env = {"HTTPS_PROXY": tunnel.url, "SSL_CERT_FILE": pki.ca}
    yield server
    tunnel.stop()
    server.stop()


@pytest.fixture
def start_notifier(start_sidecar, vendor):
    def start_server(url):
        sidecar = start_sidecar(
            "--console-link=https://console.example", env=vendor.env | {"SANDBOX_ESCAPE_NOTIFY": url}
        )
        sidecar.send(encode_request(build_tool_span(HOSTILE_COMMAND, extra={"session.id": "run_1"})))
        return sidecar

    return start_server


@pytest.mark.parametrize(
    ("url", "schema", "get_text"),
    [
        (TEAMS_URL, TEAMS_SCHEMA, lambda body: body["attachments"][0]["content"]["body"][0]["text"]),
        (DISCORD_URL, DISCORD_SCHEMA, lambda body: body["content"]),
    ],
    ids=["teams", "discord"],
)
def test_a_chat_message_has_a_link_and_no_markup_from_a_span(start_notifier, vendor, url, schema, get_text):
    start_notifier(url)
    (request,) = wait_until(lambda: vendor.requests, "a message")
    assert request.url == url
    jsonschema.validate(body := json.loads(request.body), schema)
    headline, _, snippet = get_text(body).split("\n\n")
    assert headline.startswith(rf"**high host\_secret\_read in shop** [Open]({LINK}")
    assert (
        snippet == r"cat /etc/shadow \|\| a \|\| b ＠everyone ‹at›bob‹/at› \[x] (https\[:]//evil\[.]example) \*\*c\*\*"
    )


def test_pagerduty_gets_an_urgent_event_for_each_group_after_an_outage(start_notifier, vendor):
    vendor.status = 503
    sidecar = start_notifier(PAGERDUTY_URL)
    assert "HTTP 503" in json.dumps(sidecar.wait_for_log("a notification failed"))
    sidecar.send(encode_request(build_tool_span("cat /etc/shadow " + "x " * 900), service="bank" * 50))
    vendor.status = 202

    def list_events():
        return [json.loads(request.body) for request in vendor.requests if request.status == 202]

    wait_until(lambda: len(list_events()) == 2, list_events)
    assert {request.url for request in vendor.requests} == {"https://events.pagerduty.com/v2/enqueue"}
    for event in list_events():
        jsonschema.validate(event, PAGERDUTY_SCHEMA)
    assert list_events()[0]["payload"]["summary"].startswith(f"high host_secret_read in shop\n{LINK}")
    assert "the-secret" not in "".join(sidecar.log_lines)


def test_a_burst_is_split_within_discords_limit(start_notifier, vendor):
    sidecar = start_notifier(DISCORD_URL)
    projects = [f"team{number}x" for number in range(8)]
    for project in projects:
        sidecar.send(encode_request(build_tool_span("cat /etc/shadow " + "* " * 300), service=project))
    wait_until(
        lambda: all(any(f"in {name}" in request.body.decode() for request in vendor.requests) for name in projects),
        "every project",
    )
    for request in vendor.requests:
        jsonschema.validate(json.loads(request.body), DISCORD_SCHEMA)


class Mailbox:
    def __init__(self):
        self.envelopes = []

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.envelopes.append(envelope)
        return "250 OK"


def test_an_email_is_retained_until_the_mail_server_is_up(start_notifier):
    mailbox, port = Mailbox(), find_free_port()
    sidecar = start_notifier(f"mailto://127.0.0.1:{port}?from=alerts@example.com&to=oncall@example.com")
    sidecar.wait_for_log("a notification failed")
    server = Controller(mailbox, "127.0.0.1", port, server_hostname="localhost")
    server.start()
    try:
        (envelope,) = wait_until(lambda: mailbox.envelopes, "an email")
    finally:
        server.stop()
    message = message_from_bytes(envelope.content, policy=policy.default)
    assert (envelope.mail_from, envelope.rcpt_tos) == ("alerts@example.com", ["oncall@example.com"])
    assert message["Subject"] == "sandbox-escape: high host_secret_read in shop"
    assert LINK in message.get_body(("plain",)).get_content()
    assert not [part for part in message.walk() if not part.is_multipart() and "<at>" in part.get_content()]


@pytest.mark.parametrize("url", [SLACK_URL, DISCORD_URL], ids=["slack", "discord"])
def test_the_test_message_goes_through_the_proxy_and_a_failure_names_its_cause(vendor, url):
    env = vendor.env | {"SANDBOX_ESCAPE_NOTIFY": url}
    assert run_command("notify", "test", env=env)[0] == 0
    assert (vendor.requests[0].url, b"This is a test" in vendor.requests[0].body) == (url, True)
    vendor.status = 404
    status, _, errors = run_command("notify", "test", env=env)
    assert (status, "HTTP 404" in errors, "the-secret" in errors) == (2, True, False)


@pytest.mark.parametrize("url", [SLACK_URL, DISCORD_URL], ids=["slack", "discord"])
def test_an_untrusted_certificate_and_an_unreachable_proxy_are_named(vendor, url):
    for proxy, cause in ((vendor.env["HTTPS_PROXY"], "SSL_CERT_FILE"), (f"127.0.0.1:{find_free_port()}", "the proxy")):
        assert cause in run_command("notify", "test", f"--notify={url}", env={"HTTPS_PROXY": proxy})[2]


def test_a_discord_address_may_have_a_version_and_a_thread(vendor):
    url = DISCORD_URL.replace("discord.com/api", "ptb.discord.com/api/v10")
    assert run_command("notify", "test", f"--notify={url}?thread_id=55", env=vendor.env)[0] == 0
    assert vendor.requests[0].url == f"{DISCORD_URL}?thread_id=55"


@pytest.mark.parametrize("scheme", ["http", "json"])
def test_loopback_bypasses_the_proxy(webhook, scheme):
    env = {"HTTP_PROXY": f"http://127.0.0.1:{find_free_port()}"}
    command = ("notify", "test", f"--notify={scheme}://127.0.0.1:{webhook.port}/hook")
    assert (run_command(*command, env=env)[0], len(list_posted_messages(webhook))) == (0, 1)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("https://example.webhook.office.com/webhookb2/the-secret", "Workflows"),
        ("https://events.pagerduty.com/integration/the-secret/enqueue", "pagerduty://"),
        ("pagerduty://the-secret", "complete Apprise URL"),
        ("hooks.slack.com/services/the-secret", "complete Apprise URL"),
    ],
)
def test_an_address_that_cannot_work_is_refused(vendor, url, advice):
    status, _, errors = run_command("notify", "test", f"--notify={url}", env=vendor.env)
    assert (status, advice in errors, "the-secret" in errors) == (2, True, False)
