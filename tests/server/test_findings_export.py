import signal

import pytest

from sandbox_escape.export.target import ExportTarget
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.server.settings import FINDINGS_QUEUE, Settings
from tests.support.backend import OK, TRANSIENT_ERRORS, UNAVAILABLE
from tests.support.polling import wait_until
from tests.support.records import list_log_records, list_resource_logs
from tests.support.spans import build_tool_span, encode_request, get_enrichment

SECRET_READ_COMMAND = "cat /etc/shadow"


def build_export_flags(siem):
    return ["--findings-export", siem.url, "--findings-export-protocol", siem.protocol]


def test_record_has_event_attributes_origin_and_timestamp(start_sidecar, backend, any_backend):
    sidecar = start_sidecar(*backend.flags, *build_export_flags(any_backend), "--findings-export-header=x-key=secret")
    call_span = build_tool_span(
        SECRET_READ_COMMAND + "\nls", extra={"session.id": "r1", "user.email": "ada@example.com"}
    )
    for _ in range(2):
        sidecar.send(encode_request(call_span, resource={"k8s.pod.name": "pod-7"}))
    assert sidecar.stop() == 0
    (record,), (resource,) = list_log_records(any_backend), list_resource_logs(any_backend)
    origin = {"project": "shop", "run": "r1", "user": "ada@example.com"}
    assert get_enrichment(record) == get_enrichment(backend.list_spans()[0].events[0]) | origin
    assert (record.trace_id, record.span_id, record.time_unix_nano) == (call_span.trace_id, call_span.span_id, 1000)
    assert (record.event_name, any_backend.headers["x-key"]) == ("sandbox_escape.finding", "secret")
    assert record.body.string_value.isprintable()
    resource_attributes = {attribute.key: attribute.value.string_value for attribute in resource.resource.attributes}
    assert resource_attributes == {"service.name": "shop", "k8s.pod.name": "pod-7"}


def test_records_are_not_aggregated_and_are_drained_on_stop(start_sidecar, backend):
    sidecar = start_sidecar(*build_export_flags(backend))
    sidecar.send(
        encode_request(
            *(build_tool_span("import os") for _ in range(500)), build_tool_span(SECRET_READ_COMMAND, trace_id=b"odd")
        )
    )
    assert sidecar.stop() == 0
    assert len({get_enrichment(record)["finding_id"] for record in list_log_records(backend)}) == 501
    assert {len(record.trace_id) for record in list_log_records(backend)} == {0, 16}


def test_records_on_disk_survive_a_kill_and_a_404(start_sidecar, backend, tmp_path):
    backend.responder = lambda _: TRANSIENT_ERRORS["proxy"]
    sidecar = start_sidecar(*build_export_flags(backend), "--data-dir", tmp_path)
    sidecar.send(encode_request(build_tool_span(SECRET_READ_COMMAND)))
    sidecar.wait_for_log("will be retried")
    sidecar.stop(signal.SIGKILL)
    backend.responder = lambda _: OK
    start_sidecar(*build_export_flags(backend), "--data-dir", tmp_path)
    wait_until(lambda: list_log_records(backend), "the record")


def test_records_left_in_memory_cause_nonzero_exit(start_sidecar, backend):
    backend.responder = lambda _: UNAVAILABLE
    sidecar = start_sidecar(*build_export_flags(backend), "--drain-timeout=0", "--in-memory")
    sidecar.send(encode_request(build_tool_span(SECRET_READ_COMMAND)))
    assert sidecar.stop() == 1
    assert sidecar.find_logs("1 finding left undelivered")


@pytest.mark.parametrize("on_disk", [False, True])
def test_full_queue_refuses_no_span_and_reserves_capacity_for_other_projects(start_sidecar, backend, on_disk):
    backend.responder = lambda _: UNAVAILABLE
    sidecar = start_sidecar(*build_export_flags(backend), "--queue-size=1MiB", *([] if on_disk else ["--in-memory"]))
    for command in ("import os", SECRET_READ_COMMAND):
        dropped_count = sidecar.get_metric("finding_records_dropped_total")
        sidecar.send(encode_request(*(build_tool_span(command, trace=1) for _ in range(400))))
        wait_until(
            lambda dropped_count=dropped_count: sidecar.get_metric("finding_records_dropped_total") > dropped_count,
            "drops",
        )
    sidecar.send(encode_request(build_tool_span(SECRET_READ_COMMAND), service="victim"))
    assert sidecar.get_metric("spans_received_total") == 801
    backend.responder = lambda _: OK
    wait_until(
        lambda: len(list_log_records(backend)) + sidecar.get_metric("finding_records_dropped_total") == 801,
        "every record to be delivered or dropped",
    )
    assert "victim" in {get_enrichment(record)["project"] for record in list_log_records(backend)}


def test_records_do_not_enlarge_the_queue_file():
    settings_with_export = Settings(findings_export=ExportTarget("http://siem"))
    assert sum(map(settings_with_export.get_queue_capacity, (*Signal, FINDINGS_QUEUE))) == sum(
        map(Settings().get_queue_capacity, Signal)
    )
