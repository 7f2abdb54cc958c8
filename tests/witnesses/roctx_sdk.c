/* A stand-in for librocprofiler-sdk-roctx that logs every call. */
#include "witness.h"

#include <stdatomic.h>
#include <stdlib.h>

static atomic_ullong last_id;
static _Thread_local int depth;

void roctxMarkA(const char *name)
{
    witness("mark", NULL, name, 0, NULL);
}

int roctxRangePushA(const char *name)
{
    witness("push", NULL, name, 0, NULL);
    return depth++;
}

int roctxRangePop(void)
{
    witness("pop", NULL, NULL, 0, NULL);
    return depth ? --depth : -1;
}

uint64_t roctxRangeStartA(const char *name)
{
    uint64_t id = ++last_id;
    witness("start", NULL, name, id, NULL);
    return id;
}

void roctxRangeStop(uint64_t id)
{
    witness("end", NULL, NULL, id, NULL);
}

/* As in rocprofv3 7.0: --selected-regions starts it paused, a child inherits the state, and a repeat is fatal. */
static atomic_int is_paused;

__attribute__((constructor)) static void start(void)
{
    const char *selected = getenv("ROCPROF_SELECTED_REGIONS");
    is_paused = selected && *selected && *selected != '0';
}

static int set_paused(int wanted, uint64_t thread)
{
    witness(wanted ? "pause" : "resume", NULL, NULL, thread, NULL);
    if (atomic_exchange(&is_paused, wanted) == wanted) {
        abort();
    }
    return 0;
}

int roctxProfilerPause(uint64_t thread)
{
    return set_paused(1, thread);
}

int roctxProfilerResume(uint64_t thread)
{
    return set_paused(0, thread);
}
