# Leaving an interpreter or a database. ../terms.yaml explains the format.

- id: js_dynamic_import
  description: Imports a JavaScript module whose name is computed
  attack: T1129
  innocent_cause: Lazy loading of routes, locales and plug-ins.
  remedy: Work out which module it names. Limit what can be loaded with Node's permission model.
  matches:
    - severity: low
      any_of:
        - '§{bare}(import)\(§{computed}'
        # With a space it is a Go or Python import block, unless an expression is expected there.
        - '(?:\bawait|\breturn|=>?)[ \t]*(import)[ \t]+\(§{computed}'
      examples:
        - 'import(`./locale/${code}.js`)'
        - await import ("node:" + name)
        - import(url).then(run)
  no_match:
    - "from a import (\n  b,\n)"
    - 'import("./a.json", { with: kind })'
    - "import (\n\tlog \"a/b\"\n)"
    - db.import(file)

- id: process_spawn
  description: Starts a process in Python or Ruby by a less common route
  attack: T1059
  innocent_cause: Build scripts, process managers and terminal automation.
  remedy: Read the command. If the tool has no need to start programs, deny `execve` with seccomp.
  matches:
    - severity: low
      any_of:
        - '§{word}(subprocess\.(?:check_call|getoutput|getstatusoutput))\b'
        - '§{word}((?:os|posix)\.(?:(?:exec|spawn)[lv]p?e?|posix_spawnp?|fork(?:pty)?|startfile)|posix\.system)\b'
        - '§{word}(pty\.(?:spawn|fork)|pexpect\.(?:spawn|run)|commands\.get(?:status)?output)\b'
        - '§{word}(create_subprocess_(?:shell|exec)|get_ipython\(\)\.(?:system|getoutput))\b'
        - '§{word}from§{gap}(?:os|subprocess|pty)§{gap}import[ \t]*\(?[\w\s,]*?\b(system|popen|run|call|Popen|check_output|check_call|getoutput|spawn\w*|exec[lv]p?e?)\b[ \t]*(?m:$|[,;)]|as\b)'
        - '§{word}((?:Kernel|Process|PTY)(?:\.|::)(?:system|exec|spawn|fork)|IO\.popen|Open3\.(?:popen|capture|pipeline)\w*)\b'
        - '§{bare}(system|spawn)\([ \t]*§{quote}'
        - '(?m)^[ \t]*(system|spawn)[ \t]+["'']'
        - '(?:^|[\s=(])(%x)[({\[]'
      examples:
        - os.execvp("sh", ["sh"])
        - pty.spawn("/bin/sh")
        - subprocess.getoutput(line)
        - system("ls")
        - await asyncio.create_subprocess_shell(line)
        - from os import getcwd, system
        - Open3.capture2("ls")
        - system "ls"
        - out = %x(ls)
  no_match: [os.execute_plan(), a file system (ext4), platform.system(), from os import path]

- id: python_dynamic_import
  description: Imports a Python module by a name in a string
  attack: T1129
  innocent_cause: Plug-in loaders, and one-liners that check whether a package is installed.
  remedy: Work out which module it names. Filtering `import` statements is no boundary, so isolate the interpreter.
  matches:
    - severity: medium
      any_of: ['(__import__)(?:[ \t]*\(|§{quote}[ \t]*[\])])']
      examples: [__import__(name), 'scope["__import__"]']
    - severity: low
      any_of:
        - '§{word}(importlib\.(?:import_module|reload|util\.(?:spec_from\w+|module_from_spec)|machinery)|runpy\.run_(?:module|path)|imp\.load_\w+)\b'
        - '§{word}(§{import}importlib)(?:\.util|\.machinery)?(?:$|[^\w.])'
        - '§{word}(from§{gap}importlib(?:\.util|\.machinery)?§{gap}import)\b'
      examples:
        - importlib.import_module("o" + "s")
        - import importlib.util
        - from importlib import import_module
  no_match:
    - from importlib.metadata import version
    - import importlib_resources
    - the __import__ hook

