# Builds static-pie musl binaries with zig's Clang, libc++ and musl, for SBX_ARCH (x86_64 or aarch64).

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES SBX_ARCH)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${SBX_ARCH})

# CMake wants one path for each tool, and zig is one program with subcommands.
set(CMAKE_CXX_COMPILER ${CMAKE_CURRENT_LIST_DIR}/c++)
set(CMAKE_AR ${CMAKE_CURRENT_LIST_DIR}/ar)
set(CMAKE_RANLIB ${CMAKE_CURRENT_LIST_DIR}/ranlib)
set(CMAKE_CXX_COMPILER_TARGET ${SBX_ARCH}-linux-musl)

# A probe that links would first build a debug libc++, which takes minutes.
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
# zig's driver rejects the linker's --dependency-file.
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)

# zig defines this macro, which declares a function std::unexpected beside C++23's class.
set(CMAKE_CXX_FLAGS_INIT "-fPIE -U_LIBCPP_ENABLE_CXX17_REMOVED_UNEXPECTED_FUNCTIONS")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static -pie")
