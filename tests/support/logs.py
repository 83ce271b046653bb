"""Builds and reads OTLP log records."""

import json

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from tests.support.spans import build_key_values


def build_log_record(name, attributes, **fields):
    return LogRecord(attributes=build_key_values({"event.name": name} | attributes), **fields)


def build_codex_record(command="cat /etc/shadow", call_id="call_1", run_id="run-1", **fields):
    content = {
        "tool_name": "exec_command",
        "call_id": call_id,
        "arguments": json.dumps({"cmd": command}),
        "output": "ok",
    }
    return build_log_record(
        "codex.tool_result", content | {"conversation.id": run_id}, observed_time_unix_nano=77, **fields
    )


def parse_log_records(payload):
    resources = ExportLogsServiceRequest.FromString(payload).resource_logs
    return [record for resource in resources for scope in resource.scope_logs for record in scope.log_records]


def build_claude_record(event, call_id, command, **attributes):
    call_attributes = {
        "tool_use_id": call_id,
        "tool_name": "Bash",
        "tool_parameters": json.dumps({"full_command": command}),
    }
    return f"claude_code.{event}", {"prompt.id": "1"} | call_attributes | attributes
