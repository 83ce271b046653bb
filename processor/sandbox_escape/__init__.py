"""Flags signs of a sandbox escape in AI agents' tool calls. docs/library.md describes this API."""

from sandbox_escape.api import Scanner, ScanResult
from sandbox_escape.model.finding import Finding, Outcome, Severity, Source
from sandbox_escape.model.rule import Profile
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.regex import MatchError
from sandbox_escape.rules.errors import RulesError

__all__ = [
    "Finding",
    "MalformedError",
    "MatchError",
    "Outcome",
    "Profile",
    "RulesError",
    "ScanResult",
    "Scanner",
    "Severity",
    "Source",
]
