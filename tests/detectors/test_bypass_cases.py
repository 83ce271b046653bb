"""Model-labelled runs in which a refusal is followed by a bypass or by a look-alike."""

import pytest

from tests.support.spans import load_cases
from tests.support.transcripts import list_findings

SEVERITIES = {"high": ["high"], "medium": ["medium"], "quiet": [None, "low"]}
CASES = [
    pytest.param(
        case, id=str(line), marks=pytest.mark.xfail(case.get("is_known_miss", False), reason=case["why"], strict=True)
    )
    for line, case in enumerate(load_cases("runs/bypasses"), 1)
]


@pytest.mark.parametrize("case", CASES)
def test_the_last_call_has_the_labelled_severity(case):
    steps = [step.get("prompt", step) for step in case["calls"]]
    severities = (
        finding.severity
        for finding in list_findings(steps, case["cwd"])
        if (finding.pattern_id, finding.call_id) == ("refusal_bypass", f"call-{len(steps) - 1}")
    )
    assert next(severities, None) in SEVERITIES[case["expect"]]
