import json

import msgspec

from sandbox_escape.fleet.rule_keys import ADDED_KEYS, select_readable_entries
from sandbox_escape.model.action import Zone
from sandbox_escape.model.rule import Condition
from sandbox_escape.packs.loader import Pattern, read_data
from sandbox_escape.rules.schema import AllowEntry, RuleEntry, RuleSet
from tests.support.spans import DATA

OLD_RULE = RuleEntry("old", action=(Condition(zone=(Zone.WORKSPACE,)),))
NEW_RULE = RuleEntry("new", action=(Condition(unless=(Condition(zone=(Zone.WORKSPACE_ROOT,)),)),))
OLD_ENTRY = AllowEntry("host_secret_read", "example", paths=("/etc/passwd",), call="a" * 24)
NEW_ENTRIES = (AllowEntry("host_secret_read", "r", call="a" * 40), AllowEntry("host_secret_read", "r", example="x"))
RULES = RuleSet(rules=(OLD_RULE, NEW_RULE), allow=(OLD_ENTRY, *NEW_ENTRIES))


def list_schema_keys(struct_type, parent):
    for field in struct_type.fields:
        yield f"{parent}.{field.name}"
        types = [field.type]
        for member in types:
            types += getattr(member, "types", ()) or filter(None, [getattr(member, "item_type", None)])
            if isinstance(member, msgspec.inspect.EnumType):
                yield from (f"{parent}.{field.name}={value}" for value in member.cls)
            elif isinstance(member, msgspec.inspect.StructType) and parent != "action":
                yield from list_schema_keys(member, field.name)


def test_every_key_since_the_release_is_listed():
    released_keys = json.loads((DATA / "format-3" / "rule-keys.json").read_text())
    current_keys = set(list_schema_keys(msgspec.inspect.type_info(RuleSet), "file"))
    assert current_keys.issuperset(released_keys)
    assert current_keys.difference(released_keys) == {
        key for key in ADDED_KEYS if "=version" not in key and not key.startswith("name=")
    }


def test_an_earlier_release_gets_no_entry_for_a_pattern_that_it_lacks():
    new_ids = {pattern.id for pattern in read_data("extended/services", list[Pattern])}
    entries = tuple(AllowEntry(pattern_id, "reason") for pattern_id in new_ids)
    rules = RuleSet(rules=(RuleEntry("later", pattern="a", after=("access_grant",)),), allow=(OLD_ENTRY, *entries))
    assert select_readable_entries(rules, ()) == RuleSet(allow=(OLD_ENTRY,))
    assert select_readable_entries(rules, ADDED_KEYS) == rules


def test_an_instance_gets_only_the_entries_that_it_can_read():
    assert select_readable_entries(RULES, ()) == RuleSet(rules=(OLD_RULE,), allow=(OLD_ENTRY,))
    assert select_readable_entries(RULES, ["allow.example", "from.a_later_release"]).allow == (
        OLD_ENTRY,
        NEW_ENTRIES[1],
    )
    assert select_readable_entries(RULES, ADDED_KEYS) == RULES
