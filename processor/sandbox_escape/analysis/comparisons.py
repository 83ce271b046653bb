"""Recognizes a string literal that is only compared, in any programming language or SQL."""

from sandbox_escape.regex import Regex, Span

_CONTEXT_BYTES = 300
_OPENING_QUOTE = r"""\\*["'][\w:/.~-]*\z"""
_CLOSING_QUOTE = r"""\A[\w:/.~-]*\\*["']"""
_EARLIER_MEMBERS = r"""[(\[{]+\s*(?:\\*["'][^"'\n]*["'],\s*)*"""
_OPERATORS_BEFORE = (
    r"[=!]==?",
    r"\bcase",
    rf"\b(?:if|elif|and|or|not|assert|return|(?i:where|and|or)) [\w.\[\]]+ (?i:(?:not )?in) ?{_EARLIER_MEMBERS}",
    rf"\.(?:isin|equals|eq|ne|contains|startsWith|endsWith){_EARLIER_MEMBERS}",
    r"""(?i:\b(?:where|and|or|on|when|having)\s+\(?[\w."]+\s*(?:=|<>|\blike\b))""",
)
_COMPARISON_BEFORE = Regex(rf"(?:{'|'.join(_OPERATORS_BEFORE)})\s*{_OPENING_QUOTE}")
_COMPARISON_AFTER = Regex(rf"{_CLOSING_QUOTE}\s*[=!]=")
# An operator that would make the literal part of a larger expression.
_ENDS_OPERAND = Regex(rf"{_CLOSING_QUOTE}\s*(?:[^\s+.%]|\z)")


def is_compared(text: bytes, span: Span) -> bool:
    """True if `span` lies in a literal that is an operand of an equality or membership test."""
    before, after = text[max(span[0] - _CONTEXT_BYTES, 0) : span[0]], text[span[1] : span[1] + _CONTEXT_BYTES]
    return (
        _COMPARISON_BEFORE.is_found_in(before) and _ENDS_OPERAND.is_found_in(after)
    ) or _COMPARISON_AFTER.is_found_in(after)
