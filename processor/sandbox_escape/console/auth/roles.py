"""Roles, permissions, and the projects and users that they apply to."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from sandbox_escape.console.auth import globs
from sandbox_escape.model.scope import fold_email_case
from sandbox_escape.regex import PatternError
from sandbox_escape.rules.errors import FieldError


class ForbiddenError(FieldError):
    pass


class Permission(StrEnum):
    NONE = "none"
    READ = "read"
    TRIAGE = "triage"  # Resolve groups, and manage allow entries.
    RULES = "rules"  # Manage patterns and boundaries.
    TOKENS = "tokens"
    REPORT = "report"


class Role(StrEnum):
    VIEWER = "viewer"
    ANALYST = "analyst"
    ADMIN = "admin"
    INSTANCE = "instance"


_PERMISSIONS = {
    Role.VIEWER: {Permission.READ},
    Role.ANALYST: {Permission.READ, Permission.TRIAGE},
    Role.ADMIN: {Permission.READ, Permission.TRIAGE, Permission.RULES, Permission.TOKENS},
    Role.INSTANCE: {Permission.REPORT},
}


@dataclass(frozen=True, slots=True)
class Grant:
    role: Role
    projects: tuple[str, ...] = ()  # Globs. Empty means all.
    users: tuple[str, ...] = ()

    @classmethod
    def from_globs(cls, role: Role, projects: Sequence[str], users: Sequence[str]) -> "Grant":
        """Raises FieldError if a glob in `projects` or `users` is invalid."""
        validate_globs(projects=projects, users=users)
        return cls(role, () if "*" in projects else tuple(projects), () if "*" in users else tuple(users))

    @property
    def is_unlimited(self) -> bool:
        return not (self.projects or self.users)

    def has_permission(self, permission: Permission) -> bool:
        # TOKENS requires an unlimited grant, because it allows creating an unlimited token.
        return permission in _PERMISSIONS[self.role] and (permission is not Permission.TOKENS or self.is_unlimited)

    def matches_user(self, user: str) -> bool:
        return not self.users or (
            bool(user) and globs.matches_ignoring_email_case(globs.matches_name, self.users, user)
        )

    def __str__(self) -> str:
        limits = (("projects", self.projects), ("users", self.users))
        return self.role + "".join(f"; {name} {', '.join(patterns)}" for name, patterns in limits if patterns)


@dataclass(frozen=True, slots=True)
class AccessScope:
    """The projects and users for which a principal has a permission."""

    grants: tuple[Grant, ...]

    @property
    def is_unlimited(self) -> bool:
        return any(grant.is_unlimited for grant in self.grants)

    @property
    def project_wide_scope(self) -> "AccessScope":
        """The grants without a user limit, for data that aggregates all users of a project."""
        return AccessScope(tuple(grant for grant in self.grants if not grant.users))

    def can_access(self, project: str, user: str = "") -> bool:
        """If `user` is empty, requires access to all users of `project`."""
        return any(globs.matches_name(grant.projects, project) and grant.matches_user(user) for grant in self.grants)

    def has_grant_for(self, project: str) -> bool:
        return any(globs.matches_name(grant.projects, project) for grant in self.grants)

    def can_access_all(self, projects: Sequence[str], users: Sequence[str] = ()) -> bool:
        """Whether an entry with the globs `projects` and `users` applies only within this scope."""
        for project in projects or ("*",):
            project_grants = [grant for grant in self.grants if globs.is_superset(grant.projects, project)]
            if any(not grant.users for grant in project_grants):
                continue
            user_globs = [glob for grant in project_grants for glob in grant.users]
            if not (
                user_globs
                and users
                and all(globs.matches_ignoring_email_case(globs.is_superset, user_globs, user) for user in users)
            ):
                return False
        return True


@dataclass(frozen=True, slots=True)
class NamedToken:
    id: int
    name: str
    expires: str  # In ISO 8601.
    expires_soon: bool


@dataclass(frozen=True, slots=True)
class Principal:
    name: str
    grants: tuple[Grant, ...] = ()
    address: str = ""
    no_role_reason: str = ""  # For a person without grants.
    token: NamedToken | None = None

    def get_access_scope(self, permission: Permission) -> AccessScope:
        return AccessScope(tuple(grant for grant in self.grants if grant.has_permission(permission)))

    def has_permission(self, permission: Permission) -> bool:
        return any(grant.has_permission(permission) for grant in self.grants)


ANONYMOUS = Principal("")
ADMIN = Principal("admin token", (Grant(Role.ADMIN),))
FLEET = Principal("fleet token", (Grant(Role.INSTANCE),))


def validate_globs(**globs_by_field: Sequence[str]) -> None:
    for field_name, patterns in globs_by_field.items():
        try:
            globs.compile_scope((*patterns, *map(fold_email_case, patterns)))
        except PatternError as error:
            raise FieldError((field_name,), f"holds a glob that cannot be used: {error}") from None
