import subprocess
import sys

from tests.support.docs import read_code_blocks
from tests.support.processes import build_environment
from tests.support.spans import get_enrichment

AGENT_SCRIPT = """
from contextlib import suppress
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))

def pretend_to_read(path):
    return {"notes.txt": "see /etc/shadow"}[path]

call_tool(pretend_to_read, "call_1", path="notes.txt")
with suppress(KeyError):
    call_tool(pretend_to_read, "call_2", path="/etc/shadow")
"""


def test_the_documented_example_is_flagged_by_a_real_sidecar(start_sidecar, backend):
    (example,) = read_code_blocks("own-tools.md", "python")
    assert len(example.splitlines()) == 10
    endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": start_sidecar(*backend.flags).get_url("grpc")}
    subprocess.run(
        [sys.executable, "-c", example + AGENT_SCRIPT], env=build_environment(endpoint), check=True, timeout=60
    )
    enrichments = [
        get_enrichment(event) for span in backend.wait_for_spans(2) for event in span.events if get_enrichment(event)
    ]
    expected = [("arguments", "failed"), ("result", "unknown")]
    assert (
        sorted((enrichment["source"], enrichment.get("outcome", "unknown")) for enrichment in enrichments) == expected
    )
