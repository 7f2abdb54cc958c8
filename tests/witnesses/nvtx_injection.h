/* The part of NVTX's injection protocol that the nvtx package uses. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef void (*Function)(void);
typedef const void *(*GetExportTable)(uint32_t id);

enum { MARK = 1, START, END, PUSH, POP, NAME_CATEGORY = 8, REGISTER_STRING = 10, CREATE_DOMAIN = 12 };

/* Returns the slots of the functions that take a domain, indexed by the constants above. */
static Function **domain_functions(GetExportTable get_export_table)
{
    enum { CALLBACKS_TABLE = 1, CORE2_MODULE = 5 };
    const struct {
        size_t size;
        int (*get_functions)(int module, Function ***slots, unsigned *count);
    } *callbacks = get_export_table(CALLBACKS_TABLE);
    Function **slots = NULL;
    unsigned count;
    callbacks->get_functions(CORE2_MODULE, &slots, &count);
    return slots;
}
