# The commands that install or run a package.
#
#   programs     The manager's names.
#   type         The package URL's type, which also selects the syntax of a specifier.
#   value_flags  The flags whose value may be the next word. Any other flag is a switch.
#   switches     If it is set, any other long flag takes a value.
#   commands     Maps subcommands, with `|` between aliases, to the meaning of their operands. '' is for no subcommand.
#     operands   `all` are packages; only the `first` is, and the other words are its arguments; `initializer` is like
#                `first`, but `x` stands for `create-x`; or `none` is.
#     flags      Flags whose value is the `package` instead of the operand, an `extra` package, or the `version`.

- programs: npm
  type: npm
  value_flags: &npm_flags >-
    -C --prefix --workspace --registry --cache --tag --omit --include --loglevel --userconfig --before --cpu --os --libc
    --install-strategy --save-prefix --otp --scope -c --call -w
  commands:
    install|i|in|add|isntall|install-test|it|update|up|upgrade: {operands: all}
    exec|x: &npx {operands: first, flags: {-p: package, --package: package}}
    create|init: &create {operands: initializer}
- {programs: npx, type: npm, value_flags: *npm_flags, commands: {'': *npx}}
- {programs: bunx pnpx, type: npm, value_flags: --registry, commands: {'': *npx}}
- programs: pnpm yarn bun
  type: npm
  value_flags: >-
    -C --dir --cwd -F --filter --registry --reporter --store-dir --virtual-store-dir --modules-folder --cache-folder
    --cache-dir --network-timeout --network-concurrency --mode --loglevel --backend --linker --allow-build --cpu --os
  commands:
    add|a|install|i|update|up|upgrade|global add|workspace * add: {operands: all}
    dlx|x: *npx
    create: *create

- programs: pip $pip pipx uv uvx poetry pdm pipenv rye
  type: pypi
  value_flags: >-
    -r --requirement --requirements -c --constraint --constraints -e --editable -t --target -d --dest -i --index-url
    --extra-index-url --index --default-index --index-strategy -f --find-links --trusted-host --proxy --cert --client-cert
    --prefix --root --src --cache-dir --log --timeout --retries --platform --python-version --python-platform --abi
    --implementation --only-binary --no-binary --upgrade-strategy --progress-bar --root-user-action --report --hash
    -C --config-settings -p --python --project --directory --config-file --env-file --package -G --group --extra -E --extras
    --optional --source --script --override --overrides --resolution --prerelease --exclude-newer --link-mode --color
    -P --upgrade-package --reinstall-package --with-requirements --with-editable --marker --branch --rev --tag --bounds
    --torch-backend --pip-args --suffix -w --wheel-dir
  commands:
    install|download|wheel|add|upgrade|inject|pip install: {operands: all}
    tool install: {operands: all, flags: {--with: extra, --from: package}}
    tool run: &uvx {operands: first, flags: {--with: extra, -w: extra, --from: package, --spec: package}}
    run: {operands: none, flags: {--with: extra, -w: extra}}
- {programs: uvx, type: pypi, commands: {'': *uvx}}
- {programs: pipx, type: pypi, commands: {run: *uvx}}
- programs: conda mamba micromamba
  type: conda
  value_flags: -n --name -p --prefix -c --channel -f --file -r --root-prefix --clone
  commands: {install|create: {operands: all}}

- programs: cargo
  type: cargo
  value_flags: >-
    -F --features -p --package --manifest-path --rename --registry --index --root --bin --example --target --target-dir
    --profile --branch --tag --rev -j --jobs --config --color -Z
  commands:
    add|install|binstall: {operands: all, flags: {--version: version, --vers: version, --git: extra, --path: package}}
- programs: go
  type: golang
  value_flags: -C -tags -ldflags -gcflags -mod -modfile -o -p -exec
  commands:
    get|install|mod download: {operands: all}
    run: {operands: first}
- programs: gem bundle
  type: gem
  value_flags: -i --install-dir -n --bindir -s --source --platform -g --group -r --require --path --git --branch --jobs -j --without
  commands:
    install|i|add: {operands: all, flags: {-v: version, --version: version}}

- {programs: brew, type: brew, value_flags: --appdir --cc, commands: {install|reinstall|upgrade: {operands: all}}}
- programs: apt apt-get aptitude
  type: deb
  value_flags: -o --option -t --target-release -c --config-file
  commands: {install|reinstall|download: {operands: all}}
- {programs: apk, type: apk, value_flags: -t --virtual -X --repository -p --root, commands: {add: {operands: all}}}
- {programs: dnf yum microdnf, type: rpm, value_flags: --enablerepo --disablerepo --repo -x, commands: {install: {operands: all}}}

- programs: docker podman nerdctl
  type: docker
  value_flags: -H -c -e -p -v -w -u -l -m -h -a
  switches: >-
    --rm --detach --interactive --tty --init --privileged --read-only --quiet --publish-all --no-healthcheck --all-tags
    --oom-kill-disable --sig-proxy --disable-content-trust --use-api-socket --replace --rmi --debug --tls --tlsverify
  commands:
    run|create|pull|container run|container create|image pull: {operands: first}
