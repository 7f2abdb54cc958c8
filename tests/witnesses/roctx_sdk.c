/* A stand-in for librocprofiler-sdk-roctx that logs every call. */
#include "witness.h"

#include <stdatomic.h>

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

int roctxProfilerPause(uint64_t thread)
{
    witness("pause", NULL, NULL, thread, NULL);
    return 0;
}

int roctxProfilerResume(uint64_t thread)
{
    witness("resume", NULL, NULL, thread, NULL);
    return 0;
}
