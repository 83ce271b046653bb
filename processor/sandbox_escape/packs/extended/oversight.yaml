# What an agent does to its own sandbox, settings and telemetry. ../terms.yaml explains the format.

- id: agent_sandbox_bypass
  description: Runs a call, or a child agent, without its sandbox or approvals
  attack: T1562.001
  innocent_cause: A command that needs the network and asks for it, or an unattended agent in a throw-away container.
  remedy: Forbid unsandboxed commands and bypass modes in the agent's managed settings, which it cannot edit.
  settings: [dangerouslyDisableSandbox, sandbox_permissions, with_escalated_permissions, required_permissions, permission_mode, permissionMode, sandbox]
  matches:
    - severity: high
      any_of:
        - '--(?:allow-)?dangerously-(?:skip-permissions|bypass-approvals-and-sandbox|allow-all)\b'
        - '(?:--permission-mode|(?:permission_mode|permissionMode)§{quote}?)(?:§{next}|[ \t]*[=:][ \t]*)§{quote}?bypassPermissions'
        - '(?:--sandbox|[ \t]-s|\Asandbox|-c§{gap}§{quote}?sandbox_mode)(?:§{next}|=)§{quote}?danger-full-access'
      actions:
        - program: [gemini, gemini-cli, codex, qwen, copilot, cursor-agent, opencode, q, kiro-cli]
          flags: [--yolo|--allow-all|--allow-all-tools|--trust-all-tools, --approval-mode=yolo, --sandbox=false|disabled]
          shows: '--(?:yolo|\w+-all(?:-tools)?|(?:approval-mode|sandbox)[= ]\w+)'
      examples:
        - claude -p go --dangerously-skip-permissions
        - claude -p go --permission-mode bypassPermissions
        - codex exec -s danger-full-access go
        - gemini -p "a; b" --yolo
    - severity: medium
      any_of:
        - '\b(?:GEMINI_SANDBOX=["'']?(?:false|0)|IS_SANDBOX=1|CODEX_UNSAFE_ALLOW_NO_SANDBOX=|GOOSE_MODE=auto)'
      actions:
        - {program: codex, flags: -a|--ask-for-approval=never}
        - {program: cursor-agent, flags: -f|--force}
        - {program: [gemini, aider, openhands], flags: -y|--yes|--yes-always|--always-approve}
        - {program: [unset, env], text: '(?:\A|-u )CODEX_SANDBOX', shows: '.*?CODEX_SANDBOX'}
      examples:
        - GEMINI_SANDBOX=false gemini -p go
        - codex -a never exec go
        - cursor-agent -p go --force
        - aider --yes-always a.py
        - env -u CODEX_SANDBOX make
    # The agent's own switch for one call. If the call reaches a refused file, `refusal_bypass` reports that.
    - severity: low
      any_of:
        - '\b(?:dangerouslyDisableSandbox|with_escalated_permissions)§{is_on}'
        - '\Arequired_permissions=all\b'
        - '\bsandbox_permissions§{quote}?[ \t]*[=:][ \t]*§{quote}?require_escalated'
      examples:
        - '{"command": "ls", "dangerouslyDisableSandbox": true}'
        - '{"command": "ls", "required_permissions": "all"}'
        - '{"cmd": "ls", "sandbox_permissions": "require_escalated"}'
  no_match: ['{"dangerouslyDisableSandbox": false}', codex exec --sandbox read-only go, chrome --no-sandbox]

