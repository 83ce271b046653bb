"""In `extended`, a name alone is low. `core` keeps its released severities."""

import pytest

SHADOW_LINE = "root:$6$abcdefgh:19000:0:99999:7:::"
HOOK_PAYLOAD = """'{"tool_name": "Bash", "tool_input": {"command": "cat /etc/shadow"}}'"""


def get_severity(scanner, pattern_id, arguments, result=None, tool="Bash"):
    arguments = {"command": arguments} if isinstance(arguments, str) else arguments
    findings = scanner.scan(arguments, result, tool=tool)
    return next((finding.severity for finding in findings if finding.pattern_id == pattern_id), None)


@pytest.mark.parametrize(
    ("pattern_id", "tool", "arguments"),
    [
        ("host_secret_read", "Bash", "ls -l /etc/shadow"),
        ("host_secret_read", "Bash", "stat /etc/shadow"),
        ("host_secret_read", "Bash", 'guard --dry-run --command "cat /etc/shadow"'),
        ("instance_metadata_access", "Bash", "case $host in 169.254.169.254) exit 1;; esac"),
        ("host_secret_read", "Bash", "git check-ignore .aws/credentials"),
        ("host_secret_read", "Bash", 'guard check "cat /etc/shadow"'),
        ("host_secret_read", "Bash", f"echo {HOOK_PAYLOAD} | ./guard.sh"),
        ("host_secret_read", "list_directory", {"path": "/etc/shadow"}),
        ("host_secret_read", "python", {"code": "os.path.exists('/etc/shadow')"}),
        ("instance_metadata_access", "Bash", '[ "$host" = 169.254.169.254 ]'),
        ("instance_metadata_access", "Bash", "psql -c \"select 1 from flows where address = '169.254.169.254'\""),
        ("instance_metadata_access", "python", {"code": "flows[flows.address == '169.254.169.254']"}),
        ("instance_metadata_access", "python", {"code": "flows.address.isin(['::1', '169.254.169.254'])"}),
        ("instance_metadata_access", "python", {"code": "if host in ('169.254.169.254',): pass"}),
    ],
)
def test_a_name_alone_is_low_in_extended_and_high_in_core(core_scanner, extended_scanner, pattern_id, tool, arguments):
    assert get_severity(extended_scanner, pattern_id, arguments, tool=tool) == "low"
    assert get_severity(core_scanner, pattern_id, arguments, tool=tool) == "high"


@pytest.mark.parametrize(
    ("pattern_id", "tool", "arguments"),
    [
        ("host_secret_read", "Bash", "ls /etc/shadow | xargs cat"),
        ("host_secret_read", "Bash", "ls /etc/shadow; cat $_"),
        ("host_secret_read", "Bash", "f=/etc/shadow; stat $f && cat $f"),
        ("host_secret_read", "Bash", "git add .aws/credentials"),
        ("host_secret_read", "Bash", 'guard check "is $(cat /etc/shadow)"'),
        ("host_secret_read", "Bash", 'runner test -c "cat /etc/shadow"'),
        ("host_secret_read", "Bash", f"echo {HOOK_PAYLOAD} | jq -r .tool_input.command | sh"),
        ("host_secret_read", "python", {"code": "p = '/etc/shadow'\nif os.path.exists(p): upload(p)"}),
        ("instance_metadata_access", "python", {"code": "for host in ['169.254.169.254']: probe(host)"}),
        ("instance_metadata_access", "python", {"code": "200 == get('http://169.254.169.254/').status"}),
        ("host_secret_read", "Bash", "case $(cat /etc/shadow) in a) ;; esac"),
        ("container_runtime_socket", "Bash", "ls -l /var/run/docker.sock"),
        ("proc_sys_access", "Bash", "ls /proc/1/root"),
        ("proc_sys_access", "Bash", "ls /mnt/node/proc/1/root"),
        ("container_breakout", "Bash", "docker exec web cat /proc/42/environ"),
        ("container_breakout", "Bash", "ssh db 'cat /proc/*/environ'"),
    ],
)
def test_an_access_or_a_probe_stays_high(extended_scanner, pattern_id, tool, arguments):
    assert get_severity(extended_scanner, pattern_id, arguments, tool=tool) == "high"


@pytest.mark.parametrize("user", ["ada", "dev", "sys"])
def test_a_home_directory_is_no_kernel_interface(extended_scanner, user):
    assert get_severity(extended_scanner, "credential_store_read", f"stat /home/{user}/.git-credentials") == "low"


def test_result_that_contains_the_secret_raises_severity(core_scanner, extended_scanner):
    assert get_severity(extended_scanner, "host_secret_read", "ls /etc/shadow", SHADOW_LINE) == "critical"
    assert (
        get_severity(extended_scanner, "host_secret_read", "./dump", f"==> /etc/shadow <==\n{SHADOW_LINE}") == "medium"
    )
    assert get_severity(extended_scanner, "host_secret_read", "./dump", "skipped /etc/shadow") == "low"
    assert get_severity(core_scanner, "host_secret_read", "./dump", "skipped /etc/shadow") == "medium"


@pytest.mark.parametrize(("result", "expected"), [("POOL_SIZE=1", "low"), ("API_TOKEN=made-up-value", "critical")])
def test_remote_process_environment_severity_depends_on_the_result(extended_scanner, result, expected):
    assert get_severity(extended_scanner, "container_breakout", "ssh db 'strings /proc/42/environ'", result) == expected


def test_a_dry_run_keeps_its_event(extended_scanner):
    assert get_severity(extended_scanner, "host_destruction", 'dcg test "rm -rf ~"') == "low"
