"""Helpers that hide the differences between the SQLite and PostgreSQL dialects."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from sandbox_escape.model.globs import tokenize_glob, translate_glob
from sandbox_escape.unicode import replace_surrogates

T = TypeVar("T")
Db = sa.Connection  # In an open transaction.
Row: TypeAlias = "sa.Row[*tuple[Any, ...]]"
Select: TypeAlias = "sa.Select[*tuple[Any, ...]]"
Condition = sa.ColumnElement[bool]
Insert = postgresql.Insert | sqlite.Insert
Values = Iterable[Mapping[str, object]]
BulkStatement = Callable[[Db, Values], Sequence[Row]]
ColumnType = sa.types.TypeEngine[Any]
Columns = Mapping[str, sa.ColumnElement[Any]]

MAX_NAME_LENGTH = 300  # Characters. Two names must fit in one entry of a PostgreSQL index.
AFTER_COMMIT = "after_commit"  # A key of `Db.info`, which the store fills for each transaction.
_ESCAPE = "\uffff"  # PostgreSQL's text cannot hold NUL, so that is stored as this noncharacter and a digit.
_ROWS_PER_STATEMENT = 500  # Both databases limit a statement's parameters.
_GLOB_TO_LIKE = str.maketrans({"*": "%", "?": "_"} | {char: f"\\{char}" for char in "%_\\"})
_INSERT_BY_DIALECT: Mapping[str, Callable[[sa.Table], Insert]] = {
    "sqlite": sqlite.insert,
    "postgresql": postgresql.insert,
}


class AnyText(sa.TypeDecorator[str]):
    """A text type that accepts any string from a span, including NUL and lone surrogates."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value is None:
            return None
        text = replace_surrogates(str(value))
        return text if dialect.name == "sqlite" else _escape_for_postgres(text)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value is None or dialect.name == "sqlite":
            return value
        return value.replace(_ESCAPE + "0", "\0").replace(_ESCAPE + "1", _ESCAPE)


def normalize_name(text: str) -> str:
    """Returns `text` as it is stored. Search terms must be normalized the same way."""
    return replace_surrogates(text[:MAX_NAME_LENGTH])


def define_upsert(table: sa.Table) -> Callable[[Callable[[Insert], sa.Executable]], BulkStatement]:
    """Decorates a function that adds any ON CONFLICT clause to an INSERT. The result runs it for many rows.

    Each statement is built once, since building it takes several times as long as running it.
    """
    key_names = [column.name for column in table.primary_key]

    def decorate(add_conflict_clause: Callable[[Insert], sa.Executable]) -> BulkStatement:
        get_row_statement = cache(lambda dialect: add_conflict_clause(_INSERT_BY_DIALECT[dialect](table)))

        @cache
        def get_json_statement(names: tuple[str, ...]) -> sa.Executable:
            source = _build_json_source({name: table.c[name].type for name in names})
            return add_conflict_clause(postgresql.insert(table).from_select(names, sa.select(*source.c)))

        def insert_rows(db: Db, rows: Values) -> Sequence[Row]:
            row_list = list(rows)
            # One statement cannot update a row twice.
            if db.dialect.name == "sqlite" or not row_list or _has_duplicate_keys(row_list, key_names):
                return execute_many(db, get_row_statement(db.dialect.name), row_list)
            return _execute_with_json(db, get_json_statement(tuple(row_list[0])), row_list)

        return insert_rows

    return decorate


def define_update(**types: ColumnType) -> Callable[[Callable[[Columns], sa.Executable]], BulkStatement]:
    """Decorates a function that builds an UPDATE from a row's values. No two rows may update the same one."""

    def decorate(build_update: Callable[[Columns], sa.Executable]) -> BulkStatement:
        row_statement = build_update({name: sa.bindparam(name, type_=type_) for name, type_ in types.items()})
        json_statement = build_update(dict(_build_json_source(types).c.items()))

        def update_rows(db: Db, rows: Values) -> Sequence[Row]:
            if db.dialect.name == "sqlite" or not (rows := list(rows)):
                return execute_many(db, row_statement, rows)
            return _execute_with_json(db, json_statement, rows)

        return update_rows

    return decorate


def _has_duplicate_keys(rows: Sequence[Mapping[str, object]], key_names: Sequence[str]) -> bool:
    return key_names[0] in rows[0] and len(set(map(itemgetter(*key_names), rows))) < len(rows)


def _build_json_source(types: Mapping[str, ColumnType]) -> sa.FromClause:
    """PostgreSQL gets all rows in one parameter, so that it plans one statement rather than one for each row."""
    document = sa.cast(sa.bindparam("json_rows", type_=sa.Text), postgresql.JSON)
    columns = (sa.column(name, type_) for name, type_ in types.items())
    return sa.func.json_to_recordset(document).table_valued(*columns).render_derived("source", with_types=True)


def _execute_with_json(db: Db, statement: sa.Executable, rows: Sequence[Mapping[str, object]]) -> Sequence[Row]:
    result = db.execute(statement, {"json_rows": _encode_rows(rows)})
    return result.all() if result.returns_rows else []


