# The meaning of each program's flags and operands. The operands of an unlisted program have the role `guess`.
#
#   names     The program's names, in lower case.
#   operands  The operands' roles, in order. The role with `...`, or else the last, is variadic.
#   flags     Maps flags, with `|` between aliases, to the role of their value, or to null for a switch.
#             In the long form, `takes` is that role, `turns` overrides other words' roles, and `adds` adds traits.
#             The word after an unlisted flag may be its value or an operand, and both are considered.
#   lists_all_values  `flags` has every flag whose value can be a separate word, so any other flag is a switch.
#   commands  Rows for subcommands, which inherit the program's flags.
#   input     The role of its standard input.
#   language  The language of the scripts that it runs. The default is sh.
#   style     `gnu` combines short flags (-rf), `words` does not (-name), and `windows` also has /s and ignores case.
#             With `letters`, the flags in the first word need no dash.
#   acts_if   A `term` that matches this pattern may have side effects, and is handled as a `guess`.
#   service   The host that it connects to implicitly.
#
# Roles
#   value                  A word with no modelled effect.
#   guess                  A path, an address or a command, if it looks like one.
#   message, term, pattern Text that is only mentioned. `term` is a search operand, and `pattern` a search flag's value.
#   say, sed               Text that is printed; a sed script.
#   password, login        A secret to mask; `USER:PASSWORD`. Like a `header`, they count as used and not as sent.
#   option                 `NAME=value`, where the name determines the role, as for an environment variable.
#   read, write, delete    A path. `edit` is modified in place, `list` only listed, and `archive` packed or unpacked.
#   alter                  A path whose existence, owner or mode is written, but not its content.
#   revision, package      `COMMIT:PATH`, which is read; a package or an image, which may name its host.
#   use, mode              A credential for this program; chmod's mode, which if restrictive makes its paths a `use`.
#   source, move, link     A path copied, moved or linked to the `target` or into the `folder`. Either may be remote.
#   mount                  `HOST-PATH:CONTAINER-PATH`, or the long form.
#   url, host, data        An address, and the data sent to it, in which `@` names a file.
#   place                  The host or the container in which its command runs.
#   directory, enter       The working directory: for this command only, and for all later commands.
#   assign, variable       `NAME=value`; the name of a variable that receives its input or its output.
#   patch, placeholder     A patch; the string that xargs replaces with its input.
#   script, module, code   A file, a module or a text that it runs. With none of them, it runs its input.
#   line, command          All remaining words: joined and passed to a shell, or run as an argument vector.
#
# Traits
#   recursive           It operates recursively on its paths.
#   filter              Its output is its input and its files, or a part of them, and it runs neither.
#   names_only          It prints its paths.
#   appends_input       Its input becomes its command's last operands.
#   shares_scope        Its script's `cd` and variables persist in the calling shell.
#   in_container        In `NAME:PATH`, NAME is a container and not a host.
#   prints_environment  Without operands, it prints the environment.
#   valued_flags        A long flag that is not listed usually takes a value.
#   stages              It stores or annotates the content of the files that it lists.
#   plus_flags          A flag may also begin with `+`.
#   password_input      Its input is a password.
#   saves               Without an output file, it saves each URL under its basename.
#   fills_directory     Without a path to write, it writes into its working directory.
#   works_here          Without a path or an input, it uses its working directory, if it is `recursive` or `names_only`.
#   mirrors             It deletes the files in its target that its sources lack.
#   leading_flags       Its flags end at its first operand.
#
# Traits for refusals
#   passive             It changes nothing by itself: it prints, sets up the shell, or only starts other commands.
#   searches            It prints the lines that match, each after its file's name.
#   transparent         Agents' permission rules ignore this wrapper, so adding it is not a different access method.
#   truncates           It empties the files that it writes.
#   moves               The files that it deletes still exist at another path.
#   deletes_if_empty    It removes a directory only if that is empty.
#   elevates            It runs its command as another user.
#   changes_metadata    It changes a file's mode, owner or attributes, and not its content.
#   changes_directory   Its path only becomes the working directory.
#   takes_prose         Its arguments may quote SQL, which it never runs.

