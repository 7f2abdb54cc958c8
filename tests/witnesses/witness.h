/* The log that every witness writes: a line for each call, appended to the file in WITNESS_LOG. */
#pragma once
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LONGEST_TEXT 4096

static int log_fd = -1;

__attribute__((constructor(101))) static void open_log(void)
{
    const char *path = getenv("WITNESS_LOG");
    if (path)
        log_fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
}

/* Hex keeps tabs and newlines in a name from breaking the line. */
static char *append_hex(char *at, const char *text)
{
    for (size_t i = 0; text && text[i] && i < LONGEST_TEXT; i++)
        at += sprintf(at, "%02x", (unsigned char)text[i]);
    *at++ = '\t';
    return at;
}

/* One write for each line, so that threads and forked children cannot interleave within it. */
static void witness(const char *call, const char *domain, const char *name, uint64_t id, const char *json)
{
    if (log_fd < 0)
        return;
    char line[4 * LONGEST_TEXT + 512];
    char *at = line + sprintf(line, "%d\t%ld\t%s\t", getpid(), syscall(SYS_gettid), call);
    at = append_hex(append_hex(at, domain), name);
    at += sprintf(at, "%llu\t%s\n", (unsigned long long)id, json ? json : "{}");
    if (write(log_fd, line, at - line) != at - line)
        abort();
}
