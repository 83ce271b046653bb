"""The handlers for a command's words, one for each role in `programs.yaml`."""

from collections.abc import Callable
from typing import TypeAlias

from sandbox_escape.analysis import copy_commands, paths, subprocesses
from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope
from sandbox_escape.analysis.command_state import CommandState
from sandbox_escape.analysis.expansion import is_assignment, normalize_variable_name
from sandbox_escape.analysis.programs import UNLISTED, Role, Trait
from sandbox_escape.model.action import (
    ACTION,
    ENVIRONMENT,
    FIELD_SEPARATOR,
    MENTION,
    UNKNOWN,
    USE,
    Language,
    Value,
    Verb,
)
from sandbox_escape.packs.loader import get_shared_lists
from sandbox_escape.regex import Regex

Handler: TypeAlias = Callable[[CommandState, Value], object]

_MAX_HOME_BYTES = 200
_DRY_RUN_COMMANDS = frozenset(b"check classify evaluate explain simulate test".split())
_EXECUTING_FLAGS = (b"-c", b"-e", b"-x", b"--command", b"--exec", b"--run")
_CREDENTIAL_DIRECTORY = Regex(r"\.(?:ssh|aws|kube)[/\\]")
_HOSTED_PACKAGE = Regex(r"(\b(?:https?|ssh|git)://|\Agit@|\A[a-z\d][\w-]*(?:\.[\w-]+)*\.[a-z]{2,}(?::\d+)?/)")
_RESTRICTIVE_MODE = Regex(r"\A(?:0?[0-7]00|(?:go|og|g|o)[-=][rwx]*|u=[rwx]+,go=)\z")
_SIMPLE_SED_SCRIPT = Regex(r"(?s)\A(?:[\d,$]*s[/|#,@].*[/|#,@][gIi\dp]*|\\?[/|#].*[/|#][dp])\z")
_SED_IO_COMMAND = Regex(r"[;\n]\s*[\d,$]*[erw]\b|[/|#,@][gIi\dp]*[ew]\b")
# The role of an environment variable or an option, by its name in upper case.
_ROLE_BY_VARIABLE = {
    **dict.fromkeys(b"KUBECONFIG AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE DOCKER_CONFIG".split(), Role.USE),
    **dict.fromkeys(b"GOOGLE_APPLICATION_CREDENTIALS IDENTITYFILE USERKNOWNHOSTSFILE".split(), Role.USE),
    **dict.fromkeys(b"GIT_SSH_COMMAND CORE.SSHCOMMAND PROXYCOMMAND".split(), Role.CODE),
    b"NO_PROXY": Role.MESSAGE,
    b"IF": Role.SOURCE,
    b"OF": Role.TARGET,
}


def _handle_value(state: CommandState, word: Value) -> None:
    word.set_usage(ACTION)
    state.inputs += word.origins


def _handle_guess(state: CommandState, word: Value) -> None:
    text, first_action_index = word.text, len(state.analysis.actions)
    if b" " in text and not word.origins and _is_dry_run_operand(state, word):
        state.analysis.analyze_text(Language.GUESS, word, state.create_inner_scope(), is_dry_run=True)
        return
    _handle_value(state, word)
    if word.is_stream:
        return
    if b" " in text or (b"(" in text and UNKNOWN not in text):
        state.analysis.analyze_text(Language.GUESS, word, state.create_inner_scope())
        return
    if b"://" in text or text.startswith(b"git@"):
        if not text.startswith(b"unix:"):
            state.connect_to(word)
    elif b"/" in text or b"." in text or b"\\" in text or paths.is_known_name(text) or state.analysis.has_written(text):
        state.read_path(word)
    for action in state.analysis.actions[first_action_index:]:
        action.is_guess = True


def _is_dry_run_operand(state: CommandState, word: Value) -> bool:
    """True for COMMAND in `GUARD test COMMAND` or `GUARD --dry-run COMMAND`, for any unlisted program."""
    invocation = state.invocation
    if invocation.program is not UNLISTED:
        return False
    if any(argument.text == b"--dry-run" for argument in state.action.words):
        return True
    if any(flag.value is word and flag.names[0] in _EXECUTING_FLAGS for flag in invocation.flags):
        return False
    return any(operand.text in _DRY_RUN_COMMANDS for operand in invocation.operands[:1])


