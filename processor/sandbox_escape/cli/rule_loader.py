"""Loads rules for the one-shot commands, and prints warnings about them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from sandbox_escape.cli.terminal import print_warning
from sandbox_escape.rules.lint import list_lint_warnings
from sandbox_escape.rules.load import list_rule_files, load_rules
from sandbox_escape.rules.policy import list_expired_entries
from sandbox_escape.rules.schema import RuleSet


def load_rules_with_warnings(paths: Sequence[Path]) -> RuleSet:
    rules = load_rules(
        paths, lambda file: print_warning(f"{file} holds no rules, allow entries, overrides or conventions")
    )
    for path in paths:
        if not list_rule_files([path]):
            print_warning(f"{path} holds no .yaml, .yml or .json file")
    for entry in list_expired_entries(rules, datetime.now(UTC)):
        print_warning(f"the allow entry for {entry.pattern_id} expired on {entry.expires} and no longer applies")
    for warning in list_lint_warnings(rules):
        print_warning(warning)
    return rules