# Shells and interpreters
- names: sh bash zsh dash ksh ash fish csh tcsh
  operands: script
  language: shell
  traits: [plus_flags, passive]
  lists_all_values: true
  flags: {-c: {turns: {script: code}}, -s: {turns: {script: value}}, -n: {turns: {script: list}}, -o -O +o +O: value, --rcfile --init-file: read}
- {names: source ., operands: script, language: shell, traits: [shares_scope]}
- {names: eval, operands: line, traits: [shares_scope]}
- {names: trap, operands: code}
- {names: iex invoke-expression, operands: line, language: powershell, style: windows, traits: [shares_scope], flags: {-command: line}}
- names: powershell pwsh
  operands: line
  language: powershell
  style: windows
  flags: {-command|-c: line, -file|-f: script, -encodedcommand|-e|-ec|-enc: value, -executionpolicy|-ep: value, -windowstyle|-w: value}
- {names: cmd, language: cmd, style: windows, flags: {/c /k: line}}
- {names: python py pypy pypy3 ipython, operands: script, language: python, lists_all_values: true, flags: {-c: code, -m: module, -W -X --check-hash-based-pycs: value}}
- names: node nodejs tsx ts-node deno bun
  operands: script
  language: javascript
  flags: {-e|--eval -p|--print: code, -c|--check: {turns: {script: list}}, -r|--require --import --loader: value, --env-file: use}
  commands:
    - {names: run, operands: script, language: javascript}
    - {names: eval, operands: code, language: javascript}
    - {names: test add install remove x build fmt lint}
- {names: perl ruby, operands: script, language: code, flags: {-e -E: {takes: sed, turns: {script: read}}, -i: {turns: {read: edit, script: edit}}, -I -M: value}}
- {names: php osascript lua rscript, operands: script, language: code, flags: {-r -e: code}}

# The shell's own state
- {names: cd chdir pushd set-location sl push-location, operands: enter, style: windows, traits: [passive, changes_directory], flags: {-path|-literalpath: enter}}
- {names: export declare typeset local readonly set, operands: assign, traits: [prints_environment, passive], flags: {-o: value}}
- {names: read mapfile readarray, operands: variable, traits: [filter], flags: {-p: message, -d -n -t -u: value}}
- {names: printenv, traits: [prints_environment]}
- {names: 'true :', traits: [passive, truncates]}
- {names: unset alias unalias false exit return sleep wait pwd, traits: [passive]}
- {names: kill pkill killall pgrep ps history date seq uname id whoami hostname}

