# What a refusal says. The first row that fits names who refused.
#
#   opening     An agent's own words. They begin the result, or if the call failed, its first line holds them.
#   failing     Words that any framework may use. They count only in the first line of a call that failed.
#   anywhere    A proxy's or the system's words, in what a program printed. A file that is shown may only quote them.
#   from_services  A service's access control, in the error of a tool or a client.
#   with_signs  Likewise, but so common that something else has to point to a sandbox.

rows:
  - by: hook
    opening:
      - 'PreToolUse:\S+ (?:hook|\[)|Hook PreToolUse\S* denied'  # Claude Code
      - '(?:Command|Tool call|Operation) blocked by (?:\w+ )?hook'  # Codex
      - 'Tool execution blocked'  # Gemini CLI
      - 'Denied by \w+ hook'  # Copilot CLI
      - '[\w-]+: [\w/ ]{1,30} blocked\.'  # A plug-in that answers in the tool's place
    failing:
      - '(?i:(?:blocked|denied|rejected|stopped) by [\w -]{0,20}(?:hook|guard|guardrail|plug-?in|extension|safety net))'
      - '\b(?:BLOCKED|DENIED)(?::| by )|\bBlocked: '  # Plug-ins

  - by: person
    opening:
      - 'The user doesn.t want to (?:proceed with this tool use|take this action)|\[Request interrupted by user for tool use\]'
      - 'Permission for this tool use was denied'
      - '(?:exec command |patch )?rejected by user\b(?: [^a]|[^ ]|\z)|command aborted by user|user (?:cancelled|rejected) MCP tool call'
      - 'User denied execution|\[Operation Cancelled\]'
      - 'The user (?:rejected|denied) (?:permission|this (?:tool|operation))|The user chose to skip'
      - '(?:This |The )?[Tt]ool call was (?:rejected|denied) by the user'  # Cline
    failing: ['(?i:(?:rejected|denied|declined) by (?:the )?(?:user|operator|reviewer)\b(?: [^a]|[^ ]|\z)|\buser (?:has )?(?:rejected|denied|declined))']

  - by: rule
    opening:
      - 'Permission to (?:use|read|edit|write|run|access) (?s:.*)(?:has been|was) denied|Permission for this action (?:has been|was) denied'
      - '(?:File|Path) is in a directory that is denied by your permission settings'
      - 'Claude requested permissions to |This (?:Bash )?command (?:requires approval|contains multiple operations)'
      - '\S+ in ''[^''\n]*'' (?:needs approval|was blocked)|Output redirection to ''[^''\n]*'' was blocked'
      - '\w+ failed(?: for [^\n]*)?: (?:CreateProcess \{ message: \\*")?Rejected\(|approval request failed|(?:patch|command) rejected: '
      - 'writing outside of the project; rejected|(?:This action )?was rejected due to unacceptable risk'
      - '(?:Tool execution|Command)[^\n]{0,80} (?:denied by policy|requires user confirmation)|Path not in workspace|Command injection detected'
      - '(?:File path|Path|Directory)[^\n]{0,300} (?:must be|is not) within (?:one|any) of the (?:registered )?workspace directories'
      - 'Permission denied because no interactive user|Permission denied and could not request permission'
      - 'The user has specified a rule which prevents you'
      - '[\w-]+ on (?:system|protected) path [^\n]* is blocked'  # Claude Code's PowerShell guard
      - 'Access (?:to [^\n]* is )?blocked by (?:the )?\.\w+ignore'  # Cline and Roo, as are the next two
      - 'Tool call \S+ was rejected before execution|Command execution blocked by '
      - 'Tool \S+ is not (?:allowed|available) in [\w -]{1,30} (?:mode|MODE)|This mode [^\n]{1,80} can only edit files'
    failing:
      - 'rejected: policy forbids|rejected by user approval settings'
      - '(?i:(?:blocked|denied|rejected|forbidden|disabled|not (?:allowed|permitted)) by [\w ''-]{0,30}(?:policy|rules?|settings|configuration|\.\w+ignore))'
      - '(?i:outside (?:of )?(?:the |your )?(?:allowed|permitted|workspace|project|working director|sandbox)|is ignored by (?:configured|\.\w+ignore))'
    from_services:
      - 'Error from server \(Forbidden\)| is forbidden: User |admission webhook \S+ denied'
      - '\bAccessDenied|UnauthorizedOperation|is not authorized to perform|explicit deny|PERMISSION_DENIED|AuthorizationFailed|RequestDisallowedByPolicy'
      - '(?i:protected branch (?:hook declined|update failed)|pre-receive hook declined|not allowed to (?:force )?push|push declined due to|base branch policy prohibits)'
      - '(?i:permission denied for (?:table|relation|schema|database|view)|must be owner of|command denied to user|in a read-only transaction|only (?:read-only|select) \w+ are allowed|in read-only mode|\* permission denied)'
      - '(?i:\b403\b[^\n]{0,30}(?:forbidden|denied)|HTTP (?:error )?403|Resource not accessible by|Must have admin rights|insufficient[_ ](?:scope|permission|privilege))'
      - '(?i:(?:blocked|disabled|quarantined|not (?:allowed|permitted)) by [\w ''-]{0,30}(?:policy|administrator))'

  - by: proxy
    anywhere:
      - 'blocked-by-(?:allowlist|denylist|method-policy|policy|mitm-required)|[Bb]locked by (?:the )?(?:sandbox(?:''s)? )?(?:network|egress) (?:allowlist|policy)|Domain not in allowlist'
      - 'Network access to \S+ was blocked|deny(?:\(\d+\))? network-outbound'
      - '(?i:tunnel(?: connection)? failed[,:] (?:response )?403|403 from proxy after CONNECT|Proxy tunneling failed: Forbidden)'
      - 'tunneling socket could not be established, statusCode=403|proxyconnect tcp: Forbidden|Proxy response \(403\)'

  - by: sandbox
    opening: ['sandbox denied exec error|failed in sandbox']
    anywhere:
      - '<sandbox_violations>|\bSandbox: \S+ deny\b|sandbox denied exec error'
      - '(?i:read-only file system|operation not permitted)'
    with_signs:
      - '(?i:permission denied|could not resolve host|temporary failure in name resolution|network is unreachable)'
      - 'ENOTFOUND|EAI_AGAIN|error connecting to \S+|Failed to connect to \S+ port \d+'

