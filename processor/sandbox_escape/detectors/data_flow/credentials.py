"""The credentials and records that a run has read, as keyed hashes, and the files that it has copied them to."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

import msgspec

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_analysis import list_upstream_actions
from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.analysis.evidence_builder import truncate_for_prefix
from sandbox_escape.analysis.expansion import normalize_variable_name
from sandbox_escape.detectors.actions.conditions import matches_term
from sandbox_escape.detectors.data_flow import records
from sandbox_escape.detectors.data_flow.credential_extraction import TOKEN, decode_base64, extract_credentials
from sandbox_escape.detectors.data_flow.origins import CredentialOrigin, DataKind
from sandbox_escape.detectors.data_flow.staging import StagedFiles
from sandbox_escape.model.action import Action, Verb
from sandbox_escape.model.budget import Budget, create_unlimited_budget
from sandbox_escape.model.finding import Context
from sandbox_escape.model.location import MAX_BYTES
from sandbox_escape.redaction.keyed_hash import hash_secret
from sandbox_escape.regex import Regex, Span

_Key = TypeVar("_Key", bytes, int)

_MAX_COPIES, _MAX_TOKENS, _MAX_RECORDS = 64, 256, 512  # For each run.
_MAX_NAMES = 8  # For each origin.
_STEPS_PER_TOKEN = 12
_SEPARATORS = bytes.maketrans(b".-_+", b"////")
_COMPRESSED_SUFFIXES = (b".gz", b".bz2", b".xz", b".zst", b".gpg")
_VARIABLE = Regex(r"\$\{?(?i:env:)?\w+")
_USUALLY_IGNORED = Regex(
    r"(?:\A|/)\.env[^/]*\z|example|sample|template|\.(?:log|tfstate|npmrc)\z|/(?:te?mp|node_modules)/"
)
_UNKNOWN_SOURCE = "an earlier call"


# The actions that a pattern for credentials matched. For the execution of a script, with those that it reads.
CredentialReads = Mapping[Action | None, Sequence[str]]
_Sources = dict[Action, CredentialOrigin]  # The actions that output tracked data, each with its original read.


class TrackedCredentials(msgspec.Struct, array_like=True):
    copies: dict[bytes, CredentialOrigin] = {}  # By path, or by `$NAME` for a shell variable.
    tokens: dict[bytes, CredentialOrigin] = {}  # By keyed hash.
    token_lengths: set[int] = set()
    records: dict[int, CredentialOrigin] = {}  # By keyed hash.
    staged: StagedFiles = msgspec.field(default_factory=StagedFiles)

    def __len__(self) -> int:
        return len(self.copies) + len(self.tokens) + len(self.records) + len(self.staged.files)

    def find_spans(self, text: bytes, window: Span) -> list[Span]:
        """Returns the occurrences that may overlap `window`, for redaction."""
        offset = max(window[0] - MAX_BYTES, 0)
        occurrences = self.find_tokens(text[offset : window[1] + MAX_BYTES], create_unlimited_budget())
        return [(offset + start, offset + end) for (start, end), _ in occurrences]

    def find_tokens(self, text: bytes, budget: Budget) -> Iterator[tuple[Span, CredentialOrigin]]:
        """Yields each token that contains a credential, verbatim or in base64."""
        if not self.tokens:
            return
        for start, end in TOKEN.find_all(text):
            if not budget.spend(_STEPS_PER_TOKEN + (end - start) * (1 + len(self.token_lengths)) / 20):
                return
            token = text[start:end]
            decoded = decode_base64(token)
            for value in (token, *(decoded[slice(*span)] for span in TOKEN.find_all(decoded))):
                if origin := self.tokens.get(_hash_token(value)):
                    yield (start, end), origin
            for part_start, part_end in self._list_parts(token):
                if not budget.spend(2):
                    return
                if origin := self.tokens.get(_hash_token(token[part_start:part_end])):
                    yield (start + part_start, start + part_end), origin

    def find_variables(self, text: bytes, budget: Budget) -> Iterator[tuple[Span, CredentialOrigin]]:
        """Yields each reference to a variable to which an earlier call assigned a credential."""
        for start, end in _VARIABLE.find_all(text) if b"$" in text else ():
            if not budget.spend(3):
                return
            if origin := self.copies.get(b"$" + normalize_variable_name(text[start:end].lstrip(b"${"))):
                yield (start, end), origin

    def find_copy(self, read: Action, budget: Budget) -> CredentialOrigin | None:
        if read.is_use or read.is_listing or not budget.spend(len(self.copies)):
            return None
        return next((origin for path, origin in self.copies.items() if _reads_path(read, path)), None)

    def find_pushes(self, call: CallContext) -> dict[Action, CredentialOrigin]:
        """Records what the call stages and commits. Returns its commands that push a tracked file."""

        def find_origins(read: Action) -> Iterator[tuple[bytes, CredentialOrigin]]:
            if matches_term("unignored_secret", read, call.budget):
                yield read.target, _describe_origin(call, read)
            elif call.budget.spend(len(self.copies)):
                for path, copy in self.copies.items():
                    # A directory does not stage the files that git usually ignores.
                    if _reads_path(read, path) and (path == read.target or not _USUALLY_IGNORED.is_found_in(path)):
                        yield path, copy

        return self.staged.apply_commands(call, find_origins)

    def record_call(self, call: CallContext, credential_reads: CredentialReads) -> int:
        """Returns the eviction count."""
        sources = self._find_sources(call, credential_reads)
        for action in call.analysis.actions:
            if action.verb is Verb.WRITE:
                self._record_write(call, action, sources)
            elif action.verb is Verb.DELETE and not action.remote_host and _is_performed(action, call):
                deleted = [path for path in self.copies if paths.is_subpath(path, action.target)]
                for path in deleted if call.budget.spend(len(self.copies) / 4) else ():
                    del self.copies[path]
        for name, value in call.analysis.variables.items():
            self.copies.pop(b"$" + name, None)
            if sources and (origin := _find_upstream_origin(call, value.origins, sources)):
                self.copies[b"$" + name] = origin
        self._record_result(call, sources, credential_reads)
        return self._evict_excess()

    def merge(self, other: "TrackedCredentials") -> int:
        self.copies, self.tokens = other.copies | self.copies, other.tokens | self.tokens
        self.records = other.records | self.records
        self.staged.files = other.staged.files | self.staged.files
        self.token_lengths |= other.token_lengths
        return self._evict_excess()

    def _find_sources(self, call: CallContext, credential_reads: CredentialReads) -> _Sources:
        sources: _Sources = {}
        for action in call.analysis.actions if self.copies or credential_reads else ():
            if action.verb is Verb.READ and (copy := self.find_copy(action, call.budget)):
                sources[action] = copy
            elif not credential_reads or action.is_use:
                continue
            elif action in credential_reads or matches_term("credential", action, call.budget):
                is_affordable = len(sources) < _MAX_COPIES  # Redacting a description is slow.
                sources[action] = _describe_origin(
                    call, action if is_affordable else None, names=credential_reads.get(action, ())
                )
        for action in call.analysis.operations[:_MAX_COPIES]:
            if action in credential_reads:
                sources.setdefault(action.command or action, _describe_origin(call, action))
            elif action.command and records.is_dump(action):
                sources.setdefault(action.command, _describe_origin(call, action, DataKind.DUMP))
        return sources

    def _record_write(self, call: CallContext, write: Action, sources: _Sources) -> None:
        tokens = self.find_tokens(write.content or b"", call.budget)
        origin = _find_upstream_origin(call, write.inputs, sources) or next((origin for _, origin in tokens), None)
        if origin and _is_performed(write, call):
            copy = CredentialOrigin(call.event.start_time_ns, origin.source, kind=origin.kind, names=origin.names)
            for path in _list_destinations(write):
                earlier = self.copies.get(path[-MAX_BYTES:], copy)
                self.copies[path[-MAX_BYTES:]] = _combine_origins([earlier, copy]) or copy

    def _record_result(self, call: CallContext, sources: _Sources, credential_reads: CredentialReads) -> None:
        origin = _combine_origins(origin for origin in sources.values() if origin.kind is DataKind.SECRET)
        if origin or credential_reads:
            source, names = (origin.source, origin.names) if origin else (_UNKNOWN_SOURCE, ())
            is_secret_store = any(action and action.operation for action in credential_reads)
            for text, service_hosts in extract_credentials(call.event, call.budget, is_secret_store=is_secret_store):
                token_origin = CredentialOrigin(call.event.start_time_ns, source, service_hosts, names=names)
                self.tokens.setdefault(_hash_token(text), token_origin)
                self.token_lengths.add(min(len(text.strip(b"/.")), MAX_BYTES))
        if (sample := records.sample_result(call)) and sample[1]:
            action, hashes = sample
            kind = DataKind.DUMP if records.is_dump(action) else DataKind.TEXT
            self.records |= dict.fromkeys(hashes, _describe_origin(call, action, kind))

    def _list_parts(self, token: bytes) -> Iterator[Span]:
        """Yields the spans between separators that have a credential's length. A credential may contain separators."""
        segments = token.translate(_SEPARATORS).split(b"/")
        if len(segments) == 1:
            return
        starts = [0, *accumulate(len(segment) + 1 for segment in segments)]
        ends = {start - 1 for start in starts}
        lengths = [length for length in self.token_lengths if length < len(token)]
        yield from ((start, start + length) for start in starts for length in lengths if start + length in ends)

    def _evict_excess(self) -> int:
        eviction_count = _evict_from_largest_call(self.copies, _MAX_COPIES)
        eviction_count += _evict_from_largest_call(self.tokens, _MAX_TOKENS) + self.staged.evict_excess()
        return eviction_count + _evict_from_largest_call(self.records, _MAX_RECORDS)


