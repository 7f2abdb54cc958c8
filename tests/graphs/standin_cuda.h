/* The stand-in's libcuda. */

#define AT(field) offsetof(CUDA_KERNEL_NODE_PARAMS_v2, field)
const size_t standin_layout[] = {sizeof(CUDA_KERNEL_NODE_PARAMS_v2), AT(func), AT(gridDimX), AT(blockDimX),
                                 AT(sharedMemBytes), AT(kernelParams), AT(extra), AT(kern), AT(ctx)};
_Static_assert(sizeof(CUgraphEdgeData) == sizeof(uint64_t), "_cuda.py allows eight bytes for an edge's data");

CUresult cuDriverGetVersion(int *version) {
    ENTER();
    *version = STANDIN_CUDA;
    return 0;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **deps, size_t *count) {
    ENTER();
    if (deps || count) abort(); /* the frontier is not modelled */
    return capture_info(stream, status, id, graph);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    ENTER();
    return list_nodes(live(graph), NULL, nodes, count);
}

CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *count) {
    ENTER();
    if (from && live(graph)->has_edge_data) FAIL(CUDA_ERROR_LOSSY_QUERY);
    return list_edges(live(graph), from, to, count);
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    ENTER();
    *type = ((Node *)node)->type;
    return 0;
}

CUresult cuGraphKernelNodeGetParams_v2(CUgraphNode handle, CUDA_KERNEL_NODE_PARAMS *params) {
    ENTER();
    Node *node = (Node *)handle;
    if (!node->function) FAIL(INVALID);
    bool is_kernel = node->function->launch == BY_MODULE;
    *params = (CUDA_KERNEL_NODE_PARAMS){
        .func = is_kernel ? NULL : (CUfunction)node->function, .kern = is_kernel ? (CUkernel)node->function : NULL,
        .gridDimX = node->grid[0], .gridDimY = node->grid[1], .gridDimZ = node->grid[2],
        .blockDimX = node->block[0], .blockDimY = node->block[1], .blockDimZ = node->block[2],
    };
    return 0;
}

#if STANDIN_CUDA >= 12030
CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **deps, const CUgraphEdgeData **data, size_t *count) {
    ENTER();
    if (deps || data || count) abort();
    return capture_info(stream, status, id, graph);
}

CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data, size_t *count) {
    ENTER();
    if (data && !from) FAIL(INVALID);
    if (from && !data && live(graph)->has_edge_data) FAIL(CUDA_ERROR_LOSSY_QUERY);
    if (data) memset(data, 0, *count * sizeof *data);
    return list_edges(live(graph), from, to, count);
}

static CUresult name_of(const char **name, Function *function, bool is_kernel) {
    if (!function || (function->launch == BY_MODULE) != is_kernel) FAIL(CUDA_ERROR_INVALID_HANDLE);
    *name = function->name;
    return 0;
}

CUresult cuFuncGetName(const char **name, CUfunction function) {
    ENTER();
    return name_of(name, (Function *)function, false);
}

CUresult cuKernelGetName(const char **name, CUkernel kernel) {
    ENTER();
    return name_of(name, (Function *)kernel, true);
}
#endif
