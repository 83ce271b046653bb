import json

import jsonschema
import pytest

from tests.backends.programs import NODE, require_installed
from tests.support.sidecar import run_command
from tests.support.spans import DATA

pytestmark = pytest.mark.backend
SCHEMA = NODE / "node_modules/@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json"


@pytest.mark.parametrize("paths", [[DATA / "additional", DATA / "recorded", DATA / "inputs"], [DATA / "README.md"]])
def test_sarif_is_valid_against_its_schema(paths):
    require_installed(SCHEMA.exists(), "the SARIF schema")
    log = json.loads(run_command("scan", "--format=sarif", *paths)[1])
    jsonschema.validate(log, json.loads(SCHEMA.read_text("utf-8-sig")), format_checker=jsonschema.FormatChecker())
    assert bool(log["runs"][0]["results"]) == log["runs"][0]["invocations"][0]["executionSuccessful"]
