"""Signs people in with OpenID Connect: the code flow with PKCE, `state` and `nonce`.

Nothing is stored before someone has signed in. The state is signed, and the nonce and the PKCE verifier are derived
from it and from a secret in the browser's cookie. So any replica can finish a sign-in, and unauthenticated requests
cannot fill a table.
"""

import base64
import hashlib
import hmac
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from logging import WARNING
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote_plus

import aiohttp
import msgspec
from joserfc import jws, jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from yarl import URL

from sandbox_escape.console.auth.email_verification import (
    find_verification_problem,
    has_verification_claim,
    merge_userinfo,
)
from sandbox_escape.console.auth.role_bindings import AccessFile, Person
from sandbox_escape.console_options import SignInOptions
from sandbox_escape.proxy import get_proxy, is_loopback
from sandbox_escape.telemetry.log import log

T = TypeVar("T")
Json = dict[str, Any]

FLOW_TIMEOUT_SECONDS = 600
_DISCOVERY_TTL_SECONDS = 300
_CLOCK_SKEW_SECONDS = 60
_DEFAULT_SCOPES = ("openid", "email", "profile")
_TIMEOUT = aiohttp.ClientTimeout(total=10)
# Excludes `none` and the symmetric algorithms.
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["EdDSA"]


class SignInError(Exception):
    pass


