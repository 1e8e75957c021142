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

# install_build_packages: installs what the engine and all its optional features need, if it can.
install_build_packages() {
  install_packages g++ cmake make python3 zlib1g-dev libcli11-dev libfmt-dev nlohmann-json3-dev \
    libtomlplusplus-dev doctest-dev libboost-context-dev libstb-dev libxxhash-dev libprotozero-dev \
    libjpeg-dev libwebp-dev libtiff-dev libexif-dev libcsv-dev libutf8proc-dev \
    libarchive-dev libmatio-dev libcurl4-openssl-dev libmd-dev ||
    echo "going on with what is there; CMake fetches the header-only libraries" >&2
}
