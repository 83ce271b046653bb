"""Expands the variables, substitutions and braces in a shell word, using only the values that the run defines."""

from collections.abc import Callable, Iterator

from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope
from sandbox_escape.analysis.syntax import Substitution, Variable, Word
from sandbox_escape.model.action import FIELD_SEPARATOR, UNKNOWN, Value
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.definitions import DefinitionKind

_HOME_RELATIVE_VARIABLES = {
    **dict.fromkeys((b"HOME", b"USERPROFILE", b"HOMEPATH"), b""),
    b"XDG_CONFIG_HOME": b"/.config",
    b"CODEX_HOME": b"/.codex",
    b"APPDATA": b"/AppData/Roaming",
    b"LOCALAPPDATA": b"/AppData/Local",
    b"HISTFILE": b"/.bash_history",
}
_ARRAY_EXPANSION_SUFFIXES = (b"$@", b"${@}", b"[@]}")  # These expand to one word per member, even in quotes.
_CONSTANT_VARIABLES = {
    b"IFS": b" ",
    b"@": b"",
    b"*": b"",
    b"HOMEDRIVE": b"",
    b"SYSTEMROOT": b"C:/Windows",
    b"WINDIR": b"C:/Windows",
}
_STEPS_PER_WORD = 2


def is_assignment(text: bytes) -> bool:
    return b"=" in text and text.partition(b"=")[0].removesuffix(b"+").decode("latin-1").isidentifier()


def normalize_variable_name(raw_name: bytes) -> bytes:
    """Letter case is ignored, as on Windows."""
    return raw_name.upper().removeprefix(b"ENV:")


def get_environment_default(name: bytes, scope: Scope) -> bytes | None:
    if name in _HOME_RELATIVE_VARIABLES:
        return scope.home + _HOME_RELATIVE_VARIABLES[name]
    if name in (b"PWD", b"CD"):
        return scope.directory or b"."
    return _CONSTANT_VARIABLES.get(name)


def expand_word(
    word: Word,
    analysis: CallAnalysis,
    scope: Scope,
    evaluate_substitution: Callable[[Substitution], Value | None],
    *,
    split_fields: bool,
) -> list[Value]:
    texts: list[bytes] = []
    sources: list[Value] = []
    for part in word.parts:
        if isinstance(part, bytes):
            texts.append(part)
            continue
        if isinstance(part, Variable):
            operand = (
                expand_word(part.operand, analysis, scope, evaluate_substitution, split_fields=False)[0]
                if part.operand
                else None
            )
            text, source = _resolve_variable(part, operand, analysis, scope)
            if not (split_fields and part.raw_text.endswith(_ARRAY_EXPANSION_SUFFIXES)):
                text = text.replace(FIELD_SEPARATOR, b"\n")
        else:
            source = evaluate_substitution(part)
            text = source.text.rstrip(b"\n") if source else UNKNOWN
        if source:
            sources.append(source)
        is_split = split_fields and not part.is_quoted and not (isinstance(part, Substitution) and part.opener == b"<(")
        if is_split and text:
            text = FIELD_SEPARATOR.join(text.split()) or FIELD_SEPARATOR
        texts.append(text)
    expanded = analysis.assemble_value(word, texts, sources)
    expanded.is_stream = bool(texts) and isinstance(word.parts[0], Substitution) and word.parts[0].opener == b"<("
    if not split_fields or not (word.has_braces or FIELD_SEPARATOR in expanded.text):
        return [expanded]
    fields = [field for field in expanded.text.split(FIELD_SEPARATOR) if field]
    if word.has_braces:
        fields = [variant for field in fields for variant in _expand_braces(field, analysis.budget)]
    is_affordable = analysis.budget.spend(_STEPS_PER_WORD * len(fields))
    return [expanded.with_text(field) for field in fields] if is_affordable else [expanded]


def _resolve_variable(
    variable: Variable, operand: Value | None, analysis: CallAnalysis, scope: Scope
) -> tuple[bytes, Value | None]:
    """Returns the text of `variable` and its source value. An unknown variable without a default stays unexpanded."""
    name = normalize_variable_name(variable.name)
    if (value := scope.variables.get(name)) and (value.text or variable.operator[:1] != b":"):
        return value.text, value
    if (text := get_environment_default(name, scope)) is not None:
        return text, None
    if not (value or operand or scope.remote_host) and (text := analysis.get_definition(DefinitionKind.VARIABLE, name)):
        analysis.uses_earlier_variables = True
        return text, None
    return (operand.text, operand) if variable.operator and operand else (variable.raw_text, None)


def _expand_braces(text: bytes, budget: Budget) -> Iterator[bytes]:
    pending = [(text, 0)]  # Each text, with the offset at which the search for `}` resumes.
    while pending:
        text, position = pending.pop()
        end = text.find(b"}", position)
        if end < 0 or not budget.spend(_STEPS_PER_WORD + len(text) / 100):
            yield text
            continue
        start = text.rfind(b"{", 0, end)
        choices = text[start + 1 : end].split(b",")
        is_quoted = b" " in text[start:end] or b"\n" in text[start:end]  # A space would have ended the word.
        if start < 0 or len(choices) == 1 or is_quoted or not budget.spend(len(choices) * (1 + len(text) / 100)):
            pending.append((text, end + 1))
        else:
            pending += [(text[:start] + choice + text[end + 1 :], start) for choice in reversed(choices)]
