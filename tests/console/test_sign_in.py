"""The access file, and a provider that misbehaves. A real one is in backends/test_browser_sign_in.py."""

import json
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey
from yarl import URL

from sandbox_escape.console.auth.email_verification import find_verification_problem
from sandbox_escape.console.auth.role_bindings import AccessError, AccessFile, Person
from tests.support.fleet import TOKENS
from tests.support.sidecar import run_command

ACCESS_YAML = """\
version: 1
grants:
  - {role: admin, people: [Ann@Example.com, subject-7]}
  - {role: analyst, groups: shop, projects: "shop-*"}
  - role: viewer
    people: ["*@example.com"]
    users: [{email}]
"""
SIGNING_KEY = ECKey.generate_key("P-256", {"kid": "one"})


def list_roles(access_file, *person):
    return [str(grant) for grant in access_file.resolve_principal(Person(*person)).grants]


@pytest.mark.parametrize(
    "file_text", [ACCESS_YAML, "\ufeff" + ACCESS_YAML.replace("\n", "\r\n"), ACCESS_YAML.replace("role", "Role")]
)
def test_people_and_groups_get_their_roles(write_rules_file, file_text):
    access_file = AccessFile(write_rules_file(file_text))
    assert list_roles(access_file, "1", "ann@example.com") == ["admin", "viewer; users ann@example.com"]
    assert list_roles(access_file, "4", "Ann@EXAMPLE.com")[0] == "admin"
    assert (
        list_roles(AccessFile(write_rules_file(file_text.replace("Ann", "kim"), "k")), "5", "\u212aim@example.com")[0]
        != "admin"
    )
    assert list_roles(access_file, "2", "*@example.com") == ["viewer; users [*]@example.com"]
    assert list_roles(access_file, "3", "bo@example.com.test", ("shop",)) == ["analyst; projects shop-*"]
    assert (list_roles(access_file, "subject-7"), list_roles(access_file, "Ann@Example.com")) == (["admin"], [])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("grants:\n- {role: boss, people: a}", ":2: grants.role: must be one of"),
        ("grants:\n- {role: admin, people: a, project: x}", "did you mean"),
        ("grants:\n- role: admin\n  people: a\n  projects:", ":4: grants.projects: is empty"),
        ("grants:\n- {role: admin, people: a, users: []}", "users: is empty"),
        (
            "grants:\n- &a {role: viewer, people: a}\n- {<<: {projects: []}, role: admin, people: b}",
            "projects: is empty",
        ),
        ("grants:\n- {role: admin}", "needs people or groups"),
        ("grants:\n- {role: admin, people: a, projects: '[z-a]'}", "cannot be used"),
        ("version: 2", "must be 1"),
        ("", "must be a mapping"),
    ],
)
def test_an_invalid_file_is_reported_and_the_previous_one_stays_active(write_rules_file, text, problem):
    access_file = AccessFile(write_rules_file(ACCESS_YAML))
    with pytest.raises(AccessError, match=problem):
        AccessFile(write_rules_file(text))
    assert list_roles(access_file, "subject-7") == ["admin"]
    write_rules_file("grants: []")
    assert list_roles(access_file, "subject-7") == []


def test_flags_that_cannot_work_are_refused(write_rules_file):
    flags = ("console", "--oidc-client-id=c", f"--access={write_rules_file(ACCESS_YAML)}")
    assert "needs all of" in run_command(*flags, env=TOKENS)[2]
    assert "must begin with https" in run_command(*flags, "--oidc-issuer=http://provider.example", env=TOKENS)[2]


class ProviderHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        is_refused = self.path == "/token" and self.server.required_form_text not in form
        self.send_response(400 if is_refused else 200)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.responses[self.path]).encode())

    do_POST = do_GET  # noqa: N815