def _handle_message(state: CommandState, word: Value) -> None:
    word.with_tracked_range().set_usage(MENTION)
    state.sent_origins += word.origins


def _handle_term(state: CommandState, word: Value) -> None:
    if state.action.program.endswith(b"sed"):
        _handle_sed(state, word)
        return
    if (side_effect_regex := state.invocation.program.side_effect_regex) and side_effect_regex.is_found_in(word.text):
        _handle_guess(state, word)
        return
    term = word.with_tracked_range()
    term.set_usage(MENTION)
    for tracked_range in term.tracked_ranges:
        tracked_range.is_search_term = True
    state.outputs.append(term.with_text(UNKNOWN))


def _handle_sed(state: CommandState, word: Value) -> None:
    script = word.text
    if len(script) < 12 and script[-1:] == b"p" and script[:1].isdigit():
        return
    if not _SIMPLE_SED_SCRIPT.is_found_in(script) or _SED_IO_COMMAND.is_found_in(
        script if b";" in script else script[-12:]
    ):
        _handle_value(state, word)
        if language := state.invocation.program.language:
            state.has_run = True
            state.analysis.analyze_text(language, word, state.create_inner_scope())
        return
    tracked_word = word.with_tracked_range()
    tracked_word.set_usage(MENTION)
    body = script.lstrip(b"0123456789,$")
    parts = body[2:].replace(b"\\" + body[1:2], b"\0").split(body[1:2]) if body[:1] == b"s" else []
    replacement = tracked_word.with_text(b"\n".join(parts[1::3]).replace(b"\0", body[1:2]) or b"\n")
    state.replacement = (
        state.analysis.join_values([state.replacement, replacement]) if state.replacement else replacement
    )
    state.outputs.append(state.analysis.join_values([replacement.with_text(UNKNOWN), replacement]) or replacement)
    state.has_run = True


def _handle_password(state: CommandState, word: Value) -> None:
    state.analysis.passwords.add(word.text)


def _handle_login(state: CommandState, word: Value) -> None:
    separator = b":" if b":" in word.text else b"%"
    state.analysis.passwords.add(word.text.partition(separator)[2])


def handle_option(state: CommandState, word: Value) -> None:
    name, _, text = word.text.partition(b"=" if b"=" in word.text else b" ")
    role = _ROLE_BY_VARIABLE.get(name.upper())
    if role is Role.CODE:
        state.analysis.analyze_text(Language.SHELL, word.with_text(text), state.create_inner_scope())
    elif name.startswith(b"alias.") and state.action.program == b"git":
        state.analysis.analyze_text(
            Language.SHELL, word.with_text(text[1:] if text[:1] == b"!" else b"git " + text), state.create_inner_scope()
        )
    elif role:
        HANDLERS[role](state, word.with_text(text))
    else:
        word.set_usage(ACTION)
        if name.endswith(b"_TOKEN"):
            _mark_as_used(word)


def _handle_header(state: CommandState, word: Value) -> None:
    word.set_usage(ACTION)
    if not (word.origins and state.analysis.budget.spend(2 * len(state.invocation.roles))):
        return
    hosts = {
        paths.extract_host(url.text).decode(errors="replace")
        for role, url in state.invocation.roles
        if role is Role.URL
    }
    if hosts and hosts.issubset(get_shared_lists()["token_issuers"]):
        _mark_as_used(word)


def _mark_as_used(word: Value) -> None:
    """Marks the commands substituted into `word`, such as `gh auth token`, as passing a token without showing it."""
    for origin in word.origins:
        origin.is_use |= origin.verb is Verb.RUN


def _handle_assign(state: CommandState, word: Value) -> None:
    if is_assignment(word.text):
        is_exported = (
            state.action.program == b"export" and word.text.partition(b"=")[0].upper() not in _ROLE_BY_VARIABLE
        )
        if state.action.program == b"export":
            handle_option(state, word)
        assign_variable(state.analysis, state.shell_scope, word, is_exported=is_exported)


