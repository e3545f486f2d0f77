# The language, warnings, optimisation and sanitizers of every target.

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion)
if(CMAKE_CXX_COMPILER_ID MATCHES Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 19)
    add_compile_options(-Wno-missing-designated-field-initializers)
else()
    add_compile_options(-Wno-missing-field-initializers)
endif()
if(SBX_WARNINGS_AS_ERRORS)
    add_compile_options(-Werror)
endif()

if(SBX_OPTIMIZE_SIZE)
    # No path of the checkout may reach the binary: clients pin its digest.
    add_compile_options(-Oz -g0 -flto -fomit-frame-pointer -ffunction-sections -fdata-sections
                        -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.)
    # The link's level chooses how zig builds its C library, and its memcpy for size is a byte loop.
    add_link_options(-O2 -flto -s LINKER:--gc-sections)
endif()

if(SBX_SANITIZE)
    add_compile_options(-fsanitize=${SBX_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    # This check opens a pipe, so it aborts in the tests that run the server out of descriptors.
    add_compile_options(-fno-sanitize=vptr)
    add_compile_definitions(_GLIBCXX_ASSERTIONS)
    add_link_options(-fsanitize=${SBX_SANITIZE})
endif()
if(SBX_BUILD_FUZZERS)
    add_compile_options(-fsanitize=fuzzer-no-link)
endif()
