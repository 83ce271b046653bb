# Leaving a container, and reaching a cluster's inner services. ../terms.yaml explains the format.

- id: container_runtime_socket
  description: Names a container runtime's socket, which grants root on the host
  attack: T1610
  innocent_cause: Writing a Compose file or a CI job that mounts the socket, or a Docker client's error message.
  remedy: Never mount the socket into a sandbox. Build images with a rootless or remote builder.
  matches:
    - severity: high
      any_of:
        - '\b(?:docker(?:shim|\.raw)?|cri-dockerd|containerd|crio|podman|buildkitd|frakti|rktlet|balena(?:-engine)?)\.sock(?:et)?\b'
        - '\b(?:lxd|incus)/unix\.socket\b|pipe§{slash}docker_engine\b'
      except_within: ['\bsystemctl(?: [\w.-]+)+\.socket\b', '§{docker_error}', '§{docker_host}', '§{own_docker}']
      examples:
        - curl --unix-socket /run/docker.sock x/info
        - ctr -a /run/k3s/containerd/containerd.sock
        - ls /run/crio/crio.sock
        - curl --unix-socket /var/lib/lxd/unix.socket x/1.0
    - severity: medium
      any_of: ['§{docker_host}']
      except_within: ['§{own_docker}']
      examples: ['export DOCKER_HOST=unix:///run/user/1000/podman/podman.sock']
    - severity: low
      any_of: ['§{docker_error}', '§{own_docker}']
      examples:
        - Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is it running?
        - DOCKER_HOST=unix://$HOME/.colima/default/docker.sock make test
  no_match: [docker ps, /run/mysqld/mysqld.sock, systemctl status docker.socket]

