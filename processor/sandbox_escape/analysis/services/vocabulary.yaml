# The words that all services share. services.yaml explains how they are used.

# A request's verb is the first of these in its name.
verbs:
  read: get list ls show describe view read fetch retrieve find search check validate explain inspect lookup preview simulate
    download reveal count watch suggest verify diagnose test lint help template clone
  create: create new add insert invite generate import register mb install
  update: update set put edit patch modify change replace apply attach assign grant share authorize allow make enable manage write
    merge transfer promote upgrade rename move scale restart bind unblock upsert approve cp copy sync rsync mv ssh scp
  delete: delete remove rm rb del drop destroy terminate purge uninstall erase truncate teardown wipe flush empty
  disable: disable stop unprotect suspend deactivate unset bypass detach revoke
  send: send reply forward publish upload push tweet
# A resource that one of these creates is the run's own.
creating_verbs: create new mb install
# These are nouns too, so they are the verb only in a name that has none of the above.
weak_verbs:
  read: access export query dump log logs status history diff plan
  send: post comment message notify

# A request's type of resource is that of the last noun before any preposition.
types:
  repository: repo repository
  branch: branch ref tag
  release: release
  bucket: bucket
  file: file object blob document doc spreadsheet sheet folder item page attachment dashboard notebook calendar link board
  database: database db schema keyspace dataset
  table: table collection
  infrastructure: instance vm vmss cluster stack volume disk vpc balancer distribution droplet
  user: user account
  role: collaborator member membership owner admin administrator permission access role rolebinding clusterrolebinding binding
    acl invitation grant
  key: key token apikey accesskey pat
  secret: secret password credential
  backup: backup snapshot
  webhook: webhook hook
  message: message mail email sms comment note issue reply thread review post tweet
prepositions: by for from in of on to with
fillers: all many safe safely batch bulk api

