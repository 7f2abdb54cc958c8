#define _GNU_SOURCE
#include "tracefile.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* SIGKILL can stop a write between two pages, and Perfetto rejects a gzip member that is cut short.
 * So no member crosses a page boundary: one that nearly fills its page is padded in its header. */
enum { PAGE = 4096, MIN_ROOM = 768, PAGES_PER_WRITE = 16, GZIP_HEADER = 16, GZIP_TRAILER = 8 };
enum { ZLIB_HEADER = 2, ZLIB_TRAILER = 4, ZLIB_FASTEST = 1, ZLIB_NO_ROOM = -5 };

bool tracefile_open(TraceFile *file, int fd, const char *warning, Zlib zlib) {
    *file = (TraceFile){.fd = fd, .zlib = zlib, .ratio = 4};
    if (fstat(fd, &file->opened) < 0) return false;
    file->size = file->opened.st_size;
    file->batch = file->cursor = malloc(TRACEFILE_BATCH_BYTES + TRACEFILE_EVENT_BYTES);
    file->warning = strdup(warning);
    if (file->batch && file->warning) return true;
    free(file->batch);
    free(file->warning);
    return false;
}

/* A daemon closes every descriptor, and may then open a file of its own under our number. */
static bool still_ours(const TraceFile *file) {
    struct stat now;
    return fstat(file->fd, &now) == 0 && now.st_dev == file->opened.st_dev && now.st_ino == file->opened.st_ino;
}

static bool fail(TraceFile *file, int error) {
    if (!file->failed) dprintf(STDERR_FILENO, "%s (%s)\n", file->warning, strerror(error));
    file->failed = true;
    return false;
}

static bool write_all(TraceFile *file, const void *bytes, size_t size) {
    if (!still_ours(file)) return fail(file, EBADF);
    for (size_t done = 0; done < size;) {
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
static size_t pack_member(TraceFile *file, const char **text, unsigned char *out, size_t room) {
    const unsigned char *input = (const unsigned char *)*text;
    size_t left = (size_t)(file->cursor - *text), capacity = room - GZIP_HEADER - GZIP_TRAILER;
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

static bool write_packed(TraceFile *file) {
    static unsigned char members[PAGES_PER_WRITE * PAGE]; /* the writer's lock guards it */
    for (const char *text = file->batch; text < file->cursor;) {
        size_t used = 0;
        while (text < file->cursor && used + PAGE <= sizeof members) {
            size_t room = PAGE - ((size_t)file->size + used) % PAGE;
            size_t size = pack_member(file, &text, members + used, room < MIN_ROOM ? PAGE : room);
            if (size == 0) return fail(file, ENOMEM);
            used += size;
        }
        if (!write_all(file, members, used)) return false;
    }
    return true;
}

static void write_batch(TraceFile *file) {
    off_t whole = file->size;
    if (file->zlib.compress2 ? write_packed(file) : write_all(file, file->batch, file->cursor - file->batch)) return;
    file->size = whole;
    if (still_ours(file) && ftruncate(file->fd, whole) < 0) fail(file, errno);
}

void tracefile_flush(TraceFile *file) {
    if (!file->failed && file->cursor > file->batch) write_batch(file);
    file->cursor = file->batch;
}

void tracefile_close(TraceFile *file) {
    tracefile_flush(file);
    off_t resume_at = file->size;
    file->cursor = stpcpy(file->batch, "\n]\n");
    if (resume_at > 0) write_batch(file);
    file->size = resume_at;
    tracefile_abandon(file);
}

void tracefile_abandon(TraceFile *file) {
    if (still_ours(file)) close(file->fd);
    free(file->batch);
    free(file->warning);
}