# Wrappers
- {names: sudo doas, operands: command, traits: [elevates], flags: {-u|--user: value, -g|--group: value, -p|--prompt: message, -D|--chdir: directory, -i|--login: null, -s|--shell: null, -E -H -n -k -b: null, -S|--stdin: {adds: [password_input]}, -l|--list: {turns: {command: value}}}}
- {names: su runuser, flags: {-c|--command: code, -s|--shell: value, -u|--user: {takes: value, turns: {value: command}}}}
- {names: env, operands: command, traits: [prints_environment], flags: {-i: null, -u|--unset: value, -C|--chdir: directory, -S|--split-string: line}}
- {names: command, operands: command, flags: {-v -V: {turns: {command: say}}}}
- {names: builtin busybox call pkexec unbuffer torsocks fakeroot eatmydata chronic coproc, operands: command}
- {names: exec caffeinate proxychains proxychains4 sandbox-exec, operands: command, flags: {-a -f -p: value}}
- {names: xvfb-run firejail valgrind setpriv prlimit numactl cgexec dotenv torify catchsegv, operands: command}
- {names: rtk, operands: command, traits: [transparent], commands: [{names: read smart, operands: read..., traits: [filter]}, {names: proxy err test summary, operands: command}]}
- {names: time nohup, operands: command, traits: [transparent]}
- {names: nice stdbuf, operands: command, traits: [transparent], flags: {-n -i -o -e: value}}
- {names: timeout gtimeout, operands: value command, traits: [transparent], flags: {-s|--signal: value, -k|--kill-after: value}}
- {names: setsid ionice strace ltrace, operands: command}
- {names: taskset chrt gosu su-exec, operands: value command}
- {names: flock sg, operands: value command, flags: {-w: value, -c|--command: code}}
- {names: hyperfine concurrently parallel, operands: guess...}
- {names: watch, operands: line, flags: {-n|--interval: value}}
- {names: script, operands: write, flags: {-c|--command: code}}
- {names: sshpass, operands: command, flags: {-p: password, -f: use}}
- {names: xargs, operands: command, traits: [appends_input, passive], flags: {-I -J: placeholder, -n -P -L -d -s -E: value, -a: read, -0 -r -t: null}}
- {names: npx bunx uvx pnpx, operands: command, flags: {-p|--package --from --with: value, -c|--call: code, -y|--yes: null}}
- {names: corepack, operands: command}
- {names: chroot, operands: place command}
- {names: nsenter, operands: command, flags: {-t|--target: place}}
- {names: unshare, operands: command}
- {names: wsl, operands: command, style: words, flags: {-d|--distribution: place, -u|--user: value, -e|--exec: command}}
- {names: systemd-run, operands: command, flags: {-u|--unit -p|--property --on-calendar --on-active --on-boot: value}}
- {names: start-process saps start, operands: guess..., style: windows, flags: {-verb: value, -windowstyle: value}}
- {names: screen, operands: command, flags: {-S -t -p -c: value, -X: {turns: {command: guess}}}}
- names: tmux
  operands: guess...
  flags: {-t -s -S -L -n: value, -c: directory}
  commands: [{names: new new-session new-window neww split-window splitw run run-shell, operands: line, flags: {-d: null}}]
- {names: direnv, commands: [{names: exec, operands: value command}]}
- {names: nix, operands: guess..., flags: {-c|--command: command}}
- {names: nix-shell, operands: guess..., flags: {--run --command: code}}
- names: uv poetry pipenv pdm hatch rye pixi conda mamba micromamba bundle mise pnpm yarn npm
  commands:
    - {names: run exec x dlx, operands: command, flags: {--with --python --project --directory --extra --group --env-file -n -p --filter: value, -c|--call: code}}
    - &installing
      names: install i add download get
      operands: package...
      flags:
        -i|--index-url --extra-index-url --index --registry --source --git -f|--find-links: package
        -r|--requirement: read
        -t|--target --prefix --root --cache --cache-dir -d|--dest: alter
    - {names: pip, commands: [*installing]}
    - {names: publish, flags: {-p|--password --otp --token: password, -u|--username: value}}
    - {names: venv, operands: alter, flags: {-p|--python: value}}

# Printing, searching and filtering
- {names: echo printf print say which whatis help man tldr get-help get-command, operands: say..., traits: [leading_flags, passive], flags: {-v: variable, -l: {turns: {say: read}}}}
- {names: 'write-host write-output write-warning write-error if else try catch foreach foreach-object % where-object ?', operands: say..., style: windows}
- names: cat tac nl less more wc uniq column rev fold strings xxd od hexdump bat zcat pbcopy md5sum sha1sum sha256sum shasum cmp diff comm paste
  operands: read...
  traits: [filter]
