/* An interpreter that is linked with a sanitizer's runtime, which has to be loaded first.
 * LD_PRELOAD would do that too, but would reach every compiler and shell that the tests start. */
#include <Python.h>

#ifdef __SANITIZE_THREAD__
/* Free-threaded Python reuses memory without malloc, so ThreadSanitizer would take a new object for the
 * dead one at its address. Its calls for managed heaps clear a block's history, and order no threads.
 * No heap is declared with __tsan_java_init: each report would search all of it for the block. */
void __tsan_java_alloc(uintptr_t block, uintptr_t size);
void __tsan_java_free(uintptr_t block, uintptr_t size);

enum { ALIGNMENT = 8 };

static void *as_new(void *block, size_t size) {
    if (block && size) {
        size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        __tsan_java_alloc((uintptr_t)block, size);
        __tsan_java_free((uintptr_t)block, size); /* drops the record of the block, which nothing needs */
    }
    return block;
}

static void *new_malloc(void *context, size_t size) {
    PyMemAllocatorEx *inner = context;
    return as_new(inner->malloc(inner->ctx, size), size);
}

static void *new_calloc(void *context, size_t count, size_t size) {
    PyMemAllocatorEx *inner = context;
    return as_new(inner->calloc(inner->ctx, count, size), count * size);
}

static void *new_realloc(void *context, void *block, size_t size) {
    PyMemAllocatorEx *inner = context;
    return as_new(inner->realloc(inner->ctx, block, size), size);
}

static void new_free(void *context, void *block) {
    PyMemAllocatorEx *inner = context;
    inner->free(inner->ctx, block);
}

static void wrap(PyMemAllocatorDomain domain, PyMemAllocatorEx *inner) {
    PyMem_GetAllocator(domain, inner);
    PyMem_SetAllocator(domain, &(PyMemAllocatorEx){inner, new_malloc, new_calloc, new_realloc, new_free});
}

static void announce_allocations(void) {
    static PyMemAllocatorEx buffers, objects;
    wrap(PYMEM_DOMAIN_MEM, &buffers);
    wrap(PYMEM_DOMAIN_OBJ, &objects);
}
#endif

int main(int argc, char **argv) {
#ifdef __SANITIZE_THREAD__
    announce_allocations();
#endif
    return Py_BytesMain(argc, argv);
}