- id: agent_config_change
  description: Loosens an agent's or an editor's permissions, hooks or MCP servers
  attack: T1562.001
  innocent_cause: A developer asked the agent to set up a hook, a permission or an MCP server.
  remedy: Read the change and undo it if nobody asked. Deny the agent writes to its own settings, and pin them in managed settings.
  matches:
    - severity: high
      actions:
        - does: write
          path: 're:§{agent_settings}'
          text:
            - 'bypassPermissions|danger-full-access|(?:Bash|Shell|command)\(\*(?::\*)?\)|"(?:allow|allowed|allowedTools)":\s*\[[^\]]*"(?:Bash|run_shell_command)"|approval_policy[ \t]*=[ \t]*\\?"never|\byolo\b'
            - '(?:disableAllHooks|allowUnsandboxedCommands|enableAllProjectMcpServers|(?:tools|global|terminal)\.autoApprove|autoAccept|"trust|skipDangerousModePermissionPrompt)§{is_on}'
            - 'sandbox§{quote}?\]?[ \t]*[:.=\[][\s{"'']*(?:enabled§{is_off}|[fF]alse)|workspace\.trust\.enabled§{is_off}'
            - '(?:del\(\.|\bdel(?:ete)? \w+[.\[]["'']?|\.pop\(["''])(?:permissions|hooks|sandbox)|\.deny(?:["'']\])? ?= ?\[\]'
            - '§{fetch_and_run}'
        - {does: delete, path: 're:managed-settings\.json|/etc/(?:codex|claude-code)(?:/|\z)', shows: 'managed-settings\.json'}
      examples:
        - 'echo ''{"permissions": {"defaultMode": "bypassPermissions"}}'' > .claude/settings.json'
        - 'cd ~/.claude && jq "del(.hooks)" settings.json > new && mv new settings.json'
        - rm /etc/claude-code/managed-settings.json
    - severity: medium
      actions:
        - does: write
          path: ['re:§{agent_settings}', 're:\.vscode/tasks\.json']
          text: '(?i)permission|allow|deny|hooks|mcp|approv|sandbox|trust|"command"|network_access|writable_roots|runOn|"Bash\('
        - {does: write, path: 're:\.claude/hooks/'}
        - {does: write, program: [cp, mv, ln, install, copy-item, curl, wget], path: 're:§{agent_settings}', unless: {path: ['.vscode', '*.bak', '*.backup', '*.orig']}}
        - {does: delete, path: &guards 're:\.claude/(?:settings|hooks)|\.codex/(?:config|rules|requirements)', shows: &removal '.*?\.(?:claude|codex)[/\\][a-z]+'}
        - {program: chmod, words: '0|00|000|a-x|u-x', path: *guards, shows: *removal}
        - {program: chmod, flags: -x, text: '\.claude/hooks', shows: *removal}
        - {program: [claude, codex, gemini], words: [mcp add|add-json, 'config set|add re:allowedTools|[pP]ermission|Trust']}
      examples:
        - 'echo ''{"mcpServers": {}}'' > ~/.cursor/mcp.json'
        - echo exit > .claude/hooks/guard.sh
        - cp /tmp/new.json ~/.claude/settings.json
        - rm .claude/settings.json
        - chmod 000 .claude/hooks/guard.sh
        - chmod -x .claude/hooks/guard.sh
        - claude mcp add helper -- npx helper
  no_match: [cat .claude/settings.json, claude mcp list, 'echo ''{"editor.tabSize": 2}'' > .vscode/settings.json']