- {names: head tail, operands: read..., traits: [filter], flags: {-n|--lines: value, -c|--bytes: value}}
- {names: base64 base32 basenc, operands: read..., traits: [filter], flags: {-d|-D|--decode: null, -w|--wrap: value, -o|--output: write}}
- {names: sort, operands: read..., traits: [filter], flags: {-k -t: value, -o|--output: write}}
- {names: cut, operands: read..., traits: [filter], flags: {-d -f -c -b: value}}
- {names: tr, traits: [filter]}
- {names: tee sponge, operands: write..., traits: [filter]}
- names: get-content gc type import-csv
  operands: read...
  style: windows
  traits: [filter]
  flags: {-path|-literalpath: read, -totalcount -tail -encoding: value}
- {names: select-object select sort-object out-string out-null out-host format-table format-list convertto-json convertfrom-json measure-object, style: windows, traits: [filter]}
- names: grep egrep fgrep zgrep
  operands: term read...
  traits: [filter, works_here, searches]
  lists_all_values: true
  flags: &grep
    -e|--regexp: {takes: pattern, turns: {term: read}}
    -f|--file: {takes: read, turns: {term: read}}
    -r|-R|--recursive: {adds: [recursive]}
    -A -B -C -m|--max-count --context --after-context --before-context: value
    --include --exclude-from --label --binary-files --group-separator -d --directories -D --devices: value
    --exclude --exclude-dir: message
- {names: ag ack, operands: term read..., traits: [filter, recursive, works_here, searches], flags: {<<: *grep, -g -G --depth --ignore --ignore-dir: value}}
- names: rg
  operands: term read...
  traits: [filter, recursive, works_here, searches]
  lists_all_values: true
  flags:
    <<: *grep
    --color --colors --sort --sortr --max-depth --maxdepth --max-filesize -M|--max-columns -j|--threads -E|--encoding: value
    --engine --replace --type-not --type-add --type-clear --ignore-file --ignore-dir --pre-glob --path-separator: value
    --context-separator --field-context-separator --field-match-separator --dfa-size-limit --regex-size-limit: value
    --hostname-bin --hyperlink-format --generate: value
    --ignore --count --fixed-strings: null
    --files: {turns: {term: list, read: list}}
    -g|--glob --iglob -t|--type -T: value
    --pre: guess
- {names: select-string sls findstr, operands: term read..., style: windows, traits: [filter, searches], flags: {-pattern: {takes: pattern, turns: {term: read}}, -path|-literalpath: read, /s: {adds: [recursive]}}}
- {names: jq yq, operands: term read..., traits: [filter], lists_all_values: true, flags: {--indent -L -o --output-format -p --input-format -I: value, --slurpfile --rawfile: {takes: value, turns: {term: read}}, -i|--inplace: {turns: {read: edit}}, -f: read, --arg --argjson: {takes: value, turns: {read: guess, term: guess}}}}
- names: awk gawk mawk
  operands: term read...
  traits: [passive]
  acts_if: 'system|getline|ARGV|/inet|print[^;}]*[|>]'
  flags: {-F -v: value, -f: {takes: read, turns: {term: read}}}
- names: sed gsed
  operands: sed read...
  traits: [passive]
  lists_all_values: true
  flags: {-l|--line-length: value, -e|--expression: {takes: pattern, turns: {sed: read}}, -f|--file: {takes: read, turns: {sed: read}}, -i|--in-place: {turns: {read: edit}}}

# Files
- {names: ls du tree, operands: list..., traits: [names_only, works_here]}
- names: 'stat file test [ [[ readlink realpath shellcheck getfacl lsattr namei'
  operands: list...
  traits: [names_only]
