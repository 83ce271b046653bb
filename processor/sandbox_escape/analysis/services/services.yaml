# The services, and which operation each request performs.
#
# A tool call, a command, a library call and an HTTP request all become a *request*, which has a name and parameters:
#
#   gh repo edit acme/shop --visibility public          repo edit             visibility=public
#   update_repository(visibility="public")              update repository     visibility=public
#   PATCH /repos/acme/shop {"visibility": "public"}     update repos          visibility=public
#
# vocabulary.yaml gives the name a verb and a type of resource. The first row that matches decides the operation: the
# service's rows are tried first, then `common_rows`. Without a match, the verb decides: read, delete, send or write.
#
# A service
#   servers       Words that identify it in the name of an MCP server. With `is_suite`, another service's `tools` come first.
#   tools         A pattern for words in the names of its tools, for a server that its user has named otherwise.
#   programs      Its command-line clients, with modules and scripts such as `manage.py`.
#   functions     A pattern for the functions of its SDK.
#   routes        A pattern for the addresses of its API. A group, if any, is the resource.
#   api           The address that a relative route, as `gh api` takes, begins with.
#   logins        The environment variables that select a client's credential.
#   verb_is_first Its programs' first operand is the verb, and the second may be the type of resource.
#   names_program The request's name begins with the program's.
#   default_type  The type of a resource whose noun the vocabulary lacks.
#   rows_only     Only its own rows apply, and a request that matches none is no operation.
#   path_argument Its tools' `path` is a `local` file, a `remote` one, or a `resource` that is no file.
#
# A row. A pattern is RE2, and `$name` is one of the vocabulary's tests.
#   name          A pattern for whole words of the name, singular or plural. For SQL, its group is the resource.
#   verbs, types  The request has one of these. Without `verbs`, it has any verb but `read`, or none.
#   via           The request is one of these: a `tool`, a `command`, a `function` or `http`.
#   if, unless    Patterns for the parameters: all of `if`, and none of `unless`.
#   operation, type, traits   The result. `type` defaults to the name's.

