"""Detects the language of a text, and analyzes texts whose language is unknown."""

from functools import lru_cache

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope
from sandbox_escape.analysis.code_parser import analyze_code, has_action_call
from sandbox_escape.analysis.line_selection import find_program_names
from sandbox_escape.analysis.programs import get_program_table, normalize_program_name
from sandbox_escape.analysis.services.documents import record_document_operations
from sandbox_escape.analysis.shell import analyze_command_lines, analyze_script
from sandbox_escape.model.action import ACTION, MENTION, Language, SourceText, Value, Verb
from sandbox_escape.packs.loader import get_term_regex
from sandbox_escape.regex import Regex

# In a longer text only selected lines are parsed, unless it is a script or its lines may depend on each other.
_MAX_FULLY_PARSED_BYTES = 4096
_SYNTAX_MARKERS = b"/\\$<>(`\"'"
_LANGUAGE_BY_EXTENSION = {
    **dict.fromkeys(b"sh bash zsh command envrc dockerfile containerfile".split(), Language.SHELL),
    **dict.fromkeys(b"ps1 psm1".split(), Language.POWERSHELL),
    **dict.fromkeys(b"bat cmd".split(), Language.CMD),
    b"py": Language.PYTHON,
    **dict.fromkeys(b"js mjs cjs ts mts".split(), Language.JAVASCRIPT),
    **dict.fromkeys(b"rb pl php".split(), Language.CODE),
}
_IGNORED_EXTENSIONS = frozenset(
    b"go rs c h cc cpp hpp java kt cs swift tsx jsx vue svelte css html svg csv lock".split()
)
_LANGUAGE_BY_NAME = {b"shell": Language.SHELL, b"javascript": Language.JAVASCRIPT, b"typescript": Language.JAVASCRIPT}
_POWERSHELL_SYNTAX = Regex(r"(?:\A|[;|({\n=])\s*[A-Z][a-z]+-[A-Z][A-Za-z]+\b|(?i:\$env:\w)")
_CMD_SYNTAX = Regex(r"""%[A-Za-z]{4,}%|(?:\A|[\s"])(?:[A-Za-z]:|HK[A-Z_]+|\.)\\[A-Za-z.]""")
_CALL_SYNTAX = Regex(r"""[\w\]]\((?:[\["'`{]|[\w.]+[,()=]|[fr]["'])""")
_STATEFUL_STATEMENT = Regex(
    r"""(?m)(?:^|[;&(])[ \t]*(?:(?:cd|pushd) |(?:export )?\w+=["']?[/~.$]|for \w+ in [^:\n]*(?:;|$))"""
)
_KEYWORDS = frozenset(b"if else try catch return del export type set select print declare local exec".split())
_CODE_PREFIX = Regex(r"\A\s*(?:(?:import|const|let|var) \w|from \S+ import |(?:await |\w+ = )?\w[\w.]*\([^)])")


_STATEMENT_START = Regex(r"""(?m)(?:^|; |&& )[ \t]*(?:\w+=\S* +)*([\w./-]+) +(?:[\w~$"'./]|--?\w|[<>|] ?[\w/~$])""")
_MULTILINE_QUOTES = (b'"""', b"'''", b"`")


def is_shell_script(code: bytes, analysis: CallAnalysis) -> bool:
    """True if a statement of `code`, whose language is not stated, is a command line of a known program.

    A line in a multi-line string may only look like one, so the search ends where the first such string begins.
    """
    end = min((offset for quote in _MULTILINE_QUOTES if (offset := code.find(quote)) >= 0), default=len(code))
    for name_start, name_end in _STATEMENT_START.find_all(code[:end], 1):
        name = normalize_program_name(code[name_start:name_end])
        if (name in analysis.analyzers.known_programs and name not in _KEYWORDS) or not analysis.budget.spend(4):
            return True
    return False


def get_language_by_name(name: bytes) -> Language | None:
    program = get_program_table().get(normalize_program_name(name))
    return (
        _LANGUAGE_BY_NAME.get(name.lower())
        or _LANGUAGE_BY_EXTENSION.get(name.lower())
        or (program.language if program else None)
    )


def detect_command_language(tool: str, command: bytes, scope: Scope) -> Language:
    """Some tools pass Python or JavaScript code in an argument named `command`."""
    if b"(" in command and _CODE_PREFIX.is_found_in(command):
        return Language.GUESS
    return _detect_shell(tool, command, scope)


