#!/usr/bin/env bash
# Installs the project outside the checkout, from a built wheel and from a git URL, and runs the demo.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export PIP_DISABLE_PIP_VERSION_CHECK=1

check() {
  "$1/bin/sandbox-escape" demo | grep host_secret_read
  # The console's schema and templates are data files, which a build can leave out.
  status=0
  timeout --preserve-status 8 "$1/bin/sandbox-escape" demo --console > console.out &
  for _ in $(seq 70); do grep -q 'console is at' console.out && break; sleep 0.1; done
  "$1/bin/python" -c 'import sys, urllib.request; assert b"Admin token" in urllib.request.urlopen(sys.argv[1]).read()' \
    "$(grep -o 'http://[^#]*' console.out)" || status=$?
  wait $!
  return $status
}

"${PYTHON:-python3}" -m venv from-wheel
from-wheel/bin/pip wheel --quiet --no-deps "$root"
from-wheel/bin/pip install --quiet ./*.whl
check from-wheel

"${PYTHON:-python3}" -m venv from-git
from-git/bin/pip install --quiet "git+file://$root"
check from-git
