/* Turns records into Chrome trace events. docs/reference/formats.md describes them. */
#ifndef RANGESVC_CHROME_H
#define RANGESVC_CHROME_H

#include "ring.h"
#include "tracefile.h"

typedef struct {
    TraceFile file;
    int pid;
    /* Start/end ranges of which one half has been seen, by id. */
    struct Half **buckets;
    size_t bucket_count, half_count;
} Chrome;

/* Writes all that `ring` holds, and frees that room. */
void chrome_drain(Chrome *chrome, Ring *ring);

/* Ends the thread's open pushes, as unfinished. */
void chrome_end_thread(Chrome *chrome, Ring *ring, uint64_t time);

/* Ends the open start/end ranges, as unfinished, and closes the file. */
void chrome_close(Chrome *chrome);

#endif
