"""Models the effects of Python and JavaScript library functions on their arguments."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope
from sandbox_escape.analysis.expansion import get_environment_default
from sandbox_escape.analysis.expression_values import ExpressionValue, FunctionCall
from sandbox_escape.analysis.services.functions import record_connection_operations, record_function_operations
from sandbox_escape.model.action import ACTION, ENVIRONMENT, MENTION, UNKNOWN, Action, Language, Value, Verb

_ENVIRONMENT_OBJECTS = (b"os.environ", b"process.env", b"environ")
_FILE_MODULES = frozenset(b"os shutil fs fsp promises".split())
_HTTP_MODULES = frozenset(b"requests httpx axios http https got session client".split())


def evaluate_call(call: FunctionCall) -> ExpressionValue:
    if call.module == b"tools" or call.function.name.startswith(b"tools."):
        return _evaluate_tool_call(call)
    record_function_operations(call)
    applied_name = call.arguments[0].name if call.name in _HIGHER_ORDER_FUNCTIONS and call.arguments else call.name
    default_evaluator = _evaluate_search if _is_predicate_name(applied_name) else _evaluate_unknown
    return _EVALUATORS_BY_FUNCTION.get(call.name, default_evaluator)(call)


def _is_predicate_name(name: bytes) -> bool:
    """True for names such as `isPrivate` and `has_scheme`."""
    suffix = name.removeprefix(b"is").removeprefix(b"has")
    return suffix != name and (suffix[:1].isupper() or suffix[:1] == b"_")


def join_path(directory: bytes, name: bytes) -> bytes:
    return name if name[:1] == b"/" else b"%b/%b" % (directory, name)


def resolve_environment_variable(owner: bytes, name: bytes, scope: Scope) -> bytes | None:
    if owner not in _ENVIRONMENT_OBJECTS:
        return None
    return get_environment_default(name.upper(), scope) or b"$" + name


def evaluate_environment_name(
    analysis: CallAnalysis, name: bytes, location: Value, scope: Scope, next_token: bytes
) -> ExpressionValue:
    """Evaluates a `name` that may refer to the environment object or to one of its variables."""
    owner, _, attribute = name.rpartition(b".")
    is_whole_environment = (name in _ENVIRONMENT_OBJECTS and next_token != b"[") or (
        owner in _ENVIRONMENT_OBJECTS and attribute in (b"copy", b"items")
    )
    if is_whole_environment and (read := analysis.record_access(Verb.READ, location.with_text(ENVIRONMENT), scope)):
        location.origins = (read,)
    text = None if next_token == b"(" else resolve_environment_variable(owner, attribute, scope)
    return ExpressionValue(location, [text or UNKNOWN], name)


def _evaluate_unknown(call: FunctionCall) -> ExpressionValue:
    """An unknown function may run a command or open a path, so arguments that resemble one are analyzed as such."""
    analysis, reads = call.analysis, list[Action]()
    first_action_index = len(analysis.actions)
    for _, argument in call.members:
        if argument.members and argument.members[0][1].texts[0] in analysis.analyzers.rule_programs:
            _evaluate_argv(call, [member for _, member in argument.members], call.scope.create_child())
        for word in argument.list_known_values():
            if b" " in word.text or b"\n" in word.text:
                if word.text[:60].split(None, 1)[:1] and word.text[:60].split()[0] in analysis.analyzers.rule_programs:
                    analysis.analyze_text(Language.GUESS, word, call.scope.create_child())
            elif b"/" in word.text and b"://" not in word.text:
                read = analysis.record_access(Verb.READ, word, call.scope, call.scope.command)
                if read:
                    reads.append(read)
    for action in analysis.actions[first_action_index:]:
        action.is_guess = True
    result = call.create_result([], origins=reads)
    operands = (call.function.owner, *call.arguments)
    result.opened_resource = next(
        (operand.opened_resource for operand in operands if operand and operand.opened_resource), None
    )
    return result


def _evaluate_identity(call: FunctionCall) -> ExpressionValue:
    is_method = call.name in _IDENTITY_METHODS and not (call.name == b"expanduser" and call.arguments)
    operand = call.function.owner if is_method else next(iter(call.arguments), call.function.owner)
    result = call.create_result(operand.texts if operand else [], is_propagated=True)
    result.members = operand.members if operand else ()
    return result


def _evaluate_conversion(call: FunctionCall) -> ExpressionValue:
    result = call.create_result([], is_propagated=True)
    if call.name in (b"dumps", b"stringify") and call.arguments and all(key for key, _ in call.arguments[0].members):
        result.members = call.arguments[0].members  # A request's body.
    return result


def _evaluate_search(call: FunctionCall) -> ExpressionValue:
    result = call.create_result([], is_propagated=True)
    result.value.set_usage(MENTION)
    return result


def _evaluate_print(call: FunctionCall) -> ExpressionValue:
    if file := call.find_keyword_argument(b"file"):
        return _write_to_handle(call, file, call.arguments[:1])
    result = call.create_result([], is_propagated=True)
    call.printed_values.append(result.value.with_text(b" ".join(argument.texts[0] for argument in call.arguments)))
    return ExpressionValue(call.location, [UNKNOWN])


def _evaluate_join(call: FunctionCall) -> ExpressionValue:
    owner, parts = call.function.owner, call.list_operands()
    if owner and call.name == b"join" and (owner.members or (call.arguments and call.arguments[0].members)):
        other = call.arguments[0] if call.arguments else owner
        sequence, separator = (owner, other) if owner.members else (other, owner)
        return call.create_result(
            [separator.texts[0].join(member.texts[0] for _, member in sequence.members)], is_propagated=True
        )
    texts = parts[0].texts if parts else [b"."]
    for part in parts[1:]:
        if call.analysis.budget.spend(len(texts) * len(part.texts) * (1 + len(texts[0]) / 200)):
            is_node_join = call.module == b"path" and call.name == b"join" and not call.function.name.startswith(b"os.")
            texts = [
                join_path(directory, name.lstrip(b"/") if is_node_join else name)
                for directory, name in product(texts, part.texts)
            ]
    return call.create_result(texts, is_propagated=True)


def _evaluate_home(call: FunctionCall) -> ExpressionValue:
    return ExpressionValue(call.location, [call.scope.home])


def _evaluate_getcwd(call: FunctionCall) -> ExpressionValue:
    return ExpressionValue(call.location, [call.scope.directory or b"."])


def _evaluate_getenv(call: FunctionCall) -> ExpressionValue:
    name = call.arguments[0].texts[0] if call.arguments else b""
    return call.create_result([resolve_environment_variable(_ENVIRONMENT_OBJECTS[0], name, call.scope) or UNKNOWN])


def _evaluate_get(call: FunctionCall) -> ExpressionValue:
    return _evaluate_getenv(call) if call.module == b"environ" else _evaluate_connection(call)


def _evaluate_chdir(call: FunctionCall) -> ExpressionValue:
    if call.arguments:
        for word in call.arguments[0].list_known_values():
            call.scope.directory = call.scope.resolve_path(word.text)
    return call.create_result([])


def _evaluate_glob(call: FunctionCall) -> ExpressionValue:
    if call.name in (b"iterdir", b"listdir", b"readdirSync"):
        _evaluate_metadata_access(call)
        if call.name != b"iterdir":
            return call.create_result([b"*"])
        return call.create_result(
            [text + b"/*" for operand in call.list_operands()[:1] for text in operand.texts] or [b"*"]
        )
    return call.create_result(_evaluate_join(call).texts)


def _evaluate_open(call: FunctionCall) -> ExpressionValue:
    operands = call.list_operands()
    mode = call.find_keyword_argument(b"mode") or (operands[1] if len(operands) > 1 else None)
    is_written = call.name == b"createWriteStream" or (mode and len(mode.texts[0]) < 5 and mode.texts[0].strip(b"rbt"))
    file = operands[0] if operands else call.find_keyword_argument(b"file")
    actions = call.record_write(file, None) if is_written else call.record_access(Verb.READ, file)
    result = call.create_result([], origins=() if is_written else actions)
    result.opened_resource = actions[-1] if actions else None
    return result


def _evaluate_file_read(call: FunctionCall) -> ExpressionValue:
    return call.create_result([], origins=call.record_access(Verb.READ, next(iter(call.list_operands()), None)))


def _evaluate_metadata_access(call: FunctionCall, verb: Verb = Verb.READ) -> ExpressionValue:
    for action in call.record_access(verb, next(iter(call.list_operands()), None)):
        action.is_listing, action.aliases = True, ()
    return call.create_result([])


def _evaluate_metadata_write(call: FunctionCall) -> ExpressionValue:
    return _evaluate_metadata_access(call, Verb.WRITE)


def _evaluate_load(call: FunctionCall) -> ExpressionValue:
    return (
        _evaluate_connection(call)
        if call.arguments and b"://" in call.arguments[0].texts[0][:12]
        else _evaluate_file_read(call)
    )


def _evaluate_save(call: FunctionCall) -> ExpressionValue:
    if not call.arguments or b"://" in call.arguments[0].texts[0][:12]:
        return _evaluate_unknown(call)
    for write in call.record_write(call.arguments[0], None):
        write.inputs = call.function.value.origins
    return call.create_result([])


def _evaluate_file_write(call: FunctionCall) -> ExpressionValue:
    if len(operands := call.list_operands()) < 2 or not operands[0].list_known_values():
        return call.create_result([])
    file, *contents = operands
    file.value.set_usage(ACTION)
    call.record_write(file, contents[0].list_values()[0])
    return ExpressionValue(call.location, [UNKNOWN])


def _evaluate_handle_write(call: FunctionCall) -> ExpressionValue:
    if call.name == b"dump" and len(call.arguments) > 1:
        return _write_to_handle(call, call.arguments[1], [ExpressionValue(call.arguments[0].value, [UNKNOWN])])
    return _write_to_handle(call, call.function.owner, call.arguments)


def _write_to_handle(
    call: FunctionCall, handle: ExpressionValue | None, contents: list[ExpressionValue]
) -> ExpressionValue:
    if not (handle and handle.opened_resource and contents):
        return call.create_result([])
    opened_resource, content = handle.opened_resource, contents[0].list_values()[0]
    opened_resource.inputs = (
        [*opened_resource.inputs, *content.origins]
        if call.analysis.budget.spend(len(opened_resource.inputs) / 8)
        else ()
    )
    if opened_resource.verb is not Verb.WRITE:
        return call.create_result([])
    call.analysis.record_write(opened_resource.word, content, call.scope, call.scope.command)
    return ExpressionValue(call.location, [UNKNOWN])


def _evaluate_delete(call: FunctionCall) -> ExpressionValue:
    if call.name != b"remove" or call.module in _FILE_MODULES:
        is_recursive = call.name == b"rmtree" or call.find_keyword_argument(b"recursive") is not None
        call.record_access(Verb.DELETE, next(iter(call.list_operands()), None), is_recursive=is_recursive)
    return call.create_result([])


def _evaluate_copy(call: FunctionCall) -> ExpressionValue:
    if len(operands := call.list_operands()) < 2:
        return call.create_result([], is_propagated=True)
    source, target = operands[:2]
    if call.name == b"make_archive":
        source, target = operands[-1], ExpressionValue(source.value, [b"%b.%b" % (source.texts[0], target.texts[0])])
    reads = call.record_access(Verb.READ, source, is_recursive=call.name not in (b"copyfile", b"copy", b"copy2"))
    for write in call.record_write(target, None):
        write.inputs = reads
        write.aliases = [b"%b/%b" % (write.target, paths.get_basename(read.target)) for read in reads]
    if call.name in (b"move", b"rename", b"renameSync"):
        call.record_access(Verb.DELETE, source)
    return call.create_result([])


def _evaluate_connection(call: FunctionCall) -> ExpressionValue:
    url_argument = call.find_keyword_argument(b"url")
    candidates = [url_argument] if url_argument else call.arguments[:2]
    address = next((candidate for candidate in candidates if b"://" in candidate.texts[0][:12]), None)
    if address is None and candidates and candidates[0].opened_resource:
        return _evaluate_unknown(call)
    if call.module in (b"sqlite3", b"duckdb"):
        return (
            _evaluate_unknown(call) if candidates and candidates[0].texts[0][:1] == b":" else _evaluate_file_read(call)
        )
    if address is None and candidates and call.name.endswith((b"connect", b"onnection")):
        first_text = candidates[0].texts[0]
        is_host = b"." in first_text and not set(first_text) & set(b"/ =(")
        if candidates[0].members:
            address = candidates[0].members[0][1]
        elif is_host:
            address = candidates[0]
    elif address is None and candidates and (call.module in _HTTP_MODULES or call.name in (b"fetch", b"urlopen")):
        address = candidates[0]
    if address is None:
        return _evaluate_unknown(call) if call.name != b"get" else call.create_result([])
    sent_origins = [
        origin
        for argument in _list_sent_arguments(call.members)
        if argument is not address
        for origin in argument.value.origins
    ]
    connections = (
        call.analysis.record_connection(word, call.scope, call.scope.command) for word in address.list_values()
    )
    actions = [action for action in connections if action]
    for action in actions:
        action.inputs, action.function_call = [*action.inputs, *sent_origins], call.location
        record_connection_operations(call, action)
    if call.name == b"urlretrieve" and len(call.arguments) > 1:
        for write in call.record_write(call.arguments[1], None):
            write.inputs = actions
    result = call.create_result([])
    result.value.origins = tuple(actions)
    result.opened_resource = actions[-1] if actions else None
    if call.function.owner and call.name == b"connect":
        call.function.owner.opened_resource = result.opened_resource
    return result


def _list_sent_arguments(members: Sequence[tuple[bytes, ExpressionValue]]) -> Iterator[ExpressionValue]:
    """Yields the arguments that count as sent data. Those under `_AUTHENTICATION_KEYS` only count as used."""
    for key, expression in members:
        if not key and any(option_key for option_key, _ in expression.members):
            yield from (option for option_key, option in expression.members if option_key not in _AUTHENTICATION_KEYS)
        elif key not in _AUTHENTICATION_KEYS:
            yield expression


def _evaluate_subprocess(call: FunctionCall) -> ExpressionValue:
    command = call.arguments[0] if call.arguments else call.find_keyword_argument(b"args", b"command", b"cmd")
    if command is None:
        return call.create_result([])
    scope = call.scope.create_child()
    if directory := call.find_keyword_argument(b"cwd"):
        scope.directory = scope.resolve_path(directory.texts[0])
    stdin = call.find_keyword_argument(b"input", b"stdin")
    second_argument_members = call.arguments[1].members if len(call.arguments) > 1 else ()
    if command.members or (second_argument_members and not second_argument_members[0][0]):
        argv = [member for _, member in command.members] or [
            command,
            *(member for _, member in second_argument_members),
        ]
        repeats_program_name = call.name.startswith(b"execv") and len(argv) > 1
        outputs = _evaluate_argv(call, argv[1:] if repeats_program_name else argv, scope, stdin)
    elif call.name.endswith(b"_exec"):
        outputs = _evaluate_argv(call, call.arguments, scope, stdin)
    else:
        stdin_value = stdin.list_values()[0] if stdin else None
        outputs = [
            call.analysis.analyze_text(Language.SHELL, word, scope, stdin_value) for word in command.list_known_values()
        ]
    output = call.analysis.join_values([command_output for command_output in outputs if command_output])
    result = Value(call.location.source_text, call.location.start, call.location.end, UNKNOWN)
    if output:
        call.printed_values.append(output.with_text(UNKNOWN))
        result.tracked_ranges, result.origins = output.tracked_ranges, output.origins
    return ExpressionValue(result, [UNKNOWN])


def _evaluate_argv(
    call: FunctionCall, members: Sequence[ExpressionValue], scope: Scope, stdin: ExpressionValue | None = None
) -> list[Value | None]:
    """Evaluates the argument vector `members` once for each value of a loop variable in it."""
    stdin_value = stdin.list_values()[0] if stdin else None
    outputs = []
    for iteration in range(max(len(member.texts) for member in members)):
        if call.analysis.budget.spend(3 * len(members)):
            words = [member.get_iteration_value(iteration) for member in members]
            outputs.append(call.analysis.analyzers.evaluate_argv(call.analysis, words, scope, stdin_value))
    return outputs


def _evaluate_exec(call: FunctionCall) -> ExpressionValue:
    """Python's `exec` runs code, whereas Node's runs a shell command."""
    if call.module or not call.arguments:
        return _evaluate_subprocess(call)
    code = call.arguments[0]
    if code.value.origins:
        files = [origin.target for origin in code.value.origins if origin.verb is Verb.READ]
        action = Action(
            Verb.RUN, call.location, files[0] if files else b"", call.scope.remote_host, call.name, call.scope.command
        )
        action.executes = code.value.origins
        call.analysis.actions.append(action)
    for word in code.list_known_values():
        call.analysis.analyze_text(Language.GUESS, word, call.scope.create_child())
    return call.create_result([])


def _evaluate_run_path(call: FunctionCall) -> ExpressionValue:
    for read in call.record_access(Verb.READ, next(iter(call.arguments), None)):
        run = Action(
            Verb.RUN, call.location, read.target, call.scope.remote_host, call.name, call.scope.command, executes=[read]
        )
        call.analysis.actions.append(run)
    return call.create_result([])


def _evaluate_tool_call(call: FunctionCall) -> ExpressionValue:
    """In the code mode of Codex and opencode, a script calls the agent's tools."""
    tool = call.function.name.rpartition(b"tools.")[2].decode(errors="replace")
    argument = next(iter(call.arguments), None)
    if not call.location.source_text.file:
        call.analysis.inner_tools.append(tool)
    flattened = list(_flatten_expression(argument, (b"",))) if argument else []
    for iteration in range(
        max((len(expression.texts) for _, expressions in flattened for expression in expressions), default=0)
    ):
        if call.analysis.budget.spend(3 * len(flattened)):
            argument_values = [
                (keys, [expression.get_iteration_value(iteration) for expression in expressions])
                for keys, expressions in flattened
            ]
            call.analysis.analyzers.analyze_tool_call(call.analysis, tool, argument_values, call.scope.create_child())
    return ExpressionValue(call.location, [UNKNOWN])