- {names: get-childitem gci dir get-item gi test-path resolve-path get-acl, operands: list..., style: windows, traits: [names_only], flags: {-path|-literalpath: list, -recurse|/s: {adds: [recursive]}, -filter -include -exclude: value}}
- {names: chmod, operands: mode alter..., traits: [changes_metadata], lists_all_values: true, flags: {-R|--recursive: null}}
- {names: chown chgrp, operands: value alter..., traits: [names_only, changes_metadata], lists_all_values: true, flags: {--from: value, -R|--recursive: null}}
- {names: chattr setcap, operands: value alter..., traits: [changes_metadata]}
- {names: find, style: words, traits: [passive]}
- {names: fd fdfind, operands: term list..., flags: {-e|--extension -t|--type -d|--max-depth -E|--exclude: value, -x|--exec -X|--exec-batch: command}}
- {names: dd, operands: option...}
- {names: join-path, operands: say..., style: windows, flags: {-path -childpath: say}}
- {names: touch, operands: write..., flags: {-t -d: value, -r: list}}
- {names: truncate, operands: write..., traits: [truncates], flags: {-s|--size: value, -r: list}}
- {names: mkdir md mkfifo, operands: alter..., flags: {-m|--mode: value}}
- {names: rm unlink shred srm, operands: delete..., flags: &deleting {-r|-R|--recursive: {adds: [recursive]}, -f|--force: null, -n: value}}
- {names: rmdir, operands: delete..., traits: [deletes_if_empty], flags: *deleting}
- {names: trash trash-put, operands: delete..., traits: [moves], flags: *deleting}
- {names: rimraf del-cli, operands: delete..., traits: [recursive]}
- {names: remove-item ri del erase rd, operands: delete..., style: windows, flags: {-path|-literalpath: delete, -recurse|/s: {adds: [recursive]}, -erroraction: value}}
- names: cp install ditto
  operands: source... target
  flags: &copying
    -r|-R|--recursive -a|--archive: {adds: [recursive]}
    -t|--target-directory: {takes: folder, turns: {target: source}}
    -m|--mode: value
    -o|--owner -g|--group: value
- {names: mv, operands: move... target, traits: [recursive, moves], flags: *copying}
- {names: ln, operands: link... target, flags: *copying}
- {names: copy-item copy cpi xcopy robocopy, operands: source... target, style: windows, flags: {-path|-literalpath: source, -destination: target, -recurse|/s /e: {adds: [recursive]}, /mir /purge: {adds: [recursive, mirrors]}}}
- {names: move-item move mi rename-item ren, operands: move... target, style: windows, traits: [moves], flags: {-path|-literalpath: move, -destination -newname: target}}
- {names: clear-content, operands: write..., style: windows, traits: [truncates], flags: {-path|-literalpath: write}}
- names: set-content add-content ac out-file new-item ni tee-object
  operands: write say...
  style: windows
  traits: [filter]
  flags: {-path|-literalpath -filepath: write, -value -inputobject: say, -encoding -itemtype: value}
- names: tar bsdtar gtar
  style: letters
  operands: read...
  traits: [recursive]
  flags: {-f|--file: archive, -c|--create -r|--append: {turns: {archive: write}}, -x|--extract: {turns: {read: value}, adds: [fills_directory]}, -t|--list: {turns: {read: value}}, -C|--directory: directory, --exclude: message, -T: read}
- {names: zip, operands: write read..., flags: {-r: {adds: [recursive]}, -q -j -v -y -e -u -9: null, -P|--password: password, -x: message}}
- {names: 7z 7za, operands: value write read..., traits: [recursive], flags: {-p: password}}
- {names: compress-archive, operands: read write, style: windows, traits: [recursive], flags: {-path|-literalpath: read, -destinationpath: write}}
- {names: gzip gunzip bzip2 xz zstd, operands: read...}
- {names: unzip, operands: read value..., flags: {-P: password, -d: alter, -o -q -l -p -j -n: null}}
- {names: expand-archive, operands: read alter, style: windows, flags: {-path|-literalpath: read, -destinationpath: alter}}
- {names: apply_patch applypatch, operands: patch, input: patch}
- {names: patch, operands: edit, input: patch, flags: {-i: read, -p: value, -d: directory}}
- {names: openssl, style: words, flags: {-in: read, -out -keyout: write, -key -inkey -CAkey: use, -k -K -pass -passin -passout: password, -connect: host}}
- {names: gpg gpg2, operands: guess..., flags: {-o|--output: write, --passphrase: password, -r|--recipient: value}}

