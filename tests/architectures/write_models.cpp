// `test-llama-archs --seed 1 --out FOLDER`, without the rest of that program, which needs all of llama.cpp's `common`.

#include "log.h"
#undef LOG_TMPL
#define LOG_TMPL(...)
#define common_log_get_verbosity(level) LOG_LEVEL_DEBUG

#define main test_llama_archs_main
#include "tests/test-llama-archs.cpp"
#undef main

int main(int, char ** argv) {
    const size_t seed = 1;
    const float deviation = 0.1f;
    llama_backend_init();
    init_normal_pool(seed, deviation);
    return save_models("", seed, deviation, LOG_LEVEL_ERROR, argv[1]);
}
