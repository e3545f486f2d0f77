# Third-party libraries. All but libcrypto are used as headers only, so they are found by header: a package's
# own CMake files would describe the build machine's compiled library, which a musl binary cannot link.

find_package(Threads REQUIRED)

function(sbx_import name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER" "DEFINES;LINKS")
    string(TOUPPER SBX_${name}_INCLUDE_DIR directory)
    find_path(${directory} ${arg_HEADER} REQUIRED)
    add_library(sbx::${name} INTERFACE IMPORTED)
    target_include_directories(sbx::${name} INTERFACE ${${directory}})
    target_compile_definitions(sbx::${name} INTERFACE ${arg_DEFINES})
    target_link_libraries(sbx::${name} INTERFACE ${arg_LINKS})
endfunction()

sbx_import(fmt HEADER fmt/format.h DEFINES FMT_USE_LOCALE=0)
sbx_import(spdlog HEADER spdlog/spdlog.h DEFINES SPDLOG_FMT_EXTERNAL LINKS sbx::fmt Threads::Threads)
sbx_import(json HEADER nlohmann/json.hpp)

sbx_import(asio HEADER boost/asio.hpp DEFINES
    BOOST_ASIO_SEPARATE_COMPILATION
    BOOST_ASIO_NO_DEPRECATED
    # These send Asio's allocations through operator new, which the server pools and keeps a reserve for.
    BOOST_ASIO_DISABLE_AWAITABLE_FRAME_RECYCLING
    BOOST_ASIO_DISABLE_BOOST_ALIGN
    BOOST_ASIO_DISABLE_STD_ALIGNED_ALLOC
    # These two keep file and function names out of the binary.
    BOOST_ASIO_DISABLE_ERROR_LOCATION
    BOOST_DISABLE_CURRENT_LOCATION)

# OpenSSL 3 deprecates SHA256_Init and its kin, but their EVP replacements add megabytes to a static binary.
find_library(SBX_CRYPTO_LIBRARY crypto REQUIRED)
sbx_import(crypto HEADER openssl/sha.h DEFINES OPENSSL_SUPPRESS_DEPRECATED LINKS ${SBX_CRYPTO_LIBRARY})
