# Adds the library sbx_<layer> from src/<layer>/. The other arguments are what it links.
function(sbx_add_layer layer)
    file(GLOB sources CONFIGURE_DEPENDS src/${layer}/*.cpp)
    list(FILTER sources EXCLUDE REGEX "/src/app/(main|allocator)\\.cpp$")
    add_library(sbx_${layer} STATIC ${sources})
    set_target_properties(sbx_${layer} PROPERTIES UNITY_BUILD ${SBX_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)
    target_include_directories(sbx_${layer} PUBLIC include)
    target_link_libraries(sbx_${layer} PUBLIC ${ARGN})
endfunction()

# Lets the sources of `target` write `#include "<name>"` to get a JSON file as a string literal.
function(sbx_embed_json target json name)
    set(input ${PROJECT_SOURCE_DIR}/${json})
    set(directory ${PROJECT_BINARY_DIR}/generated)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${input})
    file(READ ${input} text)
    # A JSON string cannot hold a raw line break, so this touches only the layout.
    string(REGEX REPLACE "\n *" "" text "${text}")
    file(CONFIGURE OUTPUT ${directory}/${name} CONTENT "R\"json(@text@)json\"\n" @ONLY)
    target_include_directories(${target} PRIVATE ${directory})
endfunction()