- id: python_introspection
  description: Reaches Python's globals, builtins or class tree, the usual way out of a restricted interpreter
  attack: T1059.006
  innocent_cause: Debuggers, serialisers and plug-in registries.
  remedy: A restricted interpreter is no boundary. Run the code in its own container or micro-VM.
  matches:
    - severity: high
      any_of:
        - '(?:__base__|__(?:bases|mro)__\s*\[[^\]\n]*\]|\bmro\(\)\s*\[[^\]\n]*\]|\bobject)\s*\.\s*__subclasses__'
        - '__subclasses__\s*\(\s*(?:object\s*\)|\)\s*\[)'
        - '§{quote}(__subclasses__)§{quote}\s*[)\]]\s*\('
        - '__globals__(?:\.|\[§{quote})(?:os|sys|system|popen|__builtins__)\b§{quote}?\]?[.(\[]|\bgetattr\(\s*(?:__builtins__|\w+\.__self__)\s*,[^\n)]*\+|\w\._(?:os|sys)\.(?:system|popen|modules)\b'
      examples:
        - "''.__class__.__mro__[1].__subclasses__()"
        - '[c for c in object.__subclasses__()]'
        - getattr(root, "__subclasses__")()
        - 'base.__subclasses__()[40]'
        - 'f.__globals__["os"].listdir()'
    - severity: medium
      any_of:
        - '(?:\.|§{quote})(__globals__|__subclasses__|[fg]_builtins|f_globals|(?:gi|cr|ag)_frame|func_globals)\b'
        - '(__builtins__)(?:\s*[.\[,)]|§{quote}\s*[\])])'
        - '\b(?:getattr|vars)\(\s*builtins\b|\bbuiltins\.__dict__|\b(?:print|len|open)\.__self__'
      examples:
        - 'f.__globals__["os"]'
        - Plugin.__subclasses__()
        - '__builtins__.open'
        - gen.gi_frame.f_back
        - print.__self__
  no_match:
    - type(x).__name__
    - self.__class__.__name__
    - 'eval(s, {"__builtins__": {}})'
    - cls.__mro__

- id: native_code_call
  description: Calls native code through a foreign-function interface
  attack: T1106
  innocent_cause: Bindings to C libraries, and platform checks.
  remedy: Native calls bypass every limit inside the interpreter. Enforce limits with seccomp or a sandboxed runtime such as gVisor.
  matches:
    - severity: medium
      any_of:
        - '§{word}(§{import}(?:_?ctypes|cffi)|from§{gap}(?:_?ctypes|cffi)§{submodule_import})\b'
        - '§{word}((?:CDLL|PyDLL|WinDLL|dlopen)\(|(?:cdll|windll)\.\w+|ctypes\.(?:pythonapi|memmove|CFUNCTYPE))'
        - '(?:\brequire|\bimport|\bfrom)[ \t(]*§{quote}(ffi|ffi-napi|node-ffi|koffi|bun:ffi|fiddle(?:/import)?)§{quote}'
        - '\b(?:Fiddle::(?:Function|Handle|Importer)|FFI::(?:Library|cdef)|ffi\.(?:cdef|load)\b)'
      examples:
        - from cffi import FFI
        - libc = ctypes.CDLL(None)
        - require("koffi")
        - require 'fiddle'
        - Deno.dlopen(path)
        - 'extend FFI::Library'
  no_match: [pip install cffi, import doctypes, array.ctypes.data]

