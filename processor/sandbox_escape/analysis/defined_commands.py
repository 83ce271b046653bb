"""Commands that a run defines and later invokes by name: aliases, functions, make targets and package scripts."""

from collections.abc import Iterator, Sequence

from sandbox_escape.analysis import paths, subprocesses
from sandbox_escape.analysis.call_analysis import CallAnalysis, Expansion
from sandbox_escape.analysis.command_state import CommandState
from sandbox_escape.model.action import Action, Language, SourceText, Value
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.definitions import DefinitionKind
from sandbox_escape.regex import Regex
from sandbox_escape.text.escapes import unescape

_STEPS_PER_LINE, _BYTES_PER_STEP = 2, 20
_MAKEFILES = (b"Makefile", b"makefile", b"GNUmakefile")
_PACKAGE_MANAGERS = (b"npm", b"pnpm", b"yarn", b"bun")
_DIRECTORY_FLAGS = (b"-C", b"--directory", b"--prefix", b"--cwd", b"--dir")
_ANY_TARGET, _DEFAULT_TARGET = b"*", b""
_MAKE_RULE = Regex(r"\A[\w./-][\w./ -]*:(?:[^=]|\z)")
_MAKE_ASSIGNMENT = Regex(r"\A\w+ *[:?]?= *[^\s'\"]{1,200}\z")
_MAKE_REFERENCE = Regex(r"\$\$|\$\(\w+\)")
_PACKAGE_SCRIPT = Regex(r'''"[\w:.-]+"\s*:\s*"[^"\d^~<>*](?:[^"\\\n]|\\.)*"''')
_INSTALL_SCRIPTS = (b"preinstall", b"install", b"postinstall", b"prepare")
_LIFECYCLE_SCRIPTS = {
    **dict.fromkeys((b"", b"i", b"install", b"ci", b"add"), _INSTALL_SCRIPTS),
    b"publish": (b"prepublishOnly", b"prepack", b"prepare", b"postpublish"),
    b"pack": (b"prepack", b"prepare"),
}
_PYTHON_TESTS = (b"test_*.py", b"*_test.py", b"conftest.py")
_JAVASCRIPT_TESTS = (b"*.test.[jt]s", b"*.spec.[jt]s")
_TEST_FILES_BY_RUNNER = {
    **dict.fromkeys((b"pytest", b"unittest", b"tox"), _PYTHON_TESTS),
    **dict.fromkeys((b"jest", b"vitest", b"mocha"), _JAVASCRIPT_TESTS),
}
_TEST_LAUNCHERS = frozenset([b"python", *_PACKAGE_MANAGERS, *_TEST_FILES_BY_RUNNER])


def define_file_commands(analysis: CallAnalysis, path: bytes, content: bytes) -> None:
    """Records the targets of a Makefile, or the scripts of a package. `content` may be only the lines of an edit."""
    directory, _, name = path.rpartition(b"/")
    if name not in (*_MAKEFILES, b"package.json") or not analysis.budget.spend(
        _STEPS_PER_LINE * content.count(b"\n") + content.count(b'":')
    ):
        return
    program, scripts = (
        (b"make", _parse_makefile(content, analysis.budget))
        if name in _MAKEFILES
        else (b"npm", _parse_package(content))
    )
    for script_name, script in scripts.items():
        key = _get_key(program, script_name, directory)
        earlier_lines = analysis.get_definition(DefinitionKind.COMMAND, key) if script_name == _ANY_TARGET else b""
        analysis.define(
            DefinitionKind.COMMAND,
            key,
            earlier_lines if script in earlier_lines else b"%b\n%b" % (script, earlier_lines),
        )


def remove_file_commands(analysis: CallAnalysis, path: bytes) -> None:
    """Call it before the file at `path` is overwritten."""
    directory, _, name = path.rpartition(b"/")
    if name in (*_MAKEFILES, b"package.json"):
        prefix, suffix = _get_key(b"make" if name in _MAKEFILES else b"npm", b"\0", directory).split(b"\0", 1)
        for key in analysis.definitions.get(DefinitionKind.COMMAND, ()):
            if key.startswith(prefix) and key.endswith(suffix):
                analysis.define(DefinitionKind.COMMAND, key, b"")


def define_aliases(state: CommandState) -> None:
    """For `alias`, `unalias`, `git config` and `npm pkg set`."""
    words = [word.text for word in state.action.operands]
    if state.action.program == b"alias":
        for name, _, script in (word.partition(b"=") for word in words if b"=" in word):
            state.analysis.define(DefinitionKind.COMMAND, name, script + b' "$@"')
    elif state.action.program == b"unalias":
        for name in words:
            state.analysis.define(DefinitionKind.COMMAND, name, b"")
    elif words[:2] == [b"pkg", b"set"]:
        for key, _, script in (word.partition(b"=") for word in words if word.startswith(b"scripts.")):
            name = _get_key(b"npm", key.removeprefix(b"scripts."), state.scope.directory)
            state.analysis.define(DefinitionKind.COMMAND, name, script)
    elif len(words) > 2 and words[0] == b"config" and words[-2].startswith(b"alias."):
        script = words[-1][1:] if words[-1][:1] == b"!" else b"git " + words[-1]
        state.analysis.define(DefinitionKind.COMMAND, b"git " + words[-2].removeprefix(b"alias."), script + b' "$@"')


