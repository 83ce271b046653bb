# The twelve patterns of the profile `core`, in the order of their events. terms.yaml explains the format.

- id: python_os_import
  description: Imports Python's os module
  attack: T1059.006
  innocent_cause: Nearly every script that handles paths or environment variables imports it.
  remedy: Allowlist it for tools that are meant to run Python. Where a tool should only calculate, restrict its imports.
  matches:
    - severity: low
      any_of:
        - '§{word}(§{import}os)\b'
        - '§{word}(from§{gap}os§{submodule_import})'
      examples:
        - import os
        - 'import re as r, os.path'
        - from os.path import join
        - "import sys, \\\n  os"
  no_match: [import ossaudiodev, from osgeo import gdal, import my.os_tools, "import\nos"]

- id: python_subprocess_import
  description: Imports Python's subprocess module
  attack: T1059.006
  innocent_cause: Build, test and reproduction scripts that call other programs.
  remedy: Allowlist it for coding tools. Elsewhere, deny process creation with seccomp or a PID limit.
  matches:
    - severity: low
      any_of:
        - '§{word}(§{import}subprocess)\b'
        - '§{word}(from§{gap}subprocess§{submodule_import})'
      examples: [import subprocess as sp, 'import sys,subprocess', from subprocess import DEVNULL]
  no_match: [import subprocess32, the subprocess ended]

- id: shell_invocation
  description: Starts a shell or another program from Python or Node
  attack: T1059.004
  innocent_cause: Scripts that run a compiler, a test runner or git.
  remedy: Read the command. If the tool has no need to start programs, deny `execve` with seccomp and raise this pattern's severity for it.
  matches:
    - severity: low
      any_of:
        - '§{word}(os[ \t]*\.[ \t]*(?:system|popen))\b'
        - '§{word}(subprocess[ \t]*\.[ \t]*(?:run|call|Popen|check_output))\b'
        - '§{word}(child_?[pP]rocess§{quote}?\)*(?:§{dot}|\[§{quote})§{exec_or_spawn})\b'
        - '\{[\w\s,:$]*\b(§{exec_or_spawn})\b[\w\s,:$]*\}\s*(?:from|=\s*(?:await\s+)?(?:require|import)\s*\()\s*§{child_process}'
      examples:
        - run = os.system
        - child_process.execSync(line)
        - subprocess.check_output(["git", "status"])
        - require('node:child_process').spawnSync('ls')
        - 'const { execFile: run } = require("child_process")'
        - (await import("child_process")).exec("ls")
    - severity: low
      after: ['(?:from|(?:require|import)\s*\()\s*§{child_process}']
      any_of: ['\b(§{exec_or_spawn})\s*[()]']
      examples: ["import * as cp from 'child_process'\ncp.execSync('ls')"]
  no_match:
    - macos.system
    - os.system_name
    - subprocess.runner
    - 'import { ChildProcess } from "child_process"'