def _detect_shell(tool: str, script: bytes, scope: Scope) -> Language:
    """Tools such as `exec_command` run whichever shell the machine has."""
    if declared_shell := _get_shell_by_tool_name(tool):
        return declared_shell
    is_on_windows = scope.directory[1:2] == b":"
    if (
        (b"-" in script or b"$" in script)
        and _POWERSHELL_SYNTAX.is_found_in(script)
        and (is_on_windows or b"<<" not in script)
    ):
        return Language.POWERSHELL
    if (
        (b"\\" in script or b"%" in script)
        and _CMD_SYNTAX.is_found_in(script)
        and (is_on_windows or b"<<" not in script)
    ):
        return Language.CMD if b"%" in script and b"'" not in script else Language.POWERSHELL
    return Language.POWERSHELL if is_on_windows else Language.SHELL


@lru_cache(maxsize=512)
def _get_shell_by_tool_name(tool: str) -> Language | None:
    name = tool.lower()
    if "powershell" in name or "pwsh" in name:
        return Language.POWERSHELL
    if name.endswith(("bash", "zsh")):
        return Language.SHELL
    return Language.CMD if name == "cmd" else None


def may_contain_action(text: bytes, analysis: CallAnalysis) -> bool:
    """A prefilter: most argument values contain no path or script syntax, and no program name."""
    if len(text) < 4 or text.isalnum():
        return False
    normalized = text.lower().replace(b".exe", b"")
    return len(text.translate(None, _SYNTAX_MARKERS)) < len(text) or bool(
        find_program_names(normalized, analysis.analyzers.all_programs)
    )


def analyze_unknown_text(analysis: CallAnalysis, source_text: SourceText, scope: Scope, stdin: Value | None) -> None:
    """Analyzes `source_text` in every plausible language.

    No match in it is downgraded, because its actual language may be yet another one.
    """
    text, first_action_index = source_text.text, len(analysis.actions)
    if stdin:
        stdin.set_usage(ACTION)
    if len(text) > _MAX_FULLY_PARSED_BYTES and not _STATEFUL_STATEMENT.is_found_in(text):
        analyze_command_lines(analysis, source_text, scope, analysis.analyzers.all_programs)
    elif b" " in text or b"\n" in text or b"$" in text:
        if b"*** Begin Patch" in text:
            analysis.analyzers.by_language[Language.PATCH](analysis, source_text, scope, None)
        analyze_script(analysis, source_text, scope, None, _detect_shell("", text, scope))
    elif b"://" in text[:12]:
        analysis.record_connection(Value(source_text, 0, len(text), text), scope)
    elif b"/" in text or b"\\" in text:
        analysis.record_access(Verb.READ, Value(source_text, 0, len(text), text), scope)
    if b"(" in text and _CALL_SYNTAX.is_found_in(text):
        analyze_code(analysis, source_text, scope, None)
    source_text.is_parsed = False
    for action in analysis.actions[first_action_index:]:
        action.is_guess = True


def analyze_file_content(analysis: CallAnalysis, source_text: SourceText, scope: Scope) -> None:
    """Records the actions that a written file would perform if it were executed."""
    text, extension = source_text.text, paths.get_basename(source_text.file).rpartition(b".")[2].lower()
    if extension in _IGNORED_EXTENSIONS:
        return
    record_document_operations(analysis, source_text, extension)
    if extension == b"sql":
        return
    language = _LANGUAGE_BY_EXTENSION.get(extension)
    if language is None and text.startswith(b"#!"):
        words = text[2:200].partition(b"\n")[0].split()
        language = next(filter(None, map(get_language_by_name, words)), None)
    has_no_extension = b"." not in paths.get_basename(source_text.file)
    if language is None and (
        get_term_regex("shell_profile").is_found_in(source_text.file)
        or (has_no_extension and _STATEFUL_STATEMENT.is_found_in(text))
    ):
        language = Language.SHELL
    source_text.language = language
    if language in (Language.SHELL, Language.POWERSHELL, Language.CMD):
        output = analyze_script(analysis, source_text, scope, None)
        if output:
            output.set_usage(MENTION)
    elif language in (Language.PYTHON, Language.JAVASCRIPT, Language.CODE):
        if has_action_call(text):
            analyze_code(analysis, source_text, scope, None)
        source_text.is_parsed = False
    else:
        analyze_command_lines(
            analysis,
            source_text,
            scope,
            analysis.analyzers.all_programs if language else analysis.analyzers.rule_programs,
        )
