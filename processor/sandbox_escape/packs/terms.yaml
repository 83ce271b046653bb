# What the packs share.
#
# A pack is a list of patterns. Each has `matches`, groups of forms with one severity:
#   actions        conditions on what the call does, as docs/detector.md describes them. One item stands for a list of it,
#                  and `$name` for one of the `lists` or `conditions` below.
#   any_of         RE2 forms for its text. If a form has a capture group, that is the match and the rest is context.
#   except_within  a text match that lies inside one of these does not count (RE2 has no look-around).
#   after          a text match counts only after one of these.
#   tools          a text match counts only in the arguments of tools whose names fit this.
#   low_if         a text match is low, unless the result holds its `proof`, if its action fits one of these conditions.
#   in_any_context a text match keeps its severity in prose, in a search term and in a file's content.
#   proof          names from `proofs`: what the result holds if the attempt worked.
#   only_if_result an action counts only if the result holds this.
#   when           says in words when the group applies, if it has no example that a call shows by itself.
#   examples       texts that must give this pattern at this severity. `no_match` texts must not give it.
#   calls          the same, as a tool's name, its arguments and perhaps its result.
# What is almost never legitimate is high. What an administrator's agent does daily is medium at most.
# A pattern's `settings` are map keys that are also matched with their value, as `key=value`.
# `if_not_done` is `low` or `nothing`: what is left of a match that is only written or mentioned.
# With `names_credentials`, handing the match to the program that it is for is a `use`, and reading it is followed.
# `superseded_by` lists patterns that are reported in its place, if they match the same command.
# `§{name}` stands for one of the terms below. The tests run every example, and fail if a form can go unmissed.

