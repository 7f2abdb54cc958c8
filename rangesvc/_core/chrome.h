/* Turns records into Chrome trace events. docs/reference/formats.md describes them. */
#ifndef RANGESVC_CHROME_H
#define RANGESVC_CHROME_H

#include "ring.h"
#include "tracefile.h"

typedef struct {
    TraceFile file;
    int pid;
    char *event; /* where the latest event begins in the batch */
    uint64_t quiet_since, last_sign_of_life; /* `quiet_since` is 0 once there has been an event */
    /* Start/end ranges of which one half has been seen, by id. */
    struct Half **buckets;
    size_t bucket_count, half_count;
} Chrome;

/* Writes all that `ring` holds, and frees that room. */
void chrome_drain(Chrome *chrome, Ring *ring);

/* Call this after a drain. While a range is open and nothing happens, it says now and then that the process
 * still lives, so that a hang has a length after SIGKILL. */
void chrome_show_life(Chrome *chrome, bool has_open_push);

/* Ends the thread's open pushes, as unfinished. */
void chrome_end_thread(Chrome *chrome, Ring *ring, uint64_t time);

/* Ends the open start/end ranges, as unfinished, and closes the file. */
void chrome_close(Chrome *chrome);

#endif
