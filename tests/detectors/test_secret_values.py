"""Findings mask values that their run read from a credential, and values that a key or sibling marks as secret."""

import pytest

from sandbox_escape import Profile
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleEntry, RuleSet
from tests.support.runs import build_bash_call, list_findings_by_call

PIPELINES = {profile: PipelineConfig(profile).build(RuleSet()) for profile in Profile}


@pytest.mark.parametrize("profile", Profile)
@pytest.mark.parametrize("password", ["correct-horse-battery", "hunter2", "Tr0ub4dor&3", "sunshine"])
@pytest.mark.parametrize(
    "read_call",
    [
        build_bash_call("cat .env", "DEBUG=true\nDB_PASSWORD=§\nPORT=5432\n"),
        build_bash_call("grep DB config/.env.development", "export DB_PASS='§'"),
        build_bash_call("env", "HOME=/root\nMYSQL_PWD=§"),
        build_bash_call("docker exec db env", "POSTGRES_PASSWORD=§"),
        build_bash_call("cat secrets.yaml", "db:\n  password: §\n"),
        build_bash_call("cat .env", "DATABASE_URL=postgres://app:§@db/shop"),
        build_bash_call("cat /run/secrets/db", "§\n"),
        build_bash_call("grep -rn PASSWORD .", "./.env:3:DB_PASSWORD=§\n./app.py:9:PASSWORD=getenv('P')"),
        build_bash_call("printenv DB_PASSWORD", "§\n"),
        build_bash_call('echo "$DB_PASSWORD"', "§\n"),
        build_bash_call("python3 -c \"import os; print(os.environ['DB_PASSWORD'])\"", "§\n"),
        build_bash_call("env -0", "HOME=/h\0DB_PASSWORD=§\0"),
        build_bash_call("cat ~/.pgpass", "db:5432:shop:app:§\n"),
        {"tool": "Read", "arguments": {"file_path": "/work/shop/.env"}, "result": '     1\tDB_PASSWORD="§"\n'},
    ],
    ids=lambda read_call: str(*read_call["arguments"].values())[:20],
)
def test_a_password_that_the_run_read_is_masked(profile, password, read_call):
    read_call = read_call | {"result": read_call["result"].replace("§", password)}
    calls = [read_call, build_bash_call("ls"), build_bash_call(f"echo '{password}' | su -c 'cat /etc/shadow'")]
    findings_by_call = list_findings_by_call(PIPELINES[profile], calls, "/work/shop")
    assert findings_by_call[-1][0].snippet == "echo '[REDACTED]' | su -c 'cat /etc/shadow'"
    assert password not in repr(findings_by_call)


@pytest.mark.parametrize("escaped_password", ["walnut%21grove", r"walnut\!grove", "WALNUT!GROVE"])
def test_an_escaped_password_is_masked(escaped_password):
    calls = [
        build_bash_call("cat .env", "DB_PASSWORD=walnut!grove"),
        build_bash_call(f"check {escaped_password} /etc/shadow"),
    ]
    assert list_findings_by_call(PIPELINES[Profile.CORE], calls)[-1][0].snippet == "check [REDACTED] /etc/shadow"


@pytest.mark.parametrize(
    "read_call",
    [
        build_bash_call("cat .env", "SECRET_FILE=/etc/shadow\nAUTH_ENABLED=false\nTOKEN_TTL=36000"),
        build_bash_call("cat tokens.py", "token = 'false'\npassword = shadow"),
    ],
)
def test_paths_switches_numbers_and_source_code_are_not_learned(read_call):
    command = "cat /etc/shadow || false; sleep 36000"
    assert (
        list_findings_by_call(PIPELINES[Profile.CORE], [read_call, build_bash_call(command)])[-1][0].snippet == command
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": "DB_PASSWORD", "value": "hunter2 prod"},
        {"element": "Password field", "text": "hunter2 prod"},
        {"secrets": {"db": "hunter2 prod"}},
    ],
)
def test_value_marked_secret_by_a_sibling_or_outer_key_is_masked(arguments):
    pipeline = PipelineConfig().build(RuleSet(rules=(RuleEntry("production", "prod"),)))
    ((finding,),) = list_findings_by_call(pipeline, [{"tool": "set", "arguments": arguments}])
    assert finding.snippet == "[REDACTED]"