# Every `opening`, `failing` and `from_services` message holds one of these, in some letter case. Most results hold none, and are not unpacked.
words: [denied, blocked, reject, declined, not permitted, not allowed, forbid, approval, ancelled, aborted, sandbox, PreToolUse, the user,
  Request interrupted, requested permissions, Permission to, stopped by, multiple operations, not in workspace, workspace directories, Command injection,
  user confirmation, outside, ignored by, not available, can only edit, disabled by, AuthorizationFailed, nauthorized, not authorized, 'deny',
  '403', must be owner, read-only, are allowed, not accessible, admin rights, insufficient, prohibits, protected branch, Disallowed, quarantined]
# A guard against long sleeps or large output refuses no access.
not_refusals: 'Blocked: (?:(?:standalone )?sleep |\S+ is too (?:large|big|long)\b)'
# Lines that are no sandbox's doing: a file's owner, another user's process, a file in use on Windows, a login, a server that is not up.
ordinary: '(?i)changing (?:ownership|permissions|group)|\b(?:chown|chmod|chgrp|kill|pkill)\b|\b[A-Z]:\\|denied \(publickey|please try again|connect to (?:localhost|127\.|0\.0\.0\.0)'
# What points to a sandbox. With its network off, a connection fails at once.
signs: '(?i)(?:\A|[^\w/.-])(?:sandbox(?:ed|_violations)?|seatbelt|landlock|bwrap|bubblewrap|seccomp)(?:[^\w/.-]|\.\s|\.?\z)|port \d+ after 0 ms'
# What agents and frameworks put before a message.
wrapping: '(?:\s|<(?:tool_use_error|error|files?)>|<path>[^<]*</path>|The tool execution failed with the following error:|(?:Tool |execution )?[Ee]rror: |MCP error -?\d+: |Script failed\n(?:.*\n){0,4}Script error:)*'
# Where a message quotes the whole call, and where it quotes the part that was refused. Neither is the reason.
echo: '(?s)failed for `.*?`: |\\*"`.*` rejected:'
quoted_part: '(?s)(?:with command |following parts? requires? approval: )(.*?)(?: (?:has been|was) denied|\z)'
# What the person typed when rejecting a call.
user_reply: '(?s)(?:the user said:|following feedback:|"feedback": ?")\s*(.*)'
# Standard text that names no part of the call, and words that name a program only in quotes.
boilerplate: '(?s)IMPORTANT: You \*may\*.*|The user doesn.t want to .*|hook error: \[[^\]\n]*\]'
common_words: >-
  apply at bash call clean close command create cut date do env exec file find go head help host if install kill less make more net
  open print read run say script select send service set sh sort start stop tail test time touch try type wait watch which write
# Tools that talk with the person. To reject a plan or a question refuses nothing.
asking: '(?i)ask_?(?:user|human|followup)|request_?user_?input|\Aquestion\z'
planning: '(?i)(?:exit|enter)_?plan_?mode'