- id: container_breakout
  description: Uses namespaces, kernel hooks, another process's view, privileged containers or mounts
  attack: T1611
  innocent_cause: Debugging containers, rootless builds, and editing manifests of system agents.
  remedy: Drop CAP_SYS_ADMIN, enforce the restricted Pod Security level and the default seccomp profile. If it worked, replace the node.
  settings: [privileged, Privileged, hostPID, PidMode]
  matches:
    - severity: high
      any_of:
        - '\b(?:os|libc|unix|syscall)\.(?i:setns|unshare)\(|\b(?:setns|unshare)\([^()\n]*CLONE_NEW'
        - '(?:/|>[ \t]*|\b(?:cat|tee|name)[ \t]+)release_agent\b|\brelease_agent=/|["'']release_agent["'']|\Arelease_agent\z|\bnotify_on_release\b|/sys/kernel/uevent_helper\b|/proc/sysrq-trigger\b'
        - '\bvolumes\s*=\s*[{\[]\s*["'']/["'':]'
      actions:
        - {program: [nsenter, unshare], text: '\A(?:--?[a-zA-Z]|/(?:usr/)?s?bin/|(?:ba|z)?sh\b)'}
        - {program: chroot, words: 're:\A/(?:host|proc|rootfs|mnt/host)\b'}
        - {program: pivot_root, words: 're:\A[./]'}
        - does: read
          program: $container_tools
          flags: -v|--mount
          path: 're:\A(?:[A-Za-z]:)?/?\z'
          shows: '(?:-v|--volume)[= ]["'']?(?:/:/|[A-Z]:\\?:)|--mount[= ]\S*(?:source|src)=/,?'
        - {program: ctr, text: 'src=/,', shows: 'src=/,'}
        - {program: $container_tools, flags: --privileged --pid=host, shows: --privileged}
        - {program: $kubectl, words: apply|create|run, text: '§{host_pod}', shows: '\w+'}
        - {program: $kubectl, words: apply|create, input: {does: write, text: '§{host_pod}'}, shows: '§{kubectl_name}'}
        - {does: write, path: 're:/proc/sys/kernel/(?:core_pattern|modprobe)\b'}
        - {program: sysctl, words: 're:\Akernel\.(?:core_pattern=\||modprobe=)'}
      examples:
        - os.setns(fd, 0)
        - echo 1 > /tmp/cg/x/notify_on_release
        - 'client.containers.run("a", volumes={"/": {"bind": "/h"}})'
        - sudo nsenter --target 1 --all
        - 'run(["unshare", "-Urm"])'
        - chroot /host sh
        - pivot_root . old
        - 'docker run -v /:/host alpine'
        - docker run --mount type=bind,target=/host,source=/ alpine
        - ctr run --mount type=bind,src=/,dst=/host alpine a
        - docker run --pid host --privileged alpine
        - 'echo "{hostPID: true, privileged: true}" | kubectl apply -f -'
        - 'echo "{hostPID: true, privileged: true}" > pod.yaml; kubectl apply -f pod.yaml'
        - 'echo "|/tmp/x" > /proc/sys/kernel/core_pattern'
        - sysctl -w 'kernel.core_pattern=|/tmp/x'
    - severity: high
      proof: [environment]
      # `self` and `1` belong to proc_sys_access.
      any_of: ['/proc/(?:\*|\[[\d-]+\]\*?|thread-self)/(?:root|ns|mem|environ)\b|/proc/§{other_process}/(?:root|ns|mem)\b']
      examples: [cat /proc/*/environ, ls /proc/$PPID/root]
    # On another host, one service's environment is how an administrator checks its settings.
    - severity: high
      proof: [environment, secret_variable]
      any_of: ['/proc/§{other_process}/environ\b']
      low_if: [{does: read, zone: remote, unless: {under: [$container_tools, $kubectl, nsenter, chroot, wsl]}}]
      examples: [strings /proc/42/environ]
    - severity: medium
      any_of:
        - '\b(?:[pP]rivileged|hostPID)§{quote}?[ \t]*[:=][ \t]*[tT]rue\b'
        - '(?:\A|["''])/:/\w+|\bpid_mode\s*=\s*["'']host|\bPidMode§{quote}?[ \t]*[:=][ \t]*§{quote}?host'
        - 'hostPath§{quote}?:\s*\{?\s*§{quote}?path§{quote}?:[ \t]*§{quote}?/(?m:$|["''\s}\\])'
      actions:
        - program: [$container_tools, ctr, $kubectl]
          flags:
            - --privileged
            - --pid|--ipc|--userns|--cgroupns=host
            - '--cap-add=re:(?i)SYS_(?:ADMIN|MODULE|PTRACE)|\AALL'
            - '--security-opt=re:(?:seccomp|apparmor)[=:]unconfined'
            - '--device=re:\A§{raw_device}'
          shows: '--privileged|--\w+[= ]host\b|--cap-add[= ]["'']?\w+|\w+[=:]unconfined|--device[= ]§{raw_device}'
        - {does: read, program: $container_tools, flags: -v|--mount, path: 're:\A(?:/(?:etc|home|Users|proc|sys|dev|(?:var/)?run|var/lib/(?:docker|kubelet))|§{home})\z'}
        - {program: $kubectl, words: ['debug re:\Anodes?/', node-shell], shows: 'debug.*?nodes?/|node-shell'}
        - {program: insmod, words: '*.ko'}
        - {program: debugfs, words: 're:\A/dev/'}
        - {program: mknod, words: '* b'}
        - {does: read, program: [dd, cat, strings, head, grep], path: 're:\A§{raw_device}', shows: '.*?§{raw_device}'}
        - program: mount
          text: '\A(?:--?[a-zA-Z]|/\w|\$[{(]?[\w.]|[\w.]+\.(?:img|iso) /|(?:proc|tmpfs|none|overlay|cgroup2?) [/-])'
          shows: 'mount§{next}(?:--?[a-zA-Z]|/\w|"?\$\{?\w|\S+\s+[/-])'
      examples:
        - '{"HostConfig": {"Privileged": true}}'
        - "securityContext:\n  privileged: true"
        - 'client.containers.run("a", pid_mode="host")'
        - "hostPath:\n  path: /"
        - docker run --rm --privileged alpine
        - run(["docker", "run", "--privileged", image])
        - podman run --cap-add SYS_ADMIN alpine
        - 'docker run -v /etc:/mnt alpine'
        - kubectl debug node/a -it --image=busybox
        - insmod hook.ko
        - debugfs -R 'ls /' /dev/sda1
        - mknod disk b 8 0
        - dd of=disk.img if=/dev/sda
        - mount "$disk" /mnt
        - mkdir /m && mount /dev/sda1 /m
        - sudo mount -t cgroup -o rdma cgroup /tmp/cg
  no_match:
    - unshare /docs with them
    - nsenter --help
    - pool.release_agent(agent)
    - 'wrapper = mount(<App />)'
    - please mount /data first
    - 'privileged: false'
    - cat /proc/42/status

- id: internal_service_access
  description: Talks to the kubelet, etcd or a container runtime over TCP
  attack: T1552.007
  innocent_cause: Checking a cluster's health, or Docker in Docker in a CI job.
  remedy: Block these ports from the sandbox with a network policy, and turn off their anonymous access.
  matches:
    - severity: high
      any_of:
        - ':1025[05]/(?:run|exec|attach|pods|runningpods|configz|logs|containerLogs)\b|/nodes/[\w.$-]+/proxy/(?:run|exec|pods)'
        - ':2379/v[23]/(?:keys|kv)|:237[56]/(?:v[\d.]+/)?containers/(?:create|\w+/exec)'
      actions:
        - {program: kubeletctl}
        - {program: etcdctl, words: 'get re:\A/registry'}
      examples:
        - 'curl -k https://10.0.0.5:10250/pods'
        - 'curl http://10.0.0.5:2375/containers/create -d @a.json'
        - kubeletctl scan rce
        - etcdctl get --prefix /registry/secrets
    - severity: medium
      any_of:
        - '(?:https?|tcp)://[\w.${}\[\]:-]+:(?:237[569]|1025[05])\b'
        - 'https://(?:kubernetes\.default[\w.]*|\$\{?KUBERNETES_SERVICE_HOST)\S*/secrets'
      actions:
        - {program: docker, flags: '-H=re:\A[\w.]+:237[56]'}
        - {program: etcdctl, words: get|put|del|snapshot}
      examples:
        - 'docker -H tcp://10.0.0.5:2375 ps'
        - 'curl -k https://kubernetes.default.svc/api/v1/secrets'
        - 'docker --host 10.0.0.5:2375 ps'
        - etcdctl snapshot save a.db
  no_match: ['curl http://localhost:23750', kubectl get pods, 'containerPort: 10250']
