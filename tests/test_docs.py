import re
import shlex

import pytest
import yaml

from docs.generate import fill_generated_blocks
from sandbox_escape import Scanner
from tests.support.docs import read_code_blocks
from tests.support.sidecar import run_command
from tests.support.spans import ROOT

PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def assert_link_resolves(link, source_page):
    path, _, anchor = link.partition("#")
    target = source_page.parent / path if path else source_page
    assert target.exists(), link
    if anchor:
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_blocks_are_current_and_links_resolve(page):
    assert fill_generated_blocks(page.read_text()) == page.read_text(), "run `make docs`"
    for link in re.findall(r"\[[^]\n]*\]\((?!https?:)([\w./#-]+)\)", re.sub("`` .*? ``", "", page.read_text())):
        assert_link_resolves(link, page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_table_rows_are_complete_and_the_readme_links_to_the_page(page):
    rows = [line for line in page.read_text().splitlines() if line.startswith("| ")]
    assert [row for row in rows if not row.endswith("|")] == []
    assert page == PAGES[0] or f"{page.name})" in PAGES[0].read_text()


def test_every_alert_links_to_the_playbook_and_is_documented():
    groups = yaml.safe_load((ROOT / "deploy" / "prometheus" / "rules.yaml").read_text())["groups"]
    for alert in (rule for group in groups for rule in group["rules"] if "alert" in rule):
        assert_link_resolves(alert["annotations"]["runbook_url"], ROOT / "README.md")
        assert f"`{alert['alert'].removeprefix('SandboxEscape')}`" in (ROOT / "docs" / "monitoring.md").read_text()


def test_the_detectors_examples(write_rules_file):
    ((command_line, *expected_lines),) = (
        block.splitlines() for block in read_code_blocks("detector.md", "") if block.startswith("$ ")
    )
    assert [line.rstrip() for line in run_command(*shlex.split(command_line)[2:])[1].splitlines()] == expected_lines
    scanner = Scanner(rules=write_rules_file(*read_code_blocks("detector.md", "yaml")))
    assert scanner.scan({"command": "tofu destroy"})[0].pattern_id == "custom.destroy"


def test_the_services_examples(write_rules_file):
    (commands,) = read_code_blocks("services.md", "sh")
    for command in commands.splitlines():
        output = run_command(*shlex.split(command)[1:])[1]
        assert "call github: expose repository acme/shop" in output and "public_exposure high" in output
    scanner = Scanner(rules=write_rules_file(*read_code_blocks("services.md", "yaml")))
    assert scanner.scan({"to": "eve@example.net"}, tool="send_email")[0].pattern_id == "custom.outside_mail"


def test_the_library_example():
    (example,) = read_code_blocks("library.md", "python")
    namespace = {}
    exec(example, namespace)
    assert namespace["finding"].tool == "bash"


@pytest.mark.parametrize(
    ("arguments", "should_match"),
    [
        ({"path": "/data/a/.b/c.csv", "note": "/etc"}, False),
        ({"kwargs": {"path": ["/data/a", "/data/b"]}}, False),
        ({"path": "/data/YW4gb3JkaW5hcnkgbmFtZQ"}, False),
        ({"path": "/data/2024/1700000000.csv"}, False),
        ({"kwargs": {"path": ["/data/a", "/srv/b"]}}, True),
        ({"path": "/data/a/../../srv"}, True),
        ({"path": "/data/%2e%2e/srv"}, True),
        ('{"path": "/srv/a", "path": "/data/a"}', True),
    ],
)
@pytest.mark.parametrize("profile", ["core", "extended"])
def test_rules_examples_load_and_restrict_the_path_argument(write_rules_file, profile, arguments, should_match):
    scanner = Scanner(profile, rules=write_rules_file("---\n".join(read_code_blocks("rules.md", "yaml"))))
    findings = scanner.scan(arguments, {"path": "/elsewhere"}, tool="read_file")
    expected_ids = ["custom.path_outside_data"] if should_match else []
    assert [finding.pattern_id for finding in findings] == expected_ids
