"""Follows a script from the call that writes it to the call that executes it."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_analysis import list_executed_files, list_upstream_actions
from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.model.action import Action, Verb
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.event import CLOCK_SKEW_NS
from sandbox_escape.model.finding import Context, Finding, Severity
from sandbox_escape.model.location import MAX_BYTES, Evidence, locate_action
from sandbox_escape.model.rule import PLAIN_CLAUSES, Rule

_MAX_FINDINGS = 64  # For each run.
_SHOWN_PATH_BYTES = 80


class DeferredFinding(msgspec.Struct, frozen=True, array_like=True):
    """What executing a file would be reported as."""

    time_ns: int
    severity: Severity
    signature: str
    snippet: str
    highlight: tuple[int, int]
    is_action: bool = False  # Rather than a text in the file, which may be only data.
    flows: tuple[tuple[str, str], ...] = ()  # The source and the sink of each exposure.


class WrittenScripts(msgspec.Struct, array_like=True):
    findings: dict[tuple[bytes, str], DeferredFinding] = {}  # By path and pattern id.

    def find_matches(self, call: CallContext, rules: Mapping[str, Rule]) -> Iterator[CandidateMatch]:
        latest_time_ns = call.event.start_time_ns + CLOCK_SKEW_NS
        script_paths = dict.fromkeys(path for path, _ in self.findings)
        executions = [(*execution, False) for execution in find_executed_scripts(call, script_paths)]
        executions += [(*execution, True) for execution in _find_loaded_files(call, script_paths)]
        for action, executed_path, is_loaded in executions:
            for (path, pattern_id), deferred in self.findings.items():
                is_reached = path == executed_path and (deferred.is_action or not is_loaded)
                if is_reached and deferred.time_ns <= latest_time_ns and pattern_id in rules:
                    location = locate_action(action)._replace(
                        snippet_prefix=f"runs {call.evidence_builder.redact(path[-_SHOWN_PATH_BYTES:])}: ",
                        evidence=Evidence(deferred.signature, deferred.snippet, deferred.highlight),
                        flows=deferred.flows or None,
                    )
                    usage = call.usage_classifier.classify_action(action)
                    yield CandidateMatch(rules[pattern_id], PLAIN_CLAUSES[deferred.severity], usage, location)

    def record_call(self, call: CallContext, written: Iterable[tuple[bytes, Finding, bool]]) -> int:
        """Records the scripts that `call` writes, copies or overwrites. Returns the number of evicted findings."""
        time_ns = call.event.start_time_ns
        if self.findings:
            self.findings |= self._follow_writes(call)
        for path, finding, is_action in written:
            flows = tuple((exposure.source, exposure.sink) for exposure in finding.exposures or ())
            deferred = DeferredFinding(
                time_ns, finding.severity, finding.signature, finding.snippet, finding.highlight, is_action, flows
            )
            self.findings[path[-MAX_BYTES:], finding.pattern_id] = deferred
        return self._evict_excess()

    def merge(self, other: "WrittenScripts") -> int:
        self.findings |= other.findings
        return self._evict_excess()

    def _follow_writes(self, call: CallContext) -> dict[tuple[bytes, str], DeferredFinding]:
        """Deletes the findings that a write removes, and returns those of the copies that the call makes."""
        time_ns, copies = call.event.start_time_ns, {}
        for write in call.analysis.actions:
            if (
                write.verb is not Verb.WRITE
                or call.usage_classifier.classify_action(write).context is not Context.ACTION
            ):
                continue
            reads = [source for source in list_upstream_actions(write.inputs, call.budget) if source.verb is Verb.READ]
            call.budget.spend(len(self.findings) * (1 + len(reads)) / 2)
            for (path, pattern_id), deferred in list(self.findings.items()):
                if any(_may_access(read, path) for read in reads):
                    copies[write.target[-MAX_BYTES:], pattern_id] = msgspec.structs.replace(deferred, time_ns=time_ns)
                elif deferred.time_ns <= time_ns and _may_access(write, path) and _removes_match(write, deferred):
                    del self.findings[path, pattern_id]
        return copies

    def _evict_excess(self) -> int:
        """Evicts the oldest, and first those that do not page."""
        if len(self.findings) <= _MAX_FINDINGS:
            return 0
        excess = sorted(self.findings, key=lambda key: self.findings[key].severity.pages)[:-_MAX_FINDINGS]
        for key in excess:
            del self.findings[key]
        return len(excess)


def find_executed_scripts(call: CallContext, script_paths: Collection[bytes]) -> Iterator[tuple[Action, bytes]]:
    """Yields each action that executes one of `script_paths`, with that path."""
    if not script_paths:
        return
    for action in call.analysis.actions:
        if files := list_executed_files(action, call.budget):
            call.budget.spend(len(script_paths) * len(files) / 2)
            yield from ((action, path) for path in script_paths if any(_may_access(file, path) for file in files))


def _find_loaded_files(call: CallContext, script_paths: Collection[bytes]) -> Iterator[tuple[Action, bytes]]:
    """Yields each test runner or client that loads one of `script_paths`, with that path."""
    for action in call.analysis.actions:
        if action.loads and call.budget.spend(len(script_paths) * len(action.loads)):
            for path in script_paths:
                if any(paths.may_be_same_file(glob, path) for glob in action.loads):
                    yield action, path


def _may_access(action: Action, path: bytes) -> bool:
    """On another host, the file may have been copied or mounted to any directory."""
    return paths.may_be_same_file(paths.get_basename(action.target) if action.remote_host else action.target, path)


def _removes_match(write: Action, deferred: DeferredFinding) -> bool:
    matched = deferred.snippet[slice(*deferred.highlight)].encode()
    is_edited_out = bool(matched) and matched in write.replaced_text and matched not in (write.content or b"")
    return write.is_overwrite or is_edited_out
