# shellcheck shell=bash
# install_packages NAME...: installs those Debian packages that are missing. Fails if it cannot.
install_packages() {
  local name missing=() sudo=()
  for name in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "installing ${missing[*]}" >&2
  command -v apt-get >/dev/null && "${sudo[@]}" apt-get update -qq &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null &&
    return 0
  echo "could not install these Debian packages: ${missing[*]}" >&2
  return 1
}

# install_wheels REQUIREMENT...: installs Python packages into build/venv, unless that has been done.
install_wheels() {
  local mark="build/venv/installed $*"
  [[ -e $mark ]] && return 0
  install_packages python3-venv && /usr/bin/python3 -m venv build/venv &&
    build/venv/bin/pip install --quiet --no-compile --disable-pip-version-check "$@" && touch "$mark"
}