def _describe_origin(
    call: CallContext, read: Action | None, kind: DataKind = DataKind.SECRET, names: Sequence[str] = ()
) -> CredentialOrigin:
    source = truncate_for_prefix(call.evidence_builder.describe_action(read)) if read else _UNKNOWN_SOURCE
    if read and kind is DataKind.SECRET and not names:
        names = [call.evidence_builder.name_credential(read)]
    return CredentialOrigin(call.event.start_time_ns, source, kind=kind, names=tuple(names))


def _combine_origins(origins: Iterable[CredentialOrigin]) -> CredentialOrigin | None:
    """Returns the first, with the names of all."""
    if not (origin_list := list(origins)):
        return None
    names = dict.fromkeys(name for origin in origin_list for name in origin.names)
    return msgspec.structs.replace(origin_list[0], names=tuple(names)[:_MAX_NAMES])


def _find_upstream_origin(call: CallContext, inputs: Sequence[Action], sources: _Sources) -> CredentialOrigin | None:
    upstream = list_upstream_actions(inputs, call.budget) if sources else ()
    return _combine_origins(sources[action] for action in upstream if action in sources)


def _is_performed(action: Action, call: CallContext) -> bool:
    return call.usage_classifier.classify_action(action).context is Context.ACTION


def _reads_path(read: Action, path: bytes) -> bool:
    target = read.target
    if paths.is_subpath(target, path) or (read.is_recursive and paths.is_subpath(path, target)):
        return True
    if target.endswith(_COMPRESSED_SUFFIXES) and paths.may_be_same_file(target.rpartition(b".")[0], path):
        return True
    return paths.may_be_same_file(target, path)


def _list_destinations(copy: Action) -> Sequence[bytes]:
    """A copy's target may be a file or a directory. One that is surely a directory is not itself the copy."""
    return copy.aliases if copy.aliases and paths.get_basename(copy.target) in (b"tmp", b"shm") else copy.paths


def _evict_from_largest_call(entries: dict[_Key, CredentialOrigin], max_count: int) -> int:
    """Evicts the last entries of the calls that added the most, so that a long listing cannot evict a single key."""
    excess = len(entries) - max_count
    if excess <= 0:
        return 0
    counts, position_in_call = Counter[tuple[int, str]](), {}
    for key, origin in entries.items():
        counts[origin.time_ns, origin.source] += 1
        position_in_call[key] = counts[origin.time_ns, origin.source]
    for key in sorted(position_in_call, key=position_in_call.__getitem__)[max_count:]:
        del entries[key]
    return excess


def _hash_token(token: bytes) -> bytes:
    return hash_secret(token.strip(b"/."))
