"""The access file, which binds roles to the users and groups of the identity provider."""

from dataclasses import dataclass, replace
from logging import ERROR, INFO
from pathlib import Path

import msgspec

from sandbox_escape.console.auth import globs
from sandbox_escape.console.auth.roles import Grant, Principal, Role, validate_globs
from sandbox_escape.model.globs import escape_glob
from sandbox_escape.rules.document import Document, DocumentError, read_documents
from sandbox_escape.rules.entries import parse_entry
from sandbox_escape.rules.errors import FieldError
from sandbox_escape.rules.schema import Name
from sandbox_escape.telemetry.log import log

MAX_FILE_BYTES = 1 << 20
_EMAIL_PLACEHOLDER = "{email}"

GROUP_OVERAGE_MESSAGE = (
    "the provider left out the groups, since this account is in too many (a group overage); in Entra ID, have the"
    " groups claim list only the groups that are assigned to the application, or use app roles"
)


class AccessError(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Person:
    subject: str
    email: str = ""  # Empty unless the provider asserts that it is verified.
    groups: tuple[str, ...] = ()
    unverified_email: str = ""
    verification_problem: str = ""
    has_group_overage: bool = False


class _RoleBinding(msgspec.Struct, frozen=True):
    role: Role
    people: tuple[Name, ...] = ()
    groups: tuple[Name, ...] = ()
    projects: tuple[Name, ...] = ()
    users: tuple[Name, ...] = ()

    def matches_person(self, person: Person) -> bool:
        matches_email = (
            person.email
            and self.people
            and globs.matches_ignoring_email_case(globs.matches_name, self.people, person.email)
        )
        matches_subject = "@" not in person.subject and person.subject in self.people
        return bool(matches_email or matches_subject or set(self.groups) & set(person.groups))


class _AccessConfig(msgspec.Struct, frozen=True):
    version: str = "1"
    groups_claim: Name = "groups"
    trust_unverified_email: bool = False
    grants: tuple[_RoleBinding, ...] = ()


class AccessFile:
    def __init__(self, path: Path) -> None:
        """Raises AccessError if the file at `path` is unreadable or invalid."""
        self._path = path
        self._file_version = self._read_file_version()
        self._config = _load_config(path)

    @property
    def groups_claim(self) -> str:
        return self._get_config().groups_claim

    def resolve_principal(self, person: Person) -> Principal:
        """Uses the file's current content, so that an edit applies to existing sessions."""
        config = self._get_config()
        if config.trust_unverified_email:
            person = replace(person, email=person.email or person.unverified_email, unverified_email="")
        grants = []
        for binding in config.grants:
            if not binding.matches_person(person):
                continue
            users = [glob for glob in binding.users if person.email or _EMAIL_PLACEHOLDER not in glob]
            if users or not binding.users:
                grant = Grant.from_globs(binding.role, binding.projects, users)
                email_glob = escape_glob(person.email)
                grants.append(
                    replace(grant, users=tuple(glob.replace(_EMAIL_PLACEHOLDER, email_glob) for glob in grant.users))
                )
        no_role_reason = "" if grants else _explain_no_role(person)
        return Principal(person.email or person.subject, tuple(grants), no_role_reason=no_role_reason)

    def _get_config(self) -> _AccessConfig:
        if (file_version := self._read_file_version()) != self._file_version:
            self._file_version = file_version
            try:
                self._config = _load_config(self._path)
                log(INFO, "the access file was read again", grants=len(self._config.grants))
            except AccessError as error:
                log(ERROR, "the access file was refused; the earlier one stays in force", cause=str(error))
        return self._config

    def _read_file_version(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size


def _explain_no_role(person: Person) -> str:
    if person.has_group_overage:
        return GROUP_OVERAGE_MESSAGE
    if person.email:
        return "no grant in the access file names this address or one of its groups"
    if person.unverified_email:
        return f"the address {person.unverified_email} is not verified: {person.verification_problem}"
    return "the provider sent no email address, and no grant in the access file applies without one"


def _load_config(path: Path) -> _AccessConfig:
    document = Document()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise AccessError(f"{path}: is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        document, *extra_documents = read_documents(path.read_bytes()) or [document]
        if extra_documents:
            raise AccessError(f"{path}: holds more than one document; put every grant under one `grants`")
        return _validate_config(document)
    except OSError as error:
        raise AccessError(f"{path}: {error.strerror}") from None
    except DocumentError as error:
        raise AccessError(f"{path}:{error.line}: {error}") from None
    except FieldError as error:
        raise AccessError(
            f"{path}:{document.get_line_number(error.path)}: {error.field or 'the file'}: {error}"
        ) from None


def _validate_config(document: Document) -> _AccessConfig:
    config = parse_entry(document.data, _AccessConfig)
    if config.version != "1":
        raise FieldError(("version",), "must be 1, which is the version that this release reads")
    raw_grants = _normalize_keys(document.data).get("grants")
    for index, binding in enumerate(config.grants):
        try:
            _validate_binding(
                binding, _normalize_keys(raw_grants[index] if isinstance(raw_grants, list) else raw_grants)
            )
        except FieldError as error:
            raise FieldError(("grants", index, *error.path), str(error)) from None
    return config


def _normalize_keys(mapping: object) -> dict[str, object]:
    return {key.strip().lower(): value for key, value in mapping.items()} if isinstance(mapping, dict) else {}


def _validate_binding(binding: _RoleBinding, raw_fields: dict[str, object]) -> None:
    if binding.role is Role.INSTANCE:
        raise FieldError(("role",), "instance is for tokens; people are viewer, analyst or admin")
    if not (binding.people or binding.groups):
        raise FieldError((), "needs people or groups")
    validate_globs(people=binding.people, projects=binding.projects, users=binding.users)
    for name in ("projects", "users"):  # A blank limit must not be read as unlimited.
        if name in raw_fields and not getattr(binding, name):
            raise FieldError((name,), 'is empty; name some, or write "*" for all')