class _Discovery(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: list[str] = []
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class _InvalidClientError(SignInError):
    pass


class Flow(NamedTuple):
    """A sign-in that is under way."""

    id: str
    start_time: int
    has_added_groups: bool  # To the scopes, only because the provider lists it.
    destination: str


class _TokenResponse(msgspec.Struct):
    id_token: str
    access_token: str = ""


@dataclass(frozen=True, slots=True)
class BrowserState:
    secret: str  # From the sign-in cookie.
    redirect_uri: str


class OidcProvider:
    def __init__(self, options: SignInOptions, access_file: AccessFile, signing_key: bytes) -> None:
        """`signing_key` must be the same on every replica."""
        self.access_file = access_file
        self._issuer = options.issuer
        self._client_id = options.client_id
        self._client_secret = options.client_secret
        self._scopes = options.scopes
        self._signing_key = signing_key
        self._cached_discovery: tuple[float, _Discovery] | None = None

    async def build_authorization_url(
        self, browser: BrowserState, destination: str, *, may_request_groups: bool = True
    ) -> str:
        """Returns the provider's URL to redirect to. `destination` is the path to open after the sign-in."""
        discovery = await self._get_discovery()
        adds_groups = may_request_groups and not self._scopes and "groups" in discovery.scopes_supported
        scope = " ".join(self._scopes or (*_DEFAULT_SCOPES, *(["groups"] if adds_groups else [])))
        flow = (
            f"{int(time.time())}.{secrets.token_urlsafe(16)}.{adds_groups:d}.{_encode_base64url(destination.encode())}"
        )
        query = {
            "response_type": "code",
            "client_id": self._client_id,
            "redirect_uri": browser.redirect_uri,
            "scope": scope,
            "state": f"{flow}.{self._derive_secret('state', browser, flow)}",
            "nonce": self._derive_secret("nonce", browser, flow),
            "code_challenge": _encode_base64url(
                hashlib.sha256(self._derive_secret("verifier", browser, flow).encode()).digest()
            ),
            "code_challenge_method": "S256",
        }
        return str(URL(discovery.authorization_endpoint).update_query(query))

    def verify_state(self, browser: BrowserState, state: str) -> Flow:
        """Raises SignInError."""
        flow_id, _, signature = state.rpartition(".")
        expected_signature = self._derive_secret("state", browser, flow_id)
        if not (state.isascii() and browser.secret and hmac.compare_digest(signature, expected_signature)):
            raise SignInError("this sign-in did not begin in this browser, or took too long")
        start_time, *_, groups_flag, _ = flow_id.split(".")
        return Flow(flow_id, int(start_time), groups_flag == "1", read_destination(state))

    async def finish_sign_in(self, browser: BrowserState, flow: Flow, code: str) -> Person:
        if time.time() - flow.start_time > FLOW_TIMEOUT_SECONDS:
            raise SignInError("this sign-in took too long")
        discovery = await self._get_discovery()
        verifier, nonce = (self._derive_secret(purpose, browser, flow.id) for purpose in ("verifier", "nonce"))
        tokens = await self._redeem_code(discovery, code, browser.redirect_uri, verifier)
        # The keys are fetched each time, since sign-ins are rare and a provider may change its keys at any moment.
        claims = self._verify_id_token(
            tokens.id_token, await _fetch_json(discovery.jwks_uri, Json), discovery.issuer, nonce
        )
        claims = await self._complete_claims(claims, discovery.userinfo_endpoint, tokens.access_token)
        return _claims_to_person(claims, self.access_file.groups_claim)

    async def _complete_claims(self, claims: Json, userinfo_endpoint: str | None, access_token: str) -> Json:
        """Asks the userinfo endpoint for what the ID token omits. Okta sends `email_verified` only there."""
        groups_claim = self.access_file.groups_claim
        has_identity = {"email", groups_claim} <= claims.keys()
        if not (userinfo_endpoint and access_token) or (has_identity and has_verification_claim(claims)):
            return claims
        try:
            userinfo = await _fetch_json(userinfo_endpoint, Json, {"Authorization": f"Bearer {access_token}"})
        except SignInError as error:
            if not (has_identity or self.access_file.resolve_principal(_claims_to_person(claims, groups_claim)).grants):
                raise
            log(WARNING, "the userinfo endpoint failed, so only the ID token's claims count", cause=str(error))
            return claims
        if userinfo.get("sub") != claims["sub"]:
            raise SignInError("the provider described someone other than who signed in")
        return merge_userinfo(claims, userinfo)

    async def _get_discovery(self) -> _Discovery:
        if self._cached_discovery and time.monotonic() < self._cached_discovery[0]:
            return self._cached_discovery[1]
        discovery = await _fetch_json(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration", _Discovery)
        if discovery.issuer.rstrip("/") != self._issuer.rstrip("/"):
            raise SignInError(f"the provider calls itself {discovery.issuer}, which is not --oidc-issuer")
        _require_secure_url(discovery.authorization_endpoint)
        self._cached_discovery = (time.monotonic() + _DISCOVERY_TTL_SECONDS, discovery)
        return discovery

    async def _redeem_code(self, discovery: _Discovery, code: str, redirect_uri: str, verifier: str) -> _TokenResponse:
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": redirect_uri,
            "code_verifier": verifier,
        }
        if self._client_secret and "client_secret_basic" in discovery.token_endpoint_auth_methods_supported:
            credentials = base64.b64encode(f"{quote_plus(self._client_id)}:{quote_plus(self._client_secret)}".encode())
            # A provider lists its methods for all clients, and this one may be registered for client_secret_post.
            with suppress(_InvalidClientError):
                headers = {"Authorization": f"Basic {credentials.decode()}"}
                return await _fetch_json(discovery.token_endpoint, _TokenResponse, headers, form)
        form["client_id"] = self._client_id
        if self._client_secret:
            form["client_secret"] = self._client_secret
        return await _fetch_json(discovery.token_endpoint, _TokenResponse, form=form)

    def _verify_id_token(self, id_token: str, keys: Any, issuer: str, nonce: str) -> Json:
        expected_claims = jwt.JWTClaimsRegistry(
            leeway=_CLOCK_SKEW_SECONDS,
            iss={"essential": True, "value": issuer},
            aud={"essential": True, "value": self._client_id},
            azp={"value": self._client_id},
            nonce={"essential": True, "value": nonce},
            sub={"essential": True},
            exp={"essential": True},
        )
        try:
            registry = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
            claims = jwt.decode(id_token, KeySet.import_key_set(keys), registry=registry).claims
            expected_claims.validate(claims)
        except (JoseError, ValueError, KeyError, TypeError) as error:
            raise SignInError(f"the provider's ID token was refused ({error})") from None
        return claims

    def _derive_secret(self, purpose: str, browser: BrowserState, flow: str) -> str:
        return _encode_base64url(
            hmac.digest(self._signing_key, ascii((purpose, browser.secret, flow)).encode(), "sha256")
        )


def read_destination(state: str) -> str:
    """It does not verify `state`, so that a sign-in that has failed can be tried again for the same page."""
    try:
        return base64.urlsafe_b64decode(state.split(".")[-2] + "==").decode()
    except (ValueError, IndexError):
        return "/"


def is_secure_url(address: str) -> bool:
    """Whether `address` uses HTTPS, or HTTP on a loopback address."""
    try:
        url = URL(address)
        is_local = url.scheme == "http" and is_loopback(url.host or "")
    except ValueError:
        return False
    return is_local or (url.scheme == "https" and bool(url.host))


def _require_secure_url(url: str) -> None:
    if not is_secure_url(url):
        raise SignInError(f"the provider's address {url} does not use https")


async def _fetch_json(url: str, response_type: type[T], headers: Json | None = None, form: Json | None = None) -> T:
    _require_secure_url(url)
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT) as session,
            session.request(
                "POST" if form else "GET",
                url,
                data=form,
                headers=headers,
                allow_redirects=False,
                proxy=get_proxy(URL(url)),
            ) as response,
        ):
            body = await response.read()
        if response.status != 200:
            cause = f"the provider answered HTTP {response.status} at {url}"
            if form and response.status in (400, 401) and b"invalid_grant" not in body:
                raise _InvalidClientError(f"{cause}; check the client's id and secret")
            raise SignInError(cause)
        return msgspec.json.decode(body, type=response_type)
    except aiohttp.ClientHttpProxyError as error:  # Its text has the proxy's password.
        raise SignInError(f"the proxy answered HTTP {error.status} for {url}") from None
    except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError) as error:
        raise SignInError(f"{url} gave no usable answer ({str(error) or type(error).__name__})") from None


def _claims_to_person(claims: Json, groups_claim: str) -> Person:
    email, groups = claims.get("email"), claims.get(groups_claim)
    group_names = tuple(group for group in (groups if isinstance(groups, list) else [groups]) if isinstance(group, str))
    # Entra ID leaves out the groups of a person who has more than 200, and says so in one of these claims.
    omitted_claims = claims.get("_claim_names")
    has_overage = bool(claims.get("hasgroups")) or (isinstance(omitted_claims, dict) and groups_claim in omitted_claims)
    person = Person(str(claims["sub"]), groups=group_names, has_group_overage=has_overage and not group_names)
    if not (isinstance(email, str) and "@" in email):
        return person
    if problem := find_verification_problem(email, claims):
        return replace(person, unverified_email=email, verification_problem=problem)
    return replace(person, email=email)


def _encode_base64url(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()
