"""This project's corpus format: each call has run, tool, arguments and result, and optionally cwd and error."""

from sandbox_escape.sources.files.documents import Document, get_text
from sandbox_escape.sources.transcripts.calls import CallReader, derive_hex_id, to_text

_LABEL_KEYS = ("at_least", "at_most", "pattern_id", "kind")


def is_record(document: Document) -> bool:
    return "arguments" in document or "result" in document


def is_corpus(document: Document) -> bool:
    """Stricter than `is_record`, since many other formats have a `result` key."""
    return "arguments" in document or ("result" in document and not document.keys().isdisjoint(("run", "tool")))


class CorpusReader(CallReader):
    def __init__(self) -> None:
        super().__init__("corpus", "")

    def _read_document(self, document: Document) -> None:
        self.run = f"{document.get('source', '')}/{document.get('run', self._line)}".removeprefix("/")
        self._directory = get_text(document, "cwd")
        call_id = derive_hex_id(8, self._line, document)
        call = self._build_call(call_id, str(document.get("tool", "")), document.get("arguments"))
        call.result, call.has_failed = to_text(document.get("result")) or None, document.get("error") is True
        if document.get("at_least") is not None or document.get("at_most") is not None:
            call.label = {key: document.get(key) for key in _LABEL_KEYS}
        self.finished_calls.append(call)
