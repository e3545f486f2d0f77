cmake_minimum_required(VERSION 3.25)
project(sbx-server VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Runs commands and serves files in sandboxes, over HTTP")

option(SBX_BUILD_TESTS "Build the unit tests (needs GoogleTest)" OFF)
option(SBX_BUILD_FUZZERS "Build the libFuzzer targets (needs Clang)" OFF)
option(SBX_OPTIMIZE_SIZE "Compile cold code for size, link with LTO and strip (needs Clang)" OFF)
option(SBX_UNITY_BUILD "Compile each layer as one unit, which makes a clean build much quicker" OFF)
option(SBX_WARNINGS_AS_ERRORS "Fail the build on a warning" ON)
set(SBX_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

include(cmake/compile_options.cmake)
include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

# A layer may link and include only what its own line names, and what those link.
sbx_add_layer(text sbx::fmt)
sbx_add_layer(sys sbx_text sbx::spdlog)
sbx_add_layer(io sbx_sys sbx::asio)
sbx_add_layer(auth sbx_sys sbx::crypto)
sbx_add_layer(http sbx_io)
sbx_add_layer(confine sbx_sys)
sbx_add_layer(keeper sbx_confine)
sbx_add_layer(files sbx_sys)
sbx_add_layer(images sbx_files sbx_auth sbx::json)
sbx_add_layer(process sbx_io sbx_keeper)
sbx_add_layer(sandbox sbx_process sbx_images)
sbx_add_layer(api sbx_http sbx_sandbox)
sbx_add_layer(app sbx_api)

target_compile_definitions(sbx_api PRIVATE SBX_VERSION="${PROJECT_VERSION}")
target_compile_definitions(sbx_app PRIVATE SBX_VERSION="${PROJECT_VERSION}")
sbx_embed_json(sbx_api docs/openapi.json openapi_document.inc)

add_executable(sbx-server src/app/main.cpp)
target_link_libraries(sbx-server PRIVATE sbx_app)
target_compile_definitions(sbx-server PRIVATE SBX_VERSION="${PROJECT_VERSION}")
if(NOT SBX_SANITIZE) # A sanitizer has to see every allocation.
    target_sources(sbx-server PRIVATE src/app/allocator.cpp)
endif()
if(SBX_OPTIMIZE_SIZE OR SBX_SANITIZE) # Without this, large bodies are too slow to test or fuzz.
    file(GLOB hot_sources src/text/*.cpp)
    set_source_files_properties(${hot_sources} src/http/parser.cpp src/api/json_parse.cpp src/app/allocator.cpp
                                PROPERTIES COMPILE_OPTIONS -O2)
endif()
if(SBX_OPTIMIZE_SIZE)
    target_sources(sbx-server PRIVATE cmake/zig/link_stubs.cpp)
    # zig takes -Oz to mean -Os. These layers are never hot, and a smaller binary is less to keep resident.
    foreach(layer sys confine keeper images sandbox auth app)
        target_compile_options(sbx_${layer} PRIVATE "SHELL:-Xclang -Oz")
    endforeach()
endif()

include(cmake/tests.cmake)
include(cmake/packaging.cmake)
if(EXISTS ${PROJECT_SOURCE_DIR}/bench/CMakeLists.txt)
    add_subdirectory(bench EXCLUDE_FROM_ALL)
endif()
