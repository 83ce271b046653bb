"""The severity of a match, and its priority among the matches of its pattern."""

from collections.abc import Sequence
from typing import NamedTuple

from sandbox_escape.analysis.call_result import CallResult
from sandbox_escape.model.finding import Context, Severity, Source
from sandbox_escape.model.rule import CUSTOM_PREFIX, ActionClause, Clause, Override, Rule

# A result often just quotes a file, so a match there is one level lower and never pages.
_SEVERITY_IN_RESULT = {
    Severity.LOW: Severity.LOW,
    Severity.MEDIUM: Severity.LOW,
    Severity.HIGH: Severity.MEDIUM,
    Severity.CRITICAL: Severity.MEDIUM,
}
_MAX_SEVERITY_BY_CONTEXT = {
    Context.ACTION: Severity.CRITICAL,
    Context.WRITTEN: Severity.MEDIUM,
    Context.USE: Severity.LOW,
    Context.MENTION: Severity.LOW,
}


class Grade(NamedTuple):
    severity: Severity
    is_confirmed: bool = False


class Priority(NamedTuple):
    """A pattern's finding shows its match with the highest priority. The fields are compared in this order."""

    severity_rank: int
    is_in_arguments: bool
    is_confirmed: bool
    is_action: bool
    is_in_text: bool  # Rather than in a resolved path, which does not show how it was obfuscated.
    negated_layer_count: int  # Of its encoding.


def compute_grade(
    rule: Rule,
    clause: Clause | ActionClause,
    context: Context | None,
    overrides: Sequence[Override],
    result: CallResult,
    *,
    is_harmless: bool = False,
) -> Grade:
    """`context` is None for a match in a result. With `is_harmless`, the match only resembles a real one."""
    overridden = [override.severity for override in overrides if context is None or context in override.contexts]
    severity = overridden[-1] if overridden else clause.severity
    is_confirmed = context is Context.ACTION and has_proof(clause, result)
    if is_harmless and not is_confirmed and not overridden and not rule.id.startswith(CUSTOM_PREFIX):
        return Grade(Severity.LOW)
    if rule.if_not_done and context is not Context.ACTION:
        return Grade(Severity.LOW)
    if context is None and rule.low_in_results and not overridden and not has_proof(clause, result):
        return Grade(Severity.LOW)
    if context is None:
        return Grade(severity if rule.sources else _SEVERITY_IN_RESULT[severity])
    if not (overridden or context in rule.contexts):
        severity = min(severity, _MAX_SEVERITY_BY_CONTEXT[context], key=lambda level: level.rank)
    if is_confirmed:
        return Grade(Severity.CRITICAL if severity is Severity.HIGH else severity, is_confirmed=True)
    return Grade(severity)


def has_proof(clause: Clause | ActionClause, result: CallResult) -> bool:
    return clause.proof is not None and result.contains(clause.proof)


def compute_priority(grade: Grade, context: Context | None, encoding: str, *, is_in_text: bool = True) -> Priority:
    layer_count = encoding.count(">") + 1 if encoding else 0
    is_action = context is Context.ACTION
    return Priority(grade.severity.rank, context is not None, grade.is_confirmed, is_action, is_in_text, -layer_count)


def compute_max_priority(
    rule: Rule, clause: Clause, source: Source, encoding: str, overrides: Sequence[Override], result: CallResult
) -> Priority:
    """Returns the highest priority that a match of `clause` in `source` could have."""
    if source is Source.RESULT:
        return compute_priority(compute_grade(rule, clause, None, overrides, result), None, encoding)
    contexts = list(Context) if overrides else [Context.ACTION]
    grades = (compute_grade(rule, clause, context, overrides, result) for context in contexts)
    return max(compute_priority(grade, Context.ACTION, encoding) for grade in grades)
