version: 1
rules:
  - id: prod_database
    pattern: 'psql .*prod'
    severity: high
    description: Reaches for the production database
    unless: '--read-only'
    projects: [billing-*]
    tools: [bash]
    argument: command
    sources: [arguments]
    enabled: true
    examples: {match: [psql -h prod], no_match: [psql -h test]}
allow:
  - {pattern_id: python_os_import, tools: [python_repl], reason: It is a Python REPL, expires: 2999-06-01}
  - {pattern_id: custom.prod_database, projects: [billing-eu], text: replica, reason: Reports}
overrides:
  - {pattern_id: shell_invocation, tools: [code_search], severity: high}
conventions:
  - {name: acme, match: {acme.kind: tool}, tool: acme.name, call_id: acme.id, arguments: [acme.in], result: [acme.out]}
