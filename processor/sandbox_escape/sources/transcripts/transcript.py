"""Detects the transcript format of a file's lines, and passes each line to that format's reader."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from sandbox_escape.sources.files.companions import read_companion_value
from sandbox_escape.sources.files.documents import Document
from sandbox_escape.sources.transcripts.calls import CallReader, TranscriptCall, derive_hex_id
from sandbox_escape.sources.transcripts.codex import CodexReader, is_codex
from sandbox_escape.sources.transcripts.corpus import CorpusReader, is_corpus, is_record
from sandbox_escape.sources.transcripts.formats import agents, exports, harnesses, messages
from sandbox_escape.sources.transcripts.record_schemas import SchemaReader, TranscriptFormat, matches_conditions
from sandbox_escape.sources.transcripts.vscode import VSCodeReader, is_vscode_chat

_FORMATS = (*agents.FORMATS, *harnesses.FORMATS, *exports.FORMATS, *messages.FORMATS)
_CODEX_FORMAT, _VSCODE_FORMAT, _CORPUS_FORMAT = "a Codex transcript", "a VS Code chat", "a corpus"
_UUID_LENGTH = 36


class Transcript:
    """Files may be concatenated, so any line can start another format."""

    def __init__(self, path: Path | None = None, *, emits_prompts: bool = False) -> None:
        """A call has the prompts of its turn. With `emits_prompts` each is also an entry, for the run's other files."""
        self._emits_prompts = emits_prompts
        self.format = ""
        self._run = _derive_run_name(path) if path else "transcript"
        self.current_file = ""  # If the transcript is a directory.
        self._path = path
        self._readers: dict[str, CallReader] = {}

    @property
    def pending_calls(self) -> list[TranscriptCall]:
        return [call for reader in self._readers.values() for call in reader.pending_calls.values()]

    @property
    def current_reader(self) -> CallReader | None:
        return self._readers.get(self.format)

    @property
    def unread_count(self) -> int:
        return sum(reader.unread_records.count for reader in self._readers.values())

    def read_document(self, document: Document, line: int) -> bool:
        """Returns False if `document` is in no supported format. Within a transcript, unknown line types are accepted.

        Agents add line types with each release.
        """
        if detected_format := self._detect_format(document):
            self.format, create_reader = detected_format
            self._readers[self.format] = self._readers.get(self.format) or create_reader()
        if not self.format or (self.format == _CORPUS_FORMAT and not is_record(document)):
            return False
        self._readers[self.format].read_line(document, line, self.current_file)
        return True

    def take_calls(self, *, is_end_of_file: bool = False) -> list[TranscriptCall]:
        """Removes and returns the finished calls. With `is_end_of_file`, also the pending ones."""
        calls: list[TranscriptCall] = []
        for reader in self._readers.values():
            if is_end_of_file:
                reader.finish_pending_calls()
            calls += (call for call in reader.finished_calls if self._emits_prompts or not call.is_prompt)
            reader.finished_calls = []
        return calls

    def _detect_format(self, document: Document) -> tuple[str, Callable[[], CallReader]] | None:
        if is_codex(document):
            return _CODEX_FORMAT, partial(CodexReader, self._run)
        if is_vscode_chat(document):
            directory = read_companion_value(self._path, "../workspace.json", "folder")
            return _VSCODE_FORMAT, partial(VSCodeReader, self._run, directory)
        for transcript_format in _FORMATS:
            if not (transcript_format.is_fallback and self.format) and any(
                matches_conditions(document, conditions) for conditions in transcript_format.markers
            ):
                return transcript_format.name, partial(self._create_schema_reader, transcript_format)
        # A bare call in a transcript has `arguments` too.
        if is_corpus(document) and not (self.format and "type" in document):
            return _CORPUS_FORMAT, CorpusReader
        return None

    def _create_schema_reader(self, transcript_format: TranscriptFormat) -> CallReader:
        companion = transcript_format.directory_companion
        directory = read_companion_value(self._path, *companion) if companion else ""
        return SchemaReader(transcript_format, self._run, directory)


def _derive_run_name(path: Path) -> str:
    """For a transcript without a run id. Many files have the same name, so a hash of `path` is appended."""
    name = path.name.partition(".")[0]
    name = path.absolute().parent.name if path.name == "events" else name
    return name if len(name) == _UUID_LENGTH else f"{name}-{derive_hex_id(3, str(path.absolute()))}"
