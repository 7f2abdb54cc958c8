/* A recording's file, which stays loadable whenever the process dies, the disk fills or logrotate empties it. */
#ifndef RANGESVC_TRACEFILE_H
#define RANGESVC_TRACEFILE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

enum { TRACEFILE_BATCH_BYTES = 256 * 1024, TRACEFILE_EVENT_BYTES = 96 * 1024 };

typedef struct {
    int (*compress2)(unsigned char *, unsigned long *, const unsigned char *, unsigned long, int);
    unsigned long (*crc32)(unsigned long, const unsigned char *, unsigned);
} Zlib;

/* A copy of text that later events depend on, such as the header or the beginning of an open range. */
typedef struct Pin {
    struct Pin *previous, *next; /* in the file's order */
    struct Pin *below;           /* for its owner's stack, and then for the list of those released */
    uint64_t batch_number;
    size_t size;
    char text[];
} Pin;

typedef struct {
    int fd;
    struct stat opened;
    off_t size; /* up to the last whole batch */
    bool failed;
    atomic_bool warned;
    char path[1024]; /* for the warning */
    Zlib zlib;       /* NULLs for a plain file */
    double ratio;    /* of the latest gzip member */
    char *batch, *cursor;
    uint64_t batch_number;
    Pin *last_pin, *released_pins;
} TraceFile;

/* Ranges and marks that never reached their file, because it had failed or stalled. */
extern _Atomic uint64_t tracefile_lost;

/* When the write in progress, to any file, will count as stalled. 0 between writes. */
extern _Atomic uint64_t tracefile_deadline;

/* Takes `fd`, which is open for appending, unless it returns false with errno set. */
bool tracefile_open(TraceFile *file, int fd, const char *path, Zlib zlib);

/* Prints the file's one warning. Any thread may call this, and it never waits. */
void tracefile_warn(TraceFile *file, const char *outcome, const char *cause);

/* Keeps the batch's text from `start` to the cursor, to write again if the file is emptied. May return NULL. */
Pin *tracefile_pin(TraceFile *file, const char *start);
void tracefile_unpin(TraceFile *file, Pin *pin);

void tracefile_flush(TraceFile *file);

/* Returns room for TRACEFILE_EVENT_BYTES. The caller fills it with whole events and moves `cursor` past them. */
static inline char *tracefile_reserve(TraceFile *file) {
    if (file->cursor - file->batch >= TRACEFILE_BATCH_BYTES) tracefile_flush(file);
    return file->cursor;
}

/* Ends the array. `size` then says where a later recording could take it up. */
void tracefile_close(TraceFile *file);

/* Closes the descriptor, and nothing else. */
void tracefile_abandon(TraceFile *file);

#endif