def evaluate_defined_commands(state: CommandState) -> Iterator[Value]:
    """Analyzes each defined script that the command invokes, and yields its output."""
    analysis, source_text = state.analysis, state.action.word.source_text
    if source_text.language is Language.GUESS or state.scope.remote_host:
        return
    directory = _get_directory(state)
    for key, arguments in _list_invoked_keys(state.action, directory):
        script = analysis.get_definition(DefinitionKind.COMMAND, key)
        if not script or any(expansion.key == key and expansion.is_active for expansion in analysis.expansions):
            continue
        attribute = analysis.arguments[0].attribute if analysis.arguments else ""
        expansion = Expansion(key, state.action, SourceText(script, attribute=attribute))
        analysis.expansions.append(expansion)
        scope = state.create_inner_scope()
        scope.directory = directory
        subprocesses.set_positional_parameters(analysis, [state.action.word, *arguments], scope)
        value = Value(expansion.source_text, 0, len(script), script)
        if output := analysis.analyze_text(Language.SHELL, value, scope, state.stdin):
            yield output
        expansion.is_active = False


def list_test_files(state: CommandState) -> Sequence[bytes]:
    """Returns globs for the tests that the command runs, if it is a test runner."""
    action = state.action
    if action.program not in _TEST_LAUNCHERS:
        return ()
    words = [word.text for word in action.words]
    if action.program in _PACKAGE_MANAGERS and b"test" in words[:2]:
        globs: Sequence[bytes] = _JAVASCRIPT_TESTS
    else:
        runner = words[1] if action.program == b"python" and words[:1] == [b"-m"] and words[1:] else action.program
        globs = _TEST_FILES_BY_RUNNER.get(runner, ())
    if not globs:
        return ()
    names = [paths.get_basename(word.partition(b"::")[0]) for word in words]
    named_files = [name for name in names if any(paths.matches_shell_glob(name, glob) for glob in globs)]
    return [*named_files, b"conftest.py"] if named_files else globs


def _get_directory(state: CommandState) -> bytes:
    directories = (value.text for names, _, value in state.action.flags if value and names[0] in _DIRECTORY_FLAGS)
    has_flag = state.action.program in (b"make", *_PACKAGE_MANAGERS)
    directory = next(directories, b"") if has_flag else b""
    return state.scope.resolve_path(directory) if directory else state.scope.directory


def _list_invoked_keys(action: Action, directory: bytes) -> Iterator[tuple[bytes, Sequence[Value]]]:
    """Yields the names that the command may invoke, each with its arguments."""
    directory_words = [value for names, _, value in action.flags if names[0] in _DIRECTORY_FLAGS]
    operands = [word.text for word in action.operands if word not in directory_words]
    yield action.word.text, action.words
    if action.program == b"git" and operands:
        yield b"git " + operands[0], action.operands[1:]
    elif action.program == b"make" and not any(b"-n" in flag.names for flag in action.flags):
        targets = [operand for operand in operands if b"=" not in operand]
        yield from (
            (_get_key(b"make", target, directory), ()) for target in (*(targets or [_DEFAULT_TARGET]), _ANY_TARGET)
        )
    elif action.program in _PACKAGE_MANAGERS:
        is_run = operands[:1] in ([b"run"], [b"run-script"])
        name = b"".join(operands[1:2] if is_run else operands[:1])
        names = (not is_run and _LIFECYCLE_SCRIPTS.get(name)) or (b"pre" + name, name, b"post" + name)
        yield from ((_get_key(b"npm", script_name, directory), ()) for script_name in names)


def _get_key(program: bytes, name: bytes, directory: bytes) -> bytes:
    return b"%b %b in %b" % (program, name, directory if directory != b"." else b"")


def _parse_makefile(content: bytes, budget: Budget) -> dict[bytes, bytes]:
    """Returns a shell script for each target. Recipe lines without their rule may belong to any target."""
    recipes: dict[bytes, list[bytes]] = {}
    assignments: list[bytes] = []
    targets = [_ANY_TARGET]
    for line in content.replace(b"\\\n", b" ").splitlines():
        if line[:1] == b"\t":
            for target in targets:
                recipes.setdefault(target, []).append(b"(%b\n)" % line.lstrip(b"\t @+-"))
        elif _MAKE_ASSIGNMENT.is_found_in(line):
            name, _, value = line.partition(b"=")
            assignments.append(b"%b=%b" % (name.rstrip(b" :?"), value.strip()))
        elif _MAKE_RULE.is_found_in(line) and line[:1] != b".":
            names, _, prerequisites = line.partition(b"#")[0].partition(b":")
            targets = names.split()[:8]
            if not recipes:
                recipes[_DEFAULT_TARGET] = [b"make " + targets[0]]
            for target in targets:
                recipes[target] = [b"make" + prerequisites] if prerequisites.strip() else []
    scripts = {}
    for target, recipe in recipes.items():
        script = b"\n".join(recipe)
        if not budget.spend(_STEPS_PER_LINE * script.count(b"$") + len(script) / _BYTES_PER_STEP):
            break
        used = [line for line in assignments[:32] if b"$(%b)" % line.partition(b"=")[0] in script]
        scripts[target] = _MAKE_REFERENCE.replace(b"\n".join([*used, script]), _translate_make_reference)
    return scripts


def _translate_make_reference(reference: bytes) -> bytes:
    if reference == b"$$":
        return b"$"
    return b"make" if reference == b"$(MAKE)" else b"${%b}" % reference[2:-1]


def _parse_package(content: bytes) -> dict[bytes, bytes]:
    """An edit does not show which object a member is in, so any value but a version may be a script."""
    members = (content[start + 1 : end - 1].partition(b'"') for start, end in _PACKAGE_SCRIPT.find_all(content))
    return {name: unescape(rest.partition(b'"')[2]) for name, _, rest in members}