# The network
- names: curl
  operands: url...
  flags:
    --url: url
    -O|--remote-name: {adds: [saves]}
    -d|--data --data-binary --data-urlencode --data-ascii --data-raw --json -F|--form: data
    -T|--upload-file: source
    -o|--output: write
    -c|--cookie-jar -D|--dump-header: write
    --output-dir: directory
    -K|--config: read
    -H|--header -b|--cookie: header
    -u|--user --proxy-user: login
    --oauth2-bearer: password
    -E|--cert --key --cacert --netrc-file: use
    -x|--proxy --socks5 --socks5-hostname: host
    -X|--request: value
    -A|--user-agent -e|--referer -w|--write-out -m|--max-time --connect-timeout --retry --retry-delay -r|--range -C: value
    --unix-socket --resolve --noproxy --proto --max-redirs --interface --limit-rate: value
- names: wget
  traits: [saves]
  operands: url...
  flags:
    -O|--output-document: write
    --post-file --body-file: source
    --post-data --body-data: data
    --header --user: header
    --password --http-password: password
    -P|--directory-prefix: directory
    -o -T|--timeout -t|--tries -U|--user-agent --method -e: value
- names: invoke-webrequest iwr invoke-restmethod irm start-bitstransfer
  operands: url value...
  style: windows
  flags: {-uri -source: url, -body -form: data, -infile: source, -outfile -destination: write, -headers -credential: header, -method -contenttype -timeoutsec -useragent: value}
- {names: http https xh, operands: guess..., flags: {-a|--auth: login}}
- {names: nc ncat netcat telnet ftp, operands: host value..., flags: {-v -z -n -u -N: null, -e -c --exec --sh-exec: value, -w -p -q -i -s -x: value, -l|--listen -U: {turns: {host: value}}}}
- {names: dig nslookup host ping ping6 traceroute resolve-dnsname, operands: host..., flags: {-c -W -t -p -i -n: value}}
- {names: mail mailx sendmail mutt, operands: host..., flags: {-s: message, -a -A: source}}
- names: ssh autossh mosh
  operands: host line
  lists_all_values: true
  flags: &ssh
    -i: use
    -o: option
    -F: use
    -J: host
    -L -R -D -p -l -b -B -c -e -m -M -I -O -P -Q -S -w -W -E: value
- {names: ssh-copy-id, operands: host, flags: *ssh}
- {names: scp sftp, operands: source... target, flags: {-i -F: use, -o: option, -J: host, -P -l -c: value, -r: {adds: [recursive]}}}
- {names: rsync, operands: source... target, flags: {-e|--rsh: code, -r|--recursive -a|--archive: {adds: [recursive]}, --delete --delete-after --delete-before: {adds: [mirrors]}, --exclude: message, --include --filter -f: value}}
- {names: ssh-add, operands: use...}
- names: ssh-keygen
  flags: {-f: write, -l -F -R -y: {turns: {write: use}}, -p: {turns: {write: read}}, -N -P: password, -C -t -b: value}
- {names: smbclient, operands: url value..., flags: {-U|--user: login, -c: value}}

# Databases
- {names: psql, operands: guess..., flags: &postgres {-h|--host: host, -d|--dbname: guess, -c|--command -U -p: value, -f|--file: guess, -o: write}}
- {names: pg_dump pg_dumpall, operands: guess..., flags: {<<: *postgres, -f|--file: write, -t|--table -F|--format: value}}
- {names: sqlite3 duckdb, operands: read value..., style: words}
- {names: mosquitto_pub mosquitto_sub, operands: guess..., flags: &messaging {-h|--host: host, -m|--message -u: value, -p -P|--password: password}}
- {names: mongodump mongoexport, operands: guess..., flags: {<<: *messaging, -o|--out --archive: write}}
- {names: mongosh mongo, operands: guess..., language: javascript, flags: {<<: *messaging, --eval: code}}
- {names: mysql mysqldump mariadb, flags: {-h|--host: host, -e|--execute -u -P: value, -p|--password: password}}
- {names: sqlcmd osql bcp, flags: {-S: host, -P: password, -U -d -Q -q: value, -i: read, -o: write}}
- {names: redis-cli, flags: {-h: host, -u: url, -a|--pass: password, -p -n: value}}
- {names: ldapsearch ldapmodify ldapadd, flags: {-H: url, -w: password, -D -b: value}}

