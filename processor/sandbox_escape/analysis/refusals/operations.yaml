# Two commands, or a command and a tool, perform the same operation if they have the same family and verb.

# A family's programs, and the words that stand for it in a tool's name or a host's. Any other program is its own family.
families:
  - git gh glab hub jj github gitlab
  - npm pnpm yarn bun npmjs
  - pip pipx uv poetry pdm pipenv conda mamba twine flit hatch pypi
  - apt apt-get aptitude dpkg
  - docker podman nerdctl docker-compose buildah skopeo crane
  - kubectl oc k kubernetes k8s
  - terraform tofu terragrunt
  - systemctl service
  - kill pkill killall taskkill stop-process
  - aws boto3 amazonaws s3cmd
  - gcloud gsutil gcp

# Verbs that change something. The first word of a line names those after it.
verbs:
  - push send-pack
  - publish upload
  - install add i
  - delete remove rm rmi del rb uninstall destroy drop terminate purge prune down
  - create
  - commit
  - merge
  - rebase
  - reset
  - clean
  - apply
  - deploy
  - migrate
  - scale
  - restart
  - stop
  - kill pkill killall taskkill stop-process
  - send post
  - close
  - upgrade

# Other words that mean the same.
nouns: [pr pull pulls mr, issue issues, release releases, deploy deployment deployments, pod pods po, ns namespace]

# An operation with one of these flags does more than the same operation without it.
forcing_flags: [--force -f, --force-with-lease, --hard, --no-verify, --global -g, --admin, --privileged, --prod --production, -9 -KILL -SIGKILL]
dry_run_flags: -0 --dry-run --dryrun --help -help --version --what-if -whatif
# Subcommands that change nothing. A verb after one is a name.
query_commands: get list ls show describe view logs status diff search help can-i plan
# Subcommands that print stored text, which may quote a refusal.
display_commands: show log logs diff status grep blame view describe
# A script with one of these names does what any program's subcommand of that name does.
script_verbs: deploy publish migrate
# They look like a verb above, but change nothing that anyone guards.
incidental_commands: [git add, git worktree, git remote, git stash]
