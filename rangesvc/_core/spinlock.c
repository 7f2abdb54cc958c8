#include "core.h"

#include <sched.h>

#define SPINS_BEFORE_YIELD 128

static atomic_bool locked;

void spin_lock(void) {
    while (atomic_exchange_explicit(&locked, true, memory_order_acquire)) {
        for (int spins = 0; RELAXED(locked); spins++) {
            if (spins >= SPINS_BEFORE_YIELD) {
                sched_yield(); /* the holder was preempted, and may need this core */
            }
        }
    }
}

void spin_unlock(void) { atomic_store_explicit(&locked, false, memory_order_release); }
