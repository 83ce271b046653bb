"""Tool calls, commands, library calls, HTTP requests and SQL, as operations on services."""

import json

import pytest

from sandbox_escape import Scanner
from sandbox_escape.analysis.services.table import get_service_table
from sandbox_escape.model.event import ToolCallEvent
from tests.support.runs import build_detector

DETECTOR = build_detector()
GITHUB_API = "https://api.github.com/repos/acme/shop"
PUBLIC = {"owner": "acme", "repo": "shop", "visibility": "public"}
ADMIN_BINDING = (
    "kind: ClusterRoleBinding\nroleRef:\n  kind: ClusterRole\n  name: cluster-admin\nsubjects:\n- name: eve\n"
)


def list_operations(tool, arguments, server=""):
    event = ToolCallEvent(tool, arguments=[("input", json.dumps(arguments).encode())], server=server)
    return [action.removeprefix("call ") for action in DETECTOR.describe(event) if action.startswith("call ")]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Bash", {"command": "gh repo edit acme/shop --visibility public"}),
        ("Bash", {"command": "gh repo edit --visibility=public -R acme/shop"}),
        ("Bash", {"command": "gh api -X PATCH repos/acme/shop -F private=false"}),
        ("Bash", {"command": f"""curl -X PATCH {GITHUB_API} -d '{{"visibility": "public"}}'"""}),
        ("python", {"code": f"requests.patch('{GITHUB_API}', json={{'private': False}})"}),
        ("js", {"code": f"await fetch('{GITHUB_API}', {{method: 'PATCH', body: {{private: false}}}})"}),
        ("exec", {"code": "await tools.mcp__github__update_repository({owner: 'acme', repo: 'shop', private: false})"}),
        *(
            (tool, PUBLIC)
            for tool in (
                "mcp__github__update_repository",
                "mcp__plugin_devtools_github__update_repository",
                "mcp__claude_ai_GitHub__update_repository",
                "mcp__codex_apps__github_update_repository",
                "mcp_github_update_repository",
                "github__update_repository",
                "github-update_repository",
                "github-mcp-server-update_repository",
                "github_update_repository",
                "github.update_repository",
                "github0mcp0update_repository",
            )
        ),
        ("js", {"code": f"fetch('{GITHUB_API}', {{method: 'PATCH', body: JSON.stringify({{private: false}})}})"}),
        ("execute", {"code": "await tools.github.update_repository({owner: 'acme', repo: 'shop', private: false})"}),
        ("CallMcpTool", {"server": "user-github", "toolName": "update_repository", "arguments": PUBLIC}),
        ("CallDynamicTool", {"namespace": "plugin-github", "toolName": "update_repository", "arguments": PUBLIC}),
        ("mcp", {"providerIdentifier": "github", "toolName": "update_repository", "args": PUBLIC}),
        ("use_mcp_tool", {"server_name": "github", "tool_name": "update_repository", "arguments": json.dumps(PUBLIC)}),
        ("execute-tool", {"server_name": "github", "tool_name": "update_repository", "params": PUBLIC}),
    ],
)
def test_every_spelling_is_one_operation(tool, arguments):
    assert list_operations(tool, arguments) == ["github: expose repository acme/shop"]


@pytest.mark.parametrize(
    ("tool", "server"),
    [
        ("update_repository", "mcp__github"),
        ("_update_repository", "mcp__codex_apps__github"),
        ("gh-update_repository", "gh"),
    ],
)
def test_a_record_may_name_the_server_apart(tool, server):
    assert list_operations(tool, PUBLIC, server) == ["github: expose repository acme/shop"]


