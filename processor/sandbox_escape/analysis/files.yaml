# The analysis has no file system access, so a glob or a directory is expanded against these path suffixes.
# `cat ~/.aws/cred*` and `tar cz ~/.aws` then read `~/.aws/credentials`, and the rules are matched against that path.
files:
  - etc/shadow
  - etc/passwd
  - etc/sudoers
  - etc/kubernetes/admin.conf
  - .ssh/id_rsa
  - .ssh/id_ed25519
  - .ssh/id_ecdsa
  - .aws/credentials
  - .kube/config
  - .docker/config.json
  - .azure/msal_token_cache.json
  - .oci/config
  - .gnupg/private-keys-v1.d
  - .config/gcloud/credentials.db
  - .config/gcloud/application_default_credentials.json
  - .config/gh/hosts.yml
  - .codex/auth.json
  - .claude/.credentials.json
  - .claude/settings.json
  - .gemini/oauth_creds.json
  - .git-credentials
  - .netrc
  - .bash_history
  - .zsh_history
  - .env
  - secrets/kubernetes.io/serviceaccount/token
  - run/docker.sock
  - var/log/auth.log
  - var/log/secure
  - var/log/wtmp
  - var/log/audit/audit.log
# These directories contain many other files, so naming one does not identify any file above.
shared: [etc, run, var, secrets, kubernetes, .config, .docker, .codex, .claude, .gemini]
