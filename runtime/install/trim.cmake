# Shortens the engine's compile. CMake includes this after each project(), as CMAKE_PROJECT_INCLUDE.
# ggml, which holds the kernels, is compiled exactly as its makers do.

if(NOT CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    return()
endif()

set(LLAMA_ALL_WARNINGS OFF)

if(PROJECT_NAME STREQUAL "llama_cpp")
    # llama-cpp-python turns this on in the cache, and then never loads the library. A plain variable hides the cache's.
    set(LLAMA_BUILD_COMMON OFF)
endif()

# Compile a target's sources in a few large units, so that their headers and templates are compiled a few times only.
# The arguments are patterns, and each makes one unit of the sources that no earlier pattern took.
function(unite target)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cpp$")
    list(TRANSFORM sources PREPEND "${folder}/" REGEX "^[^/]")
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    set(group 0)
    foreach(pattern IN LISTS ARGN)
        set(members ${sources})
        list(FILTER members INCLUDE REGEX "${pattern}[^/]*$")
        list(FILTER sources EXCLUDE REGEX "${pattern}[^/]*$")
        math(EXPR group "${group} + 1")
        set_source_files_properties(${members} TARGET_DIRECTORY ${target}
            PROPERTIES UNITY_GROUP ${group} SKIP_UNITY_BUILD_INCLUSION OFF)
    endforeach()
endfunction()

# Sources that give a static symbol the same name must stay in different units, where one could silently overload the
# other: llama-graph and llama-kv-cache-dsv4; deepseek4 and glm5-next; lfm2 and modern-bert.
function(unite_engine)
    unite(llama "/models/[a-f]" "/models/[g-l]" "/models/" "/llama-(kv|memory|moe)" "/llama-(model|quant|arch)"
        "/(unicode|llama-(vocab|grammar|chat))" "/llama")
    if(TARGET mtmd)
        # mtmd's helpers refuse to be compiled with its internal headers.
        unite(mtmd "/models/" "/mtmd-(model|graph|subcontext)" "/mtmd(-image|-audio|\\.)")
    endif()
endfunction()

cmake_language(DEFER CALL unite_engine)
