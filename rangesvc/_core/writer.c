#define _GNU_SOURCE
#include "writer.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PERIOD_NS = 100 * 1000 * 1000, POLL_NS = 100 * 1000, POLL_LIMIT = 10000 };
enum { FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE = 129 }; /* musl ships no linux/futex.h */

atomic_bool writer_running;
static atomic_int woken;
static atomic_bool terminating, terminated;

static pthread_mutex_t pause_lock = PTHREAD_MUTEX_INITIALIZER; /* taken before `lock` */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;       /* guards the recordings and all below */
static Recording *recordings;
static uint64_t last_serial;
static pthread_t thread;
static int thread_tid;
static bool has_thread, paused;
static sigset_t mask_before_pause;

static int current_tid(void) { return (int)syscall(SYS_gettid); }

static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL); }

/* Signals wait while `lock` is held, since the SIGTERM handler needs the thread to get it.
 * The thread inherits this mask, so it never takes one of the program's signals. */
static sigset_t block_signals(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    return before;
}

static sigset_t enter(void) {
    sigset_t before = block_signals();
    pthread_mutex_lock(&lock);
    return before;
}

static void leave(sigset_t before) {
    pthread_mutex_unlock(&lock);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void drain(Recording *recording, bool closing) {
    for (Ring **link = &recording->rings, *ring; (ring = *link);) {
        bool thread_gone = ring_is_orphan(ring);
        chrome_drain(&recording->chrome, ring);
        if (thread_gone || closing) {
            chrome_end_thread(&recording->chrome, ring, thread_gone ? ring->last_time : time_after(ring->written_time));
            *link = ring->next_in_recording;
            ring_release(ring);
        } else {
            link = &ring->next_in_recording;
        }
    }
    tracefile_flush(&recording->chrome.file);
}

static void drain_all(void) {
    for (Recording *recording = recordings; recording; recording = recording->next) drain(recording, false);
}

static void finish(Recording *recording) {
    if (!atomic_exchange(&recording->serial, 0)) return;
    drain(recording, true);
    chrome_close(&recording->chrome);
    Recording **link = &recordings;
    while (*link != recording) link = &(*link)->next;
    *link = recording->next;
}

static void *run(void *unused) {
    thread_tid = current_tid();
    pthread_setname_np(pthread_self(), "rangesvc");
    for (bool stop = false; !stop;) {
        syscall(SYS_futex, &woken, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){.tv_nsec = PERIOD_NS});
        atomic_store(&woken, 0);
        pthread_mutex_lock(&lock);
        drain_all();
        if (atomic_load(&terminating)) {
            while (recordings) finish(recordings);
            atomic_store(&terminated, true);
        }
        stop = paused;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

void writer_wake(void) {
    if (!atomic_exchange(&woken, 1)) syscall(SYS_futex, &woken, FUTEX_WAKE_PRIVATE, 1);
}

static void start_thread(void) {
    if (paused || !recordings || atomic_exchange(&writer_running, true)) return;
    int error = pthread_create(&thread, NULL, run, NULL);
    has_thread = error == 0;
    if (error)
        dprintf(STDERR_FILENO, "rangesvc: no writer thread, so ranges are written only as buffers fill (%s)\n",
                strerror(error));
}

/* Stops the thread, writes everything, and returns with both locks held. */
static void pause_thread(void) {
    sigset_t before = block_signals();
    pthread_mutex_lock(&pause_lock);
    pthread_mutex_lock(&lock);
    mask_before_pause = before;
    paused = true;
    if (has_thread) {
        pthread_mutex_unlock(&lock);
        writer_wake();
        pthread_join(thread, NULL);
        /* The kernel counts a thread for a moment after the join, and Python asks the kernel. */
        for (int i = 0; i < POLL_LIMIT && syscall(SYS_tgkill, getpid(), thread_tid, 0) == 0; i++) nap();
        pthread_mutex_lock(&lock);
    }
    has_thread = false;
    atomic_store(&writer_running, false);
    drain_all();
}

/* Python warns of a fork with threads, and counts them after it. So the thread stays stopped until the
 * next event, unless another thread may have slipped one in. */
static void unpause_thread(void) {
    paused = false;
    for (Recording *recording = recordings; recording; recording = recording->next)
        for (Ring *ring = recording->rings; ring; ring = ring->next_in_recording)
            if (ring->tid != current_tid()) start_thread();
    sigset_t before = mask_before_pause;
    pthread_mutex_unlock(&pause_lock);
    leave(before);
}

/* The child leaves the parent's rings where they are: freeing them would only copy their pages. */
static void disown_in_child(void) {
    for (; recordings; recordings = recordings->next) {
        atomic_store(&recordings->serial, 0);
        tracefile_abandon(&recordings->chrome.file);
    }
    atomic_store(&terminating, false);
    atomic_store(&terminated, false);
    unpause_thread();
}

static void on_sigterm(int number) {
    struct sigaction action;
    sigaction(number, NULL, &action);
    /* A later handler is calling the one that it replaced. It would not have called the default. */
    if (action.sa_handler != on_sigterm) return;
    int saved_errno = errno;
    atomic_store(&terminating, true);
    writer_wake();
    for (int i = 0; i < POLL_LIMIT && atomic_load(&writer_running) && !atomic_load(&terminated); i++) nap();
    signal(number, SIG_DFL);
    raise(number);
    errno = saved_errno;
}

static void catch_sigterm(void) {
    struct sigaction action;
    sigaction(SIGTERM, NULL, &action);
    /* By default a container's first process ignores the signal. */
    if (action.sa_handler != SIG_DFL || getpid() == 1) return;
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_sigterm, .sa_flags = SA_RESTART | SA_ONSTACK}, NULL);
}

static void install_hooks(void) {
    pthread_atfork(pause_thread, unpause_thread, disown_in_child);
    atexit(writer_close_all);
}

void writer_open(Recording *recording, const char *header, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_hooks);
    sigset_t before = enter();
    catch_sigterm();
    TraceFile *file = &recording->chrome.file;
    file->cursor = mempcpy(tracefile_reserve(file), header, size);
    tracefile_flush(file);
    recording->chrome.pid = getpid();
    recording->next = recordings;
    recordings = recording;
    atomic_store(&recording->serial, ++last_serial);
    start_thread();
    leave(before);
}

Ring *writer_new_ring(Recording *recording) {
    sigset_t before = enter();
    Ring *ring = atomic_load(&recording->serial) ? malloc(sizeof *ring) : NULL;
    if (ring) {
        memset(ring, 0, offsetof(Ring, bytes));
        atomic_init(&ring->owners, 2);
        ring->serial = atomic_load(&recording->serial);
        ring->tid = current_tid();
        ring->next_in_recording = recording->rings;
        recording->rings = ring;
    }
    leave(before);
    return ring;
}

void writer_attend(void) {
    sigset_t before = enter();
    drain_all();
    start_thread();
    leave(before);
}

void writer_close(Recording *recording) {
    pause_thread();
    finish(recording);
    unpause_thread();
}

void writer_close_all(void) {
    pause_thread();
    while (recordings) finish(recordings);
    unpause_thread();
}