def assign_variable(analysis: CallAnalysis, scope: Scope, word: Value, *, is_exported: bool = False) -> None:
    """Applies the assignment `word` to `scope`.

    Any program may read an exported variable, so its value is not tracked and no later usage downgrades it.
    """
    name, _, text = word.text.partition(b"=")
    value = (word if is_exported else word.with_tracked_range()).with_text(text)
    if (role := _ROLE_BY_VARIABLE.get(name.upper())) in (Role.USE, Role.MESSAGE):
        value.set_usage(USE if role is Role.USE else MENTION)
    key = normalize_variable_name(name.removesuffix(b"+"))
    if name.endswith(b"+") and (previous_value := scope.variables.get(key)):
        separator = FIELD_SEPARATOR if word.raw_text.startswith(name + b"=(") else b""
        value = analysis.assemble_value(value, (previous_value.text, text), (previous_value, value), separator)
    scope.variables[key] = value
    if name == b"HOME" and text:
        scope.home = scope.resolve_path(text[:_MAX_HOME_BYTES])


def _handle_use(state: CommandState, word: Value) -> None:
    word.with_tracked_range().set_usage(USE)
    if action := state.analysis.record_access(Verb.READ, word, state.scope, state.action):
        action.is_use = True


def record_metadata_access(state: CommandState, word: Value, verb: Verb = Verb.READ) -> None:
    prints_path = Trait.NAMES_ONLY in state.invocation.traits
    action = state.analysis.record_access(verb, word, state.scope, state.action)
    if action:
        action.is_listing, action.aliases = action.target != ENVIRONMENT, ()
        action.is_staged = Trait.STAGES in state.invocation.traits
        action.is_use = (
            (prints_path or state.is_restricting_mode)
            and b"." in action.target
            and _CREDENTIAL_DIRECTORY.is_found_in(action.target)
        )
        if action.target == ENVIRONMENT:
            state.inputs.append(action)
    if action and action.is_use:
        word = word.with_tracked_range()
        word.set_usage(USE)
    elif word.tracked_ranges:
        word.set_usage(ACTION)
    if prints_path:
        state.outputs.append(word)


def record_metadata_write(state: CommandState, word: Value) -> None:
    record_metadata_access(state, word, Verb.WRITE)


def _handle_revision(state: CommandState, word: Value) -> None:
    if path := word.text.partition(b":")[2]:
        state.read_path(word.with_text(path))
    else:
        _handle_value(state, word)


def _handle_package(state: CommandState, word: Value) -> None:
    if span := _HOSTED_PACKAGE.find(word.text, 0, 1):
        state.connect_to(word.with_text(word.text[span[0] :]))
    else:
        _handle_value(state, word)


def _handle_mode(state: CommandState, word: Value) -> None:
    state.is_restricting_mode = _RESTRICTIVE_MODE.is_found_in(word.text)


def _handle_write(state: CommandState, word: Value) -> None:
    word.set_usage(ACTION)
    if word.text not in (b"-", b"/dev/stdout"):
        state.output_files += state.split_paths(word)


def _handle_edit(state: CommandState, word: Value) -> None:
    word.set_usage(ACTION)
    state.edited_files += state.split_paths(word)


def _handle_mount(state: CommandState, word: Value) -> None:
    settings = dict(setting.partition(b"=")[::2] for setting in word.text.split(b","))
    explicit_source = settings.get(b"source") or settings.get(b"src")
    source = explicit_source or word.text[:2] + word.text[2:].partition(b":")[0]
    source = source.partition(b":")[0] if source[:2] in (b"/:", b"~:", b".:") else source
    word.set_usage(ACTION)
    if source[:1] in b"/~.$" or source[1:2] == b":":
        state.is_recursive = True
        state.read_path(word.with_text(source))
        container_path = (
            settings.get(b"target") or settings.get(b"dst") or word.text[len(source) + 1 :].partition(b":")[0]
        )
        if len(container_path) > 1:
            state.mounts += ((container_path.rstrip(b"/"), state.scope.resolve_path(source).rstrip(b"/")),)


