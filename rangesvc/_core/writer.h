/* The native thread that drains every recording, and what becomes of it at a fork, an exit or SIGTERM.
 *
 * Nothing here touches Python. All but `writer_wake` can wait for the disk: call them without the GIL. */
#ifndef RANGESVC_WRITER_H
#define RANGESVC_WRITER_H

#include "chrome.h"

typedef struct Recording {
    _Atomic uint64_t serial; /* unique while it is open, else 0 */
    Chrome chrome;
    Ring *rings;
    struct Recording *next;
} Recording;

/* False while the thread is stopped. Whoever next has an event calls `writer_attend`. */
extern atomic_bool writer_running;

/* Writes `header` to the recording's file, which is open, and takes charge of it. */
void writer_open(Recording *recording, const char *header, size_t size);

/* Returns a ring that the calling thread half owns, or NULL if the recording is closed or memory is out. */
Ring *writer_new_ring(Recording *recording);

/* Asks for a drain soon. Safe in a signal handler. */
void writer_wake(void);

/* Drains every ring now, and starts the thread if it is stopped. */
void writer_attend(void);

void writer_close(Recording *recording);
void writer_close_all(void);

#endif
