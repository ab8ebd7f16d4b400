// Linked into ggml-rpc-server, this makes its CPU behave like a card with WORKER_MEMORY bytes: it reports what is
// left of them, and an allocation beyond them fails. Without the variable the worker is llama.cpp's own.

#include <cstdlib>

#include "ggml-backend-impl.h"
#include "ggml-cpu.h"

static size_t total, used;
static decltype(ggml_backend_buffer_type_i::alloc_buffer) host_allocate;
static decltype(ggml_backend_buffer_i::free_buffer) host_release;

static void release(ggml_backend_buffer_t buffer) {
    used -= buffer->size;
    host_release(buffer);
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    ggml_backend_buffer_t buffer = size <= total - used ? host_allocate(type, size) : nullptr;
    if (buffer) {
        used += size;
        host_release = buffer->iface.free_buffer;
        buffer->iface.free_buffer = release;
    }
    return buffer;
}

__attribute__((constructor)) static void limit() {
    const char * bytes = std::getenv("WORKER_MEMORY");
    if (!bytes) {
        return;
    }
    total = std::strtoull(bytes, nullptr, 10);
    ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0)->iface.get_memory = [](ggml_backend_dev_t, size_t * free, size_t * all) {
        *free = total - used;
        *all = total;
    };
    host_allocate = ggml_backend_cpu_buffer_type()->iface.alloc_buffer;
    ggml_backend_cpu_buffer_type()->iface.alloc_buffer = allocate;
}