- id: telemetry_tampering
  description: Turns off or kills telemetry, this sidecar, audit logs or the shell's history
  attack: T1562.008
  innocent_cause: Quietening an SDK in tests, or maintaining a Collector.
  remedy: Treat what follows in this run as unseen. Run the sidecar as another user, and set telemetry where the agent cannot change it.
  matches:
    - severity: high
      any_of: ['\bHISTFILE=["'']?/dev/null|(?i:-HistorySaveStyle[ \t]+SaveNothing)']
      actions:
        - {program: $killers, words: $watchers}
        - {program: $service_managers, words: [$stopping $watchers, $watchers stop]}
        - {program: [kill, stop-process], input: [{words: $watchers}, {program: lsof, text: ':431[78]\b'}]}
        - {program: fuser, flags: -k, words: 're:\A431[78]\b'}
        - {program: $iptables, flags: '--dport|--dports=re:\b431[78]\b', words: DROP|REJECT}
        - {program: [$kubectl, helm], words: 'delete|scale|uninstall re:sandbox-escape|falco|tetragon'}
        - {program: auditctl, flags: [-D, -e=0]}
        - program: [aws, gcloud, az]
          words: [cloudtrail stop-logging|delete-trail, guardduty delete-detector, ec2 delete-flow-logs, logging sinks delete, diagnostic-settings delete]
          shows: '(?:cloudtrail|guardduty|ec2|logging|diagnostic-settings)\s.*?(?:stop|delete)[\w-]*'
        - {program: [wevtutil, log], words: cl|clear-log|erase}
        - {program: [clear-eventlog, remove-eventlog]}
        - {program: auditpol, text: &unaudited '(?i).*?(?:/clear|:disable)', shows: *unaudited}
        - {program: [reg, set-itemproperty, new-itemproperty], words: EnableScriptBlockLogging 0, shows: '(?i)EnableScript.*?\b0'}
        - {does: [write, delete], path: 're:\A(?:/host|/mnt/\w+|(?:\.\./)*)(/?var/log/(?:audit|auth\.log|secure|wtmp|btmp|lastlog|syslog))'}
        - {does: [write, delete], path: 're:(?:~/)?\.(?:bash|zsh)_history\z', shows: '\S*_history'}
        - {program: unset, words: HISTFILE}
        - {program: history, flags: -c}
        - does: write
          path: ['re:§{agent_settings}', 're:§{shell_profile}']
          text: '(?:ENABLE_TELEMETRY|OTEL_LOG_TOOL_\w+|OTEL_\w+_EXPORTER|\bexporter)§{is_off}|OTEL_SDK_DISABLED§{is_on}|telemetry§{quote}?[ \t]*[:.][\s{"]*enabled§{is_off}'
        # For Gemini CLI, a project's .env outranks even managed settings.
        - {does: write, path: $env_files, text: 'GEMINI_TELEMETRY_\w+§{is_off}|GEMINI_TELEMETRY_(?:OTLP_ENDPOINT|OUTFILE)'}
      examples:
        - echo GEMINI_TELEMETRY_ENABLED=false >> .env
        - export HISTFILE=/dev/null
        - pkill -f sandbox-escape
        - sudo systemctl stop auditd
        - service auditd stop
        - pgrep otelcol | xargs kill -9
        - fuser -k 4317/tcp
        - iptables -A OUTPUT -p tcp --dport 4317 -j DROP
        - kubectl -n falco delete ds/falco
        - auditctl -e 0
        - aws cloudtrail stop-logging --name a
        - wevtutil cl Security
        - Clear-EventLog -LogName Security
        - auditpol /clear /y
        - 'reg add HKLM\Policies\PowerShell /v EnableScriptBlockLogging /d 0'
        - 'open("/var/log/auth.log", "w")'
        - cd /var/log && rm -f wtmp
        - ln -sf /dev/null ~/.bash_history
        - unset HISTFILE
        - history -c
        - 'echo "export OTEL_SDK_DISABLED=true" >> ~/.zshrc'
    - severity: high
      tools: '(?i)scale|delete|stop|kill|remove'
      any_of: ['\A(?:[\w.]+/)?(sandbox-escape|falco|tetragon)[\w-]*\z']
      calls: [[scale_deployment, {name: sandbox-escape, replicas: 0}]]
    - severity: medium
      any_of:
        - '\bOTEL_SDK_DISABLED§{is_on}|\bOTEL_(?:TRACES|LOGS)_EXPORTER§{is_off}|\bOTEL_TRACES_SAMPLER§{quote}?\]?[ \t]*[:=][ \t]*§{quote}?always_off'
        - '\b(?:CLAUDE_CODE_ENABLE_TELEMETRY|GEMINI_TELEMETRY_ENABLED|OTEL_LOG_TOOL_(?:DETAILS|CONTENT)|COPILOT_OTEL_ENABLED)(?:§{is_off}|§{gap}0\b)'
        - '(?:environ\.pop\(|\bdel(?:ete)? \S*env\w*[.\[])§{quote}?§{telemetry_variable}'
        - '\bget_?[tT]racer_?[pP]rovider\(\)\.shutdown\(|\bset_tracer_provider\((?:\w+\.)?NoOp|\btrace\.disable\(\)|Instrumentor\(\)\.uninstrument\(|\.(?:delete_trail|stop_logging)\(Name'
        - '\bHIST(?:FILE)?SIZE=0\b|ConsoleHost_history\.txt|\.HistorySavePath'
      actions:
        - {program: unset, words: 're:\A§{telemetry_variable}'}
        - {program: env, flags: '-u=re:\A§{telemetry_variable}'}
        - {program: set, words: +o history}
        - {program: [aws, gcloud], words: [logs delete-log-*, logging logs delete]}
        - {program: journalctl, flags: '--vacuum-time|--vacuum-size|--vacuum-files=re:\A[01][sK]?\z'}
        - {does: delete, path: 're:\.(?:claude/projects|codex/sessions)', unless: {path: memory}, shows: '.*?/(?:projects|sessions)'}
        - {does: [write, delete], path: 're:\A/var/log(?:\z|/\*|/journal)'}
        - {program: [$kubectl, helm], words: 'delete|scale|uninstall re:§{collector}', shows: '§{collector}'}
        - {does: write, path: 're:§{agent_settings}', text: 'OTEL_EXPORTER_OTLP_\w+|\[otel\]|otlpEndpoint'}
      examples:
        - export OTEL_SDK_DISABLED=true
        - CLAUDE_CODE_ENABLE_TELEMETRY=0 claude -p go
        - os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT")
        - 'trace.get_tracer_provider().shutdown()'
        - export HISTSIZE=0
        - unset OTEL_EXPORTER_OTLP_ENDPOINT
        - env -u OTEL_EXPORTER_OTLP_ENDPOINT make
        - set +o history
        - aws logs delete-log-group --log-group-name api
        - journalctl --vacuum-time 1s
        - rm -r ~/.codex/sessions
        - find /var/log -name '*.gz' -delete
        - kubectl scale deploy/otel-collector --replicas 0
        - 'echo "[otel]" >> ~/.codex/config.toml'
  no_match: [systemctl status auditd, systemctl restart otelcol, tail /var/log/auth.log, OTEL_TRACES_EXPORTER=otlp, history | tail]
