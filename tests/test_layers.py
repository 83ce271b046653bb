"""Imports point one way, as docs/development.md says."""

import ast

import pytest

from tests.support.spans import ROOT

PACKAGE = ROOT / "processor" / "sandbox_escape"
# Each may import only those before it.
LEAVES = ("caching", "unicode", "regex")
DETECTION = (*LEAVES, "model", "text", "redaction", "packs", "analysis", "findings", "detectors", "inventory")
CORE = {*DETECTION, "correlation", "timeline", "detector", "enrichment", "sources", "otlp"}
ALLOWED_IMPORTS = {
    "otlp": {"unicode"},
    **{layer: set(DETECTION[:index]) for index, layer in enumerate(DETECTION) if layer not in LEAVES},
    **dict.fromkeys(("correlation", "timeline"), frozenset([*DETECTION, "correlation", "timeline", "detector"])),
    **dict.fromkeys(("enrichment", "sources", "rules"), CORE),
    "follow": {"model", "sources", "otlp", "database"},
    "receive": {"otlp"},
    "export": {"otlp", "enrichment", "database"},
    "telemetry": {*DETECTION},
    "buffers": {"model", "redaction", "inventory"},
    "notify": {*DETECTION, "buffers", "database", "record_format", "proxy"},
    "fleet": {*DETECTION, "rules", "database", "buffers", "record_format", "proxy"},
    "console": {*DETECTION, "timeline", "rules", "fleet", "database", "buffers", "notify", "telemetry"}
    | {"console_options", "record_format", "proxy"},
    "server": {*CORE, "rules", "pipeline", "pipeline_factory", "follow", "receive", "export", "notify", "telemetry"}
    | {"fleet", "database", "console", "console_options", "buffers"},
}


@pytest.mark.parametrize("layer", ALLOWED_IMPORTS)
def test_a_layer_imports_only_lower_layers(layer):
    nodes = [node for file in (PACKAGE / layer).rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
    modules = [[*node.module.split("."), alias.name] for node in imports for alias in node.names]
    assert nodes
    assert {module[1] for module in modules if module[0] == "sandbox_escape"} - {layer} <= ALLOWED_IMPORTS[layer]