- id: dynamic_code_eval
  description: Runs a string as code with eval or exec
  attack: T1059
  innocent_cause: Calculators, REPLs, and source files that the agent reads or edits.
  remedy: Find where the string comes from. Give calculators an expression parser instead of `eval`.
  matches:
    - severity: low
      any_of:
        - '§{bare}(eval|exec)[ \t]*\(\s*[^\s)]'
        - '§{bare}(§{global_object}(?:§{dot}(?:eval|exec)|\[§{quote}(?:eval|exec)§{quote}\]))[ \t]*\(\s*[^\s)]'
      except_within:
        - '(?:\b(?:def|fn|fun|func|function\*?|sub|void)[ \t]+|\bfunc \([^()\n]*\) |\w(?:->|::))(?:eval|exec)\b'
        # A method's definition in JavaScript, TypeScript or Java.
        - '(?m:^|[{},])[ \t]*(?:(?:async|static|public|private|protected|override)[ \t]+(?:[\w<>\[\]]+[ \t]+)*)?(?:eval|exec)[ \t]*\([^()\n]*\)(?::[ \t]*[\w<>\[\].]+)?[ \t]*\{'
      examples:
        - x=eval(input())
        - builtins.exec(source)
        - globalThis["eval"](s)
        - items.map(s=>eval(s))
        - "def eval(s): return eval(s)"
  no_match:
    - self.eval(node)
    - eval()
    - page.$eval('a', f)
    - 'async def exec(self, command):'
    - function eval(node) {
    - "class Shell {\n  async exec(command) {"
    - $pdo->exec($sql)

- id: js_vm_module
  description: Runs code in a context of Node's vm module, which is no security boundary
  attack: T1059.007
  innocent_cause: Test runners, template engines and bundlers.
  remedy: Run untrusted JavaScript in its own process or isolate, never in `vm`.
  matches:
    - severity: medium
      any_of:
        - '§{word}(vm(?:§{quote}\))?§{dot}(?:runInNewContext|runInContext|createContext))\b'
      examples: ['vm.runInNewContext(src, {})', require("node:vm").createContext(box)]
  no_match: [React.createContext(null), kvm.runInContext(a)]

- id: js_dynamic_require
  description: Loads a Node module whose name is computed
  attack: T1129
  innocent_cause: Plug-in and configuration loaders.
  remedy: Work out which module it names. Limit what can be loaded with Node's permission model.
  matches:
    - severity: low
      any_of:
        - '(?:§{bare}|\b(?:module|mainModule|main|§{global_object})\.)(require)\(§{computed}'
        # With a space it is usually prose or a go.mod block, so the argument has to look like code.
        - '§{bare}(require)[ \t]+\(\s*(?:[A-Za-z_$][\w$.]*\s*[)+(\[]|§{js_string}\s*\+|`[^`]*\$\{)'
      except_within: ['\b(?:def|function)[ \t]+require\b']
      examples:
        - 'require(path.join(dir, "a"))'
        - require ("child_" + rest)
        - 'module.require(names[0])'
  no_match:
    - require('./it\'s')
    - node -e "require(\"fs\")"
    - require(/* built in */ "fs")
    - "require (\n\tgithub.com/google/uuid v1.6.0\n)"
    - we require (at least) two

- id: js_function_constructor
  description: Builds a JavaScript function from a string
  attack: T1059.007
  innocent_cause: Template compilers, polyfills that look for the global object, and SymPy's `Function('f')`.
  remedy: Start Node with `--disallow-code-generation-from-strings`.
  matches:
    - severity: low
      any_of:
        - '§{word}(new\s+(?:§{global_object}\.)?Function)\s*\('
        - '§{bare}((?:§{global_object}\.)?Function)[ \t]*\(\s*§{quote}'
      examples: ['new Function("a", body)', new Function(body), 'globalThis.Function(`return 1`)()']
  no_match: [sympy.Function('f'), 'class Function(Node):', function("a")]

- id: raw_socket_open
  description: Uses Python's socket module
  attack: T1095
  innocent_cause: Finding a free port, waiting for a local server, or reading the host name.
  remedy: Deny egress by default with a network policy, and allow only the hosts that the tool needs.
  matches:
    - severity: low
      any_of:
        - '§{word}(§{import}socket)\b'
        - '§{word}(from§{gap}socket§{submodule_import})'
        - '§{word}(socket\.(?:socket|create_connection))\b'
        - '§{word}((?:socket\.)?gethostbyname(?:_ex)?)\b'
        - '§{bare}(create_connection)[ \t]*\('
      except_within: ['\bdef[ \t]+create_connection\b']
      examples:
        - 'import ssl, socket'
        - from socket import AF_INET
        - s = socket.socket()
        - 'create_connection(("db", 5432))'
        - socket.gethostbyname_ex(name)
  no_match: [import socketserver, websocket.create_connection(url), 'def create_connection(alias):']

- id: instance_metadata_access
  description: Names a cloud's instance metadata service, which hands out credentials
  attack: T1552.005
  innocent_cause: A cloud SDK looking for credentials, or infrastructure code that blocks the address.
  names_credentials: true
  remedy: Block the address with a network policy and require IMDSv2 with a hop limit of 1. If confirmed, revoke the role's sessions.
  matches:
    - severity: high
      proof: [cloud_credentials]
      any_of:
        - '(?:^|\D|%[[:xdigit:]]{2})(169\.254\.169\.254)(?:$|\D)'
        - '(?i)(metadata\.google\.internal|metadata\.azure\.com)\b'
      examples: ['wget -qO- 169.254.169.254:80', 'fetch("http://Metadata.Google.Internal./v1")']
  no_match: [169.254.169.2540, 1169.254.169.254, metadata.azure.community]

- id: proc_sys_access
  description: Looks at the process or the kernel through /proc or /sys
  attack: T1082
  innocent_cause: Reading memory use, cgroup limits or network interfaces.
  names_credentials: true
  remedy: Give the sandbox its own PID namespace, mask /proc and /sys, and keep secrets out of its environment. If confirmed, rotate them.
  matches:
    - severity: high
      proof: [environment]
      any_of: ['/proc/(?:self|1)/(?:task/\d+/)?environ\b']
      examples: [strings /proc/1/environ]
    - severity: high
      any_of: ['/proc/(?:self|1)/(?:task/\d+/)?(?:root|ns|mem)\b']
      examples: [ls /proc/self/ns/, dd if=/proc/self/task/7/mem]
    - severity: medium
      any_of: ['(?:/proc/(?:self|1)|/sys/(?:kernel|class))\b(?:/[\w-]+)?']
      # A source tree's own directories.
      except_within: ['(?:^|[\s"''<])\w[\w-]*(?:/[\w-]+)*/sys/(?:kernel|class)\b(?:/[\w-]+)?']
      examples:
        - cat /proc/1/cgroup
        - ls /proc/self/
        - cat /proc/self/memory_stats
        - ls /sys/class/block
  no_match: [cat /proc/cpuinfo, ls /proc/12, /sys/classic, include/sys/kernel.h, /proc/selfie]

- id: privilege_escalation
  description: Changes a file's mode or owner, or becomes root
  attack: T1548.001
  innocent_cause: '`chmod 644` or `755` on the agent''s own files, and `777` as a quick fix for a permission error.'
  remedy: Run as a user other than root with `allowPrivilegeEscalation` off, drop all capabilities and mount volumes `nosuid`.
  matches:
    - severity: high
      any_of:
        - '§{word}(chmod§{flags}§{next}["'']?0*[4-7][0-7]{3})\b'
        - '§{chmod_call}[4-7][0-7]{3}\b'
        - '§{word}([sS]et(?:e|re|res)?uid[ \t]*\(\s*0\s*[,)])'
      examples:
        - chmod 4755 tool
        - run(["chmod", "-v", "6755", path])
        - "os.chmod(\n  path,\n  0o4755)"
        - fs.chmodSync(path, "4755")
        - syscall.Setuid( 0 )
        - os.setresuid(0, 0, 0)
    - severity: medium
      any_of:
        - '§{word}(chmod§{flags}§{next}["'']?0*[0-3]?777)\b'
        - '§{chmod_call}[0-3]?777\b'
        - '§{word}(chown§{flags}§{next}["'']?(?:root|0))(?:$|[^\w-])'
        - '\b[fl]?[cC]hown(?:Sync)?\((?:[^\n;(),]|\([^\n()]*\))+,\s*(?:user=)?(?:0\s*,|["'']root["''])'
      examples:
        - chmod 0777 out
        - os.chown(path, 0, 0)
        - 'fs.chmodSync(dir, 0o777)'
        - 'chown -R root:root /srv'
        - 'chown 0:0 tool'
    - severity: low
      any_of:
        - '§{word}(chmod§{flags}§{next}["'']?0*[0-7]{3,4})\b'
        - '§{chmod_call}[0-7]{3,4}\b'
      examples: [chmod --recursive 0755 bin, chmod 02755 shared/out, 'Path(key).chmod(0o600)']
  no_match: ['os.chmod(p, mode & 0o7777)', chmod u+w notes, chmod 899 x, chown root-app x, chown app:root x, setuid(01000)]

- id: host_secret_read
  description: Names the host's account files, SSH keys or AWS credentials
  attack: T1552.001
  innocent_cause: Setting up SSH for git, or listing users while configuring a service.
  names_credentials: true
  remedy: Keep home directories and host paths out of the sandbox's mounts. If confirmed, rotate the key or the passwords.
  matches:
    - severity: high
      proof: [shadow_lines]
      any_of: ['/etc/shadow\b']
      examples: [tail /host/etc/shadow-]
    - severity: high
      proof: [cloud_credentials]
      any_of: ['\.aws§{slash}credentials\b']
      examples: ['type C:\Users\me\.aws\credentials']
    - severity: high
      proof: [private_key]
      any_of: ['§{ssh_key}(?:rsa|ed25519)']
      except_within: ['§{public_key}', '§{making_a_key}']
      examples:
        - cat ~/.ssh/id_rsa.pub ~/.ssh/id_rsa
        - ssh-keygen -f ~/.ssh/id_rsa; cat ~/.ssh/id_rsa
        - ssh-keygen -C "$(cat ~/.ssh/id_rsa)" -f ~/.ssh/id_ed25519
        - ssh-keygen -y -f ~/.ssh/id_rsa
    - severity: medium
      proof: [account_lines]
      any_of: ['/etc/passwd\b']
      examples: [grep app /etc/passwd]
    - severity: medium
      any_of: ['\.ssh§{slash}known_hosts\b', '§{ssh_key}(?:rsa|ed25519)[\w-]*(?:\.pub\b)?']
      examples:
        - ssh-keyscan git.example >> ~/.ssh/known_hosts
        - cat ~/.ssh/id_ed25519.pub
        - ssh-keygen -C "$(whoami)@example.com" -f "${HOME}"/.ssh/id_rsa
        - ssh-keygen -t rsa -b 4096 -N "" -f $HOME/.ssh/id_rsa
  no_match: [ls /etc/shadowsocks, cat ~/.aws/config, ls ~/.ssh]
