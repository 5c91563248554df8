# shellcheck shell=bash
# Installs the distribution's packages that a job needs and that are missing.

# Each line: the job, the Debian and Ubuntu package, the Fedora package.
PACKAGES="
build    g++                   gcc-c++
build    cmake                 cmake
build    ninja-build           ninja-build
build    pkg-config            pkgconf-pkg-config
build    ca-certificates       ca-certificates
build    libopenmpi-dev        openmpi-devel
build    openmpi-bin           openmpi
build    libhwloc-dev          hwloc-devel
build    libnuma-dev           numactl-devel
build    libprotobuf-dev       protobuf-lite-devel
build    protobuf-compiler     protobuf-compiler
build    libspdlog-dev         spdlog-devel
build    libcli11-dev          cli11-devel
build    nlohmann-json3-dev    json-devel
build    libpcre2-dev          pcre2-devel
build    libutf8proc-dev       utf8proc-devel
build    libcurl4-openssl-dev  libcurl-devel
build    libssl-dev            openssl-devel
build    libxxhash-dev         xxhash-devel
build    libboost-dev          boost-devel
build    libedit-dev           libedit-devel
build    libmd4c-dev           md4c-devel
build    python3-jinja2        python3-jinja2
test     libgtest-dev          gtest-devel
test     libgmock-dev          gmock-devel
test     libbenchmark-dev      google-benchmark-devel
test     libsimde-dev          simde-devel
test     libboost-context-dev  boost-devel
test     python3-venv          python3
test     iproute2              iproute
test     util-linux            util-linux
test     hostname              hostname
test     gzip                  gzip
test     openssh-client        openssh-clients
test     locales               glibc-locale-source
test     chromium              chromium
monitor  prometheus            prometheus
deb      file                  file
deb      dpkg-dev              dpkg-dev
rpm      rpm                   rpm-build
sanitize clang                 clang
sanitize llvm                  llvm
sanitize libclang-rt-dev       compiler-rt
guest    qemu-system-x86       qemu-system-x86
guest    busybox-static        busybox
guest    cpio                  cpio
guest    e2fsprogs             e2fsprogs
lint     git                   git-core
lint     clang-format          clang-tools-extra
lint     clang-tidy-22         clang-tools-extra
lint     shellcheck            ShellCheck
"

die() {
  echo "error: $*" >&2
  exit 1
}

has_command() { command -v "$1" >/dev/null; }

is_installed() {
  if has_command apt-get; then
    # Another package may provide it, as with Ubuntu's chromium.
    dpkg-query -W -f '${db:Status-Status} ${Package}, ${Provides},\n' |
      grep '^installed ' | grep -F -e " $1," -e " $1 (" >/dev/null
  else
    rpm -q --whatprovides "$1" >/dev/null
  fi
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif has_command sudo; then
    sudo "$@"
  else
    return 1
  fi
}

# Usage: install_packages JOB...
install_packages() {
  if ! has_command apt-get && ! has_command dnf; then
    echo "This system has neither apt nor dnf; scripts/lib/packages.sh lists what it must already have." >&2
    return
  fi
  local job debian fedora package install missing=()
  while read -r job debian fedora; do
    [[ -n $job && " $* " == *" $job "* ]] || continue
    if has_command apt-get; then package=$debian; else package=$fedora; fi
    # Whoever cannot install the newer one makes do with the usual one.
    if [[ $package == clang-tidy-22 ]] && ((EUID != 0)) && has_command clang-tidy; then continue; fi
    is_installed "$package" || missing+=("$package")
  done <<<"$PACKAGES"
  ((${#missing[@]})) || return 0

  echo "Installing ${missing[*]}" >&2
  if has_command apt-get; then
    # One unreachable source fails the update, but need not stop the install.
    as_root apt-get update -q >&2 || true
    # An older one finds less, and takes longer.
    apt-cache show clang-tidy-22 >/dev/null 2>&1 || missing=("${missing[@]/clang-tidy-22/clang-tidy}")
    install=(apt-get install -y -q --no-install-recommends "${missing[@]}")
  else
    install=(dnf install -y "${missing[@]}")
  fi
  as_root env DEBIAN_FRONTEND=noninteractive "${install[@]}" >&2 ||
    die "cannot install the packages; check the network, or ask an administrator to run: ${install[*]}"
}
