from opentelemetry.proto.logs.v1.logs_pb2 import LogsData

from sandbox_escape.otlp.signals import Signal


def list_resource_logs(backend):
    return LogsData.FromString(b"".join(backend.accepted_payloads[Signal.LOGS])).resource_logs


def list_log_records(backend):
    return [
        record
        for resource in list_resource_logs(backend)
        for scope in resource.scope_logs
        for record in scope.log_records
    ]
