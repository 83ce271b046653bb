"""Which projects, tools and users an entry applies to."""

from collections.abc import Sequence

from sandbox_escape.model.globs import compile_globs
from sandbox_escape.regex import Regex


class Scope:
    """Globs for projects, tools and users. An empty list matches all."""

    def __init__(self, projects: Sequence[str] = (), tools: Sequence[str] = (), users: Sequence[str] = ()) -> None:
        self.projects, self.tools, self.users = tuple(projects), tuple(tools), tuple(users)
        self._projects = compile_globs(projects) if projects else None
        self._tools = compile_globs(tools) if tools else None
        self._users = compile_globs(dict.fromkeys([*users, *map(fold_email_case, users)])) if users else None

    def __repr__(self) -> str:
        return f"Scope({self.projects!r}, {self.tools!r})"

    def matches(self, project: str, tool: str, user: str = "") -> bool:
        """A call that names no user matches no glob for users. An email address matches in any letter case."""
        matches_user = self._users is None or (
            bool(user) and any(_matches_name(self._users, name) for name in {user, fold_email_case(user)})
        )
        return matches_user and self.matches_project(project) and _matches_name(self._tools, tool)

    def matches_project(self, project: str) -> bool:
        return _matches_name(self._projects, project)


def fold_email_case(text: str) -> str:
    """Lowercases `text` if it is an email address.

    Only ASCII letters change, since the Kelvin sign would become `k`.
    """
    return text.encode(errors="replace").lower().decode() if "@" in text else text


def _matches_name(globs: Regex | None, name: str) -> bool:
    return globs is None or globs.is_found_in(name.encode(errors="replace"))


GLOBAL_SCOPE = Scope()
