/* An NVTX tool that logs every call. A domain's or a string's handle is a copy of its text. */
#include "witness.h"

#include "nvtx_injection.h"
#include <stdatomic.h>

enum { PAYLOAD_INT64 = 2, PAYLOAD_DOUBLE = 3 };

typedef struct {
    uint16_t version, size;
    uint32_t category;
    int32_t color_type;
    uint32_t color;
    int32_t payload_type, reserved;
    union {
        long long integer;
        double real;
    } payload;
    int32_t message_type;
    const char *message;
} Attributes;

static atomic_ullong last_id;

static void witness_event(const char *call, const char *domain, const Attributes *event, uint64_t id)
{
    char payload[40], json[128];
    if (event->payload_type == PAYLOAD_INT64)
        sprintf(payload, "%lld", event->payload.integer);
    else if (event->payload_type == PAYLOAD_DOUBLE)
        sprintf(payload, "%.17e", event->payload.real);
    else
        strcpy(payload, event->payload_type ? "\"binary\"" : "null");
    sprintf(json, "{\"color\":%u,\"category\":%u,\"payload\":%s}", event->color, event->category, payload);
    witness(call, domain, event->message, id, json);
}

static void mark(const char *domain, const Attributes *event)
{
    witness_event("mark", domain, event, 0);
}

static uint64_t start(const char *domain, const Attributes *event)
{
    uint64_t id = ++last_id;
    witness_event("start", domain, event, id);
    return id;
}

static void end(const char *domain, uint64_t id)
{
    witness("end", domain, NULL, id, NULL);
}

static int push(const char *domain, const Attributes *event)
{
    witness_event("push", domain, event, 0);
    return 0;
}

static int pop(const char *domain)
{
    witness("pop", domain, NULL, 0, NULL);
    return 0;
}

static void name_category(const char *domain, uint32_t id, const char *name)
{
    witness("category", domain, name, id, NULL);
}

static char *register_string(const char *domain, const char *text)
{
    witness("register", domain, text, 0, NULL);
    return strdup(text);
}

int InitializeInjectionNvtx2(GetExportTable get_export_table)
{
    Function **slots = domain_functions(get_export_table);
    *slots[MARK] = (Function)mark;
    *slots[START] = (Function)start;
    *slots[END] = (Function)end;
    *slots[PUSH] = (Function)push;
    *slots[POP] = (Function)pop;
    *slots[NAME_CATEGORY] = (Function)name_category;
    *slots[REGISTER_STRING] = (Function)register_string;
    *slots[CREATE_DOMAIN] = (Function)strdup;
    return 1;
}
