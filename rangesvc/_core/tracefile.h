/* A recording's file, which stays loadable whenever the process dies or the disk fills. */
#ifndef RANGESVC_TRACEFILE_H
#define RANGESVC_TRACEFILE_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

enum { TRACEFILE_BATCH_BYTES = 256 * 1024, TRACEFILE_EVENT_BYTES = 96 * 1024 };

typedef struct {
    int (*compress2)(unsigned char *, unsigned long *, const unsigned char *, unsigned long, int);
    unsigned long (*crc32)(unsigned long, const unsigned char *, unsigned);
} Zlib;

typedef struct {
    int fd;
    struct stat opened;
    off_t size; /* up to the last whole batch */
    bool failed;
    char *warning; /* printed, with the cause, if a write fails */
    Zlib zlib;     /* NULLs for a plain file */
    double ratio;  /* of the latest gzip member */
    char *batch, *cursor;
} TraceFile;

/* Takes `fd`, which is open for appending, unless it returns false with errno set. */
bool tracefile_open(TraceFile *file, int fd, const char *warning, Zlib zlib);
void tracefile_flush(TraceFile *file);

/* Returns room for TRACEFILE_EVENT_BYTES. The caller fills it with whole events and moves `cursor` past them. */
static inline char *tracefile_reserve(TraceFile *file) {
    if (file->cursor - file->batch >= TRACEFILE_BATCH_BYTES) tracefile_flush(file);
    return file->cursor;
}

/* Ends the array. `size` then says where a later recording could take it up. */
void tracefile_close(TraceFile *file);

/* Lets go of the file without writing. */
void tracefile_abandon(TraceFile *file);

#endif