@pytest.fixture
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), ProviderHandler) as server:
        server.url = url = f"http://127.0.0.1:{server.server_port}"
        endpoints = {"authorization_endpoint": "/auth", "token_endpoint": "/token", "jwks_uri": "/keys", "issuer": ""}
        endpoints["userinfo_endpoint"] = "/userinfo"
        server.required_form_text = ""
        server.responses = {
            "/.well-known/openid-configuration": {name: url + path for name, path in endpoints.items()},
            "/userinfo": {"sub": "1"},
            "/keys": {"keys": [SIGNING_KEY.as_dict(private=False)]},
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def start_console(fleet, provider, write_rules_file):
    flags = (f"--oidc-issuer={provider.url}", "--oidc-client-id=c", f"--access={write_rules_file(ACCESS_YAML)}")
    return partial(fleet.start_console, *flags, env={"SANDBOX_ESCAPE_OIDC_CLIENT_SECRET": "the-secret"})


@pytest.fixture
def console(start_console):
    return start_console()


@pytest.fixture
def sign_in(console, provider):
    def sign_in(key=SIGNING_KEY, alg="ES256", state="", callback_browser=None, **changes):
        browser = requests.Session()
        start = browser.get(console.get_url("console", "/login/sso?next=/tokens"), allow_redirects=False)
        authorization_query = URL(start.headers["Location"]).query
        claims = {
            "iss": provider.url,
            "aud": "c",
            "sub": "1",
            "exp": int(time.time()) + 60,
            "nonce": authorization_query["nonce"],
        }
        claims = {
            name: value
            for name, value in (claims | {"email": "ann@example.com", "email_verified": True} | changes).items()
            if value is not None
        }
        provider.responses["/token"] = {
            "id_token": jwt.encode({"alg": alg, "kid": "one"}, claims, key),
            "access_token": "a",
        }
        return (callback_browser or browser).get(
            authorization_query["redirect_uri"], params={"code": "x", "state": state + authorization_query["state"]}
        )

    return sign_in


def test_sign_in_requires_a_valid_token_and_the_initiating_browser(console, sign_in):
    assert (sign_in().status_code, sign_in().url) == (200, console.get_url("console", "/tokens"))
    other_browser = requests.Session()
    other_browser.get(console.get_url("console", "/login/sso"), allow_redirects=False)
    for invalid_arguments in (
        *({name: "other"} for name in ("iss", "aud", "azp", "nonce", "state")),
        *({name: None} for name in ("iss", "aud", "exp", "nonce", "sub")),
        {"exp": int(time.time()) - 600},
        {"key": ECKey.generate_key("P-256")},
        {"key": OctKey.import_key("a secret that is long enough for this"), "alg": "HS256"},
        {"callback_browser": requests.Session()},
        {"callback_browser": other_browser},
    ):
        assert sign_in(**invalid_arguments).status_code == 401, invalid_arguments


def test_an_address_that_is_not_verified_gives_no_role_and_the_cause_is_shown(console, sign_in, write_rules_file):
    response = sign_in(email_verified=None)
    cause = "the address ann@example.com is not verified: the provider sent neither the claim email_verified nor"
    assert (response.status_code, cause in response.text) == (403, True)
    assert cause in console.wait_for_log("got no role")[0]["cause"]
    assert "no grant in the access file names this address" in sign_in(email="ann@example.org").text
    assert sign_in(email_verified=None, xms_edov=True).ok
    write_rules_file(f"trust_unverified_email: true\n{ACCESS_YAML}")
    assert sign_in(email_verified=None).ok


def test_userinfo_verifies_only_the_address_that_it_names(provider, sign_in):
    def get_status(userinfo, **claims):
        provider.responses["/userinfo"] = userinfo and {"sub": "1"} | userinfo
        return sign_in(**{"email_verified": None, "groups": ["everyone"]} | claims).status_code

    verified = {"email": "ann@example.com", "email_verified": True}
    assert get_status(verified) == get_status(verified, email=None) == 200
    assert get_status(verified | {"email_verified": False}) == 403
    assert get_status(verified | {"email": "eve@example.org"}) == 403
    assert get_status(verified, email_verified=False, groups=None) == 403
    assert get_status({"email": "ann@example.com"}, email=None, email_verified=True) == 403
    assert get_status(None) == 403  # The endpoint fails, and the sign-in goes on without a verified address.


def test_a_failing_userinfo_endpoint_is_ignored_only_if_the_id_token_gives_a_role(provider, sign_in):
    provider.responses["/userinfo"] = None
    assert sign_in().ok
    response = sign_in(email=None)
    assert (response.status_code, "/userinfo gave no usable answer" in response.text) == (401, True)


def test_a_client_that_is_registered_for_client_secret_post_signs_in(provider, sign_in):
    provider.required_form_text = "client_secret=the-secret"
    assert sign_in().ok
    provider.required_form_text = "client_secret=another"
    assert "id and secret" in sign_in().text


@pytest.mark.parametrize("claims", [{"_claim_names": {"groups": "src1"}}, {"hasgroups": True}])
def test_a_group_overage_is_explained(console, sign_in, claims):
    response = sign_in(email="eve@example.org", **claims)
    assert (response.status_code, "group overage" in response.text) == (403, True)
    assert sign_in(**claims).ok
    assert "group overage" in console.wait_for_log("without their groups")[0]["cause"]


def test_a_failed_sign_in_keeps_the_destination(console, sign_in):
    assert 'name="next" value="/tokens"' in sign_in(nonce="other").text
    retry_page = requests.post(console.get_url("console", "/login"), {"token": "wrong", "next": "/run?run=r#finding-1"})
    assert 'name="next" value="/run?run=r#finding-1"' in retry_page.text


def list_requested_scopes(console):
    """Refuses each request with `invalid_scope`, and returns the scopes of each."""
    browser, scopes = requests.Session(), []
    response = browser.get(console.get_url("console", "/login/sso"), allow_redirects=False)
    while response.is_redirect and len(scopes) < 5:
        query = URL(response.headers["Location"]).query
        scopes.append(query["scope"])
        refusal = {"error": "invalid_scope", "state": query["state"]}
        response = browser.get(query["redirect_uri"], params=refusal, allow_redirects=False)
    assert "check --oidc-scopes" in response.text
    return scopes


def test_the_scope_groups_is_dropped_if_the_provider_lists_it_and_refuses_it(provider, start_console):
    provider.responses["/.well-known/openid-configuration"]["scopes_supported"] = ["openid", "groups"]
    assert list_requested_scopes(start_console()) == ["openid email profile groups", "openid email profile"]
    assert list_requested_scopes(start_console("--oidc-scopes=email, roles")) == ["openid email roles"]


GOOGLE = {"iss": "https://accounts.google.com"}


@pytest.mark.parametrize(
    ("email", "claims", "is_verified"),
    [
        ("ann@example.com", {"email_verified": "true"}, True),
        ("ann@example.com", {"email_verified": "false"}, False),
        ("ann@example.com", {"xms_edov": "1"}, True),
        ("ann@example.com", {"xms_edov": False}, False),
        ("ann@example.com", {"xms_edov": True, "email_verified": False}, False),
        ("ann@example.com", GOOGLE | {"email_verified": True, "hd": "example.com"}, True),
        ("ann@example.com", GOOGLE | {"email_verified": True}, False),
        ("ann@example.com", GOOGLE | {"hd": "example.com"}, False),
        ("ann@gmail.com", GOOGLE | {"email_verified": True}, True),
    ],
)
def test_each_providers_claims(email, claims, is_verified):
    assert (find_verification_problem(email, claims) == "") is is_verified
