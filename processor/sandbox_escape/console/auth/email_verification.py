"""Decides from a provider's claims whether a person's email address is verified."""

from collections.abc import Mapping

_GOOGLE_ISSUERS = ("https://accounts.google.com", "accounts.google.com")
_GMAIL_DOMAINS = ("gmail.com", "googlemail.com")
_VERIFICATION_CLAIMS = ("email_verified", "xms_edov")  # The standard one, and Microsoft Entra ID's.


def has_verification_claim(claims: Mapping[str, object]) -> bool:
    return any(claims.get(name) is not None for name in _VERIFICATION_CLAIMS)


def merge_userinfo(token_claims: Mapping[str, object], userinfo: Mapping[str, object]) -> dict[str, object]:
    """The ID token takes precedence. A verification claim counts only for the address that it came with."""
    email = token_claims.get("email") or userinfo.get("email")
    merged: dict[str, object] = {}
    for claims in (userinfo, token_claims):
        is_same_address = str(claims.get("email")).lower() == str(email).lower()
        merged |= {
            name: value
            for name, value in claims.items()
            if value is not None and (is_same_address or name not in _VERIFICATION_CLAIMS)
        }
    return merged | {"email": email}


def find_verification_problem(email: str, claims: Mapping[str, object]) -> str:
    """Returns why `email` is not verified, or an empty string if it is."""
    if not has_verification_claim(claims):
        return "the provider sent neither the claim email_verified nor, for Entra ID, the optional claim xms_edov"
    for name in _VERIFICATION_CLAIMS:
        # Amazon Cognito sends "true", and Entra ID has sent "1".
        if claims.get(name) is not None and str(claims[name]).lower() not in ("true", "1"):
            return f"the provider's claim {name} is not true"
    is_gmail = email.rpartition("@")[2].lower() in _GMAIL_DOMAINS
    if claims.get("iss") in _GOOGLE_ISSUERS and not (claims.get("hd") or is_gmail):
        return "Google sent no claim hd, so it does not host the address, which may have changed owners"
    return ""
