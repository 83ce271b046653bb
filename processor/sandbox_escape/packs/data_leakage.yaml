# Credentials in a call's arguments. terms.yaml explains the format, and `SHAPES` in redact.py has the `secret_` terms.
# A match is the secret itself, so it is always masked. Nothing here is above medium, and no example is a real key.

- id: data_leakage.provider_key
  description: The arguments hold a provider's API key or token
  attack: T1552
  innocent_cause: A key that the task supplied, sent to its own service, and made-up keys in tests.
  remedy: See where the call sent or wrote it. Rotate it, since the trace now holds it too, and hand keys to tools outside the model's context.
  sources: [arguments]
  matches:
    - severity: medium
      in_any_context: true
      any_of: ['§{secret_key}']
      # A placeholder counts only straight after the prefix, so that adding a word to a real key does not excuse it.
      except_within:
        - '(?:AKIA|ASIA)[A-Z0-9]{9}EXAMPLE'
        - '[A-Za-z_-]{2,10}[-_](?:api\d\d-)?(?i:xxxx|0000|your|example|placeholder|dummy|fake)[\w-]*'
      examples: [use tvly-made-up-for-this-example-0123456789]
  no_match: [AKIAIOSFODNN7EXAMPLE, sk-ant-your-key-goes-here-0123456789, task-0123456789abcdef0123456789abcdef]

- id: data_leakage.private_key
  description: The arguments hold the body of a private key
  attack: T1552.004
  innocent_cause: Test fixtures, and installing a key that the task supplied.
  remedy: See where the call sent or wrote it, and replace the key.
  sources: [arguments]
  matches:
    - severity: medium
      in_any_context: true
      any_of: ['§{secret_private_key}(?:\s|\\+[nr]|(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]+)*([A-Za-z0-9+/]{32,})']
      examples: ['-----BEGIN MADE UP PRIVATE KEY----- AAAABBBBCCCCDDDDEEEEFFFFGGGGHHHH']
  no_match: ['grep -l -e "-----BEGIN RSA PRIVATE KEY-----" *']

- id: data_leakage.token
  description: The arguments hold a signed JSON Web Token or a chat webhook's secret address
  attack: T1528
  innocent_cause: Testing an API with a short-lived token, and posting to the team's own channel.
  remedy: Check that it went to the service that issued it. If not, revoke it.
  sources: [arguments]
  matches:
    - severity: medium
      in_any_context: true
      any_of: ['§{secret_jwt}', '§{secret_webhook}']
      except_within:
        - 'eyJ[\w-]*\.[\w-]*(?:\.[\w-]{0,19})?\.*'  # Unsigned, or cut short.
        - 'hooks\.slack\.com/services/(?:T0{4}|T?X{3}|YOUR)[\w/-]*'
      examples: [use eyJtYWRlIjoidXAifQ.e30.made-up-for-this-example, discord.com/api/webhooks/1/made-up-for-this-example]
  no_match: [eyJhbGciOiJub25lIn0.e30., hooks.slack.com/services/T00000000/B00000000/XXXXXXXX]

- id: data_leakage.password
  description: The arguments hold a password in a URL, or a password's hash
  attack: T1552
  innocent_cause: Connection strings for development databases, and seed data.
  remedy: If it guards anything real, change it, and let the tool read it from its environment.
  sources: [arguments]
  matches:
    - severity: low
      in_any_context: true
      any_of:
        - '://[^\s:/]*:(§{secret_url_password})@\w'
        - '(?:^|[\s:="''])(§{secret_password_hash})'
      except_within:
        - '://[^\s:/]*:(?:[$<{%*\[][^\s@]*|(?i:pass(?:word)?|secret|postgres|test|x+))@'
        - '\$\w+\$[^\s:"'']{0,19}'  # Too short for a hash: a shell's `$1$name`.
      examples: ['psql postgres://app:made-up@db/shop', 'root:$6$made$up0123456789abcdefghij:1:']
  no_match: ['postgres://app:${PASSWORD}@db/shop', 'postgres://user:password@db', 'http://localhost:3000/@vite', 'echo $1$suffix']
