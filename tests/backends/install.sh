#!/usr/bin/env bash
# Installs the real servers into .cache/bin: all of them, or those named. What is there already is kept.
# Outside CI, one that cannot be installed is reported and its tests skip.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cache=$here/../../.cache
bin=$cache/bin
mkdir -p "$bin"

# Go's own cache makes an unchanged build quick.
collector() { go -C "$here/collector" build -buildvcs=false -o "$bin/collector" .; }
jaeger() { go -C "$here/jaeger" build -buildvcs=false -o "$bin/jaeger" github.com/jaegertracing/jaeger/cmd/jaeger; }
provider() { go -C "$here/provider" build -buildvcs=false -o "$bin/provider" .; }
shellparser() { go -C "$here/shellparser" build -buildvcs=false -o "$bin/shellparser" .; }

refresh_apt() { [ "$(id -u)" != 0 ] || apt-get update -qq; }

# Unpacked, not installed: Debian would start them as services on every interface.
prometheus() {
  local templates=usr/share/prometheus/alertmanager # Debian's Alertmanager reads them only from this path.
  [ -x "$bin/prometheus-alertmanager" ] && [ -f "/$templates/default.tmpl" ] && return
  mkdir -p "$cache/debian" && cd "$cache/debian" && refresh_apt &&
    apt-get download -qq prometheus prometheus-alertmanager &&
    for package in ./*.deb; do dpkg -x "$package" . || return; done &&
    ln -sf ../debian/usr/bin/{prometheus,promtool} "$bin" &&
    { [ -f "/$templates/default.tmpl" ] || install -D -m 644 -t "/$templates" "$templates"/*.tmpl; } &&
    ln -sf ../debian/usr/bin/prometheus-alertmanager "$bin"
}

nginx() {
  [ -x "$bin/nginx" ] && return
  micromamba create --yes --quiet --prefix "$cache/nginx" --channel conda-forge nginx &&
    ln -sf ../nginx/sbin/nginx "$bin"
}

kubernetes() {
  [ -x "$bin/kube-apiserver" ] && return
  micromamba create --yes --quiet --prefix "$cache/kubernetes" --channel conda-forge \
    kubernetes-server=1.34 kubernetes-client=1.34 etcd kustomize docker-compose &&
    ln -sf ../kubernetes/bin/{etcd,kubectl,kustomize,docker-compose,kube-apiserver} "$bin"
}

# Debian builds Prometheus without Kubernetes discovery.
discovery() {
  [ -x "$bin/prometheus-with-kubernetes" ] && return
  micromamba create --yes --quiet --prefix "$cache/discovery" --channel conda-forge prometheus=2.34 &&
    ln -sf ../discovery/bin/prometheus "$bin/prometheus-with-kubernetes"
}

postgres() {
  [ -x "$bin/postgres" ] && return
  micromamba create --yes --quiet --prefix "$cache/postgres" --channel conda-forge postgresql &&
    ln -sf ../postgres/bin/{initdb,postgres} "$bin"
}

# Unpacked with its libraries, for the same reason as Prometheus.
pgbouncer() {
  [ -x "$bin/pgbouncer" ] && return
  mkdir -p "$cache/pgbouncer" && cd "$cache/pgbouncer" && refresh_apt &&
    apt-get download -qq pgbouncer libc-ares2 libevent-2.1-7 &&
    for package in ./*.deb; do dpkg -x "$package" . || return; done &&
    ln -sf ../pgbouncer/usr/sbin/pgbouncer "$bin"
}

tinyproxy() {
  [ -x "$bin/tinyproxy" ] && return
  mkdir -p "$cache/tinyproxy" && cd "$cache/tinyproxy" && refresh_apt &&
    apt-get download -qq tinyproxy-bin && dpkg -x ./tinyproxy-bin_*.deb . &&
    ln -sf ../tinyproxy/usr/bin/tinyproxy "$bin"
}

javascript() { cd "$here/node" && npm install --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel=error; }

browser() {
  command -v chromium > /dev/null && return
  refresh_apt && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium > /dev/null
}

[ $# -gt 0 ] || set -- collector jaeger provider shellparser prometheus nginx kubernetes discovery postgres pgbouncer tinyproxy javascript browser
for part in "$@"; do
  echo "Preparing $part"
  if ! ("$part"); then
    echo "Could not install $part" >&2
    [ -z "${CI:-}" ] || exit 1
  fi
done