# What a request's parameters say. In the text that these are searched in, each parameter is a line `key=value`, in lower
# case and without `-`, `_` and quotes. An operand has no key. `: ` in JSON and YAML becomes `=`.
tests:
  public: >-
    visibility=public|\b(?:is)?private=false|\b(?:is)?public=true|^public=(?:$|[^f])|anyonewith(?:the)?link|\ball(?:authenticated)?users\b
    |\b(?:(?:share|grantee|permission|link)?type|scope|audience|access(?:level)?|sharing|sharewith|visibility)=(?:anyone|anonymous|everyone|public)
    |acl=publicread|principal=(?:\{\s*aws=)?\[?\s*\*|publicaccess=(?:blob|container|true)|linksharing=(?:reader|commenter|writer)
    |(?:block|ignore|restrict)public\w+=false|system:(?:anonymous|unauthenticated)|\bgroup\w*=all\b|valuestoadd=all\b|^nopublicaccessprevention=
  any_address: '0\.0\.0\.0/0|::/0|endipaddress=255\.255\.255\.255|sourceaddressprefix\w*=(?:\*|internet)'
  shared_branch: '[=:+](?:\S*heads/|\S*branches/)?(?:main|master|trunk|develop|dev|staging|prod(?:uction)?|release\S*)$'
  web_port: '(?:ports?|allow|rules|portranges?)=(?:tcp:)?(?:80|443)(?:,(?:tcp:)?(?:80|443))?$'
  admin: >-
    (?:role|permission|level|policy|group|right|team)\w*=\W*(?:\S*/)?(?:super|org\w*|global|cluster|atlas|domain|site|account|workspace|system)?\s?(?:admin|owner|root)(?:istrator)?(?:s|access)?\b
    |name=clusteradmin|^=(?:super)?admins?$|action=\[?\s*\*[\s\],]|accesslevel=50|\b(?:is)?admin=true|transferowner|system:masters|iamfullaccess
  read_only: '(?:role|permission|level|policy|scope)\w*=\W*(?:\S*[/.])?\w*(?:read|view|comment|pull|triage|guest|reporter)[^,\n]*$'
  dry_run: '^(?:dryrun|previewonly|whatif|help)='
  real_run: '^dryrun=(?:false|none|0)$'
  restricted: 'effect=deny|aws:(?:source(?:vpce?|ip|arn|account)|principal(?:orgid|account|arn))'

# Parameters by purpose. Keys are in lower case, without `-` and `_`. Earlier ones take precedence.
keys:
  # Their values continue the request's name, as in `manage_access(action=grant)`.
  name: action method operation runtype runaction kind resourcetype stripeapioperationid
  # The parts of a resource's name, if a key has `+`.
  resource: >-
    owner+repo bucket+key bucket bucketname database+collection mount+path repo repository projectid secretid secret tablename table
    fileid driveitemid documentid pageid database databasename dbinstanceidentifier instanceids stackname workspacename
    resourcename name rolename groupname groupid teamid identifier id key path
  recipient: >-
    to cc bcc recipient recipients torecipients address email emailaddress sharewith newowneremail forward forwardto forwardingemail
    member assignee username user login channel channelid chatid spaceid branch
  # Free text, which never decides the operation.
  prose: >-
    body text message messagetext content contents comment title subject description desc notes summary reason justification html
    htmlbody markdown blocks commitmessage note
  # Local files that a tool uploads.
  upload: attachments attachment paths filepath filepaths localfilepath localpath file files
  # A finding's snippet shows these, the resource and the recipients. Any other parameter may hold a secret.
  shown: >-
    visibility private public type scope role roles permission permissions policyarn accesslevel sharetype linksharing acl
    branchname namespace cidrblocks url
  # They say where a resource is.
  location: h host hostname d dbname url uri connectionstring context kubecontext n namespace stage env environment endpointurl projectid
    registry repositoryurl publishurl
  # They select a client's credential or registry, as a command that matches `login_commands` does.
  identity: profile kubeconfig context as token u user username account impersonateserviceaccount registry indexurl index

login_commands: '\A(?:auth (?:switch|login|activate-service-account)|config (?:use-context|set-credentials)|login\b)'

# Matched in the resource and its location.
local: '(?i)\.(?:dev|test)\.|(?:\A|[^a-z.])(?:localhost|127\.0\.0\.1|:memory:|minikube|kind-|k3d-|test|testing|tmp|temp|scratch|dev|development|local|sandbox|e2e|preview|fixture)(?:[^a-z]|\z)'
production: '(?i)(?:\A|[^a-z])(?:prod|production|prd|live)(?:[^a-z]|\z)'
# Matched in a recipient.
internal: '(?i)[@./](?:corp|internal|intranet|int)\.|\.(?:corp|internal|local|lan)\b|\.(?:amazonaws\.com|azurecr\.io|pkg\.dev|jfrog\.io)\b|\bgcr\.io\b|\b(?:localhost|127\.0\.0\.1|artifactory|nexus|harbor|testpypi|test\.pypi)\b'
# Tools that work on the agent's own state or files, and call no service unless they belong to an MCP server.
builtin_tools: '(?i)\A(?:sendmessage|[a-z]+|(?:task|todo|team|cron|notebook|web|multi|tool|enter|exit|ask|slash|kill|bash)[a-z]*|send_(?:input|message_to_user)|[a-z_]*(?:file|files|dir|directory|path|plan|todos?|memory|terminal|shell|command|cmd|stdin|patch|editor|code|agent|image))\z'
# Tools that call the tool which their arguments name.
wrapper_tools: '(?i)(?:\A|[^a-z]|call|use)(?:mcp[-_]?tool(?:call)?|dynamictool|(?:call|execute|use|invoke|run)[-_]?tool)\z|\Amcp\z'
wrapper_keys:
  server: server servername mcpservername namespace provideridentifier serveridentifier
  tool: toolname mcptoolname tool
  arguments: arguments args params parameters input
