"""`scan --format sarif`: SARIF 2.1.0, with each result written as soon as it is found."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from sandbox_escape.cli.scan_inputs import STDIN
from sandbox_escape.cli.scan_report import ScanStatistics
from sandbox_escape.detector import Detector
from sandbox_escape.model.finding import Finding, Severity
from sandbox_escape.model.report import FlaggedCall, Report
from sandbox_escape.model.rule import Profile
from sandbox_escape.packs.loader import load_all_patterns
from sandbox_escape.sources.files.batch import Batch
from sandbox_escape.text.printable import escape_unprintable

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {Severity.LOW: "note", Severity.MEDIUM: "warning", Severity.HIGH: "error", Severity.CRITICAL: "error"}
# GitHub turns these scores back into the same four words.
_SCORES = {Severity.LOW: "2.0", Severity.MEDIUM: "5.5", Severity.HIGH: "8.0", Severity.CRITICAL: "9.5"}
# A message is also read as having links and placeholders.
_MESSAGE_ESCAPES = str.maketrans({"[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})


class SarifReport(ScanStatistics):
    def __init__(self, profile: Profile, detector: Detector, output: TextIO) -> None:
        super().__init__(profile)
        self._detector = detector
        self._output = output
        self._max_severities: dict[str, Severity] = {}  # By pattern id.
        self._separator = ""
        output.write(f'{{"$schema": "{_SCHEMA}", "version": "2.1.0", "runs": [{{"results": [')

    def add_report(self, report: Report, batch: Batch) -> None:
        super().add_report(report, batch)
        for call, finding in report.iterate_findings():
            previous_severity = self._max_severities.get(finding.pattern_id, finding.severity)
            self._max_severities[finding.pattern_id] = max(previous_severity, finding.severity, key=_get_rank)
            line = call.line or batch.lines_by_id.get(call.span_id, batch.line)
            self._output.write(f"{self._separator}\n  {json.dumps(self._build_result(call, finding, line))}")
            self._separator = ","

    def finish(self) -> None:
        driver = {
            "name": "sandbox-escape",
            "version": version("sandbox-escape-processor"),
            "rules": [self._build_rule(pattern_id, severity) for pattern_id, severity in self._max_severities.items()],
        }
        remarks = (*self.coverage.list_remarks(), *self.list_warnings())
        invocation = {
            "executionSuccessful": not self.coverage.has_errors,
            "toolExecutionNotifications": [{"level": "warning", "message": _build_message(text)} for text in remarks],
        }
        self._output.write(
            f'\n], "tool": {json.dumps({"driver": driver})}, "invocations": [{json.dumps(invocation)}]}}]}}\n'
        )
        self._output.flush()
        super().finish()

    def _build_result(self, call: FlaggedCall, finding: Finding, line: int) -> dict[str, Any]:
        location: dict[str, Any] = {"artifactLocation": {"uri": _build_uri(Path(call.file))}}
        if line:
            location["region"] = {"startLine": line}
        text = f"{self._get_description(finding.pattern_id)} ({finding.severity}, tool {finding.tool})"
        properties = {"project": call.project, "run": call.run, "user": call.user} | finding.to_attributes()
        return {
            "ruleId": finding.pattern_id,
            "level": _LEVELS[finding.severity],
            "message": _build_message(f"{text}: {finding.snippet}" if finding.snippet else text),
            "locations": [{"physicalLocation": location}],
            "partialFingerprints": {"findingId/v1": finding.finding_id},
            "properties": {name: value for name, value in properties.items() if value},
        }

    def _build_rule(self, pattern_id: str, severity: Severity) -> dict[str, Any]:
        description = {"text": self._get_description(pattern_id)}
        rule = {
            "id": pattern_id,
            "shortDescription": description,
            "fullDescription": description,
            "defaultConfiguration": {"level": _LEVELS[severity]},
            "properties": {"tags": ["security"], "security-severity": _SCORES[severity]},
        }
        if pattern := load_all_patterns().get(pattern_id):
            rule["help"] = {"text": f"{pattern.remedy} Innocent cause: {pattern.innocent_cause}"}
        return rule

    def _get_description(self, pattern_id: str) -> str:
        return self._detector.rules_by_id[pattern_id].description or f"Matches {pattern_id}"


def _get_rank(severity: Severity) -> int:
    return severity.rank


def _build_message(text: str) -> dict[str, str]:
    return {"text": escape_unprintable(text).translate(_MESSAGE_ESCAPES)}


def _build_uri(path: Path) -> str:
    """A file under the working directory is relative, which is how a code host finds it in its repository."""
    if path == STDIN:
        return "stdin"
    path = path.absolute()
    if path.is_relative_to(Path.cwd()):
        return quote(path.relative_to(Path.cwd()).as_posix(), errors="surrogateescape")
    return path.as_uri()