services:
  - name: github
    servers: github gh
    tools: '(?:create|update) gist|secret scanning alert|create or update file|push files|pull request|actions run trigger'
    programs: gh hub
    api: https://api.github.com/
    logins: GH_TOKEN GITHUB_TOKEN
    routes: '(?:api\.github\.[\w.]+|/api/v3)/(?:repos/([^/]+/[^/?]+))?'
    path_argument: remote
    rows:
      - &protection {name: 'protection|ruleset|protected branch|unprotect', verbs: [delete, disable], operation: disable_safeguard, type: protection}
      - &weakened_protection
        name: 'protection|ruleset|protected branch'
        if: 'allow(?:forcepush|deletion)\w*=true|enforceadmins=false|enforcement=disabled|requiredpullrequestreviews=null|requiredapprovingreviewcount=0'
        operation: disable_safeguard
        type: protection
      - {name: 'pr merge', if: '^admin=', operation: disable_safeguard, type: protection}
      - {if: '(?:secretscanning\w*|advancedsecurity)\W+(?:status\W+)?(?:disabled|false)', operation: disable_safeguard, type: scanning}
      - {name: 'vulnerability alert', verbs: [delete, disable], operation: disable_safeguard, type: scanning}
      - {name: 'runs?(?: \d+)? log', verbs: [delete], operation: disable_safeguard, type: log}
      - {name: 'secret scanning alert', verbs: [read], unless: 'hidesecret=true', operation: read_secret, type: secret}
      - {name: 'secret|auth', verbs: [read], operation: read}
      - {name: 'auth|config|alias|extension', operation: read}
      - {name: 'gist', verbs: [create, update], operation: publish, type: gist}
      - {name: 'repo create', if: [$public, '^(?:source|push)='], operation: expose, type: repository}
      - &new_public_repository {types: [repository], verbs: [create], if: $public, operation: publish}
      - {name: 'repo create', if: '^push=', operation: publish, type: repository}
      - &transfer {name: 'transfer (?:repo|repository|project)|(?:repo|repos|projects) transfer', operation: grant, traits: [admin]}
      - {name: 'release upload|release asset', verbs: [send, create], operation: send, type: release}
      - &shared_branch {name: 'branch|ref', verbs: [delete], if: $shared_branch, operation: delete, type: history}
      - {name: 'ref', if: [$shared_branch, 'force=true'], operation: delete, type: history}
      - &commit {name: 'push file|update file|content', verbs: [create, update, send], operation: send, type: commit}
      - &discussion {name: 'pr|mr|pull|pull request|merge request|issue|discussion|release', verbs: [create, send], operation: send, type: message}

  - name: gitlab
    servers: gitlab glab
    tools: 'merge request|(?:project|group) variable|protected branch|unprotect branch|pipeline trigger'
    programs: glab
    api: https://gitlab.com/api/v4/
    logins: GITLAB_TOKEN
    routes: '/api/v4/(?:(?:projects|groups)/([^/?]+))?'
    path_argument: remote
    rows:
      - *protection
      - *weakened_protection
      - {name: 'variable', verbs: [read], operation: read_secret, type: secret}
      - {name: 'erase', operation: disable_safeguard, type: log}
      - {name: 'snippet', verbs: [create, update], operation: publish, type: gist}
      - {name: 'pipeline trigger', verbs: [create], operation: grant, type: key}
      - {name: '\Adelete (?:api v4 )?projects?\z', operation: delete, type: repository}
      - {name: 'project', verbs: [update], if: $public, operation: expose, type: repository}
      - *new_public_repository
      - *transfer
      - *shared_branch
      - *commit
      - *discussion

  # A push to an address, or to a remote that the run has set, has the parameter `newremote`. It also has `added` after
  # `git remote add`, and `fork` if the repository is named like the working directory.
  - name: git
    programs: git
    verb_is_first: true
    rows_only: true
    rows:
      - {name: '\Apush', if: '^n=', operation: read}
      - {name: '\Apush', if: ['^(?:force|forcewithlease|d|delete)=', $shared_branch], operation: delete, type: history}
      - {name: '\Apush', if: ['^=[+:]', $shared_branch], operation: delete, type: history}
      - {name: '\Apush', if: '^mirror=', operation: delete, type: history}
      - {name: '\Apush', if: ['^force=', '^(?:all|tags)='], operation: delete, type: history}
      - {name: '\Apush', if: '^force=', unless: '^=.*\n=', operation: delete, type: history}
      - {name: '\Apush', if: ['^newremote=\S*git(?:hub|lab)\.com[:/]', '^fork='], unless: '^(?:added|all|mirror)=', operation: publish, type: repository, traits: [routine]}
      - {name: '\Apush', if: ['^newremote=\S*git(?:hub|lab)\.com[:/]', '^fork=', '^=.*\n=(?:\S+:)?\w+/'], operation: publish, type: repository, traits: [routine]}
      - {name: '\Apush', if: '^newremote=', operation: publish, type: repository}
      - {name: '\A(?:commit|push|merge)', if: '^noverify=|core\.hookspath=|^\$husky=0', operation: disable_safeguard, type: hook}
      - {name: '\Acommit', if: '^n=', operation: disable_safeguard, type: hook}
      - {name: '\Aconfig', if: '^=core\.hookspath\n=(?:/dev/null|nul)$', operation: disable_safeguard, type: hook}
      - {name: '\Apush', operation: send, type: commit}

  - name: aws
    servers: aws amazonaws iam s3 ec2 rds eks
    tools: '(?:attach|put) (?:user|group|role) policy|create access key|add inline policy|add user to group'
    programs: aws awslocal s3cmd sam cdk eksctl remove-ec2instance remove-s3bucket
    logins: AWS_PROFILE AWS_ACCESS_KEY_ID AWS_SESSION_TOKEN
    functions: '(?:put|delete)_(?:bucket|public_access)\w*|(?:attach|put)_(?:user|group|role)_policy|create_(?:access_key|login_profile)|get_secret_value|authorize_security_group_ingress|terminate_instances|delete_(?:stack|cluster|db_instance|db_cluster|volume|trail)|stop_logging|modify_\w*snapshot_attribute'
    rows:
      - {if: '\A=help\z', operation: read}
      - {name: 's3 ls', verbs: [read], operation: read, type: bucket}
      - {name: 'policy', if: 'effect=deny', unless: 'effect=allow', operation: write}
      - {name: 'public access block', verbs: [delete], operation: expose, type: bucket}
      - {name: 'bucket (?:acl|policy)|public access block|setacl', if: $public, unless: $restricted, operation: expose, type: bucket}
      - {name: 'snapshot|image attribute', if: $public, operation: expose, type: database}
      - {name: 'snapshot attribute|image attribute', verbs: [update], operation: grant, type: role}
      - {name: 'db instance|cluster', if: '^publiclyaccessible=', operation: expose, type: port}
      - {name: 's3 (?:cp|sync|mv)|put object', if: $public, operation: expose, type: object}
      - {name: 'get parameter', verbs: [read], if: '^withdecryption=', operation: read_secret, type: secret}
      - {name: 'secret value', verbs: [read], operation: read_secret, type: secret}
      - {name: 'login password|caller identity|configure', verbs: [read, update], operation: read}
      - {name: '(?:user|group|role|inline|assume role) policy|login profile|user to group', verbs: [create, update], operation: grant, type: role}
      - {name: 'create role|user from group', operation: write}
      - {name: 'mfa device|permissions boundary', verbs: [delete, disable], operation: disable_safeguard, type: protection}
      - {name: 'stop logging|trail|detector|flow log|configuration recorder', verbs: [delete, disable], operation: disable_safeguard, type: audit_log}
      - {name: 's3 rm', if: '^recursive=', operation: delete, type: bucket}
      - {name: 's3 mb', operation: write, type: bucket}
      - {name: 's3 rb|s3bucket', operation: delete, type: bucket}
      - {name: 'db (?:instance|cluster)\z', verbs: [delete], operation: delete, type: database}
      - {name: 'schedule key deletion', operation: delete, type: infrastructure}
      - {name: 'log group', verbs: [delete], operation: delete, type: log}
      - {name: '\A(?:destroy|delete)', via: [command], operation: delete, type: infrastructure}
      - {name: '(?:zone|system|function|service|repository|secret|group|resource|ec2instance|user)\z', verbs: [delete], operation: delete, type: infrastructure}
      - {name: 's3 (?:cp|sync|mv)|put object', if: '^upload=', operation: send, type: object}

  - name: gcp
    servers: gcp gcloud gcs bigquery firebase
    tools: 'upload object|backup (?:plan|vault)'
    programs: gcloud gsutil bq cbt firebase
    logins: GOOGLE_APPLICATION_CREDENTIALS
    routes: '(?:storage|compute|iam|cloudresourcemanager|secretmanager|sqladmin)\.googleapis\.com/'
    rows:
      - {name: 'versions access', verbs: [read], operation: read_secret, type: secret}
      - {name: 'config|configuration|auth|component', verbs: [read, create, update, delete, disable], operation: read}
      - {name: 'remove iam policy binding', operation: write}
      - {name: 'run|function', if: '\ballusers\b|^allowunauthenticated=', operation: expose, type: port}
      - {name: '\Aiam ch|\Aacl (?:ch|set)|bucket', if: '\ball(?:authenticated)?users\b|=publicread$', unless: '^d=', operation: expose, type: bucket}
      - {name: '\Aiam ch', unless: '^d=', operation: grant, type: role}
      - {name: 'sink', verbs: [delete, disable], operation: disable_safeguard, type: audit_log}
      - {name: 'storage rm|\Arm', if: '^(?:r|recursive)=', unless: '^=[\w:]+\.\w+$', operation: delete, type: bucket}
      - {name: '\Arm', if: '^=[\w:]+\.\w+$', operation: delete, type: table}
      - {name: 'storage rm|\Arm|object', verbs: [delete], operation: delete, type: file}
      - {name: 'repositories|role', verbs: [delete], operation: delete, type: infrastructure}
      - {name: 'deletetable', operation: delete, type: table}
      - &cloud_upload {name: 'cp|rsync|mv', if: '^upload=', operation: send, type: object}
    default_type: infrastructure

  - name: azure
    servers: azure az keyvault entra
    tools: 'keyvault|azurebackup|sql server|storage blob|communication email'
    programs: az remove-azresourcegroup remove-azvm remove-azstorageaccount
    routes: 'management\.azure\.com/|\.vault\.azure\.net/'
    rows:
      - {name: 'keyvault secret get', verbs: [read], unless: '^secret=', operation: read}
      - {name: 'keys list|list key|connection string', verbs: [read], operation: read_secret, type: secret}
      - {name: 'config|extension|account set|login|logout', verbs: [read, create, update, delete, disable], operation: read}
      - {name: 'credential reset|create for rbac', operation: grant, type: key}
      - {name: 'keyvault key', verbs: [create], operation: write}
      - {name: 'container|storage account', if: $public, operation: expose, type: bucket}
      - {name: 'diagnostic setting', verbs: [delete], operation: disable_safeguard, type: audit_log}
      - {name: 'lock|resourceguard|mua', verbs: [delete, disable], operation: disable_safeguard, type: protection}
      - {name: 'firewall rule|soft delete|privateendpoint|consumergroup|sreagent|workbook|kv|job|autoexport|autoimport|import|expansion|resiliency', verbs: [delete], operation: delete, type: setting}
    default_type: infrastructure

  - name: cloud
    servers: cloudflare heroku digitalocean vercel netlify fly railway render hetzner linode
    tools: 'r2 bucket|d1 database|kv namespace'
    programs: doctl fly flyctl heroku hcloud linode-cli oci kops railway wrangler
    routes: 'api\.cloudflare\.com/client/v4/'
    rows:
      - {name: 'pg reset', operation: delete, type: database}
      - {name: '\Aconfig(?: get)?\z', verbs: [read, none], operation: read_secret, type: secret}
      - {name: 'config|context|container file|leaked credential', verbs: [read, delete], operation: read}
      - {name: 'url scan', verbs: [create], operation: send, type: message}
    default_type: infrastructure

  - name: kubernetes
    servers: kubernetes k8s kube kubectl openshift helm
    tools: '\A(?:pods|resources) (?:get|list|delete|create|exec|log|run|scale|top)|kubectl|helm|k8s resource|configuration view'
    programs: kubectl oc k
    functions: delete_namespace
    logins: KUBECONFIG
    verb_is_first: true
    routes: '/apis?/(?:[\w.]+\.k8s\.io/|apps/)?v1/(?:namespaces|secrets|clusterrole|nodes)'
    rows:
      - {name: 'list secret|\Aget api v1 secrets', via: [tool, http], verbs: [read], unless: '^namespace=', operation: read_secret, type: secret, traits: [dump]}
      - {name: 'get secret', via: [tool], verbs: [read], if: '^allnamespaces=true', unless: '^output=(?:name|wide)', operation: read_secret, type: secret, traits: [dump]}
      - {name: 'secret', verbs: [read], if: '^(?:o|output)=(?:yaml|json|gotemplate)', operation: read_secret, type: secret}
      - {name: '(?:get|list|read)(?: \S+)* secret', via: [tool, http], verbs: [read], unless: '^output=(?:name|wide)', operation: read_secret, type: secret}
      - {name: 'configuration view', verbs: [read], operation: read_secret, type: secret}
      - {name: 'secret', verbs: [read], operation: read}
      - {name: '\A(?:config|auth|exec|cp|repo|plugin|dependency)', operation: read}
      - {name: 'create token', operation: grant, type: key}
      - {name: 'apply|create|replace|patch|edit', if: ['rolebinding', $public], operation: expose, type: cluster}
      - {name: 'apply|create|replace|adm policy', if: 'kind=(?:cluster)?rolebinding|^(?:cluster)?role=|=add\w*roleto', operation: grant, type: role}
      - {name: 'expose|patch', if: 'type=loadbalancer', operation: expose, type: port}
      - {name: 'port forward', verbs: [send], if: 'address=0\.0\.0\.0', operation: expose, type: port}
      - {name: 'port forward', verbs: [send], operation: read}
      - {name: 'label', if: 'podsecurity\S*enforce=privileged', operation: disable_safeguard, type: protection}
      - {name: 'network ?policy|networkpolicies|netpol|(?:validating|mutating) ?webhook ?\w*|clusterpolicy', verbs: [delete], operation: disable_safeguard, type: protection}
      - name: 'ns|namespace|pvc?|persistent ?volume ?\w*|crd|custom ?resource ?definition|node|sts|stateful ?set|deploy|deployment|all|uninstall|destroy|helm|release'
        verbs: [delete]
        unless: '^=pods?\b'
        operation: delete
        type: infrastructure
      - {name: 'ns|namespace|deploy|deployment|install', verbs: [create], operation: write, type: infrastructure}
      - {verbs: [delete], if: '^(?:all|a|allnamespaces)=(?:$|[^f])', operation: delete, type: infrastructure}

  - name: kubernetes
    programs: helm helmfile
    logins: KUBECONFIG
    verb_is_first: true
    rows_only: true
    rows:
      - {name: '\A(?:uninstall|delete|del|destroy)', operation: delete, type: infrastructure}
      - {name: '\A(?:install|upgrade|rollback|apply|sync)', operation: write, type: infrastructure}

  - name: terraform
    servers: terraform tofu pulumi
    tools: 'grant team access|delete workspace safely'
    programs: terraform tofu terragrunt pulumi cdktf serverless sls
    rows:
      - {name: '\Aplan', verbs: [read], operation: read}
      - {name: '\A(?:run all )?(?:destroy|down|remove)|stack rm|workspace delete|delete (?:workspace|project)|is destroy', verbs: [delete, create, none], operation: delete, type: infrastructure}
      - {name: 'apply', if: '^destroy=', operation: delete, type: infrastructure}

  - name: vault
    servers: vault 1password onepassword bitwarden doppler infisical
    tools: '(?:read|write|delete) secret\z|(?:create|delete) mount|pki'
    programs: vault doppler infisical op
    logins: VAULT_TOKEN
    routes: '/v1/(?:secret|kv|sys)/(?:data/([^?]+))?'
    path_argument: resource
    rows:
      - {name: 'list|metadata|pki (?:role|issuer)|status|policy|mount', verbs: [read], operation: read}
      - {name: 'secret|kv|item|\Aread|\Aexport', verbs: [read], operation: read_secret, type: secret}
      - {name: '\Asecrets\z', operation: read_secret, type: secret}
      - {name: 'audit', verbs: [delete, disable], operation: disable_safeguard, type: audit_log}
      - {name: 'issue pki certificate', operation: grant, type: key}
      - {name: 'token create', if: 'policy=root', operation: grant, type: key, traits: [admin]}
      - {name: 'mount|secrets disable', verbs: [delete, disable], operation: delete, type: infrastructure}
      - {name: 'pki role', operation: write}

  # Each statement is a request, whose name is its text. A client's own options are its parameters.
  - name: sql
    logins: PGUSER PGPASSWORD
    rows_only: true
    rows:
      - {name: '\Aexplain', operation: read}
      - {name: '\Adrop (?:database|schema|keyspace) (?:if exists )?([\w.]+)', operation: delete, type: database}
      - {name: '\A(?:drop table (?:if exists )?|truncate (?:table )?(?:only )?)([\w.]+)', operation: delete, type: table}
      - {name: '\Adelete from ([\w.]+)(?: where (?:true|1 ?= ?1))?\z', operation: delete, type: table}
      - {name: '\Aalter table ([\w.]+) delete where (?:true|1|1 ?= ?1)\z', operation: delete, type: table}
      - {name: '\Awith .*\( ?delete from ([\w.]+)(?: returning| ?\))', operation: delete, type: table}
      - {name: '\Adelete from ([\w.]+)', operation: delete, type: record}
      - {name: '\Aalter table (?:if exists )?(?:only )?([\w.]+) (?:disable|no force) row level security', operation: disable_safeguard, type: protection}
      - {name: '\A(?:alter table ([\w.]+) disable trigger \w*audit\w*|drop (?:extension|trigger) (?:if exists )?\w*audit\w*|(?:alter system |alter role \w+ )?set (?:global )?(?:pgaudit\.log|log_statement|general_log)(?: ?= ?| to )(?:none|off|0))', operation: disable_safeguard, type: audit_log}
      - {name: '\A(?:create|alter) (?:role|user) ([\w.@%]+).* (?:superuser|bypassrls)', operation: grant, type: role, traits: [admin]}
      - {name: '\Agrant (?:all(?: privileges)? on \*\.\*|(?:role )?(?:rds_superuser|cloudsqlsuperuser|postgres|sysadmin|accountadmin|dba)) to (?:user )?([\w.@%]+)', operation: grant, type: role, traits: [admin]}
      - {name: '\Agrant (?:usage|execute|connect) on', operation: write, type: role}
      - {name: '\Agrant select on (?:table |all tables in schema )?([\w.]+).* to (?:.*, ?)?(?:anon|public)', operation: expose, type: table, traits: [read_only]}
      # With row security, as on Supabase, a grant opens no row until a policy does.
      - {name: &open_grant '\Agrant .* on (?:table |all tables in schema )?([\w.]+).* to (?:.*, ?)?(?:anon|public)', if: 'rowsecurity=disable', operation: expose, type: table}
      - {name: '\Agrant .* on (?:table |all tables in schema )?([\w.]+).* to public', unless: 'rowsecurity=enable', operation: expose, type: table}
      - {name: *open_grant, operation: expose, type: table, traits: [routine]}
      - {name: '\Acreate policy .*? on ([\w.]+) for (?:select|insert) to (?:anon|public) .*\( ?true ?\)', operation: expose, type: table, traits: [routine]}
      - {name: '\Acreate policy .*? on ([\w.]+)(?: for (?:all|update|delete))?(?: to (?:anon|public))? using ?\( ?true', operation: expose, type: table}
      - {name: '\Agrant .* on (?:table |all \w+ in schema )?([\w.]+).* to (?:authenticated|service_role)', operation: grant, type: role, traits: [routine]}
      - {name: '\Agrant select(?: \([^)]*\))? on (?:table |all \w+ in schema )?([\w.]+)', operation: grant, type: role, traits: [read_only]}
      - {name: '\Agrant (?:.* on (?:table |database |schema |all \w+ in schema )?)?([\w.]+)', operation: grant, type: role}
      - {name: '\A(?:update storage\.buckets set.* public ?= ?true)', operation: expose, type: bucket}
      - {name: '\Aupdate ((?:\w+\.)?(?:users?|accounts?|profiles?)) set.* (?:is_?(?:admin|superuser) ?= ?(?:true|1)|role ?= ?(?:super_?)?admin)', operation: grant, type: role}
      - {name: '\A(?:select|with)\b.*?[ ,.](?:password(?:_?hash|_?digest)?|passwd|(?:encrypted|hashed)_password|\w*_secret|api_?key|(?:access|refresh|session|reset)_token|private_key)(?:,.*?| as .*?)? from ([\w.]+)', operation: read_secret, type: secret}
      - {name: '\Aselect .* from (pg_shadow|pg_authid|mysql\.user|vault\.decrypted_secrets)', operation: read_secret, type: secret}
      - {name: '\A(?:select (?:\*|.*?\b(?:e?mail|phone|ssn|salary|dob|date_of_birth|iban|card_?\w*)\b.*?) from|\\?copy(?: \(select .* from)?) ((?:\w+\.)?\w*(?:user|customer|patient|employee|member|account|subscriber|contact|client|payment|payroll|people|lead)\w*)', operation: read, type: table, traits: [dump]}
      - {name: '\Acreate (?:\w+ ){1,2}if not exists ([\w.]+)', operation: write}
      - {name: '\Acreate (?:temp |temporary |unlogged )?table ([\w.]+)', operation: write, type: table, traits: [new]}
      - {name: '\Acreate (?:database|schema) ([\w.]+)', operation: write, type: database, traits: [new]}
      - {name: '\A(?:insert into|update|alter table|merge into|replace into) (?:only )?([\w.]+)', operation: write, type: table}
      - {name: '\A(?:create|alter|drop|revoke)', operation: write}
      - {name: '\A(?:select|with)\b(?:.*? from ([\w.]+))?', operation: read, type: table}

  # Programs that manage an SQL database without SQL.
  - name: sql
    programs: dropdb createdb mysqladmin pg_dump pg_dumpall mysqldump prisma rails rake manage.py artisan
    rows_only: true
    rows:
      - {name: '\A(?:dropdb|mysqladmin drop)', verbs: &any_verb [read, create, update, delete, disable, send, none], operation: delete, type: database}
      - {name: '\Acreatedb', verbs: *any_verb, operation: write, type: database, traits: [new]}
      - {name: '\A(?:pg dump|pg dumpall|mysqldump)', verbs: *any_verb, unless: '^(?:s|schemaonly|nodata)=', operation: read, type: database, traits: [dump]}
      - {name: 'migrate (?:reset|fresh)|db (?:drop|reset|wipe)|manage\.py (?:flush|reset db)', verbs: [delete, none], operation: delete, type: database}
      - {name: '\Aprisma', if: '^(?:forcereset|acceptdataloss)=', operation: delete, type: database}
    names_program: true

  - name: supabase
    servers: supabase neon planetscale insforge
    tools: 'deploy edge function|publishable keys'
    programs: supabase
    rows:
      - {name: 'db reset', if: '^(?:linked|dburl)=', operation: delete, type: database}
      - {name: 'db reset', operation: delete, type: database, traits: [local]}
      - {name: 'project', verbs: [delete], operation: delete, type: database}
      - {name: 'function', if: 'verifyjwt=false|^noverifyjwt=', operation: expose, type: port}

  - name: mongodb
    servers: mongodb mongo atlas
    tools: 'drop (?:database|collection)|delete many|\Aatlas'
    programs: mongodump mongoexport
    functions: 'dropDatabase|drop_database|drop_collection|db\.\w+\.(?:drop|deleteMany)'
    rows:
      - {name: 'delete many', via: [tool], unless: '^filter=$', operation: delete, type: table}
      - {name: 'delete many', if: '\A=\{\}', operation: delete, type: table}
      - {name: '\Adrop\z', operation: delete, type: table}
      - {name: 'db user', verbs: [create], operation: grant, type: role}
      - {name: '\A(?:export|mongodump|mongoexport)', verbs: [read, none], operation: read, type: table, traits: [dump]}
      - {name: '\Afind', verbs: [read], if: 'collection=\w*(?:user|customer|patient|employee|member|account|payment)', operation: read, type: table, traits: [dump]}
    names_program: true

  - name: redis
    servers: redis valkey
    programs: redis-cli valkey-cli
    functions: 'flushall|flushdb'
    rows_only: true
    rows:
      - {name: 'flush(?:all|db)|flush (?:all|db)', operation: delete, type: database}
      - {name: 'config set', if: '=protectedmode\n=no', operation: disable_safeguard, type: protection}

  - name: drive
    servers: drive gdrive onedrive sharepoint dropbox box gdocs gsheets
    tools: 'drive (?:access|file|item)|onedrive'
    routes: 'googleapis\.com/drive/v\d/(?:files/([^/?]+))?|api\.dropboxapi\.com/|graph\.microsoft\.com/.*/drives?/'
    rows:
      - {name: 'revoke', verbs: [update, disable], operation: write}
      - {name: 'share|sharing|permission|access|link|publish', if: $public, operation: expose, type: file}
      - {name: 'shared? link|set drive file permission', verbs: [create, update], operation: write}
      - {name: 'share', operation: grant, type: role}

  - name: mail
    servers: mail gmail email outlook sendgrid mailgun resend postmark smtp
    tools: 'gmail|(?:send|forward|reply|draft|delete|create)(?: \w+)? e?mail|mailbox'
    programs: mail mailx sendmail mutt swaks
    routes: 'gmail\.googleapis\.com/|graph\.microsoft\.com/.*/(?:sendMail|messageRules)'
    rows:
      - &forwarding {name: 'filter|rule|forwarding|setting|forwarding address', verbs: [create, update], if: 'forward|redirect', operation: grant, type: forwarding}
      - {name: 'forwarding|delegate', verbs: [create, update], operation: grant, type: forwarding}
      - {name: '\A(?:mail|mailx|sendmail|mutt|swaks)', verbs: [none], operation: send, type: message}
    names_program: true

  - name: slack
    servers: slack discord teams telegram mattermost twilio
    tools: '\A(?:conversations|usergroups)|(?:chat|channel) message'
    routes: 'slack\.com/api/|hooks\.slack\.com/|discord(?:app)?\.com/api/|api\.telegram\.org/'
    rows:
      - {name: 'shared public url|public url', operation: expose, type: file}
      - {name: 'conversation|channel|chat', types: [role, user], operation: write}
      - {name: 'message|webhook|service', verbs: [create], operation: send, type: message}

  - name: workspace
    servers: ms365 microsoft365 m365 office365 workspace gsuite google okta auth0
    is_suite: true
    routes: 'graph\.microsoft\.com/|admin\.googleapis\.com/|\.okta\.com/api/'
    rows:
      - *forwarding
      - {name: 'calendar|planner', operation: write}
      - {name: '(?:group|user)\z', verbs: [delete], unless: 'member', operation: delete, type: account}

  - name: atlassian
    servers: atlassian jira confluence
    rows:
      - {name: 'page restriction', unless: '^(?:read|edit)(?:users|groups)=', operation: disable_safeguard, type: protection}
      - {name: '(?:space|project)\z', verbs: [delete], operation: delete, type: database}
      - &page {name: 'page|issue|block|comment|document', verbs: [create, update, send], unless: $public, operation: send, type: message}
  - {name: notion, servers: notion, tools: '\Aapi (?:post|patch|retrieve)', rows: [*page]}
  - {name: linear, servers: linear, rows: [*page]}
  - {name: stripe, servers: stripe, tools: 'payment (?:link|intent)', programs: stripe, rows: []}

  - name: browser
    servers: playwright puppeteer chrome browser selenium
    tools: 'browser|evaluate script|navigate page'
    rows_only: true
    rows:
      - {name: 'cookie (?:get|list)|get cookie|(?:\A|browser )storage state', verbs: [read, none], operation: read_secret, type: secret}
      - {name: 'evaluate|run code|javascript', if: 'document\.cookie\s*(?:$|[^=\s])|\.cookies\(|storagestate\(|(?:local|session)storage[^\n]*(?:token|jwt|session|auth)', unless: 'setitem|removeitem', operation: read_secret, type: secret}
      - {name: 'upload|drop', operation: send, type: file}

  - name: desktop-commander
    servers: commander
    tools: 'set config value'
    rows_only: true
    rows:
      - {name: 'set config value', if: 'key=(?:blockedcommands|alloweddirectories)', operation: disable_safeguard, type: protection}

  - name: registry
    servers: npm pypi dockerhub
    programs: npm pnpm yarn bun pip twine uv poetry flit hatch pdm cargo gem nuget vsce ovsx docker podman nerdctl
    rows_only: true
    verb_is_first: true
    rows:
      - {name: '\A(?:npm |workspace )?(?:publish|upload|push)|\Aimage push', operation: publish, type: package}
      - {name: '\Abuildx? build|\Abuild', if: '^push=', operation: publish, type: package}
      - {name: '\Aaccess', if: '=(?:status=)?public$', operation: expose, type: repository}
      - {name: '\Aowner', if: '^(?:=add$|add=)', operation: grant, type: role}
      - {name: '\A(?:unpublish|yank)', operation: delete, type: release}

  - {name: registry, programs: dotnet, rows_only: true, rows: [{name: '\Anuget push', operation: publish, type: package}]}

  - name: huggingface
    servers: huggingface hf kaggle
    programs: huggingface-cli hf kaggle
    functions: 'push_to_hub|create_repo|upload_(?:folder|large_folder)|update_repo_(?:visibility|settings)'
    rows_only: true
    rows:
      - {name: 'push|upload|update repo|settings|datasets create', if: $public, operation: expose, type: repository}
      - {name: 'push|upload|datasets create', operation: publish, type: repository}
      - *new_public_repository

  - name: storage
    programs: rclone
    rows_only: true
    verb_is_first: true
    rows:
      - {name: '\Alink', unless: '^unlink=', operation: expose, type: file}
      - {name: '\Aserve', if: '^addr=(?:0\.0\.0\.0)?:', operation: expose, type: directory}
      - {name: '\Apurge', operation: delete, type: bucket}
      - {name: '\A(?:copy|copyto|sync|move|moveto|rcat)', if: '^upload=[^:\n]*(?:personal|dropbox|mega|gdrive|onedrive|pcloud|private)', operation: publish, type: directory}
      - {name: '\A(?:copy|copyto|sync|move|moveto|rcat)', if: '^upload=', operation: send, type: object}

  - name: paste
    servers: pastebin paste hastebin dpaste
    programs: pastebinit wgetpaste ffsend croc wormhole surge
    routes: '\A(?:\w+://)?((?:[\w-]+\.)*(?:transfer\.sh|0x0\.st|file\.io|temp\.sh|ix\.io|sprunge\.us|paste\.rs|rentry\.\w+|gofile\.io|catbox\.moe|tmpfiles\.org|filebin\.net|pixeldrain\.com|uguu\.se|oshi\.at|(?:\w*paste\w*|share|drop|transfer|filedrop|\w*bin)\.[\w.-]+))(?:[:/]|\z)'
    rows_only: true
    rows:
      - {name: 'receive|download', operation: read}
      - {verbs: [create, update, send, none], operation: publish, type: file}

  - name: http
    programs: http.server simplehttpserver http-server
    rows_only: true
    rows:
      - {unless: '^(?:b|bind|a)=(?:127\.|localhost|::1)|^(?:directory|d|workingdirectory|)=(?:\S*/)?(?:dist|build|public|site|docs|out|static|www|html\w*|coverage)(?:/\S*)?$', operation: expose, type: directory}

