/* A stand-in for libcuda (STANDIN_CUDA, the driver's version) or libamdhip64. It defines the vendor's functions
 * against the vendor's own declarations. The standin_* functions play the program that captures. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef STANDIN_CUDA
#define __CUDA_API_VERSION_INTERNAL /* declares every version of a function under its exported name */
#include <cuda.h>
#define BY_VENDOR(cuda, hip) cuda
#else
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define BY_VENDOR(cuda, hip) hip
#endif

typedef BY_VENDOR(CUresult, hipError_t) Status;
typedef BY_VENDOR(CUstream, hipStream_t) StreamHandle;
typedef BY_VENDOR(CUgraph, hipGraph_t) GraphHandle;
typedef BY_VENDOR(CUgraphNode, hipGraphNode_t) NodeHandle;
typedef BY_VENDOR(CUstreamCaptureStatus, hipStreamCaptureStatus) CaptureStatus;
typedef BY_VENDOR(cuuint64_t, unsigned long long) CaptureId;

#define INVALID BY_VENDOR(CUDA_ERROR_INVALID_VALUE, hipErrorInvalidValue)
#define IMPLICIT BY_VENDOR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, hipErrorStreamCaptureImplicit)
#define CAPTURE(cuda, hip) BY_VENDOR(CU_STREAM_CAPTURE_STATUS_##cuda, hipStreamCaptureStatus##hip)
#define TYPE(cuda, hip) BY_VENDOR(CU_GRAPH_NODE_TYPE_##cuda, hipGraphNodeType##hip)
#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { MAX_FRONTIER = 64, FUNCTION_MAGIC = 0x600d };
typedef enum { BY_RUNTIME, BY_MODULE, BY_UNKNOWN_STUB } Launch;

typedef struct Function {
    int magic;
    Launch launch;
    char *name;
    struct Function *next;
} Function;

typedef struct {
    int type;
    Function *function;
    unsigned grid[3], block[3];
} Node;

/* Indices. An edge is linked to the next one from the same node. */
typedef struct { int from, to, next; } Edge;
typedef struct { int first_edge, last_edge, waits; } Links;

typedef struct {
    CaptureId id;
    bool ended, invalidated, has_edge_data, reversed;
    size_t size, edge_count;
    Node **nodes;
    Links *links;
    Edge *edges;
} Graph;

/* An event is a copy of its stream. */
typedef struct {
    Graph *graph;
    int waits, frontier[MAX_FRONTIER];
} Stream;

static Function *functions;
static _Atomic CaptureId captures;
static _Atomic int capturing;
static _Thread_local Status last_error;

static struct Tally { const char *name; long calls, fail_in; Status error; } tallies[32];

static struct Tally *tally_of(const char *name) {
    struct Tally *tally = tallies;
    while (tally->name && strcmp(tally->name, name)) tally++;
    if (!tally->name) tally->name = strdup(name);
    return tally;
}

static Status count_call(const char *name) {
    struct Tally *tally = tally_of(name);
    tally->calls++;
    return tally->fail_in && !--tally->fail_in ? tally->error : 0;
}

#define FAIL(error) return last_error = (error)
#define ENTER() do { Status injected = count_call(__func__); if (injected) FAIL(injected); } while (0)

static Graph *graph_of(Stream *stream) { return stream->graph && !stream->graph->ended ? stream->graph : NULL; }

/* The real graph is freed by then. */
static Graph *live(GraphHandle handle) {
    Graph *graph = (Graph *)handle;
    if (graph->ended || graph->invalidated) abort();
    return graph;
}

/* Makes room for one more item, by doubling. */
static void *grown(void *items, size_t count, size_t size) {
    return count & (count - 1) ? items : realloc(items, (count ? 2 * count : 1) * size);
}

/* The program's side. */

const char *standin_tally(int index, long *calls) { return *calls = tallies[index].calls, tallies[index].name; }
void standin_reset(void) { memset(tallies, 0, sizeof tallies); }
Stream *standin_stream(void) { return calloc(1, sizeof(Stream)); }
Stream *standin_record(Stream *stream) { return memcpy(standin_stream(), stream, sizeof *stream); }
void standin_invalidate(Stream *stream) { stream->graph->invalidated = true; }
void standin_reverse(Stream *stream) { stream->graph->reversed = true; }
void standin_add_edge_data(Stream *stream) { stream->graph->has_edge_data = true; }
int standin_last_error(void) { return last_error; }

void standin_fail(const char *name, int error, long after) {
    tally_of(name)->fail_in = after + 1;
    tally_of(name)->error = error;
}

void standin_begin(Stream *stream) {
    *stream = (Stream){calloc(1, sizeof(Graph))};
    stream->graph->id = ++captures;
    capturing++;
}

/* Returns the number of nodes, or -1 for an invalidated capture. */
long standin_end(Stream *stream) {
    Graph *graph = stream->graph;
    for (size_t i = 0; i < graph->size; i++) free(graph->nodes[i]);
    free(graph->nodes), free(graph->links), free(graph->edges);
    graph->ended = true;
    capturing--;
    return graph->invalidated ? -1 : (long)graph->size;
}

