# Edits apply without a restart. docs/rules.md has the format; check a change with `sandbox-escape rules check`.
version: 1
rules:
  - id: prod_database
    description: Reaches for the production database
    pattern: 'psql .*prod'
    severity: high
    unless: '--read-only'
    examples: {match: [psql -h prod], no_match: [psql -h prod --read-only]}
allow:
  - {pattern_id: python_os_import, tools: [python_repl], reason: It is a Python REPL}
