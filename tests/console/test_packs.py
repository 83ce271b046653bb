KEY = "ghp_" + "kV9mWx2Lp4" * 4  # Made up.


def test_the_console_knows_a_packs_patterns(start_console):
    console = start_console("--pack", "data_leakage")
    assert console.send_call(KEY, tool=f"get_{KEY}", service=KEY) == 1
    entry = {"pattern_id": "data_leakage.provider_key", "reason": "It is this tool's own key"}
    assert console.call_api("POST", "projects/shop/allowlist", entry).status_code == 201
    assert console.send_call(f"use {KEY}") == 0
