# shellcheck shell=bash
# Sourced by every script: moves to the checkout's root and provides the pinned tools of environment.yml.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
export PATH="$PWD/.toolchain/env/bin:$PATH"

# build PRESET [TARGET...]
build() {
    local preset=$1
    shift
    [[ -f build/$preset/build.ninja ]] || cmake --preset "$preset" --log-level=WARNING
    cmake --build --preset "$preset" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:-all}"
}