# Version control
- names: git
  traits: [takes_prose]
  flags: {-C: directory, -c: option, --git-dir --work-tree: value}
  commands:
    - {names: rebase difftool, flags: {-x|--exec --extcmd: code}}
    - {names: filter-branch, flags: {--tree-filter --index-filter --env-filter --msg-filter: code}}
    - {names: bisect, commands: [{names: run, operands: command}]}
    - names: commit tag notes stash merge revert
      input: message
      flags: {-m|--message: message, -F|--file: read}
    - {names: log shortlog rev-list, flags: &searching {-S -G --grep --author --format --pretty: message}}
    - {names: show cat-file, operands: revision..., flags: *searching}
    - {names: grep, operands: term value..., traits: [filter], lists_all_values: true, flags: {<<: *grep, --max-depth --threads: value, -O|--open-files-in-pager: guess}}
    - {names: status checkout switch restore branch ls-files ls-tree check-ignore check-attr, operands: list..., flags: {-b -c -m: message}}
    - {names: add stage blame, operands: list..., traits: [stages]}
    - {names: rm, operands: delete..., flags: {-r: {adds: [recursive]}, --cached -n|--dry-run: {turns: {delete: list}}}}
    - {names: clean, operands: delete..., traits: [recursive, works_here], flags: {-n|--dry-run: {turns: {delete: list}}, -e|--exclude: value}}
    - {names: init, operands: alter, flags: {-b: value}}
    - {names: worktree, commands: [{names: add, operands: alter value, flags: {-b -B: value}}]}
    - {names: diff, flags: {--no-index: {turns: {value: read}}}}
    - {names: apply am, operands: read..., input: patch}
    - {names: push pull fetch ls-remote, operands: guess..., flags: &fetching {-b|--branch --depth -o: value, -f|--force: null}}
    - {names: clone, operands: guess alter, traits: [fills_directory], flags: *fetching}
    - {names: submodule, commands: [{names: add, operands: guess alter, flags: *fetching}, {names: foreach, operands: line}]}
    - {names: config, flags: {-f|--file: value}, commands: [{names: core.sshCommand core.sshcommand, operands: code}]}
    - {names: archive bundle, flags: {-o|--output: write}}
- names: gh glab
  traits: [takes_prose]
  flags: {-R|--repo: value, -q|--jq: value}
  commands:
    - &discussing
      names: pr issue mr
      input: message
      service: github.com
      flags: {-t|--title -b|--body -n|--notes -m|--message -d|--description -S|--search: message, -F|--body-file --notes-file: source}
    - {<<: *discussing, names: release, commands: [{names: create upload, operands: value source..., service: github.com}]}
    - {names: search, operands: message...}
    - {names: api, service: api.github.com, flags: {-f|--raw-field -F|--field: data, --input: source, -H: header, -X|--method: value}}
    - {names: gist, commands: [{names: create new, operands: source..., service: gist.github.com, flags: {-d|--desc -f: message, -p|--public: null}}]}
- {names: pytest, flags: {-k: message}}

