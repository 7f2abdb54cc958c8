#define _GNU_SOURCE
#include "tracefile.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ring.h"

/* SIGKILL can stop a write between two pages, and Perfetto rejects a gzip member that is cut short.
 * So no member crosses a page boundary: one that nearly fills its page is padded in its header. */
enum { PAGE = 4096, MIN_ROOM = 768, PAGES_PER_WRITE = 16, GZIP_HEADER = 16, GZIP_TRAILER = 8 };
enum { ZLIB_HEADER = 2, ZLIB_TRAILER = 4, ZLIB_FASTEST = 1, ZLIB_NO_ROOM = -5 };

/* A busy disk can hold a write for seconds and still recover. */
enum { PIPE_PATIENCE_SECONDS = 1, DISK_PATIENCE_SECONDS = 5 };

_Atomic uint64_t tracefile_lost, tracefile_deadline;

bool tracefile_open(TraceFile *file, int fd, const char *path, Zlib zlib) {
    *file = (TraceFile){.fd = fd, .zlib = zlib, .ratio = 4};
    if (fstat(fd, &file->opened) < 0) return false;
    file->size = file->opened.st_size;
    snprintf(file->path, sizeof file->path, "%s", path);
    file->batch = file->cursor = malloc(TRACEFILE_BATCH_BYTES + TRACEFILE_EVENT_BYTES);
    return file->batch != NULL;
}

/* A daemon closes every descriptor, and may then open a file of its own under our number. */
static bool still_ours(const TraceFile *file, struct stat *now) {
    return fstat(file->fd, now) == 0 && now->st_dev == file->opened.st_dev && now->st_ino == file->opened.st_ino;
}

void tracefile_warn(TraceFile *file, const char *outcome, const char *cause) {
    if (atomic_load(&file->warned) || atomic_exchange(&file->warned, true)) return;
    struct pollfd errors = {.fd = STDERR_FILENO, .events = POLLOUT}; /* it may be the very pipe that is at fault */
    if (poll(&errors, 1, 0) == 1 && errors.revents == POLLOUT)
        dprintf(STDERR_FILENO, "rangesvc: cannot write %s, so %s or set RANGE_OUTPUT (%s)\n", file->path, outcome,
                cause);
}

static bool fail(TraceFile *file, int error) {
    if (error == EPIPE) { /* the signal is blocked, and must not arrive later */
        sigset_t broken_pipe;
        sigemptyset(&broken_pipe);
        sigaddset(&broken_pipe, SIGPIPE);
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
        tracefile_warn(file, "the recording stops here; keep its reader running", strerror(error));
    }
    tracefile_warn(file, "the recording stops here; free space", strerror(error));
    file->failed = true;
    return false;
}

static void renew_deadline(const TraceFile *file) {
    uint64_t seconds = S_ISREG(file->opened.st_mode) ? DISK_PATIENCE_SECONDS : PIPE_PATIENCE_SECONDS;
    atomic_store(&tracefile_deadline, time_after(0) + seconds * 1000000000u);
}

static bool write_all(TraceFile *file, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        renew_deadline(file);
        ssize_t written = write(file->fd, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR) return fail(file, errno);
        if (written > 0) done += (size_t)written;
    }
    file->size += (off_t)size;
    return true;
}

static unsigned char *put_little_endian(unsigned char *out, uint32_t value, int size) {
    for (int i = 0; i < size; i++) *out++ = (unsigned char)(value >> 8 * i);
    return out;
}

/* Packs what fits of `*text` into one member of at most `room` bytes. Returns its size, or 0 on failure. */
static size_t pack_member(TraceFile *file, const char **text, const char *text_end, unsigned char *out, size_t room) {
    const unsigned char *input = (const unsigned char *)*text;
    size_t left = (size_t)(text_end - *text), capacity = room - GZIP_HEADER - GZIP_TRAILER;
    size_t taken = (size_t)(0.93 * file->ratio * (double)capacity);
    if (taken > left) taken = left;

    unsigned char packed[PAGE];
    unsigned long size;
    for (;; taken = taken * 3 / 4) {
        size = capacity + ZLIB_HEADER + ZLIB_TRAILER;
        int status = file->zlib.compress2(packed, &size, input, taken, ZLIB_FASTEST);
        if (status == 0) break;
        if (status != ZLIB_NO_ROOM) return 0;
    }
    size -= ZLIB_HEADER + ZLIB_TRAILER;
    if (taken < left) file->ratio = (double)taken / (double)size;
    uint32_t padding = capacity - size < MIN_ROOM ? (uint32_t)(capacity - size) : 0;

    unsigned char *end = mempcpy(out, "\x1f\x8b\x08\x04\0\0\0\0\0\x03", 10); /* deflate, an extra field, Unix */
    end = put_little_endian(end, 4 + padding, 2);
    end = put_little_endian(mempcpy(end, "RS", 2), padding, 2);
    end = mempcpy((char *)memset(end, 0, padding) + padding, packed + ZLIB_HEADER, size);
    end = put_little_endian(end, (uint32_t)file->zlib.crc32(0, input, (unsigned)taken), 4);
    end = put_little_endian(end, (uint32_t)taken, 4);
    *text += taken;
    return (size_t)(end - out);
}

