from concurrent.futures import ThreadPoolExecutor

import requests

from tests.support.console import log_in
from tests.support.sidecar import ADMIN_TOKEN

MARKUP = '<img src=x onerror=alert(1)>"*'
ENTRY = {"pattern_id": "python_os_import", "reason": "r"}


def test_only_the_login_and_static_files_are_open(console):
    def get_status(method, path):
        return requests.request(method, console.sidecar.get_url("console", path), allow_redirects=False).status_code

    assert {get_status("GET", path) for path in ("/login", "/static/console.css")} == {200}
    assert {get_status("GET", path) for path in ("/", "/groups/1", "/rules", "/rules/edit", "/audit", "/x")} == {303}
    assert {get_status("GET", f"/api/v1/{path}") for path in ("groups", "export", "audit", "openapi.json")} == {401}
    assert {get_status("POST", path) for path in ("/groups/1/allow", "/rules/edit", "/api/v1/test")} == {401}
    assert get_status("GET", "/static/..%2fschema.sql") == get_status("GET", "/static/" + "a" * 400) == 404
    multipart = {"Content-Type": "multipart/form-data; boundary=b"}
    assert (
        requests.post(console.sidecar.get_url("console", "/login"), b"--b\r\nx\r\n\r\n", headers=multipart).status_code
        == 401
    )


def test_wrong_tokens_are_slowed_and_never_lock_the_operator_out(console):
    def send_wrong_token(number):
        url = console.sidecar.get_url("console", "/api/v1/groups")
        return requests.get(url, headers={"Authorization": f"Bearer é{number}"})

    with ThreadPoolExecutor(50) as executor:
        responses = executor.map(send_wrong_token, range(100))
        assert console.call_api("GET", "groups").ok
        assert all(response.status_code == 401 and response.elapsed.total_seconds() >= 0.25 for response in responses)
    assert console.call_api("GET", "groups").ok


def test_the_cookie_and_the_headers(console):
    form = {"token": ADMIN_TOKEN, "next": "//elsewhere.example"}
    response = requests.post(console.sidecar.get_url("console", "/login"), form, allow_redirects=False)
    assert response.headers["Location"] == "/"
    assert all(word in response.headers["Set-Cookie"] for word in ("HttpOnly", "SameSite=Lax"))
    assert ADMIN_TOKEN not in response.headers["Set-Cookie"]
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_a_cookie_alone_changes_nothing(console):
    (browser, csrf), url = log_in(console), console.sidecar.get_url("console", "/api/v1/projects/shop/allowlist")
    assert browser.post(url, json=ENTRY).status_code == 403
    assert browser.post(url, json=ENTRY, headers={"X-CSRF-Token": log_in(console)[1]}).status_code == 403
    assert (
        browser.post(url, json=ENTRY, headers={"X-CSRF-Token": csrf, "Sec-Fetch-Site": "same-site"}).status_code == 403
    )
    for origin in ({}, {"Origin": "http://127.0.0.1:1"}):
        assert browser.post(url, json=ENTRY, headers={"X-CSRF-Token": "handed-back"} | origin).status_code == 403
    assert browser.post(url, json=ENTRY, headers={"X-CSRF-Token": csrf}).status_code == 201

    cookies = browser.cookies.copy()
    browser.post(console.sidecar.get_url("console", "/logout"), {"csrf": csrf})
    assert requests.get(url, cookies=cookies).status_code == 401


def test_names_from_spans_stay_text_and_are_allowlisted_literally(console):
    console.send_call(f"import os {MARKUP}", service=MARKUP, tool=MARKUP)
    browser, csrf = log_in(console)
    page = browser.get(console.sidecar.get_url("console", "/groups/1/allow")).text
    assert "<img src=x" not in page
    form = {"csrf": csrf, "reason": MARKUP}
    assert browser.post(console.sidecar.get_url("console", "/groups/1/allow"), form).ok
    assert console.send_call(f"import os {MARKUP}", service=MARKUP, tool=MARKUP) == 0
    assert console.send_call(f"import os {MARKUP}", service=MARKUP, tool=MARKUP + "x") == 1
    for path in ("/", "/groups/1", "/rules", "/audit", f"/rules/edit?project={MARKUP}", f"/login?next={MARKUP}"):
        page = browser.get(console.sidecar.get_url("console", path)).text
        assert "<img src=x" not in page
        assert "&lt;img src=x" in page


def test_tls(start_console, pki):
    address = start_console("--admin-tls-cert", pki.cert, "--admin-tls-key", pki.key).sidecar.addresses["console"]
    response = requests.post(f"https://{address}/login", {"token": ADMIN_TOKEN}, verify=pki.ca, allow_redirects=False)
    assert "Secure" in response.headers["Set-Cookie"]