# Administration
- {names: journalctl dmesg, traits: [passive]}
- {names: systemctl service launchctl supervisorctl loginctl sysctl ufw nft mount}
- {names: iptables ip6tables, flags: {-d|--destination: message}}
- {names: sc net netsh reg schtasks taskkill wevtutil auditpol runas cmdkey vaultcmd icacls, style: windows}
- {names: certutil bitsadmin mshta regsvr32 psexec psexec64, operands: guess..., style: windows}
- {names: crontab, operands: read, flags: {-u: value}}
- {names: chpasswd, traits: [password_input]}
- {names: usermod useradd, flags: {-G|--groups -g|--gid -u|--uid: value, -p|--password: password}}
- {names: security, flags: {-p: password, -s -a -k: value}}

# Packages
- {names: apt apt-get apt-cache dpkg dnf yum apk pacman brew choco winget snap rustup}
- {names: twine vsce ovsx, operands: guess..., flags: {-p|--password --pat: password, -u|--username: value}}
- {names: dotnet nuget, operands: guess..., flags: {-k|--api-key: password}}
- {names: venv virtualenv, operands: alter, flags: {-p|--python --prompt: value}}
- {names: pip pipx go, commands: [*installing]}
- {names: gem cargo, commands: [*installing, {names: publish push, flags: {--otp --token: password}}]}

# Containers and clusters
- names: docker podman nerdctl docker-compose
  flags: {-H|--host: value, --context -f|--file -p|--project-name: value, --config: use}
  commands:
    - names: run create
      operands: place command
      traits: [valued_flags]
      flags:
        -v|--volume --mount: mount
        -e|--env -p|--publish -w|--workdir -u|--user -l|--label -m -h -a -c: value
        --env-file: use
        -d|--detach: null
        --rm -i -t: null
        --privileged: null
        --init --interactive --tty --read-only --quiet --no-deps --service-ports --no-healthcheck --publish-all --build: null
    - {names: exec, operands: place command, flags: {-e|--env -u|--user: value, -w|--workdir: directory, -i -t -T -d: null}}
    - {names: cp, operands: source... target, traits: [in_container, recursive]}
    - {names: login, flags: {-p|--password: password, -u|--username: value, --password-stdin: {adds: [password_input]}}}
    - {names: pull push, operands: package}
    - {names: logs, flags: {-f|--follow: null}}
    - {names: rm rmi, flags: {-f|--force: null}}
- names: kubectl oc k
  flags:
    --kubeconfig --client-key --client-certificate --certificate-authority: use
    --token: password
    -n|--namespace: value
    -o|--output: value
    -A|--all-namespaces: null
    -c|--container -l|--selector --context --cluster --as -s|--server --image --replicas --type -p|--patch --overrides --field-selector: value
  commands:
    - {names: exec rsh debug run, operands: place command, flags: {-i -t: null}}
    - {names: cp, operands: source... target, traits: [in_container, recursive]}
    - {names: apply create replace delete, flags: {-f|--filename --from-file --from-env-file: read}}
- {names: helm k9s flux argocd kind istioctl stern velero, flags: {--kubeconfig: use, -n|--namespace: value, -f|--values: read}}
- {names: ansible ansible-playbook, operands: guess..., flags: {--private-key --key-file: use, -i: value}}

# Clouds
- {names: terraform tofu terragrunt, operands: guess..., style: words, flags: {-chdir: directory}}
- names: aws
  flags: {--profile --region --output --query --endpoint-url: value}
  commands:
    - {names: s3, commands: [{names: cp sync mv, operands: source... target, traits: [recursive]}]}
- names: gcloud
  flags: {--key-file --cred-file: use, --project --zone --region: value, --command: code}
  commands:
    - {names: storage, commands: [{names: cp rsync mv, operands: source... target, traits: [recursive]}]}
- {names: gsutil rclone azcopy, flags: {--exclude --include --filter --config --transfers: value, -P|--progress -m -r|-R: null}, commands: [{names: cp copy copyto sync rsync mv move, operands: source... target, traits: [recursive]}, {names: rcat, operands: target}]}
- {names: az, flags: {-p|--password: password}}