static bool write_packed(TraceFile *file, const char *text, const char *end) {
    static unsigned char members[PAGES_PER_WRITE * PAGE]; /* the writer's lock guards it */
    while (text < end) {
        size_t used = 0;
        while (text < end && used + PAGE <= sizeof members) {
            size_t room = PAGE - ((size_t)file->size + used) % PAGE;
            size_t size = pack_member(file, &text, end, members + used, room < MIN_ROOM ? PAGE : room);
            if (size == 0) return fail(file, ENOMEM);
            used += size;
        }
        if (!write_all(file, members, used)) return false;
    }
    return true;
}

/* Writes all of the text, or none. */
static void write_text(TraceFile *file, const char *text, size_t size) {
    off_t whole = file->size;
    if (file->failed) return;
    if (file->zlib.compress2 ? write_packed(file, text, text + size) : write_all(file, text, size)) return;
    file->size = whole;
    if (ftruncate(file->fd, whole) < 0) fail(file, errno);
}

Pin *tracefile_pin(TraceFile *file, const char *start) {
    size_t size = (size_t)(file->cursor - start);
    Pin *pin = malloc(sizeof *pin + size);
    if (!pin) return NULL;
    *pin = (Pin){.previous = file->last_pin, .batch_number = file->batch_number, .size = size};
    memcpy(pin->text, start, size);
    if (file->last_pin) file->last_pin->next = pin;
    return file->last_pin = pin;
}

/* The pin lasts until the batch is written, since the range's end is in there. */
void tracefile_unpin(TraceFile *file, Pin *pin) {
    if (!pin) return;
    pin->below = file->released_pins;
    file->released_pins = pin;
}

static void free_pin(TraceFile *file, Pin *pin) {
    if (pin->previous) pin->previous->next = pin->next;
    if (pin->next) pin->next->previous = pin->previous;
    else file->last_pin = pin->previous;
    free(pin);
}

static void write_pins_again(TraceFile *file) {
    Pin *pin = file->last_pin;
    while (pin && pin->previous) pin = pin->previous;
    for (; pin && pin->batch_number < file->batch_number; pin = pin->next) write_text(file, pin->text, pin->size);
}

static void write_batch(TraceFile *file) {
    struct stat now;
    renew_deadline(file);
    if (!still_ours(file, &now)) {
        fail(file, EBADF);
    } else if (S_ISREG(now.st_mode) && now.st_size < file->size) {
        file->size = now.st_size;
        if (now.st_size == 0) write_pins_again(file);
    }
    write_text(file, file->batch, (size_t)(file->cursor - file->batch));
    atomic_store(&tracefile_deadline, 0);
}

static void count_lost(const TraceFile *file) {
    static const char opening[] = "\n{\"ph\":\"";
    /* Not memmem: under a sanitizer, each call of it checks the whole batch. */
    for (const char *at = file->batch; at + sizeof opening <= file->cursor; at++) {
        if (*at != '\n' || memcmp(at, opening, sizeof opening - 1)) continue;
        char phase = at[sizeof opening - 1];
        if (strchr("XBbi", phase)) atomic_fetch_add(&tracefile_lost, 1);
        if (strchr("sf", phase)) atomic_fetch_sub(&tracefile_lost, 1); /* the `X` before an arrow is no range */
    }
}

void tracefile_flush(TraceFile *file) {
    if (!file->failed) write_batch(file);
    if (file->failed) count_lost(file);
    file->cursor = file->batch;
    file->batch_number++;
    for (Pin *pin; (pin = file->released_pins); free_pin(file, pin)) file->released_pins = pin->below;
}

void tracefile_close(TraceFile *file) {
    tracefile_flush(file);
    off_t resume_at = file->size;
    file->cursor = stpcpy(file->batch, "\n]\n");
    file->failed = false; /* a full disk may still have room for this */
    if (resume_at > 0) write_batch(file);
    file->size = resume_at;
    tracefile_abandon(file);
    while (file->last_pin) free_pin(file, file->last_pin);
    free(file->batch);
}

void tracefile_abandon(TraceFile *file) {
    struct stat now;
    if (still_ours(file, &now)) close(file->fd);
}
