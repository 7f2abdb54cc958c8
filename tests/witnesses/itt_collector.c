/* An ITT collector that logs every call. Without a log it keeps no strings, for measuring memory. */
#include "witness.h"

typedef struct {
    int flags;
    const char *name;
} Domain;

/* The binding makes its own handles until the first task loads the collector, so this follows ITT's layout. */
typedef struct {
    const char *text;
} String;

typedef struct {
    uint64_t address, extra, reserved;
} Id;

const char *__itt_api_version(void)
{
    return "witness";
}

Domain *__itt_domain_create(const char *name)
{
    Domain *domain = malloc(sizeof *domain);
    *domain = (Domain){.flags = 1, .name = strdup(name)};
    return domain;
}

String *__itt_string_handle_create(const char *name)
{
    static String forgotten = {""};
    if (log_fd < 0)
        return &forgotten;
    String *string = malloc(sizeof *string);
    string->text = strdup(name);
    return string;
}

void __itt_task_begin(const Domain *domain, Id id, Id parent, const String *name)
{
    witness("push", domain->name, name->text, 0, NULL);
}

void __itt_task_end(const Domain *domain)
{
    witness("pop", domain->name, NULL, 0, NULL);
}

void __itt_task_begin_overlapped(const Domain *domain, Id id, Id parent, const String *name)
{
    witness("start", domain->name, name->text, id.address, NULL);
}

void __itt_task_end_overlapped(const Domain *domain, Id id)
{
    witness("end", domain->name, NULL, id.address, NULL);
}

void __itt_pause(void)
{
    witness("pause", NULL, NULL, 0, NULL);
}

void __itt_resume(void)
{
    witness("resume", NULL, NULL, 0, NULL);
}
