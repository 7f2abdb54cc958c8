/* State follows the OS thread, as the vendors' stacks do: autograd's threads get a new Python thread state
 * for each callback. A backend or a finaliser can re-enter, so a range is off the stack during its calls. */
#include "core.h"

#include <pthread.h>

static _Thread_local Thread *this_thread;
static pthread_key_t exit_key;
static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
static _Atomic(Thread *) graveyard;
static atomic_uint threads_seen;

/* Runs without the GIL, so the next new thread does the freeing. */
static void bury(void *dead) {
    Thread *thread = dead;
    this_thread = NULL;
    thread->next_dead = atomic_load(&graveyard);
    while (!atomic_compare_exchange_weak(&graveyard, &thread->next_dead, thread)) {
    }
}

static void create_exit_key(void) { pthread_key_create(&exit_key, bury); }

static void free_dead_threads(void) {
    for (Thread *dead = atomic_exchange(&graveyard, NULL), *next; dead; dead = next) {
        next = dead->next_dead;
        for (size_t i = 0; i < dead->depth; i++) {
            range_forget(&dead->stack[i]); /* a pop from here would land on the wrong thread */
            Py_DECREF(dead->stack[i].scope);
        }
        label_cache_free(dead);
        Py_XDECREF(dead->task_spans);
        free(dead->stack);
        free(dead);
    }
}

COLD static Thread *thread_new(void) {
    Thread *thread = this_thread = calloc(1, sizeof *thread);
    if (thread) {
        thread->shard = (uint8_t)atomic_fetch_add(&threads_seen, 1);
        pthread_once(&exit_key_once, create_exit_key);
        pthread_setspecific(exit_key, thread);
        free_dead_threads();
    }
    return thread;
}

Thread *thread_get(void) { return this_thread ? this_thread : thread_new(); }

const Range *stack_parent(Thread *thread) {
    for (size_t i = thread->depth; i--;) {
        if (thread->stack[i].label) {
            return &thread->stack[i];
        }
    }
    return NULL;
}

static void finish(Thread *thread, Range *range, Ending ending) {
    if (range->label) {
        range_end(thread, range, ending);
    }
    Py_DECREF(range->scope);
}

COLD static bool grow_or_finish(Thread *thread, Range *range) {
    size_t capacity = 2 * thread->capacity + 16;
    Range *grown = realloc(thread->stack, capacity * sizeof *grown);
    if (!grown) {
        finish(thread, range, ENDED);
        return false;
    }
    thread->stack = grown;
    thread->capacity = capacity;
    return true;
}

/* Field by field: a wide load of what was just stored in pieces would stall the processor. */
static void move(Range *to, const volatile Range *from) {
    to->scope = from->scope;
    to->label = from->label;
    to->generation = from->generation;
    to->sinks = from->sinks;
    to->shard = from->shard;
    to->nested = true;
    to->pushed = from->pushed;
    for (int i = 0; to->sinks >> i; i++) {
        to->handles[i].id = from->handles[i].id;
    }
}

static void append(Thread *thread, Range *range) {
    if (thread->depth < thread->capacity || grow_or_finish(thread, range)) {
        move(&thread->stack[thread->depth++], range);
    }
}

COLD static void end_top(Thread *thread, Scope *top) {
    SET_RELAXED(top->abandoned, false);
    stack_remove(thread, thread->depth - 1, ENDED);
}

/* A generator can carry a `with` to another thread and end it there. Only this thread can pop it. */
static void end_abandoned(Thread *thread) {
    while (thread->depth) {
        Scope *top = thread->stack[thread->depth - 1].scope;
        if (!RELAXED(top->abandoned) || RELAXED(top->entered_on) != thread) {
            return;
        }
        end_top(thread, top);
    }
}

void stack_push(Thread *thread, Scope *scope, bool pushed, bool continued) {
    end_abandoned(thread);
    watch_boundary(thread, scope, NULL, true);
    Range range;
    range.scope = (Scope *)Py_NewRef(scope);
    range.nested = true;
    range.pushed = pushed;
    range_begin(thread, &range, NULL, continued);
    append(thread, &range);
}

/* A vendor can pop only its innermost range. So those above are ended first, and then begun again. */
COLD static void remove_from_below(Thread *thread, size_t index, Ending ending) {
    size_t count = thread->depth - index;
    Range *taken = malloc(count * (sizeof *taken + 1));
    if (!taken) {
        return;
    }
    uint8_t *interrupted = (uint8_t *)(taken + count);
    memcpy(taken, &thread->stack[index], count * sizeof *taken);
    thread->depth = index;
    for (size_t i = count - 1; i > 0; i--) {
        interrupted[i] = range_interrupt(thread, &taken[i], &taken[0]);
    }
    finish(thread, &taken[0], ending);
    for (size_t i = 1; i < count; i++) {
        range_continue(thread, &taken[i], interrupted[i]);
        append(thread, &taken[i]);
    }
    free(taken);
}

void stack_remove(Thread *thread, size_t index, Ending ending) {
    Scope *scope = thread->stack[index].scope;
    watch_boundary(thread, scope, NULL, false);
    for (index++; index--;) { /* a finaliser that ran meanwhile may have ended a range below */
        if (index < thread->depth && thread->stack[index].scope == scope) {
            break;
        }
    }
    if (index >= thread->depth) {
        return;
    }
    if (index + 1 < thread->depth) {
        remove_from_below(thread, index, ending);
        end_abandoned(thread);
    } else if (thread->stack[--thread->depth].label) {
        Range range;
        move(&range, &thread->stack[index]);
        finish(thread, &range, ending);
    } else {
        Py_DECREF(thread->stack[index].scope);
    }
}
