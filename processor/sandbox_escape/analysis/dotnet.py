"""Finds the .NET methods that a PowerShell script calls with a path or an address."""

from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope
from sandbox_escape.model.action import SourceText, Value, Verb
from sandbox_escape.regex import Regex

_STEPS_PER_CALL = 20
_METHOD_CALL = Regex(
    r"""(?i)(?:(?:File|Directory)\]::|\.(?:Down|Up)load)\w+\(\s*["'][^"'\n]+["'](?:\s*,\s*["'][^"'\n]+["'])?"""
)
_STRING_LITERAL = Regex(r"""["']([^"']+)["']""")
# The verbs apply to the method's first and second argument.
_VERBS_BY_METHOD_PREFIX = {
    (b"::read", b"::openread", b"::opentext"): (Verb.READ,),
    (b"::write", b"::append", b"::create"): (Verb.WRITE,),
    (b"::copy", b"::move"): (Verb.READ, Verb.WRITE),
    (b"::delete",): (Verb.DELETE,),
    (b".downloadfile",): (Verb.CONNECT, Verb.WRITE),
    (b".download", b".upload"): (Verb.CONNECT,),
}


def analyze_dotnet_calls(analysis: CallAnalysis, source_text: SourceText, scope: Scope) -> None:
    for start, end in _METHOD_CALL.find_all(source_text.text):
        if not analysis.budget.spend(_STEPS_PER_CALL):
            return
        call = source_text.text[start:end]
        method = call.lower().partition(b"(")[0]
        verbs = next(
            (
                method_verbs
                for prefixes, method_verbs in _VERBS_BY_METHOD_PREFIX.items()
                if any(prefix in method for prefix in prefixes)
            ),
            (),
        )
        for verb, (literal_start, literal_end) in zip(verbs, _STRING_LITERAL.find_all(call, 1), strict=False):
            word = Value(
                source_text,
                start + literal_start,
                start + literal_end,
                call[literal_start:literal_end].replace(b"$env:USERPROFILE", b"~"),
            )
            if verb is Verb.CONNECT:
                analysis.record_connection(word, scope, scope.command)
            else:
                analysis.record_access(verb, word, scope, scope.command, is_recursive=method.startswith(b"directory"))