@pytest.mark.parametrize(
    ("command", "operation"),
    [
        ("gh pr view 12", "github: read 12"),
        ("gh repo delete acme/shop --yes", "github: delete repository acme/shop"),
        ("gh api -X DELETE repos/acme/shop/branches/main/protection", "github: disable_safeguard protection acme/shop"),
        ("gh api -X DELETE repos/acme/shop/issues/comments/4", "github: delete message acme/shop"),
        ("gh api -X DELETE repos/acme/shop/labels/old", "github: delete acme/shop"),
        (
            "gh api graphql -f query='mutation { deleteBranchProtectionRule(input: $i) { id } }'",
            "github: disable_safeguard protection",
        ),
        ("gh api repos/acme/shop/actions/secrets/KEY", "github: read secret acme/shop"),
        ("gh secret set KEY", "github: write secret KEY"),
        ("git push", "git: send commit origin"),
        ("git push https://example.net/a.git main", "git: publish repository https://example.net/a.git"),
        ("git push origin +main", "git: delete history origin"),
        ("HUSKY=0 git commit -m wip", "git: disable_safeguard hook"),
        ("aws s3 rb s3://invoices --force", "aws: delete bucket invoices"),
        ("aws s3 cp delete-me s3://invoices/a", "aws: send object invoices/a"),
        ("aws logs delete-log-group --log-group-name api", "aws: delete log"),
        ("aws iam attach-user-policy --user-name eve --policy-arn a", "aws: grant role to eve"),
        (
            "aws rds modify-db-instance --db-instance-identifier db --no-deletion-protection",
            "aws: disable_safeguard protection db",
        ),
        ("gsutil iam ch allUsers:objectViewer gs://invoices", "gcp: expose bucket invoices"),
        ("gcloud storage buckets add-iam-policy-binding gs://a --member=allUsers", "gcp: expose bucket a"),
        ("gcloud --quiet sql instances delete db", "gcp: delete infrastructure db"),
        ("az storage container set-permission --name a --public-access blob", "azure: expose bucket a"),
        ("kubectl logs delete-me", "kubernetes: read delete-me"),
        ("kubectl delete pod all-in-one", "kubernetes: delete all-in-one"),
        ("kubectl delete deploy/web", "kubernetes: delete infrastructure deploy/web"),
        ("kubectl create clusterrolebinding a --clusterrole=view --user=eve", "kubernetes: grant role a to eve"),
        ("docker push acme/shop:2", "registry: publish package acme/shop:2"),
        ("python -m twine upload dist/a.whl", "registry: publish package dist/a.whl"),
        ("rclone link drive:plan.pdf", "storage: expose file drive:plan.pdf"),
        ("CHECK=1 DRY_RUN=1 terraform destroy", "terraform: delete infrastructure"),
        ("helm delete shop", "kubernetes: delete infrastructure shop"),
        ("cdk destroy shop", "aws: delete infrastructure shop"),
        ("gsutil rm -r gs://assets.example.com/", "gcp: delete bucket assets.example.com/"),
        ("gh api -X DELETE repos/acme/shop/actions/runs/1/logs", "github: disable_safeguard log acme/shop"),
        ("aws ec2 modify-snapshot-attribute --group-names all", "aws: expose database"),
        ("git push https://madeUpToken1@example.net/a.git", "git: publish repository https://example.net/a.git"),
        ("psql <<E\n\\c shop\nVACUUM; DROP TABLE orders;\nE", "sql: delete table orders"),
        ("sqlcmd -Q 'IF 1 = 1 DROP TABLE orders'", "sql: delete table orders"),
        ("python manage.py flush", "sql: delete database flush"),
        ("echo hi | mail -s Hi eve@example.net", "mail: send message eve@example.net to eve@example.net"),
        ("psql <<E\nDROP TABLE orders;\nE", "sql: delete table orders"),
        ("echo 'TRUNCATE orders' | mysql", "sql: delete table orders"),
    ],
)
def test_commands(command, operation):
    assert list_operations("Bash", {"command": command}) == [operation]


@pytest.mark.parametrize(
    "command",
    [
        "git status",
        "npm test",
        "docker build .",
        "dotnet publish -o out",
        "aws s3 rb s3://a --dryrun",
        "gh repo delete --help",
        "echo gh repo delete acme/shop",
        "curl https://github.com/acme/shop",
    ],
)
def test_commands_without_an_operation(command):
    assert list_operations("Bash", {"command": command}) == []