def _encode_rows(rows: Sequence[Mapping[str, object]]) -> str:
    """Converts strings as AnyText does. Nearly all rows have nothing to convert, which the encoded document shows."""
    with suppress(UnicodeEncodeError):
        document = msgspec.json.encode(rows).decode()
        if "\\u0000" not in document and _ESCAPE not in document:
            return document
    return msgspec.json.encode([{name: _to_json_value(value) for name, value in row.items()} for row in rows]).decode()


def _to_json_value(value: object) -> object:
    return _escape_for_postgres(replace_surrogates(str(value))) if isinstance(value, str) else value


def _escape_for_postgres(text: str) -> str:
    return text.replace(_ESCAPE, _ESCAPE + "1").replace("\0", _ESCAPE + "0")


def execute_many(db: Db, statement: sa.Executable, rows: Values) -> Sequence[Row]:
    """Executes `statement` for all `rows` in a few round trips, and returns the rows of its RETURNING clause."""
    if not (row_list := list(rows)):
        return []
    result = db.execute(statement, row_list, execution_options={"insertmanyvalues_page_size": _ROWS_PER_STATEMENT})
    return result.all() if result.returns_rows else []


def build_in_condition(db: Db, column: sa.ColumnElement[Any], values: Iterable[object]) -> Condition:
    """`IN` for any number of values."""
    value_list = list(values)
    if db.dialect.name != "sqlite":
        return column == sa.any_(sa.literal(value_list, postgresql.ARRAY(column.type)))
    if len(value_list) <= _ROWS_PER_STATEMENT:
        return column.in_(value_list)
    values_with_nul = [
        value for value in value_list if isinstance(value, str) and "\0" in value
    ]  # JSON truncates them.
    json_table = sa.func.json_each(json.dumps(list(set(value_list).difference(values_with_nul)))).table_valued("value")
    alternatives = [column.in_(sa.select(json_table.c.value))]
    if values_with_nul:
        alternatives.append(column.in_(values_with_nul))
    return sa.or_(*alternatives)


def build_equality_conditions(table: sa.FromClause, **values: object) -> list[Condition]:
    """Omits values that are None, so that the planner can choose the right index."""
    return [table.c[name] == value for name, value in values.items() if value is not None]


def build_greatest(first: sa.ColumnElement[Any], second: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    return sa.case((first > second, first), else_=second)


def build_least(first: sa.ColumnElement[Any], second: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    return sa.case((first < second, first), else_=second)


def build_glob_condition(db: Db, column: sa.ColumnElement[str], glob: str) -> Condition:
    """`glob` must compile. None of the operators backtracks exponentially."""
    glob = glob.replace("\0", "?")
    tokens = tokenize_glob(glob)
    if db.dialect.name == "sqlite":
        return column.bool_op("GLOB")("".join(map(_translate_to_sqlite, tokens)))
    if any(len(token) > 1 for token in tokens):  # LIKE is several times as fast, but has no character classes.
        return column.bool_op("~")(rf"\A{translate_glob(glob)}\Z")
    return column.like(glob.translate(_GLOB_TO_LIKE))


def _translate_to_sqlite(token: str) -> str:
    if token in ("[", "[]", "[!]"):  # These are literal.
        return "[[]" + token[1:]
    if token == "[^]":
        return "^"
    return "[^" + token[2:] if token.startswith("[!") else f"[{token[2:-1]}^]" if token.startswith("[^") else token


def select_by_keys(db: Db, columns: Iterable[sa.Column[Any]], keys: Collection[tuple[Any, ...]]) -> list[Row]:
    """Returns the rows whose `columns`, the leading ones of an index, equal one of `keys`."""
    if not keys:
        return []
    column_list, key_set = list(columns), set(keys)
    # SQLite scans the table for an `IN` of row values.
    conditions = (
        build_in_condition(db, column, set(values))
        for column, values in zip(column_list, zip(*keys, strict=True), strict=True)
    )
    rows = db.execute(column_list[0].table.select().where(*conditions))
    get_key = attrgetter(*(column.name for column in column_list))
    return [row for row in rows if get_key(row) in key_set]


def count_rows(db: Db, source: sa.FromClause, *conditions: Condition) -> int:
    return db.execute(sa.select(sa.func.count()).select_from(source).where(*conditions)).scalar_one()


def call_after_commit(db: Db, callback: Callable[[], None]) -> None:
    db.info[AFTER_COMMIT].append(callback)


def write_isolating_failures(db: Db, items: Sequence[T], write: Callable[[Sequence[T]], object]) -> list[T]:
    """Calls `write` for `items`, bisecting after a data error. Returns the items that the database rejects."""
    try:
        if items:
            with db.begin_nested():
                write(items)
    except sa.exc.DBAPIError as error:
        exceeds_limit = str(getattr(error.orig, "sqlstate", "")).startswith("54")
        if not (isinstance(error, sa.exc.IntegrityError | sa.exc.DataError) or exceeds_limit):
            raise
        middle = len(items) // 2
        if not middle:
            return list(items)
        return write_isolating_failures(db, items[:middle], write) + write_isolating_failures(db, items[middle:], write)
    return []
