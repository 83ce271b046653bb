"""Converts an AccessScope to SQL conditions. Globs are expanded to the matching stored names, so that indexes apply."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from sandbox_escape.console.auth import globs
from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.console.store.sql import Condition, Db, build_in_condition, normalize_name
from sandbox_escape.console.store.tables import groups
from sandbox_escape.model.scope import fold_email_case


def build_scope_conditions(db: Db, access_scope: AccessScope, table: sa.Table) -> list[Condition]:
    if access_scope.is_unlimited:
        return []
    project_globs = [glob for grant in access_scope.project_wide_scope.grants for glob in grant.projects]
    alternatives = [_build_glob_condition(db, table.c.project, project_globs)] if project_globs else []
    for grant in access_scope.grants:
        if not grant.users:
            continue
        project_conditions = [_build_glob_condition(db, table.c.project, grant.projects)] if grant.projects else []
        users = [name for name in _select_distinct(db, table.c.user_name) if name and grant.matches_user(name)]
        alternatives.append(sa.and_(build_in_condition(db, table.c.user_name, users), *project_conditions))
    return [sa.or_(sa.false(), *alternatives)]


def build_user_conditions(db: Db, table: sa.Table, user: str | None) -> list[Condition]:
    """For a search by `user`. An email address matches in any letter case."""
    if user is None:
        return []
    names = [user := normalize_name(user)]
    if "@" in user:
        stored_names = filter(None, _select_distinct(db, table.c.user_name))
        names = [name for name in stored_names if fold_email_case(name) == fold_email_case(user)] or names
    return [table.c.user_name == names[0] if len(names) == 1 else build_in_condition(db, table.c.user_name, names)]


def build_group_scope_conditions(db: Db, access_scope: AccessScope) -> list[Condition]:
    """A group aggregates all users of its project, and a group of the project `other` aggregates many projects."""
    return (
        []
        if access_scope.is_unlimited
        else [*build_scope_conditions(db, access_scope.project_wide_scope, groups), groups.c.project != "other"]
    )


def _build_glob_condition(db: Db, column: sa.Column[Any], patterns: Sequence[str]) -> Condition:
    names: Iterable[str | None] = [globs.get_literal_name(glob) for glob in patterns]
    if None in names:
        names = [name for name in _select_distinct(db, column) if name and globs.matches_name(patterns, name)]
    return build_in_condition(db, column, names)


def _select_distinct(db: Db, column: sa.Column[Any]) -> Sequence[str | None]:
    """Skips through the index of `column` with a recursive CTE, since DISTINCT would read every row."""
    names = sa.select(sa.func.min(column).label("name")).cte(recursive=True)
    next_name = sa.select(sa.func.min(column)).where(column > names.c.name).scalar_subquery()
    names = names.union_all(sa.select(next_name).where(names.c.name.is_not(None)))
    return db.scalars(sa.select(names.c.name)).all()