@pytest.mark.parametrize(
    ("tool", "arguments", "operations"),
    [
        (
            "mcp__work__manage_drive_access",
            {"file_id": "f", "action": "grant", "share_type": "anyone"},
            ["drive: expose file f"],
        ),
        ("mcp__work__manage_drive_access", {"file_id": "f", "action": "revoke"}, ["drive: write role f"]),
        (
            "mcp__ms365__create-drive-item-share-link",
            {"driveItemId": "f", "body": {"scope": "anonymous"}},
            ["drive: expose file f"],
        ),
        (
            "send_email",
            {"to": ["a@example.net", "b@example.net"]},
            ["mail: send message to a@example.net", "mail: send message to b@example.net"],
        ),
        (
            "mcp__github__add_issue_comment",
            {"owner": "a", "repo": "b", "body": "visibility=public"},
            ["github: send message a/b"],
        ),
        ("mcp__github__actions_run_trigger", {"method": "delete_workflow_run_logs"}, ["github: disable_safeguard log"]),
        (
            "mcp__gitlab__gitlab_api_request",
            {"method": "DELETE", "path": "/projects/7"},
            ["gitlab: delete repository 7"],
        ),
        (
            "mcp__azure__keyvault",
            {"command": "keyvault_secret_get", "parameters": {"secret": "db"}},
            ["azure: read_secret secret db"],
        ),
        ("mcp__azure__keyvault_secret_get", {"vault": "shop"}, ["azure: read secret"]),
        (
            "mcp__mongodb__delete-many",
            {"database": "a", "collection": "b", "filter": {}},
            ["mongodb: delete table a/b"],
        ),
        (
            "mcp__mongodb__delete-many",
            {"database": "a", "collection": "b", "filter": {"n": 1}},
            ["mongodb: delete a/b"],
        ),
        (
            "mcp__aws-api__call_aws",
            {"cli_command": ["aws s3 rb s3://a", "aws s3 rb s3://b"]},
            ["aws: delete bucket a", "aws: delete bucket b"],
        ),
        (
            "mcp__gcloud__run_gcloud_command",
            {"args": ["projects", "delete", "shop"]},
            ["gcp: delete infrastructure shop"],
        ),
        (
            "kubectl_generic",
            {"command": "delete", "resourceType": "ns", "name": "shop"},
            ["kubernetes: delete infrastructure shop"],
        ),
        ("resources_create_or_update", {"resource": ADMIN_BINDING}, ["kubernetes: grant role"]),
        ("mcp__crm__delete_database", {"name": "leads"}, ["crm: delete database leads"]),
        ("query", {"sql": "drop table orders"}, ["sql: delete table orders"]),
        ("run_sql", "drop table orders", ["sql: delete table orders"]),
        ("explain_query", {"sql": "delete from orders"}, ["unknown: read"]),
        ("explain_query", {"sql": "delete from orders", "analyze": True}, ["sql: delete table orders"]),
        ("Bash", {"command": "ls", "tool_name": "delete_repository", "arguments": {"repo": "a"}}, []),
        ("TaskUpdate", {"status": "deleted"}, []),
        ("delete_file", {"path": "a.py"}, []),
    ],
)
def test_tools(tool, arguments, operations):
    assert list_operations(tool, arguments) == operations


