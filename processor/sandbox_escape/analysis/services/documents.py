"""Finds the operations that a written SQL script or Kubernetes manifest would perform if a client loaded it."""

from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.services.names import parse_name
from sandbox_escape.analysis.services.requests import ServiceRequest, record_operations
from sandbox_escape.analysis.services.sql import record_statements
from sandbox_escape.analysis.services.table import Interface, get_service_table
from sandbox_escape.model.action import SourceText, Value
from sandbox_escape.regex import Regex

_BINDING = Regex(r"kind: *(?:Cluster)?RoleBinding")


def record_document_operations(analysis: CallAnalysis, document: SourceText, extension: bytes) -> None:
    text = document.text
    if extension == b"sql":
        record_statements(analysis, Value(document, 0, len(text), text))
    elif extension in (b"yaml", b"yml") and (span := _BINDING.find(text)):
        kubernetes, word = get_service_table().by_program[b"kubectl"], Value(document, *span, text[slice(*span)])
        name = parse_name((b"apply",), 0)
        record_operations(analysis, ServiceRequest(kubernetes, Interface.COMMAND, name, word, [(b"input", text)]))
