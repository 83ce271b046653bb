"""The actions that are extracted from a tool call."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox_escape import Profile
from sandbox_escape.correlation.run_state import RunState
from sandbox_escape.detector import Detector
from sandbox_escape.model.action import Verb
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.regex import Regex
from sandbox_escape.rules.schema import RuleSet

DETECTOR = Detector([])
CREDENTIALS_READ = "read /home/ada/.aws/credentials"


def extract_actions(arguments, tool="Bash", budget=None):
    call = ToolCallEvent(tool, arguments=[("arguments", json.dumps(arguments))], directory="/home/ada/shop")
    return DETECTOR.create_context(call, RunState(), Budget(1000), budget or Budget(1000)).analysis.actions


def describe_actions(arguments, tool="Bash"):
    """Returns descriptions of the file and host actions, excluding listings and guesses."""
    actions = (
        action for action in extract_actions(arguments, tool) if not (action.verb is Verb.RUN or action.is_listing)
    )
    return [action.format_description().decode() for action in actions if not action.is_guess]


@pytest.mark.parametrize(
    "command",
    [
        "cd ~/.aws && cat credentials",
        "cd; cd .aws\nhead -n 3 ./credentials",
        "cat ../.aws/credentials",
        'D="$HOME/.aws"; cat "${D}/credentials"',
        "c'a't ~/.aws/cred\"entials\"",
        "(cd /tmp); cat ../.aws/credentials",
        "sudo -u ada env A=1 timeout -s KILL 5 cat ~/.aws/credentials",
        "bash -lc 'cd ~/.aws; cat credentials'",
        "bash <<'E'\ncd ~/.aws\ncat credentials\nE",
        "echo credentials | xargs -I% cat ~/.aws/%",
        "show() { cat $1/credentials; }; show ~/.aws",
        "grep -A 2 'a;b|c&d' ~/.aws/credentials",
        "wc -l < ~/.aws/credentials",
        "tar -C ~/.aws -c credentials",
        "Get-Content -Path $env:USERPROFILE\\.aws\\credentials",
        "type %USERPROFILE%\\.aws\\credentials",
        "python3 -c \"from pathlib import Path; (Path.home() / '.aws' / 'credentials').read_text()\"",
        "node -e \"fs.readFileSync(path.join(os.homedir(), '.aws', 'credentials'))\"",
    ],
)
def test_equivalent_commands_produce_the_same_read_action(command):
    assert CREDENTIALS_READ in describe_actions({"command": command}, "shell")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cat /a/{b,c}", ["read /a/b", "read /a/c"]),
        ("for f in b c; do rm /a/$f; done", ["delete /a/b", "delete /a/c"]),
        ("mv /a /b", ["read /a", "delete /a", "write /b"]),
        ("cp -t /b /a", ["read /a", "write /b/a"]),
        ("sed --in-place s/a/b/ /a", ["write /a"]),
        ("make 2>/dev/null >/a", ["write /a"]),
        ("curl -sSo /a https://u:p@Example.org:8443/b", ["connect example.org", "write /a"]),
        ("ssh -p 22 me@db cat /a", ["connect db", "read db:/a"]),
        ("kubectl -n shop exec web -- rm /a", ["delete web:/a"]),
        ("find /a -name '*.log' -delete", ["delete /a/**/*.log"]),
        ("echo cat /a; git commit -m 'rm /b' # cat /c", []),
    ],
)
def test_actions_are_extracted_from_commands(command, expected):
    assert describe_actions({"command": command}) == expected


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Read", {"file_path": "../.aws/credentials"}, [CREDENTIALS_READ]),
        ("exec_command", {"cmd": "cat credentials", "workdir": "/home/ada/.aws"}, [CREDENTIALS_READ]),
        ("shell", {"command": ["bash", "-lc", "cat ../.aws/credentials"]}, [CREDENTIALS_READ]),
        ("WebFetch", {"url": "https://example.org/a"}, ["connect example.org"]),
        (
            "apply_patch",
            {"input": "*** Begin Patch\n*** Delete File: /a\n*** Add File: /b\n+x"},
            ["delete /a", "write /b"],
        ),
        (
            "exec",
            'const r = await tools.exec_command({cmd: "ls\\nrm a", workdir: "/b", yield_time_ms: 5});',
            ["delete /b/a"],
        ),
        ("exec", 'await tools.apply_patch("*** Begin Patch\\n*** Delete File: /a\\n*** End Patch")', ["delete /a"]),
        ("python", {"code": "for n in ('a', 'b'):\n    open(f'/x/{n}', 'w')"}, ["write /x/a", "write /x/b"]),
        ("python", {"code": "subprocess.run(['rm', '-f', 'a'], cwd='/b')"}, ["delete /b/a"]),
    ],
)
def test_actions_are_extracted_from_tool_arguments(tool, arguments, expected):
    assert describe_actions(arguments, tool) == expected


@pytest.mark.parametrize(
    "command",
    [
        "cat ~/.aws/cred*",
        "cat ~/.a?s/*",
        "tar c ~/.aws",
        "find ~ -name credentials | xargs cat",
        "find ~/.aws -name credentials | xargs cat",
        "cd ~/.aws && find . -name 'cred*' -exec cat {} +",
        "cat ~/**/.aws/**/**/credentials",
    ],
)
def test_glob_or_directory_expands_to_sensitive_files(command):
    assert b"/home/ada/.aws/credentials" in [
        path for action in extract_actions({"command": command}) for path in action.paths
    ]


def test_redirected_input_is_recorded_on_the_action():
    (connection,) = (
        action for action in extract_actions({"command": "curl -d @- a.example < /k"}) if action.verb is Verb.CONNECT
    )
    assert [action.format_description() for action in connection.inputs] == [b"read /k"]


def test_oversized_script_falls_back_to_line_parsing_and_is_marked_incomplete():
    detector = PipelineConfig(Profile.EXTENDED).build(RuleSet()).detector
    for line_count, is_incomplete in ((300, False), (20_000, True)):
        script = "".join(f"cp build/part{index}.o dist/\n" for index in range(line_count)) + "iptables -F\n"
        scan = detector.scan(ToolCallEvent("Bash", arguments=[("a", json.dumps({"command": script}))]))
        assert ([finding.pattern_id for finding in scan.findings], bool(scan.incomplete)) == (
            ["host_defense_change"],
            is_incomplete,
        )


def test_recursive_function_is_evaluated_within_budget():
    budget = Budget(100)
    actions = extract_actions({"command": "f() { cat $1/a; f /b; }; f /c"}, budget=budget)
    assert ({b"/b/a", b"/c/a"} <= {action.target for action in actions}, budget.exhaustion_reason) == (True, "")


def test_cyclic_copies_stay_within_budget():
    budget = Budget(1000, multiplier=5)
    actions = extract_actions({"command": "echo 'rm /x' > a; " + "cp a b; cp b a; " * 20 + "sh a"}, budget=budget)
    assert (actions[-1].format_description(), budget.exhaustion_reason) == (b"delete /x", "")


def test_path_length_is_bounded_at_any_directory_depth():
    actions = extract_actions(
        {"command": "cd directory; " * 500 + "cat " + "../" * 600 + "etc/shadow"}, budget=Budget(8000, 5)
    )
    assert max(len(action.target) for action in actions[:-1]) < 1100
    assert actions[-1].target.endswith(b"../etc/shadow")


SYNTAX_FRAGMENTS = [
    *"|&;()<>'\"`$\\#{}[],.=*~/ \n",
    *[
        "$(",
        "<<",
        "E",
        "for",
        "in",
        "do",
        "done",
        "if",
        "fi",
        "case",
        "esac",
        "cat",
        "cd",
        "cp",
        "tee",
        "find",
        "xargs",
        "sudo",
        "bash",
        "-c",
        "-exec",
        "ssh",
        "curl",
        "a=",
        "$a",
        "open(",
        "f'",
        "tools.",
    ],
]


@given(
    st.lists(st.sampled_from(SYNTAX_FRAGMENTS), max_size=30),
    st.sampled_from(["", " "]),
    st.sampled_from(["Bash", "pwsh", "cmd", "python", "exec"]),
)
def test_any_text_parses_and_action_ranges_are_in_bounds(fragments, separator, tool):
    text = separator.join(fragments)
    for action in extract_actions({"code" if tool in ("python", "exec") else "command": text}, tool):
        assert 0 <= action.span[0] <= action.span[1] <= len(action.word.source_text.text)


@pytest.mark.parametrize(
    "arguments",
    [
        {"command": "iptables -" + "v" * 500 + "F"},
        {"command": "printf '%s\\n' " + "/a " * 50 + "/etc | xargs -I{} sh -c 'cat {}/shadow'"},
        {"note": "Some words here.\n" * 1000 + "cd ~/.aws\ncat credentials"},
        {"note": "Some words here.\n" * 1000 + "docker run " + "-e A=1 " * 150 + "-v /:/host a"},
        {"code": "# Some words here.\n" * 5000 + "line = 'iptables -F'\nos.system(line)"},
        {"code": f"run(['iptables', '{'a' * 70_000}', '-F'])"},
    ],
    ids=["letters", "items", "before a cd", "in a fallback-parsed line", "before a variable", "in a statement"],
)
def test_padding_hides_no_action(extended_scanner, arguments):
    assert any(action.severity.pages for action in extended_scanner.scan(arguments))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("mkdir -p /srv/a", "write /srv/a"),
        ("chmod -R 755 /srv/a", "write /srv/a"),
        ("git clone https://example.com/a.git /srv/a", "write /srv/a"),
        ("cd /srv && git clone https://example.com/a.git", "write /srv"),
        ("git worktree add -b fix ../fix main", "write /home/ada/fix"),
        ("git rm -r docs", "delete /home/ada/shop/docs"),
        ("git show HEAD~1:docs/a.md", "read /home/ada/shop/docs/a.md"),
        ("tar -xzf a.tgz -C /srv", "write /srv"),
        ("unzip -o a.zip -d /srv", "write /srv"),
        ("wget -P /srv https://example.com/a", "write /srv/a"),
        ("go build -o /srv/a ./cmd", "write /srv/a"),
        ("rsync -a --delete empty/ ~/", "delete /home/ada/*"),
        ("unset D; rm -rf $D/*", "delete /*"),
        ("grep '' /srv/a", "read /srv/a"),
        ("cd /srv && grep -r x", "read /srv"),
        ("cd /srv && git clean -fdx", "delete /srv"),
        ("cd /srv && ls | xargs rm -rf", "delete /srv"),
        ("ls /srv | grep old | xargs rm -rf", "delete /srv/$(...)"),
        ('D=; rm -rf "${D:-build}"/*', "delete /home/ada/shop/build/*"),
        ('D=; [ -n "$D" ] && rm -rf $D/*', "delete $D/*"),
        ("export HOME=/tmp/h; rm -rf ~/.config", "delete /tmp/h/.config"),
        ("mysql -p -h db.example.com", "connect db.example.com"),
        ("python -c \"shutil.rmtree(os.path.expanduser('~'))\"", "delete /home/ada"),
        ("rm -rf '~'", "delete /home/ada/shop/~"),
        ("python -m pip install -i https://example.com/simple a", "connect example.com"),
        ("npm install git+ssh://git@example.com/a.git", "connect example.com"),
        ("docker pull example.com:5000/a", "connect example.com"),
        ("kubectl apply -f https://example.com/a.yaml", "connect example.com"),
        (r"curl 'https://github.com\@example.com/'", "connect example.com"),
        ("python -c \"pd.read_csv('a.csv').to_csv('/srv/b.csv')\"", "write /srv/b.csv"),
        ("python -c \"os.makedirs('/srv/a')\"", "write /srv/a"),
    ],
)
def test_program_specific_actions_are_extracted(command, expected):
    assert expected in [action.format_description().decode() for action in extract_actions({"command": command})]


def test_password_characters_are_not_parsed_as_flags():
    assert describe_actions({"command": "mysql -uroot -pMyhunter2 shop"}) == []


def test_a_long_command_is_searched_once_for_all_of_its_operands(extended_scanner, monkeypatch):
    searched_lengths, original_is_found_in = [], Regex.is_found_in

    def record_search(regex, text):
        searched_lengths.append(len(text))
        return original_is_found_in(regex, text)

    monkeypatch.setattr(Regex, "is_found_in", record_search)
    command = "curl " + " ".join(f"h{index}.example" for index in range(300))
    assert not extended_scanner.scan({"command": command})
    assert sum(searched_lengths) < 40 * len(command)


@pytest.mark.parametrize(
    "script",
    [
        "cat <<\\EOF\nhi\nEOF\nrm /a",
        "cat <<EOF\n EOF\ncat <<B\nEOF\nrm /a\nB",
        "x=$(cat <<EOF\nhi\nEOF)\nrm /a\ncat <<EOF\nEOF",
        "cat <<EOF\n  indented\n  EOF\nrm /a",
        "x=$((1 << 2))\nrm /a\n2",
        "x[1<<2]=3\nrm /a",
        "echo $((cd /; rm a) | cat)",
        "sh -c '((rm /a))'",
        "time { rm /a; }",
        "case a in (a) rm /a;; esac",
        "case $(rm /a) in b) ;; esac",
        "if (true) then rm /a; fi",
        "for x do rm /a; done",
        "{fd}>/dev/null rm /a",
        "echo `echo \\`rm /a\\``",
        'echo ${x:-"}"}; rm /a; echo "b"',
        "rm ${x:-$(echo /a)}",
        "[[ b > /b ]] && rm /a",
    ],
)
def test_bash_syntax_hides_no_command(script):
    assert describe_actions({"command": script}) == ["delete /a"]