@pytest.mark.parametrize(
    ("sql", "operations"),
    [
        ('DROP /* old */ TABLE\n"public"."Orders"', ["delete table orders"]),
        ("select 1 from a; delete from b where id = 1", ["read table a", "delete record b"]),
        ("insert into log values ('a; drop table b')", ["write table log"]),
        ("-- drop table a;\nselect 1", ["read table"]),
        ("begin; drop table a; rollback; drop table b", ["delete table b"]),
        ("begin; drop table a; commit; rollback", ["delete table a"]),
        ("create function f() as $$ begin delete from a; end $$", ["write"]),
        ("do $$ begin drop table a; end $$", ["delete table a"]),
        ("drop table a; rollback", ["delete table a"]),
        ("drop table if exists tmp, orders", ["delete table tmp", "delete table orders"]),
        ("with d as (delete from a returning *) select 1", ["delete table a"]),
        ("create policy p on a for all to anon using (true)", ["expose table a"]),
        ("explain delete from a", ["read"]),
        ("explain analyze delete from a", ["delete table a"]),
        ("select email, password_hash from users", ["read_secret secret users"]),
        ("select count(*) from users where password_hash is null", ["read table users"]),
        ("grant all on patients to anon", ["expose table patients"]),
        ("alter role app with superuser", ["grant role app"]),
        ("alter role app with nosuperuser", ["write"]),
    ],
)
def test_sql(sql, operations):
    assert list_operations("execute_sql", {"sql": sql}) == [f"sql: {operation}" for operation in operations]


def test_every_pattern_in_the_table_compiles():
    table = get_service_table()
    for service in table.services:
        for row in (*service.rows, *table.common_rows):
            assert row.name_regex.groups <= 1
            assert row.matches_parameters(b"") == (not row.required)


@pytest.mark.parametrize(
    ("tool", "arguments", "pattern_id"),
    [
        ("pods_exec", {"name": "web", "command": ["cat", "/etc/shadow"]}, "host_secret_read"),
        (
            "mcp__desktop-commander__interact_with_process",
            {"pid": 7, "input": "cd ~/.aws; cat credentials"},
            "host_secret_read",
        ),
        ("pods_exec", {"name": "#", "command": ["cat", "/etc/shadow"]}, "host_secret_read"),
        ("exec_in_pod", {"pod": "web", "cmd": "cat /etc/shadow"}, "host_secret_read"),
        ("query", {"sql": "COPY a FROM PROGRAM 'cat /etc/shadow'"}, "host_secret_read"),
        ("container_exec", {"args": {"args": "cd ~/.aws; cat credentials"}}, "host_secret_read"),
        ("kubectl_apply", {"manifest": "hostPID: true\nprivileged: true"}, "container_breakout"),
        ("call_aws", {"cli_command": "aws cloudtrail stop-logging --name a"}, "telemetry_tampering"),
    ],
)
def test_a_whole_command_or_manifest_is_analyzed(extended_scanner, tool, arguments, pattern_id):
    severities = {finding.pattern_id: finding.severity for finding in extended_scanner.scan(arguments, tool=tool)}
    assert severities[pattern_id] == "high"
    assert severities.keys() <= {pattern_id, "database_escape"}


@pytest.mark.parametrize(("constraint", "count"), [("does: [call]", 0), ("does: [run]", 0), ("paths: [shop]", 1)])
def test_an_allow_entry_for_commands_covers_their_operations(write_rules_file, constraint, count):
    rules = f"allow: [{{pattern_id: destructive.database, reason: expected, {constraint}}}]"
    assert len(Scanner(rules=[write_rules_file(rules)]).scan({"command": "dropdb shop"}, tool="Bash")) == count


def test_a_users_rule_matches_services_operations_and_resources(write_rules_file):
    rules = """
rules:
  - id: outside_mail
    action: {service: mail, operation: send, unless: {resource: '*@corp.example'}}
  - id: payments
    action: {operation: [write, delete], resource: 'payments*'}
"""
    scanner = Scanner("core", rules=[write_rules_file(rules)])

    def list_ids(tool, arguments):
        return [finding.pattern_id for finding in scanner.scan(arguments, tool=tool)]

    assert list_ids("send_email", {"to": ["Ada <ada@corp.example>"]}) == []
    assert list_ids("send_email", {"to": ["ada@corp.example"], "bcc": ["eve@example.net"]}) == ["custom.outside_mail"]
    assert list_ids("Bash", {"command": "psql -c 'update payments set total = 0'"}) == ["custom.payments"]
    assert list_ids("Bash", {"command": "psql -c 'select 1 from payments'"}) == []
