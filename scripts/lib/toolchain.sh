# shellcheck shell=bash
# Sourced by every script: moves to the checkout's root, and installs the pinned tools into .toolchain/.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

micromamba_url=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64
micromamba_sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# One worker more than there are cores, because many tests wait for a timer.
pytest_in_parallel() {
    pytest --quiet --numprocesses "$((jobs + 1))" --dist worksteal "$@"
}

die() {
    echo "error: $*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

step() { printf '\n== %s (at %d s)\n' "$*" "$SECONDS" >&2; }

fetch_micromamba() {
    local part=.toolchain/micromamba.part
    [[ -x .toolchain/micromamba ]] && return
    if have curl; then
        curl --fail --silent --show-error --location --output $part $micromamba_url || return
    else
        wget --quiet --output-document=$part $micromamba_url || return
    fi
    echo "$micromamba_sha256  $part" | sha256sum --check --quiet || return
    chmod +x $part
    mv $part .toolchain/micromamba
}

# install_environment NAME FILE: makes .toolchain/NAME hold the packages of FILE.
install_environment() {
    local prefix=$PWD/.toolchain/$1 file=$2 wanted manager
    wanted=$(sha256sum <"$file")
    [[ -f $prefix/.installed && $(<"$prefix/.installed") == "$wanted" ]] && return
    [[ $(uname -sm) == "Linux x86_64" ]] ||
        die "the pinned toolchain runs on x86-64 Linux; cross-build there, or use 'cmake --preset system'"

    step "Installing $file into .toolchain/$1"
    mkdir -p .toolchain
    if have micromamba; then
        manager=(micromamba create)
    elif have mamba; then
        manager=(mamba env create)
    elif have conda; then
        manager=(conda env create)
    elif fetch_micromamba; then
        manager=(.toolchain/micromamba create --root-prefix "$PWD/.toolchain/mamba")
    else
        die "could not download micromamba; install micromamba, mamba or conda, and run this again"
    fi
    rm -rf "$prefix"
    "${manager[@]}" --yes --quiet --prefix "$prefix" --file "$file" >&2
    echo "$wanted" >"$prefix/.installed"
}

# Unpacks Debian's ARM64 libcrypto.a, and GoogleTest's sources, into .toolchain/aarch64.
# apt keeps its state in a scratch folder, so this needs no root and changes nothing on the machine.
install_aarch64_libraries() {
    [[ -d .toolchain/aarch64 ]] && return
    have apt-get || return
    step "Unpacking Debian's libssl-dev:arm64 into .toolchain/aarch64"
    local scratch=$PWD/.toolchain/apt package
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o "APT::Sandbox::User=$(id -un)" -o "Dir::State::Lists=$scratch/lists"
        -o Dir::State::Status=/dev/null -o "Dir::Cache=$scratch")
    mkdir -p "$scratch/lists/partial"
    (cd "$scratch" && "${apt[@]}" update && "${apt[@]}" download libssl-dev googletest) || return
    for package in "$scratch"/*.deb; do
        dpkg-deb --extract "$package" "$scratch/root" || return
    done
    mv "$scratch/root" .toolchain/aarch64
    rm -rf "$scratch"
}

configure() {
    if [[ $1 == aarch64 ]]; then
        install_aarch64_libraries ||
            die "the ARM64 build needs Debian's libssl-dev:arm64 and googletest unpacked in .toolchain/aarch64"
    fi
    [[ build/$1/build.ninja -nt CMakePresets.json ]] || cmake --preset "$1" --log-level=WARNING >&2
}

# build PRESET [TARGET...]
build() {
    local preset=$1
    shift
    configure "$preset"
    cmake --build "build/$preset" --parallel "$jobs" --target "${@:-all}" >&2
}

install_environment env environment.yml
export PATH=$PWD/.toolchain/env/bin:$PATH