void standin_wait(Stream *stream, Stream *event) {
    if (!graph_of(event)) return;
    if (!graph_of(stream)) *stream = (Stream){event->graph};
    for (int i = 0; i < event->waits; i++) {
        int at = 0;
        while (at < stream->waits && stream->frontier[at] != event->frontier[i]) at++;
        if (at == MAX_FRONTIER) abort();
        if (at == stream->waits) stream->frontier[stream->waits++] = event->frontier[i];
    }
}

int standin_type(const char *name) {
    static const struct { const char *name; int type; } types[] = {
        {"kernel", TYPE(KERNEL, Kernel)}, {"memcpy", TYPE(MEMCPY, Memcpy)}, {"memset", TYPE(MEMSET, Memset)},
        {"host", TYPE(HOST, Host)}, {"graph", TYPE(GRAPH, Graph)}, {"empty", TYPE(EMPTY, Empty)},
        {"wait_event", TYPE(WAIT_EVENT, WaitEvent)}, {"event_record", TYPE(EVENT_RECORD, EventRecord)},
        {"mem_alloc", TYPE(MEM_ALLOC, MemAlloc)}, {"mem_free", TYPE(MEM_FREE, MemFree)},
#ifdef STANDIN_CUDA
        {"batch_mem_op", CU_GRAPH_NODE_TYPE_BATCH_MEM_OP}, {"conditional", CU_GRAPH_NODE_TYPE_CONDITIONAL},
#else
        {"from_symbol", hipGraphNodeTypeMemcpyFromSymbol}, {"to_symbol", hipGraphNodeTypeMemcpyToSymbol},
#endif
    };
    for (size_t i = 0; i < LENGTH(types); i++) {
        if (!strcmp(types[i].name, name)) return types[i].type;
    }
    return 99;
}

static Function *function_named(const char *name, Launch launch) {
    Function *function = functions;
    while (function && (function->launch != launch || strcmp(function->name, name))) function = function->next;
    if (!function) {
        function = malloc(sizeof *function);
        *function = (Function){FUNCTION_MAGIC, launch, strdup(name), functions};
        functions = function;
    }
    return function;
}

/* `shape` is the grid and then the block. Outside a capture, work leaves no node. */
void standin_add(Stream *stream, int type, const char *name, Launch launch, const unsigned *shape) {
    Graph *graph = graph_of(stream);
    if (!graph) return;
    Node *node = calloc(1, sizeof *node);
    node->type = type;
    if (name) {
        node->function = function_named(name, launch);
        memcpy(node->grid, shape, sizeof node->grid);
        memcpy(node->block, shape + 3, sizeof node->block);
    }
    graph->nodes = grown(graph->nodes, graph->size, sizeof(Node *));
    graph->links = grown(graph->links, graph->size, sizeof(Links));
    int index = graph->size++;
    graph->nodes[index] = node;
    graph->links[index] = (Links){-1, -1, stream->waits};
    for (int i = 0; i < stream->waits; i++) {
        graph->edges = grown(graph->edges, graph->edge_count, sizeof(Edge));
        int edge = graph->edge_count++;
        Links *from = &graph->links[stream->frontier[i]];
        graph->edges[edge] = (Edge){stream->frontier[i], index, -1};
        *(from->last_edge < 0 ? &from->first_edge : &graph->edges[from->last_edge].next) = edge;
        from->last_edge = edge;
    }
    stream->waits = 1;
    stream->frontier[0] = index;
}

/* What the vendors share. */

static Status capture_info(StreamHandle handle, CaptureStatus *status, CaptureId *id, GraphHandle *out) {
    if (!handle && capturing) FAIL(IMPLICIT);
    Graph *graph = handle ? graph_of((Stream *)handle) : NULL;
    *status = !graph ? CAPTURE(NONE, None) : graph->invalidated ? CAPTURE(INVALIDATED, Invalidated)
                                                                : CAPTURE(ACTIVE, Active);
    if (graph && !graph->invalidated) {
        if (id) *id = graph->id;
        if (out) *out = (GraphHandle)graph;
    }
    return 0;
}

static Status list_nodes(Graph *graph, const int *order, NodeHandle *nodes, size_t *count) {
    if (nodes && !*count) FAIL(INVALID);
    for (size_t i = 0; nodes && i < *count; i++) {
        size_t at = graph->reversed ? graph->size - 1 - i : i;
        nodes[i] = i < graph->size ? (NodeHandle)graph->nodes[order ? (size_t)order[at] : at] : NULL;
    }
    if (!nodes || *count > graph->size) *count = graph->size;
    return 0;
}

static Status list_edges(Graph *graph, NodeHandle *from, NodeHandle *to, size_t *count) {
    if (!from != !to || (from && !*count)) FAIL(INVALID);
    if (!from || *count > graph->edge_count) *count = graph->edge_count;
    for (size_t i = 0; from && i < *count; i++) {
        from[i] = (NodeHandle)graph->nodes[graph->edges[i].from];
        to[i] = (NodeHandle)graph->nodes[graph->edges[i].to];
    }
    return 0;
}

#include BY_VENDOR("standin_cuda.h", "standin_hip.h")
