/* An NVTX tool that does nothing and keeps nothing, so that only the caller's cost is measured. */
#include "nvtx_injection.h"

static uintptr_t nothing(void)
{
    return 1; /* serves as a handle, a range id and a depth */
}

int InitializeInjectionNvtx2(GetExportTable get_export_table)
{
    static const int calls[] = {MARK, START, END, PUSH, POP, NAME_CATEGORY, REGISTER_STRING, CREATE_DOMAIN};
    Function **slots = domain_functions(get_export_table);
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
        *slots[calls[i]] = (Function)nothing;
    return 1;
}