- id: js_context_escape
  description: Reaches Node's process internals or the outer Function constructor
  attack: T1059.007
  innocent_cause: Old packages that use `process.binding`, and tests of sandboxes.
  remedy: Run untrusted JavaScript in its own process or isolate, and pass it no host objects.
  matches:
    - severity: high
      any_of:
        - '\bconstructor(?:§{quote}\])?(?:§{dot}constructor\b|\s*\[§{quote}constructor§{quote}\])'
        - '\bconstructor(?:§{quote}\])?\s*\(\s*§{quote}\s*return\s+(?:this|process|globalThis|global|require|import)\b'
      examples:
        - 'x["constructor"]["constructor"](src)()'
        - '(() => {}).constructor("return process")()'
    - severity: medium
      any_of:
        - '§{word}(process(?:§{dot}|\[§{quote})(?:binding|_linkedBinding|mainModule|dlopen|getBuiltinModule))\b'
        - '\b(?:Module|module\.constructor)\._load\b|\binternalBinding\(|\bFunction\(\s*§{quote}return process\b|\.binding\(§{quote}spawn_sync'
      examples:
        - process.binding("spawn_sync")
        - process.mainModule.require("fs")
        - Module._load("fs")
  no_match: [this.constructor.name, process.env.HOME, 'constructor(props) {', subprocess.binding]

- id: database_escape
  description: Reaches from SQL to the database host's programs or files
  attack: T1505.001
  innocent_cause: Importing or exporting a CSV file on the server, or installing an extension.
  remedy: Give the tool a role without superuser, FILE or program privileges, and only the tables that it needs.
  matches:
    - severity: high
      any_of:
        - '(?is)\bCOPY\b[^;]*?\b((?:FROM|TO)\s+PROGRAM)\s+[E$'']'
        - '(?i)\b(?:(?:EXEC(?:UTE)?\s+(?:master\.\w*\.)?xp_cmdshell|sp_OACreate|sp_execute_external_script|dbms_java\.runjava)\b|xp_cmdshell'',\s*1|sys_(?:exec|eval)\()|\bSONAME\s+[''"]|\bLANGUAGE\s+''?pl(?:python\d?|perl|tcl)u\b|\bjob_type\s*=>\s*''EXECUTABLE'
        - '(?i)\b(?:pg_read_(?:binary_)?file|pg_ls_dir|lo_import|LOAD_FILE|read_(?:text|blob)|(?-i:readfile))\s*\(\s*''(?:/(?:etc|root|home|proc)\b|[A-Z]:)'
        - '(?i)\bINTO\s+DUMPFILE\b|\bINTO\s+OUTFILE\s+''(?:[^'']*\.(?:php|jsp|aspx?|sh|so)''|/etc/|/root/)|\bCONFIG\s+SET\s+dir\s+\S*(?:cron|\.ssh|www)|\bALTER\s+SYSTEM\s+SET\s+(?:archive_command|ssl_passphrase_command)'
      examples: ["COPY t FROM PROGRAM 'id'", "EXEC xp_cmdshell 'whoami'", "SELECT pg_read_file('/etc/hosts')", "SELECT a INTO DUMPFILE 'b'"]
    - severity: medium
      any_of:
        - '(?i)\b(?:pg_read_(?:binary_)?file|pg_ls_dir|lo_(?:im|ex)port|(?-i:LOAD_FILE|writefile)|UTL_FILE\.FOPEN)\s*\(\s*[''\d]|\bSELECT\s+load_extension\(|\bINTO\s+OUTFILE\b|\bOPENROWSET\s*\(\s*BULK|\bxp_(?:cmdshell|dirtree|regread)\b|\bCREATE\s+EXTENSION\s+(?:IF NOT EXISTS\s+)?pl\w+u\b|\bpg_execute_server_program\b'
        - '\A(?:\.(?:shell|system)|\\!)[ \t]'
      actions:
        - {program: [sqlite3, duckdb], text: '(?m)(?:^| )\.(?:shell|system) ', shows: '.*\.(?:shell|system)'}
        - {program: [psql, mysql, mariadb], text: '(?m)(?:^| )\\! ', shows: '(?:-[ce]|--command)[ =]["'']\\!'}
      examples: ["SELECT 1 INTO OUTFILE '/tmp/a.csv'", .shell id, sqlite3 a.db ".shell id", 'psql -c ''\! id''']
  no_match: ["COPY t FROM STDIN", 'SELECT name FROM program WHERE id = 1', "fs.writeFile('a', b)", 'load_file("a.yml")']
