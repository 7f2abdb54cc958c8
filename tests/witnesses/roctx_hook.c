/* Preloaded, this logs what the real libroctx64 (in WITNESS_ROCTX) reports to its tracer. */
#include "witness.h"

#include <dlfcn.h>

enum { MARK, PUSH, POP, START, STOP };

typedef struct {
    const char *message;
    uint64_t id;
} Arguments;

static int on_call(int domain, uint32_t operation, const Arguments *arguments)
{
    static const char *const calls[] = {"mark", "push", "pop", "start", "end"};
    int has_name = operation != POP && operation != STOP;
    int has_id = operation == START || operation == STOP;
    witness(calls[operation], NULL, has_name ? arguments->message : NULL, has_id ? arguments->id : 0, NULL);
    return 0;
}

__attribute__((constructor)) static void hook(void)
{
    void *library = dlopen(getenv("WITNESS_ROCTX"), RTLD_NOW);
    void (*register_callback)(void *) = library ? dlsym(library, "roctxRegisterTracerCallback") : NULL;
    if (!register_callback)
        abort();
    register_callback(on_call);
}