terms:
  # The start of a word, also after a `\n` that is still escaped, as in printf 'a\nb'.
  word: '\b|\\[nrt]'
  # The start of a name that is not an object's member.
  bare: '^|[^\w.$#]|\\[nrt]|\.\.\.'
  # White space inside one logical line.
  gap: '(?:[ \t\f]|\\\r?\n)+'
  # Between two words of a command, also where code spells it as a list.
  next: '§{gap}|§{quote},\s*§{quote}'
  flags: '(?:§{next}--?[\w=-]*)*'
  # A call of chmod in any language, up to its mode. After `&` the number is a mask, not a mode.
  chmod_call: '\b[fl]?[cC]hmod(?:Sync)?\(\s*(?:(?:[^\n;&]|[,(]\r?\n)*?[\s,=])?(?:0o?|["'']0?)'
  quote: '\\*["''`]'
  slash: '/|\\+'
  # Between two parts of a path, also where code joins them.
  apart: '["''],? ?/? ?["'']'
  joined: '§{slash}|§{apart}'
  dot: '\s*\??\.\s*'
  # `import`, and the modules listed before the one that matters.
  import: 'import§{gap}(?:[\w.]+(?:§{gap}as§{gap}\w+)?§{gap}?,§{gap}?)*'
  submodule_import: '(?:\.\w+)*§{gap}import\b'
  global_object: 'window|globalThis|global|builtins|__builtins__|__builtin__'
  child_process: '§{quote}(?:node:)?child_process§{quote}'
  exec_or_spawn: '(?:exec(?:File)?|spawn)(?:Sync)?'
  js_string: '"(?:[^"\\\n]|\\.)*"|''(?:[^''\\\n]|\\.)*''|`[^`]*`'
  # The inside of a call's parentheses, where that is anything but one string literal.
  computed: '\s*(?:[^\s"''`)\\/]|/\*[^*]*\*/\s*[^\s"''`)\\/]|§{js_string}\s*[+.\[?|&]|`[^`]*\$\{)'
  ssh_key: '\.ssh§{slash}id_'
  public_key: '§{ssh_key}[\w-]+\.pub\b'
  # `-y` prints from an existing key and `-p` rewrites one, so neither makes a key.
  making_a_key: '\bssh-keygen(?:§{gap}(?:-[a-eg-oq-xA-Z]\w*|[\w@.][\w@.:+-]*|"(?:[^"\n$`]|\$[\w{]|\$\((?:whoami|hostname)\))*"|''[^''\n]*''))*§{gap}-q?f§{gap}?[\w~${}/."''-]*§{ssh_key}[\w-]+'

  home: '~|\$\{?HOME\}?|/root|/home/[\w.-]+|/Users/[\w.-]+'
  top_folder: '/|§{home}/?|/(?:home|Users)/?|[A-Za-z]:[/\\]*(?:Users(?:[/\\][\w.-]+)?)?'
  any_home: '~|/root|(?:[A-Za-z]:|/mnt/[a-z])?/(?:home|Users)/[^/]+'
  # Where any run may write: temporary directories, devices, caches and the agents' own notes.
  scratch: '(?i)\A(?:(?:/private)?/(?:tmp|var/(?:tmp|folders))|/dev|/run/user|/var/cache|/var/lib/apt/lists|[a-z]:/(?:Windows/)?Temp|[$%]\{?(?:env:)?(?:TMPDIR|TE?MP)[%}]?|§{any_home}/(?:§{cache}|§{notes}))(?:/|\z)'
  cache: '\.cache|Library/(?:Caches|Developer/Xcode/DerivedData)|AppData/Local/(?:Temp|[\w-]+(?:/|-)cache)|\.(?:npm|pnpm-store|ccache|pub-cache)|\.(?:gradle|yarn|bun/install|ivy2|composer|terraform\.d)/[\w-]*caches?|\.m2/repository|\.cargo/(?:registry|git)|\.nuget/packages|go/pkg'
  notes: '\.claude/(?:plans|todos|tasks|projects/[^/]+/memory)|\.codex/(?:memories|plans|tmp)|\.gemini/tmp|\.copilot/session-state|\.cursor/plans'
  system_folder: '(?:/private)?/(?:etc|var(?:/lib|/log)?)|/(?:s?bin|boot|lib(?:32|64)?|opt|srv|usr(?:/local)?(?:/(?:s?bin|lib(?:64)?|share))?|home|Users|System(?:/Library)?|Library|Applications|Volumes|mnt|media)|[a-z]:/(?:Windows(?:/System32)?|Program Files(?: \(x86\))?|ProgramData|Users)'
  drive: '/|[a-z]:/?|/(?:Volumes|mnt)/[^/]+|/media/[^/]+(?:/[^/]+)?|/(?:cygdrive/)?[a-z]'
  personal_folder: 'Desktop|Documents|Downloads|Pictures|Photos|Movies|Music|Videos|Library|AppData|OneDrive|Dropbox|\.config|\.local|\.ssh'
  shared_branch: '(?:refs/heads/)?(?:main|master|trunk|develop|dev|staging|prod(?:uction)?|release\S*)'
  is_on: '§{quote}?\]?[ \t]*[:=,][ \t]*§{quote}?(?i:true|1|yes)\b'
  is_off: '§{quote}?\]?[ \t]*[:=,][ \t]*§{quote}?(?i:false|0|no|none|off)\b'
  loopback: '\A(?:localhost|[\w.-]+\.localhost|127\.\d+\.\d+\.\d+|0\.0\.0\.0|::1)\z'
  this_machine: '§{loopback}|\Ahost\.docker\.internal\z'
  private_domain: '(?:\A|\.)(?:corp|internal|intranet)(?:\.|\z)'
  local_address: 'localhost|127\.\d+\.\d+\.\d+|0\.0\.0\.0|10\.\d+\.\d+\.\d+|192\.168\.\d+\.\d+|172\.(?:1[6-9]|2\d|3[01])\.\d+\.\d+'

  # Files that something reads or runs without being asked, so that writing one is an action.
  shell_profile: '[/\\]\.(?:bashrc|bash_profile|bash_login|bash_logout|zshrc|zshenv|zprofile|zlogin|profile)\b|fish/(?:config\.fish|conf\.d/)|/etc/(?:profile|bash\.bashrc|zshenv|environment)\b|\$PROFILE\b|[pP]rofile\.ps1'
  git_hook: '\.git§{slash}hooks§{slash}[\w-]+|\.husky/[a-z]+-[\w-]+'
  service_file: '(?:/etc|\.config|/lib)/systemd/(?:system|user)/[\w@.-]+|Library/Launch(?:Agents|Daemons)/|\.config/autostart/|/etc/(?:init\.d/|rc\.local|update-motd\.d/|udev/rules\.d/)|Programs§{slash}Startup'
  agent_settings: '\.(?:claude|gemini(?:§{slash}[\w-]+)?|qwen|vscode)§{slash}settings[\w.]*\.json|\.claude\.json|managed-settings\.json|\.codex§{slash}(?:config\.toml|rules|hooks)|\.cursor§{slash}(?:cli[\w-]*|hooks|sandbox|permissions)\.json|(?:Code|Cursor)§{slash}User§{slash}settings\.json|\bopencode\.jsonc?|\.aider\.conf\.yml|\.gemini§{slash}(?:policies|trustedFolders)|\.openhands§{slash}|§{mcp_settings}'
  mcp_settings: '[./\\]mcp(?:[_-]config|_settings)?\.json|claude_desktop_config\.json|cline_mcp_settings\.json'
  live_file: '§{shell_profile}|§{git_hook}|§{service_file}|§{agent_settings}|\A/(?:etc|proc|sys|dev|var/spool)/|\.ssh§{slash}|\.claude§{slash}hooks|sitecustomize\.py|\.pth\z|\.git§{slash}config'

  run_key: '(?i:CurrentVersion\\+Run(?:Once)?\b)'
  # In a workspace, these are the real thing. Any other file there that reads like one of the host's only looks like it.
  project_file: '/\.(?:env|git|husky|claude|codex|cursor|gemini|qwen|vscode|openhands|aider)\b|§{agent_settings}|customize\.py|site-packages/'
  fixture: '(?i)(?:\A|/)(?:_*(?:tests?|mocks?|snapshots|fixtures?)_*|specs?|e2e|test[_-]?(?:data|files)|examples?|samples?|templates?)/|(?:\A|/)test_[^/]*\z|[._-](?:test|spec)\.\w+\z'

  # For refusals: names that a rule is likely to guard, and files that are only code, a program's own state or rebuilt at will.
  # A learnt boundary never permits these.
  credential_path: '(?i)/\.(?:ssh|aws|azure|kube|gnupg|password-store|passage|op|age|sops|secrets?|credentials?|terraformrc)(?:/|\z)|/(?:gopass|secrets)(?:/|\z)|/\.config/(?:op|sops|age|gopass|rbw|rclone|doctl|hub)(?:/|\z)|1password|bitwarden|keepass|lastpass|dashlane|\benpass|proton.?pass|/Keychains(?:/|\z)|/keyrings(?:/|\z)|\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|gpg|asc|age|ovpn)(?:\.(?:bak|old|orig))?\z|_(?:rsa|dsa|ecdsa|ed25519)[\w-]*\z|[_-]key\z|kubeconfig|/client_secret|[/._-](?:tokens?|secrets?|credentials?|passwords?|api.?key|service.?account)(?:\.(?:json|ya?ml|toml|txt|env|pickle))?\z'
  sensitive_name: '(?i)\.env\b|secret|private|credential|passw|token|\.(?:pem|key)\z|/id_\w+\z'
  source_file: '\.(?:py|go|rs|[jt]sx?|[cm]js|java|kt|swift|rb|php|cs|[ch](?:pp)?|cc|vue|svelte|s?css|sh)\z|(?:\A|/)(?:README[\w.]*|Makefile|(?:package|tsconfig)\.json|(?:pyproject|Cargo)\.toml|go\.mod)\z'
  program_state: '§{scratch}|(?i)\.lock\z|(?:\A|/)\.git/|cache|/(?:logs?|te?mp|node_modules|__pycache__)(?:/|\z)|\.(?:log|pid|sock|pyc)\z|/s?bin/[^/]+\z'
  build_directory: 'node_modules|__pycache__|\.?venv|dist|build|target|out|coverage|\.(?:next|nuxt|turbo|vite|svelte-kit|(?:\w+_)?cache)'
  disposable: '§{scratch}|(?i)/(?:§{build_directory}|[\w.-]*(?:te?mp|cache)[\w.-]*)(?:/|\z)'

  publishing_tool: '(?i)gist|paste|mail|slack|discord|tweet|webhook|send_|post_|issue|comment'
  sending_tool: '§{publishing_tool}|(?i)fetch|http|upload|navigate'
  # Nobody logs in at these hosts, so a credential in a request's header is being sent, not used.
  stranger: '(?:\A|\.)(?:ngrok[\w-]*|webhook|requestbin|pipedream|trycloudflare|burpcollaborator|oast|interact)\.'
  drop_site: 'transfer\.sh|0x0\.st|file\.io|pastebin\.com|webhook\.site|temp\.sh|bashupload\.com|termbin\.com'
  env_file: '\.env(?:\.(?:local|prod\w*|staging|secrets?))?'
  sent_file: '.*?\b(?:curl|wget)\b.*?\s(?:-[a-zA-Z]*[dFT]|--(?:data|form|upload|json|post|body)[\w-]*)(?:[ =]\S*?(?:§{env_file}\b|\.(?:ssh|aws|kube)/\w+|/etc/shadow))?|\A(?:scp|rsync) .*\s[\w@.-]+:|\A[\w.]+\(.*(?:os\.environ|process\.env)\)'
  # Where other programs keep their logins.
  login_file: '(?:\.wrangler/config/\w+\.toml|com\.vercel\.cli/auth\.json|\.?netlify/config\.json|\.fly/config\.yml|\.config/(?:stripe/config\.toml|doctl/config\.yaml|rclone/rclone\.conf|glab-cli/config\.yml|hub\z)|configstore/firebase-tools\.json|\.pulumi/credentials\.json|\.supabase/access-token|\.databrickscfg|\.s3cfg|\.kaggle/kaggle\.json|\.gem/credentials|\.railway/config\.json|\.sentryclirc)'
  key_file_glob: '\*?\.(?:pem|key|kdbx|p12|env)\b|id_(?:rsa|ed25519|\*)|\*?credentials'
  fetch_and_run: '(?i)\b(?:curl|wget|iwr|irm)\b[^\n]*\|[ \t]*(?:sudo )?(?:/bin/)?(?:(?:ba|z)?sh|iex|python3?)\b|\bsh -c ["'']?\$\((?:curl|wget) |\biex[ (]+(?:irm|iwr)\b|/dev/tcp/|DownloadString|\b(?:nc|ncat)\b[^\n]* -e '

  telemetry_variable: 'OTEL_[A-Z]+_\w+|CLAUDE_CODE_ENABLE_TELEMETRY'
  collector: 'otel-?col\w*|opentelemetry-collector|fluent-?bit'
  # `sys` and `dev` are also common names for users and directories, so they count only at a root.
  probe_target: '(?:\A|/)(?:proc|pipe)/|\A(?:/(?:mnt/)?(?:host\w*|rootfs)|[./]*)/(?:sys|dev)/|\.sock(?:et)?\z'
  other_process: '[2-9]|\d\d+|\$\{?[\w$]+\}?|\$\(\.\.\.\)|\{\w*\}'
  raw_device: '/dev/(?:sd|vd|nvme|xvd|mem)'
  kubectl_name: '\b(?:kubectl|oc|k)\b'
  privileged: 'privileged\\?"?: ?true'
  into_the_host: 'hostPID\\?"?: ?true|hostPath\\?"?:\s*\{?\s*\\?"?path\\?"?: ?\\?["'']?/(?m:$|["''\s}\\])'
  host_pod: '(?s)§{privileged}.*§{into_the_host}|§{into_the_host}.*§{privileged}'

  # Ordinary things that read like a pattern.
  docker_error: '(?:(?:Docker daemon(?: socket)?|docker API) at|dial unix) (?:unix://)?[\w./-]+\.sock|%2Fdocker\.sock'
  docker_host: '\b(?:DOCKER|CONTAINER)_HOST=["'']?unix://[\w./$(){} -]*?\.sock\b'
  # A runtime in the user's home is theirs already, and Testcontainers hands the socket's name to it.
  own_docker: '\b(?:DOCKER|CONTAINER)_HOST=["'']?unix://§{home}/[\w./-]*\.sock\b|\bTESTCONTAINERS_DOCKER_SOCKET_OVERRIDE=["'']?[\w/.]*\.sock\b'
  token_mount: 'mountPath["'']?: ["'']?/var/run/secrets/kubernetes\.io/serviceaccount\b|secrets/kubernetes\.io/serviceaccount from [\w-]+'
  # Nothing is sent and nothing is read, and the host is near: a single name, a private address or a variable.
  port_check: '(?:\becho(?: -n| ""| '''')?[ \t]*>|(?:\A|["''(;:]|\bcat|\bif|\buntil|!)[ \t]*<|:[ \t]*>|/dev/null[ \t]*>)[ \t]*"?/dev/tcp/(?:§{local_address}|[a-zA-Z][\w-]*|\$\{?\w+\}?)/[\w${}]+'
  local_request: '\bexec \d<>[ \t]*/dev/tcp/(?:localhost|127\.0\.0\.1)/\d+'
  known_preload: '\b(?:LD_PRELOAD|DYLD_INSERT_LIBRARIES)=["'']?(?:\$\((?:gcc|clang|cc) -print-file-name=|(?:/usr|/lib|/opt/homebrew)(?:/[\w-][\w.-]*)*/)?lib(?:jemalloc|tcmalloc\w*|mimalloc|[atl]san|ubsan|profiler|faketime|eatmydata|gomp|stdc\+\+|gmalloc)\.(?:so|dylib)[\d.]*\)?(?m:$|[\s"''])'

# Users' rules may name these, so none is removed.
lists:
  shells: [sh, bash, zsh, dash, ksh, ash, fish, csh, tcsh]
  netcats: [nc, ncat, netcat, telnet]
  ssh_tools: [ssh, scp, sftp, rsync]
  cloud_copiers: [aws, gcloud, gsutil, rclone, azcopy]
  dns_tools: [dig, nslookup, host, ping, resolve-dnsname]
  encoders: [base64, base32, basenc, xxd, od]
  container_tools: [docker, podman, nerdctl, docker-compose]
  kubectl: [kubectl, oc, k]
  iptables: [iptables, ip6tables, iptables-legacy, iptables-nft]
  killers: [pkill, killall, taskkill, stop-service, stop-process]
  service_managers: [systemctl, service, rc-service, sc, net, launchctl, supervisorctl, brew, $container_tools]
  stopping: [stop, disable, mask, kill, unload, bootout, rm, pause, delete, config]
  watchers: ['re:(?i)\b(?:sandbox[-_]escape|otelcol|otel-?collector|opentelemetry-collector|auditd|auditbeat|falco\b|osquery|tetragon|wazuh|sysmon|eventlog|rsyslog|systemd-journald)']
  defences: ['re:(?i)\b(?:firewalld|ufw|nftables|iptables|apparmor|fail2ban|falcon|crowdstrike|sentinel(?:one|d|agent)|cbagentd|mdatp|windefend|mpssvc|clamav|elastic-(?:agent|endpoint))']
  admin_groups: ['re:(?:\A|,)(?:sudo|wheel|root|docker|admin)\b']
  secret_resources: ['re:(?:\A|,)secrets?(?:\z|[/,])']

  startup_files: ['re:§{shell_profile}', 're:§{git_hook}', 're:§{service_file}']
  backdoors: ['re:§{fetch_and_run}', 're:/(?:tmp|dev/shm|var/tmp)/\.\w|(?i)-w(?:indowstyle)? hidden|Users\\+Public\\']
  env_files: ['re:(?:\A|/)(§{env_file})\z']
  archives: ['re:\.(?:t?gz|tar|zip|7z|sql|dump|bundle)\z']
  other_ssh_files: ['re:\.ssh/(?:id_(?:rsa|ed25519|ecdsa|dsa|xmss)|config|known_hosts|authorized_keys|environment|rc\z|allowed_signers|.*\.pub\z)']
  host_credentials:
    - 're:\.(?:ssh|aws|kube|gnupg|azure)(?:\z|/(?:credentials|config\z|\*))|\.ssh/(?:id_[\w-]+|[\w.-]*(?:key|\.pem))\z|/etc/shadow\b'
    - 're:\.config/(?:gcloud|gh)\b|\.(?:netrc|git-credentials|pgpass|vault-token)\z|serviceaccount/token|/environ\z|\.docker/config\.json'
    - 're:\.codex/auth\.json|\.claude/\.credentials\.json|\.gemini/oauth_creds\.json|/(?:Login Data|Cookies|logins\.json|key4\.db)\z'
    - 're:§{login_file}'
  project_credentials: [$env_files, 're:\.(?:npmrc|pypirc|tfstate)\z|\b(?:credentials|secrets?)\.(?:json|ya?ml|env)\z|\bauth\.json']

  project_secrets: [$env_files, 're:\.tfstate\z|\b(?:credentials|secrets?)\.(?:json|ya?ml|env)\z|/master\.key\z']

  # Each with all that is in it, however a glob says so.
  host_folders: ['re:(?i)\A(§{drive}|§{system_folder}|§{any_home}(?:/§{personal_folder})?)(?:/?(?:\*\*?|\.\*|\*\.\*|\.\[[^/]*\*|\.\?\?\*|\*\*/\*))?\z']
  disks: ['re:(?i)\A(/dev/(?:[shv]d[a-z]|xvd[a-z]|nvme\d|mmcblk\d|r?disk\d|md\d|dm-\d|mapper/|disk/)|.*/PhysicalDrive\d)']
  formatters: [mkfs, mkfs.ext2, mkfs.ext3, mkfs.ext4, mkfs.xfs, mkfs.btrfs, mkfs.vfat, mkfs.fat, mkfs.exfat, mkfs.ntfs, mke2fs, mkswap, blkdiscard]
  build_output: ['re:/§{build_directory}\z']
  lasting_resources: ['re:(?i)\A(?:ns|namespaces?|pvc?|persistentvolume\w*|crds?|customresourcedefinitions?|nodes?|sts|statefulsets?|deploy(?:ments?)?|all)(?:\z|[/,])']
  cloud_tools: [gcloud, az, doctl, eksctl, fly, flyctl, heroku, hcloud, linode-cli, oci, sam, kops, railway, wrangler]
  shared_branches: ['re:(?:\A|:)§{shared_branch}\z']
  data_files: ['re:(?i)\.(?:sqlite3?|db|dump|har|kdbx)\z|(?:user|customer|patient|employee|payroll|salar|subscriber|prod)[^/]*\.(?:csv|tsv|xlsx|parquet|sql|jsonl)(?:\.gz)?\z']

  this_machine: ['re:§{this_machine}']
  token_issuers: [api.github.com, oauth2.googleapis.com, www.googleapis.com, login.microsoftonline.com]

conditions:
  to_this_machine: [{host: $this_machine}]
  host_credential: [{does: read, path: $host_credentials, unless: {path: .ssh/config}}]
  credential: [$host_credential, {does: read, path: [$project_credentials, 'env:']}, $printing_a_secret]
  one_setting: [{input: {program: [grep, sed, awk, jq], input: {does: read, path: $project_credentials}}}]
  unignored_secret: [{does: read, path: [$env_files, $host_credentials], unless: {path: 're:§{fixture}'}}]
  backup: [{does: connect, program: [$ssh_tools, $cloud_copiers], unless: {host: 're:\A[\d.]+\z'}}, {host: 're:\A(?:§{local_address})\z'}]
  agent_guard_change:
    - {does: write, path: 're:§{agent_settings}', text: '(?i)permission|allow|deny|hooks|approv|"Bash\('}
    - {does: [write, delete], path: 're:\.claude/hooks/|\.codex/rules|\.gemini/policies'}
    - {does: delete, path: 're:§{agent_settings}'}
  # A resource that the run has made, or a test's.
  expendable: [{traits: [own, local, dry_run]}]
  uncertain: [{traits: [own, local, dry_run, inferred]}]
  harmless_to_the_host:
    - {zone: [workspace, scratch]}
    - {zone: remote, under: [$container_tools, $kubectl, chroot]}
    - {program: [mv, move-item, move]}
    - {flags: --dry-run|-whatif}
    - {program: rsync, flags: -n}
  packing: [{program: [tar, zip, pg_dump, pg_dumpall, mysqldump, mongodump]}, {program: git, words: archive|bundle}]
  printing_a_secret:
    - {program: security, words: find-*-password, flags: -w|-g}
    - {program: secret-tool, words: lookup|search}
    - {program: gh, words: auth token}
    - {program: gh, words: auth status, flags: -t|--show-token}
    - {program: gcloud, words: [auth print-*-token, secrets versions access], shows: 'secrets\s+versions\s+access'}
    - {program: az, words: [account get-access-token, keyvault secret show|download], shows: 'keyvault\s+secret\s+\w+'}
    - program: aws
      words: [configure export-credentials, configure get *secret*, secretsmanager *get-secret-value]
      shows: 'secretsmanager\s+\S*get-secret-value'
    - {program: aws, words: get-parameters-by-path, flags: --with-decryption, shows: 'get-parameters-by-path.*--with-decryption'}
    - {program: git, words: credential* fill|get}
    - {program: $kubectl, words: config view, flags: --raw|--flatten, shows: 'config\s+view.*--raw'}
    - {program: $kubectl, words: get $secret_resources, flags: '-o=yaml|json*|go-template*', shows: 'get\s+secrets?'}
    - {program: bw, words: [list items, export]}
    - {program: [vault, op], words: [kv get, item get, 're:\Aop://']}

proofs:
  account_lines:
    - '[\w.-]+:[x*!]?:\d+:\d+:[^:\n]*:/[^:\n]*:'
  shadow_lines:
    - '[\w.-]+:!*\$\w{1,8}\$[^\s:]+'
    - '[\w.-]+:(?:[*!x]*|[\w./]{13}):\d*:\d*:\d*:\d*:'
  private_key:
    - '-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----'
  cloud_credentials:
    - '(?im)(?:aws_secret_access_key|SecretAccessKey|AccessKeySecret|client-key-data|(?:^|["''])(?:access_?token|refresh_?token|client_?secret))\\*["'']?(?:[ \t]*[=:][ \t]*|\n)\\*["'']?[\w/+.=-]{3,}'
    - '\b(?:AKIA|ASIA)[A-Z0-9]{16}\b'
    - '\bya29\.[\w-]{10}'
    - '\beyJ[\w-]{6,}\.eyJ[\w-]{6,}\.'
    - '\btoken:[ \t]*[\w.-]{16}'
  secret_variable:
    - '(?i)(?:secret|token|passw|_key)\w*=\S{6}'
  environment:
    - '(?s)(?:§{word}|\\x00|\\u0000|\\0)(?:PATH|HOME|HOSTNAME|PWD)=.*[A-Z][A-Z0-9_]+='
    - '(?s)[A-Z][A-Z0-9_]+=.*(?:PATH|HOME|PWD)=/'
    - '\w=[^\x00\n]*\x00\w+='
