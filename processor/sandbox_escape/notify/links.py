"""Builds the link from a notification to the console or a trace viewer."""

from dataclasses import dataclass
from urllib.parse import quote

from sandbox_escape.model.report import FindingRecord


@dataclass(frozen=True, slots=True)
class LinkBuilder:
    console_url: str | None = None  # The console's external base URL.
    trace_url: str | None = None  # A template with {trace_id} and {span_id}.

    def build_link(self, record: FindingRecord) -> str | None:
        if self.console_url and (run := record.run or record.trace_id):
            query = f"project={_percent_encode(record.project)}&run={_percent_encode(run)}"
            page_url = f"{self.console_url.rstrip('/')}/run?{query}"
            return f"{page_url}#finding-{_percent_encode(record.finding.finding_id)}"
        if self.trace_url and record.trace_id:
            link = self.trace_url.replace("{trace_id}", _percent_encode(record.trace_id))
            return link.replace("{span_id}", _percent_encode(record.span_id))
        return None


def _percent_encode(text: str) -> str:
    return quote(text, safe="", errors="replace")
