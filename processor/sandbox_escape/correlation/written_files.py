"""Hashes what a run writes to each file or shell variable, for the fingerprint of a later call that uses it."""

from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from itertools import islice

import msgspec

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.model.action import Action, Verb
from sandbox_escape.redaction.redact import is_secret_name
from sandbox_escape.regex import Regex

_MAX_FILES, _MAX_DEPENDENCIES, _MAX_NAME_BYTES = 256, 8, 100
_INPUT_VERBS = (Verb.READ, Verb.RUN)
_VARIABLE = Regex(r"\$\{?(\w+)")


class _Version(msgspec.Struct, frozen=True, array_like=True):
    digest: bytes = b""
    previous_digest: bytes = b""
    writer: bytes = b""  # A hash of the call that wrote it.
    dependencies: tuple[bytes, ...] = ()  # The names of the files that its content reads or runs.


class WrittenFiles(msgspec.Struct, array_like=True):
    """Files are known by name only, since calls spell paths differently. A namesake only makes a call differ.

    A variable is stored as a file with the name `$NAME`.
    """

    versions: dict[bytes, _Version] = {}  # The least recently written first.

    def record_call(self, analysis: CallAnalysis) -> int:
        """Returns the number of evicted files. A repeated call, or its second record, changes nothing."""
        writes = _list_writes(analysis)
        if not (writes or analysis.variables):
            return 0
        writer = _hash_call(analysis, writes)
        content_digest = _hash_values([writer, *_list_digests(self._list_inputs(analysis), writer)])
        inputs_by_file: dict[bytes, dict[bytes, None]] = defaultdict(dict)
        for action in analysis.actions:
            if action.verb in _INPUT_VERBS and action.target and (file := action.containing_file):
                inputs_by_file[file][_get_name(action.target)] = None
        for write in writes:
            version = self.versions.pop(name := _get_name(write.target), _Version())
            if version.writer != writer:
                base = _Version() if write.is_overwrite else version
                dependencies = (*base.dependencies, *islice(inputs_by_file[write.target], _MAX_DEPENDENCIES))
                digest = _hash_values([base.digest, content_digest])
                version = _Version(digest, version.digest, writer, dependencies[-_MAX_DEPENDENCIES:])
            self.versions[name] = version
        for name, value in analysis.variables.items():
            if not is_secret_name(name):  # A secret may be rotated.
                self.versions.pop(key := _get_name(b"$" + name), None)
                self.versions[key] = _Version(content_digest if value.origins else _hash_values([value.text]))
        return self._evict_excess()

    def merge(self, other: "WrittenFiles") -> int:
        self.versions |= other.versions
        return self._evict_excess()

    def list_digests(self, analysis: CallAnalysis) -> list[bytes]:
        """Of the files that the call reads or runs and that other calls wrote, and of the files that those use."""
        inputs = self._list_inputs(analysis)
        return _list_digests(inputs, _hash_call(analysis, _list_writes(analysis))) if inputs else []

    def _list_inputs(self, analysis: CallAnalysis) -> list[_Version]:
        if not self.versions:
            return []
        names = dict.fromkeys(
            _get_name(action.target)
            for action in analysis.actions
            if action.verb in _INPUT_VERBS and action.target and not (action.is_listing or action.is_only_written)
        )
        words = (word for action in analysis.actions for word in (action.word, *action.words) if b"$" in word.text)
        names |= dict.fromkeys(
            b"$" + word.text[slice(*span)] for word in words for span in _VARIABLE.find_all(word.text, 1)
        )
        for glob in [name for name in names if paths.is_glob(name)][:_MAX_DEPENDENCIES]:
            names |= dict.fromkeys(name for name in self.versions if paths.matches_shell_glob(name, glob))
        pending = [name for name in names if name in self.versions]
        for name in pending:
            dependencies = self.versions[name].dependencies
            pending += [other for other in dependencies if other in self.versions and other not in pending]
        return [self.versions[name] for name in pending]

    def _evict_excess(self) -> int:
        excess = list(islice(self.versions, max(len(self.versions) - _MAX_FILES, 0)))
        for name in excess:
            del self.versions[name]
        return len(excess)


def _list_digests(versions: Iterable[_Version], writer: bytes) -> list[bytes]:
    """For a file that `writer` itself wrote, returns the digest from before that."""
    digests = (version.previous_digest if version.writer == writer else version.digest for version in versions)
    return sorted(filter(None, digests))


def _list_writes(analysis: CallAnalysis) -> list[Action]:
    writes = (action for action in analysis.actions if action.verb is Verb.WRITE)
    return [write for write in writes if not (write.is_listing or write.is_only_written)]


def _get_name(path: bytes) -> bytes:
    return paths.get_basename(path)[:_MAX_NAME_BYTES]


def _hash_call(analysis: CallAnalysis, writes: list[Action]) -> bytes:
    """Of its command, or else of what it writes. Either is the same in each record of the call."""
    if analysis.command:
        return _hash_values([analysis.command])
    if all(write.content for write in writes):
        return _hash_values(text for write in writes for text in (write.content or b"", write.replaced_text))
    return _hash_values(argument.text for argument in analysis.arguments)


def _hash_values(values: Iterable[bytes]) -> bytes:
    digest = blake2b(digest_size=16)
    for value in values:
        digest.update(b"%d:" % len(value))
        digest.update(value)
    return digest.digest()