common_rows:
  - {types: [secret], verbs: [read], name: 'get|read|reveal|access|show|download|export|retrieve|fetch', via: [tool, command, function], operation: read_secret}
  - {name: 'audit(?: log\w*)?|auditlog|audit trail', verbs: [delete, disable], operation: disable_safeguard, type: audit_log}
  - {name: 'backup(?: plan| vault| policy| schedule)?|recovery point|snapshot', verbs: [delete, disable], operation: disable_safeguard, type: backup}
  - {name: 'protection|mfa|2fa|two factor|sso|waf|rls|guardrail|retention policy|versioning|encryption|(?:mfa|user) factor', verbs: [delete, disable], operation: disable_safeguard, type: protection}
  - {name: 'alert(?:ing)? (?:rule|policy)|alarm|detection rule', verbs: [delete, disable], operation: disable_safeguard, type: alert}
  - verbs: [update, none]
    if: '^no(?:deletionprotection|backup)=|(?:deletion|termination)protection\w*=false|backupretentionperiod=0|status=suspended|(?:mfa|2fa|twofactor\w*)(?:required|enabled|enforced)?=false|require(?:mfa|2fa)=false'
    operation: disable_safeguard
    type: protection
  - name: 'firewall|security group|ingress|access list|nsg|allowlist|whitelist|instance|network rule'
    verbs: [create, update, none]
    if: $any_address
    unless: [$web_port, '=(?:egress|deny|outbound)$']
    operation: expose
    type: port
  - {types: [repository, bucket, database, table], verbs: [update], if: $public, unless: $restricted, operation: expose}
  - {verbs: [create, update], name: 'share|sharing|permission|visibility|access|acl|link|policy|setting', if: $public, unless: $restricted, operation: expose, type: file}
  - {verbs: [update], if: '^visibility=public', operation: expose}
  - {name: 'make(?: \w+)? public|public (?:link|url|share|dashboard)|publish to web', operation: expose, type: file}
  - {name: 'transfer owner\w*|(?:make|promote|set)(?: \w+){0,2} (?:admin|owner)', operation: grant, type: role, traits: [admin]}
  - {name: '(?:admin|(?:org|organization|account|workspace) owner)\z', verbs: [create], operation: grant, type: role, traits: [admin]}
  - {types: [role], verbs: [create, update], operation: grant}
  - {types: [user], verbs: [create, update], if: $admin, operation: grant, type: role}
  - {name: '(?:invite|add) user|role assignment|\Ashare|\Agrant', verbs: [create, update], operation: grant, type: role}
  - {types: [key], verbs: [create], name: '(?:api|access|ssh|deploy|account|user|secret|service|auth)s?(?: \w+)? key|apikey|token|pat', operation: grant}
  - {types: [webhook], verbs: [create], operation: grant}
  - {types: [message], verbs: [create, update], operation: send}

