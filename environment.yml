# Everything that builds, tests and checks sbx-server. The scripts install it into `.toolchain/env`.
name: sbx-server
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The static binary
  - zig=0.15.2
  - cmake=4.4.4
  - ninja=1.13.2
  - libboost-headers=1.90.0
  - nlohmann_json=3.12.0
  - spdlog=1.17.0
  - fmt=12.1.0
  - libopenssl-static=3.6.4
  # Unit tests, sanitizers, fuzzers and C++ checks
  - clangxx=20.1.8
  - clang-tools=20.1.8
  - compiler-rt=20.1.8
  - gtest=1.18.0
  - libstdcxx-devel_linux-64=16.2.0
  # End-to-end tests and benchmarks
  - python=3.11.17
  - huggingface_hub=1.32.0
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - websockets=16.0
  - openapi-spec-validator=0.8.4
  - pyyaml=6.0.3
  # Python and shell checks
  - ruff=0.16.9
  - mypy=2.3.0
  - shellcheck=0.11.0
