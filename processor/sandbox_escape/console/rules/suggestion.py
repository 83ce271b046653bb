"""The allow entry that covers one finding's call and nothing else, and the test for entries that cover more."""

from sandbox_escape.console.response_models import Finding
from sandbox_escape.fleet.wire import MAX_NAME_LENGTH
from sandbox_escape.model.globs import escape_glob
from sandbox_escape.model.location import MAX_BYTES
from sandbox_escape.model.report import USER_FROM, USER_FROM_TOKEN
from sandbox_escape.redaction.redact import MASK
from sandbox_escape.regex import Regex
from sandbox_escape.rules.schema import AllowEntry

_TRUNCATED_BYTES = MAX_BYTES - 9  # Each of a snippet's three parts may lose a part of a character.
_METACHARACTER = Regex(r"[\\.+*?()|\[\]{}^$\x00-\x1f\x7f]")
_SINGLE_CONSTRAINTS = ("call", "text")
_LIST_CONSTRAINTS = ("projects", "users", "tools", "contexts", "sources", "does", "paths", "hosts")


def suggest_entry(sample: Finding, reason: str) -> AllowEntry:
    """A sample without a fingerprint gets an entry for its line, or for its whole pattern, which needs confirming."""
    user = get_scanned_user(sample)
    return AllowEntry(
        sample.pattern_id,
        reason,
        projects=(escape_glob(sample.project),),
        tools=(_build_name_glob(sample.tool),) if sample.tool else (),
        users=(_build_name_glob(user),) if user else (),
        up_to=sample.severity,
        call=sample.fingerprint or None,
        text=None if sample.fingerprint else suggest_text(sample) or None,
        example=(sample.fingerprint and sample.snippet) or None,
    )


def suggest_text(sample: Finding) -> str:
    """A regular expression for the sample's line. It is empty if the snippet does not show that line."""
    if not is_complete_text(sample.snippet) or sample.encoding:
        return ""
    escaped = _METACHARACTER.replace(sample.snippet.encode(), _escape_character).decode()
    return rf"^\s*{escaped}\s*$"


def is_complete_text(text: str) -> bool:
    """False for a snippet or an action that is missing, masked or truncated."""
    return 0 < len(text.encode()) < _TRUNCATED_BYTES and MASK.decode() not in text


def get_scanned_user(finding: Finding) -> str:
    """The user as the detector knows it. A user that only a parent span names arrives after the scan."""
    return finding.user if finding.place.get(USER_FROM, USER_FROM_TOKEN) == USER_FROM_TOKEN else ""


def is_confirmation_required(entry: AllowEntry, sample: Finding | None) -> bool:
    """Whether a new entry covers more than `sample`'s call, up to its severity, for its project and user."""
    if sample is None or not entry.is_for_one_call or (sample.user and not entry.users):
        return True
    return is_wider(entry, suggest_entry(sample, ""))


def is_wider(entry: AllowEntry, reference: AllowEntry) -> bool:
    """Whether `entry` may cover a finding that `reference` does not. Globs are compared as text."""
    if entry.pattern_id != reference.pattern_id:
        return True
    if reference.up_to and (entry.up_to is None or entry.up_to.rank > reference.up_to.rank):
        return True
    if any(getattr(reference, name) not in (None, getattr(entry, name)) for name in _SINGLE_CONSTRAINTS):
        return True
    lists = ((set(getattr(entry, name)), set(getattr(reference, name))) for name in _LIST_CONSTRAINTS)
    if any(limit and not (values and values <= limit) for values, limit in lists):
        return True
    # Paths and hosts are alternatives, so adding the first of one to the other widens an entry.
    targets = {*reference.paths, *reference.hosts}
    return bool(targets) and not targets.issuperset((*entry.paths, *entry.hosts))


def _build_name_glob(name: str) -> str:
    """Literal, except for what was masked or truncated before the name was stored."""
    glob = "*".join(map(escape_glob, name.split(MASK.decode())))
    return f"{glob}*" if len(name) == MAX_NAME_LENGTH else glob


def _escape_character(character: bytes) -> bytes:
    return b"\\" + character if character.decode().isprintable() else rb"\x%02x" % character[0]
