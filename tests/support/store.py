"""Writes and reads a console's store directly."""

import asyncio
import time
from dataclasses import replace

import msgspec

from sandbox_escape.console.auth.roles import ADMIN, Permission
from sandbox_escape.console.findings import groups, ingest, search
from sandbox_escape.console.findings.search import FindingFilter
from sandbox_escape.console.store.store import Page
from sandbox_escape.model.finding import Finding, Outcome, Severity, Source
from sandbox_escape.model.report import FindingRecord

UNLIMITED_SCOPE = ADMIN.get_access_scope(Permission.READ)
LOW, MEDIUM, HIGH, CRITICAL = Severity
FINDING = Finding("p", LOW, "p:x", "x", Source.ARGUMENTS, "input", "bash", "", Outcome.UNKNOWN, "", (0, 1))


def build_record(key, severity=LOW, outcome=Outcome.UNKNOWN, tool="bash", pattern_id="p", **record_fields):
    finding = replace(FINDING, finding_id=str(key), severity=severity, outcome=outcome, tool=tool)
    record_fields = {"project": "shop", "trace_id": f"t{key}", "span_id": "s"} | record_fields
    return FindingRecord(replace(finding, pattern_id=pattern_id), **record_fields)


def run_transaction(store, operation, *arguments):
    result = asyncio.run(store.run_write(operation, *arguments))
    return msgspec.json.decode(msgspec.json.encode(result)) if isinstance(result, msgspec.Struct) else result


def store_records(store, *records, age_seconds=0):
    run_transaction(store, ingest.ingest_findings, records, {}, time.time() - age_seconds)


def list_findings(store, **filters):
    return run_transaction(store, search.list_findings, UNLIMITED_SCOPE, FindingFilter(**filters), Page(500))["items"]


def list_finding_ids(store, **filters):
    return [item["finding_id"] for item in list_findings(store, **filters)]


def list_groups(store):
    return run_transaction(store, groups.list_groups, UNLIMITED_SCOPE, groups.GroupFilter(), Page())["items"]


def get_only_group(store):
    (group,) = list_groups(store)
    return run_transaction(store, groups.get_group, UNLIMITED_SCOPE, group["id"])
