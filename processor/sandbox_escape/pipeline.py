"""The functions that gRPC, HTTP, file scans and `--follow` all call: read events, scan them, write the findings.

They do no I/O.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sandbox_escape.correlation.annotations import Annotation
from sandbox_escape.correlation.batch_scanner import BatchOptions, scan_batch
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.detector import Detector
from sandbox_escape.enrichment.annotations import encode_log_annotation, encode_span_annotation
from sandbox_escape.enrichment.finding_spans import build_finding_spans
from sandbox_escape.enrichment.rewrite import WHOLE_REQUEST, enrich_log_record, enrich_span, rewrite_request
from sandbox_escape.enrichment.upstream import merge_into_log_record, merge_into_span
from sandbox_escape.model.event import RunKey
from sandbox_escape.model.report import Report
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.values import write_value
from sandbox_escape.sources.files.batch import Batch
from sandbox_escape.sources.origin import Trust
from sandbox_escape.sources.spans.conventions import Convention
from sandbox_escape.sources.spans.request_reader import RequestContent, RequestReader
from sandbox_escape.sources.transcripts.calls import TranscriptCall
from sandbox_escape.sources.transcripts.events import build_resource, create_event, get_run, serialize_calls

_MIN_REPLAYED_BYTES = 192 << 10  # A request may cause earlier calls of this size, plus its own, to be scanned again.


@dataclass(frozen=True, slots=True)
class PipelineOptions:
    project: str | None = None
    scan_model_spans: bool = False
    trust_upstream: bool = False
    own_attributes: tuple[tuple[str, str], ...] = ()  # With a project, these override a sender's resource.
    shows_prompts: bool = False  # A run's timeline has what its user typed.
    follows_transcripts: bool = False  # A call may then come from both a transcript and telemetry.
    default_user: str = ""  # For rules with `users`, if a call names none.
    since_ns: int = 0  # An earlier call is only context for the later ones of its run.


class Pipeline:
    """Safe to share between threads. `shortcuts=False` gives the plain path, for tests to compare with.

    Each method returns a report of what `state` did not know yet. Without a `state`, a request is scanned by itself.
    """

    def __init__(
        self,
        detector: Detector,
        options: PipelineOptions | None = None,
        conventions: Sequence[Convention] = (),
        *,
        shortcuts: bool = True,
    ) -> None:
        self.detector = detector
        self._options = options = options or PipelineOptions()
        own_attributes = {key: write_value(value) for key, value in options.own_attributes}
        self._trust = Trust(options.project, own_attributes, options.trust_upstream)
        self._span_writer = merge_into_span if options.trust_upstream else enrich_span
        self._record_writer = merge_into_log_record if options.trust_upstream else enrich_log_record
        self._reader = RequestReader(
            conventions,
            self._trust,
            reads_model_spans=options.scan_model_spans,
            shows_prompts=options.shows_prompts,
            shortcuts=shortcuts,
        )

    def process_traces(
        self, payload: bytes, state: CorrelationState | None = None, file: str = ""
    ) -> tuple[bytes, Report]:
        """Returns the request of spans with findings added. Raises MalformedError if `payload` is not OTLP."""
        content = self._reader.read_request(payload, file, is_logs=False)
        annotations, report = self._scan_content(content, state)
        additions = _list_suspects(content)
        del content  # A large request is about to be copied again.
        return self._write_spans(payload, annotations, additions, report), report

    def process_logs(
        self, payload: bytes, state: CorrelationState | None = None, file: str = ""
    ) -> tuple[bytes, bytes, Report]:
        """Likewise for log records. Also returns a request with spans of our own, since trace backends take no logs."""
        content = self._reader.read_request(payload, file, is_logs=True)
        annotations, report = self._scan_content(content, state)
        additions = _list_suspects(content)
        for event, found, new, is_late in annotations:
            if not is_late:
                additions[event.record.index] = encode_log_annotation(
                    found if event.record.upstream_ranks is None else new
                )
        own_spans = self._build_own_spans(annotations, report, is_late=False)
        own_spans += self._build_own_spans(annotations, report, is_late=True)
        return rewrite_request(payload, additions, report, self._record_writer, self._trust), own_spans, report

    def process_transcript(
        self,
        calls: Sequence[TranscriptCall],
        state: CorrelationState | None = None,
        file: str = "",
        resource_attributes: Mapping[str, str] | None = None,
        *,
        builds_spans: bool = False,
    ) -> tuple[bytes, Report]:
        """Likewise for a transcript's calls, all from one service. The request is empty without `builds_spans`."""
        origin = self._reader.get_origin(build_resource(calls[0].service, resource_attributes or {}))
        # Only calls become spans, so the prompts take the last indexes.
        entries, calls = sorted(calls, key=lambda call: call.is_prompt), [call for call in calls if not call.is_prompt]
        events = [create_event(entry, index, origin, file) for index, entry in enumerate(entries)]
        content = RequestContent(events, Counter({origin.project: len(calls)}))
        # `--follow` reads the files of one run one after another, so any number of calls may come early.
        annotations, report = self._scan_content(content, state, math.inf)
        if not (builds_spans and (calls or annotations)):
            return b"", report
        return self._write_spans(serialize_calls(calls, origin.resource), annotations, {}, report), report

    def process_batch(
        self,
        batch: Batch,
        state: CorrelationState | None = None,
        transcript_attributes: Mapping[str, str] | None = None,
        *,
        builds_spans: bool = False,
    ) -> tuple[bytes, Report]:
        """Likewise for a batch of a saved file. The request always has spans."""
        if batch.calls:
            return self.process_transcript(
                batch.calls, state, batch.file, transcript_attributes, builds_spans=builds_spans
            )
        if batch.signal is Signal.LOGS:
            return self.process_logs(batch.payload, state, batch.file)[1:]
        return self.process_traces(batch.payload, state, batch.file)

    def get_transcript_run_key(self, service: str, run: str) -> RunKey:
        origin = self._reader.get_origin(build_resource(service, {}))
        return origin.project, get_run(service, run, origin)

    def _scan_content(
        self, content: RequestContent, state: CorrelationState | None, max_replayed_bytes: float | None = None
    ) -> tuple[list[Annotation], Report]:
        report = Report(item_count=content.item_counts.total(), item_counts_by_project=content.item_counts)
        if start_times := [
            event.start_time_ns for event in content.events if event.start_time_ns >= max(self._options.since_ns, 1)
        ]:
            report.period = min(start_times), max(start_times)
        if max_replayed_bytes is None:
            max_replayed_bytes = _MIN_REPLAYED_BYTES + content.size
        options = BatchOptions(
            self._options.default_user, self._options.follows_transcripts, max_replayed_bytes, self._options.since_ns
        )
        state = state or CorrelationState()
        return scan_batch(content.events, content.ancestors, self.detector, state, report, options), report

    def _write_spans(
        self, payload: bytes, annotations: list[Annotation], additions: dict[int, bytes], report: Report
    ) -> bytes:
        for event, _, new, is_late in annotations:
            if not is_late:
                additions[event.record.index] = encode_span_annotation(new, event.start_time_ns, event.end_time_ns)
        enriched = rewrite_request(payload, additions, report, self._span_writer, self._trust)
        own_spans = self._build_own_spans(annotations, report, is_late=True)
        return enriched + own_spans if own_spans else enriched  # Concatenated requests are one request.

    def _build_own_spans(self, annotations: list[Annotation], report: Report, *, is_late: bool) -> bytes:
        calls = [(entry.event, entry.new) for entry in annotations if entry.is_late == is_late and entry.new.findings]
        if not calls:
            return b""
        report.added_span_count += len(calls)
        request = build_finding_spans(calls, is_late=is_late)
        return rewrite_request(request, {WHOLE_REQUEST: b""}, Report(), self._span_writer, self._trust)


def _list_suspects(content: RequestContent) -> dict[int, bytes]:
    """Returns an empty addition for each part of the request that may hold forged findings."""
    return {} if content.suspect_indexes is None else dict.fromkeys([WHOLE_REQUEST, *content.suspect_indexes], b"")
