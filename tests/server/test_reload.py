import signal
from datetime import UTC, datetime, timedelta

from tests.support.spans import build_tool_span, encode_request


def format_rule(name):
    return f"rules: [{{id: {name}, pattern: psql}}]"


def triggers_rule(sidecar, pattern_id, text="psql"):
    initial_count = sidecar.get_metric("events_total", pattern_id=pattern_id)
    sidecar.send(encode_request(build_tool_span(text)))
    return sidecar.get_metric("events_total", pattern_id=pattern_id) > initial_count


def test_valid_edit_is_applied_and_invalid_edit_keeps_previous_rules(start_sidecar, write_rules_file):
    sidecar = start_sidecar("--rules", write_rules_file(format_rule("old")))
    write_rules_file(format_rule("new"))
    sidecar.wait_for_log("rules reloaded")
    assert triggers_rule(sidecar, "custom.new")
    assert not triggers_rule(sidecar, "custom.old")

    write_rules_file("rules: [{id: bad, pattern: (}]")
    assert "rule 'bad'" in sidecar.wait_for_log("rules not reloaded")[0]["problem"]
    assert triggers_rule(sidecar, "custom.new")
    assert (sidecar.get_metric("rule_reloads_total", result="failed"), sidecar.get_metric("rules_stale")) == (1, 1)

    write_rules_file(format_rule("fixed")).unlink()
    sidecar.wait_for_log("rules not reloaded", 2)
    write_rules_file(format_rule("fixed"))
    sidecar.wait_for_metric("rules_stale", 0)


def test_sighup_reloads(start_sidecar, write_rules_file):
    sidecar = start_sidecar("--rules", write_rules_file(format_rule("same")))
    sidecar.process.send_signal(signal.SIGHUP)
    sidecar.wait_for_metric("rule_reloads_total", 1, result="ok")


def test_configmap_symlink_swap_reloads_rules(start_sidecar, tmp_path):
    def publish_rules(name):
        (tmp_path / f"..{name}").mkdir()
        (tmp_path / f"..{name}" / "rules.yaml").write_text(format_rule(name))
        (tmp_path / "..next").symlink_to(f"..{name}")
        (tmp_path / "..next").replace(tmp_path / "..data")

    publish_rules("old")
    (tmp_path / "rules.yaml").symlink_to("..data/rules.yaml")
    sidecar = start_sidecar("--rules", tmp_path)
    publish_rules("new")
    sidecar.wait_for_log("rules reloaded")
    assert triggers_rule(sidecar, "custom.new")


def test_an_entry_expires_while_running(start_sidecar, write_rules_file):
    sidecar = start_sidecar("--rules", write_rules_file("allow: []"))
    expires = (datetime.now(UTC) + timedelta(seconds=5)).isoformat()
    write_rules_file(f"allow: [{{pattern_id: python_os_import, reason: r, expires: '{expires}'}}]")
    sidecar.process.send_signal(signal.SIGHUP)
    sidecar.wait_for_log("rules reloaded")
    assert not triggers_rule(sidecar, "python_os_import", "import os")
    assert sidecar.get_metric("suppressed_total", pattern_id="python_os_import") == 1
    sidecar.wait_for_log("has expired")
    assert triggers_rule(sidecar, "python_os_import", "import os")


def test_pinned_project_overrides_the_senders_service_name(start_sidecar, write_rules_file):
    rules = write_rules_file("allow: [{pattern_id: python_os_import, projects: [shop], reason: r}]")
    assert not triggers_rule(start_sidecar("--rules", rules), "python_os_import", "import os")
    assert triggers_rule(start_sidecar("--rules", rules, "--project=pinned"), "python_os_import", "import os")