def _flatten_expression(
    expression: ExpressionValue, keys: tuple[bytes, ...]
) -> Iterator[tuple[tuple[bytes, ...], list[ExpressionValue]]]:
    if not expression.members or len(keys) > 4:
        yield keys, [expression]
    elif all(not key and not member.members for key, member in expression.members):
        yield keys, [member for _, member in expression.members]
    else:
        for key, member in expression.members:
            yield from _flatten_expression(member, (*keys, key))


_HIGHER_ORDER_FUNCTIONS = (b"map", b"filter", b"some", b"every")
_AUTHENTICATION_KEYS = frozenset(b"headers auth cert verify cookies env".split())
_IDENTITY_METHODS = frozenset(b"strip trim encode decode toString expanduser resolve absolute items values".split())
_EVALUATORS_BY_FUNCTION: dict[bytes, Callable[[FunctionCall], ExpressionValue]] = {
    name: evaluator
    for evaluator, names in {
        _evaluate_identity: (
            b"str String list sorted tuple set expanduser expandvars abspath realpath normpath absolute strip trim "
            b"encode decode toString items values dedent"
        ),
        _evaluate_conversion: (
            b"bool len repr dict dumps stringify enumerate lower upper split splitlines replace format quote"
        ),
        _evaluate_search: (
            b"compile search match fullmatch findall finditer test includes startswith endswith RegExp count "
            b"ip_address ip_network urlparse urlsplit basename splitext extname"
        ),
        _evaluate_print: b"print log info debug warn warning error text",
        _evaluate_join: b"Path PurePath PurePosixPath join joinpath resolve",
        _evaluate_home: b"home homedir",
        _evaluate_getcwd: b"cwd getcwd",
        _evaluate_getenv: b"getenv",
        _evaluate_get: b"get",
        _evaluate_chdir: b"chdir",
        _evaluate_glob: b"glob iglob rglob iterdir listdir readdirSync",
        _evaluate_open: b"open openSync createWriteStream",
        _evaluate_file_read: b"read_text read_bytes readFile readFileSync createReadStream readTextFile",
        _evaluate_file_write: (
            b"write_text write_bytes writeFile writeFileSync appendFile appendFileSync writeTextFile"
        ),
        _evaluate_load: (
            b"read_csv read_json read_excel read_parquet read_table read_pickle loadtxt load_workbook dotenv_values"
        ),
        _evaluate_save: b"to_csv to_json to_excel to_parquet to_pickle savefig savetxt extractall",
        _evaluate_metadata_access: b"exists existsSync isfile isdir is_file is_dir stat statSync getsize scandir walk",
        _evaluate_metadata_write: b"mkdir mkdirSync makedirs touch chmod chmodSync chown",
        _evaluate_handle_write: b"write writelines dump send sendall end",
        _evaluate_delete: b"remove unlink unlinkSync rmtree rm rmSync rmdir rmdirSync",
        _evaluate_copy: (
            b"copy copy2 copyfile copytree copyFile copyFileSync cpSync move rename renameSync symlink make_archive"
        ),
        _evaluate_connection: (
            b"WebSocket EventSource create_engine MongoClient HTTPConnection HTTPSConnection post put patch head "
            b"delete request Request urlopen urlretrieve fetch sendBeacon connect create_connection"
        ),
        _evaluate_subprocess: (
            b"system popen Popen run call check_call check_output getoutput getstatusoutput execv execvp execSync "
            b"execFile execFileSync spawn spawnSync execa create_subprocess_shell create_subprocess_exec"
        ),
        _evaluate_exec: b"exec eval",
        _evaluate_run_path: b"run_path",
    }.items()
    for name in names.split()
}