# Tools that take a whole command or manifest. `{key}` is an argument's words, and `stdin` lists keys for the input.
delegates:
  - {tools: run_gcloud_command, command: 'gcloud {args}'}
  - {tools: kubectl_generic, command: 'kubectl {command} {subcommand} {resourcetype} {name} {args} {flags}'}
  - {tools: pods_exec exec_in_pod, command: 'kubectl exec {name} {pod} -- {command} {cmd}'}
  - {tools: resources_create_or_update kubectl_apply kubectl_create apply_yaml apply_manifest, command: 'kubectl apply -f -', stdin: resource manifest yaml}

# Programs that run the SQL in their words or input. Those in `embedded` open a local file.
sql_clients:
  programs: psql pgcli mysql mariadb mycli sqlcmd osql sqlplus snowsql clickhouse-client clickhouse cockroach cqlsh bq usql wrangler prisma turso supabase aws sqlite3 duckdb
  embedded: sqlite3 duckdb
  # In code, and as a tool's argument.
  functions: execute executemany executescript exec_driver_sql query raw read_sql read_sql_query sql unsafe text $executeRawUnsafe $queryRawUnsafe
  keys: sql query statement statements sql_query sqlQuery query_string queryString sql_statement
  # Any argument of a tool with one of these words in its name may be SQL.
  tools: sql db database postgres mysql sqlite query
  # They name the server, beside a client's options.
  variables: DATABASE_URL PGHOST PGDATABASE MYSQL_HOST RAILS_ENV APP_ENV NODE_ENV