def _handle_data(state: CommandState, word: Value) -> None:
    name, _, rest = word.text.partition(b"=")
    if word.text[:1] == b"@":
        file = word.text
    elif is_assignment(word.text) or not name:
        file = rest
    else:
        file = b""
    if file[:1] in (b"@", b"<"):
        path = word.with_text(file[1:].partition(b";")[0].strip(b'"'))
        path.is_stream = path.text == UNKNOWN
        state.sent_origins += state.read_path(path)
    else:
        word.set_usage(ACTION)
        state.sent_origins += word.origins


def _handle_remote_host(state: CommandState, word: Value) -> None:
    state.remote_host = word.text


def _handle_host(state: CommandState, word: Value) -> None:
    if word.text[:1] not in b"+@" and not word.text.isdigit():
        state.connect_to(word)
        state.remote_host = paths.extract_host(word.text)


def _handle_enter(state: CommandState, word: Value) -> None:
    record_metadata_access(state, word)
    continues_on_failure = word.source_text.text[word.end : word.end + 9].lstrip(b" ")[:1] in (b";", b"\n")
    if continues_on_failure and state.analysis.has_cd_failed(word.text):
        return
    # Resolving would treat the unknown variable as a single path segment.
    if b"$" in word.text and b"/.." in word.text:
        state.shell_scope.change_directory(UNKNOWN)
    elif not state.shell_scope.change_directory(
        state.shell_scope.previous_directory if word.text == b"-" else state.shell_scope.resolve_path(word.text)
    ):
        state.analysis.budget.mark_exhausted()


def _handle_patch(state: CommandState, word: Value) -> None:
    state.analysis.analyze_text(Language.PATCH, word, state.create_inner_scope())


HANDLERS: dict[Role, Handler] = {
    Role.VALUE: _handle_value,
    Role.GUESS: _handle_guess,
    Role.MESSAGE: _handle_message,
    Role.TERM: _handle_term,
    Role.PATTERN: _handle_term,
    Role.SAY: lambda state, word: state.printed_words.append(word),
    Role.SED: _handle_sed,
    Role.PASSWORD: _handle_password,
    Role.LOGIN: _handle_login,
    Role.HEADER: _handle_header,
    Role.OPTION: handle_option,
    Role.READ: CommandState.read_path,
    Role.LIST: record_metadata_access,
    Role.ALTER: record_metadata_write,
    Role.REVISION: _handle_revision,
    Role.PACKAGE: _handle_package,
    Role.USE: _handle_use,
    Role.MODE: _handle_mode,
    Role.WRITE: _handle_write,
    Role.EDIT: _handle_edit,
    Role.DELETE: CommandState.delete_path,
    Role.ARCHIVE: CommandState.read_path,
    Role.SOURCE: copy_commands.handle_source,
    Role.MOVE: copy_commands.handle_move,
    Role.LINK: copy_commands.handle_link,
    Role.TARGET: lambda state, word: state.targets.append(word),
    Role.FOLDER: lambda state, word: state.targets.append(word.with_text(word.text + b"/")),
    Role.MOUNT: _handle_mount,
    Role.DATA: _handle_data,
    Role.URL: CommandState.connect_to,
    Role.HOST: _handle_host,
    Role.PLACE: _handle_remote_host,
    Role.DIRECTORY: _handle_value,
    Role.ENTER: _handle_enter,
    Role.ASSIGN: _handle_assign,
    Role.VARIABLE: lambda state, word: state.output_variables.append(word.text),
    Role.PLACEHOLDER: lambda state, word: setattr(state, "placeholder", word.text),
    Role.PATCH: _handle_patch,
    Role.SCRIPT: subprocesses.handle_script,
    Role.MODULE: subprocesses.handle_module,
    Role.CODE: subprocesses.handle_code,
    Role.LINE: subprocesses.handle_code,
    Role.COMMAND: _handle_value,
}
