/* The stand-in's libamdhip64. */

#define AT(field) offsetof(hipKernelNodeParams, field)
const size_t standin_layout[] = {sizeof(hipKernelNodeParams), AT(blockDim), AT(extra), AT(func),
                                 AT(gridDim), AT(kernelParams), AT(sharedMemBytes)};

static void unknown_stub(void) {}

hipError_t hipRuntimeGetVersion(int *version) {
    ENTER();
    *version = HIP_VERSION;
    return 0;
}

hipError_t hipGetLastError(void) {
    hipError_t error = last_error;
    last_error = hipSuccess;
    return error;
}

hipError_t hipStreamGetCaptureInfo_v2(hipStream_t stream, hipStreamCaptureStatus *status, unsigned long long *id,
                                      hipGraph_t *graph, const hipGraphNode_t **deps, size_t *count) {
    ENTER();
    if (deps || count) abort(); /* the frontier is not modelled */
    return capture_info(stream, status, id, graph);
}

/* Sorts breadth first, even for a count. */
hipError_t hipGraphGetNodes(hipGraph_t handle, hipGraphNode_t *nodes, size_t *count) {
    ENTER();
    Graph *graph = live(handle);
    int *order = malloc((2 * graph->size + 1) * sizeof *order), *waits = order + graph->size, listed = 0;
    for (size_t i = 0; i < graph->size; i++) {
        if (!(waits[i] = graph->links[i].waits)) order[listed++] = i;
    }
    for (int i = 0; i < listed; i++) {
        for (int edge = graph->links[order[i]].first_edge; edge >= 0; edge = graph->edges[edge].next) {
            if (!--waits[graph->edges[edge].to]) order[listed++] = graph->edges[edge].to;
        }
    }
    hipError_t status = list_nodes(graph, order, nodes, count);
    free(order);
    return status;
}

hipError_t hipGraphGetEdges(hipGraph_t graph, hipGraphNode_t *from, hipGraphNode_t *to, size_t *count) {
    ENTER();
    return list_edges(live(graph), from, to, count);
}

hipError_t hipGraphNodeGetType(hipGraphNode_t node, hipGraphNodeType *type) {
    ENTER();
    *type = ((Node *)node)->type;
    return 0;
}

hipError_t hipGraphKernelNodeGetParams(hipGraphNode_t handle, hipKernelNodeParams *params) {
    ENTER();
    Node *node = (Node *)handle;
    if (!node->function) FAIL(INVALID);
    *params = (hipKernelNodeParams){
        .func = node->function->launch == BY_UNKNOWN_STUB ? (void *)unknown_stub : node->function,
        .gridDim = {node->grid[0], node->grid[1], node->grid[2]},
        .blockDim = {node->block[0], node->block[1], node->block[2]},
    };
    return 0;
}

const char *hipKernelNameRefByPtr(const void *stub, hipStream_t stream) {
    count_call(__func__);
    const Function *function = stub;
    return stub != (void *)unknown_stub && function->launch == BY_RUNTIME ? function->name : NULL;
}

/* The real one dereferences whatever it is given. */
const char *hipKernelNameRef(const hipFunction_t handle) {
    count_call(__func__);
    const Function *function = (Function *)handle;
    if (function->magic != FUNCTION_MAGIC || function->launch != BY_MODULE) abort();
    return function->name;
}
