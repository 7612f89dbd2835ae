/* A stand-in for the libraries under torch's CUDA build: the runtime, the driver, cuBLAS, cuDNN and NCCL.
 *
 * Its GPUs are those of nvml.c, and their kernels compute nothing. All above them is real: torch's choice of
 * kernel, its checks of types and devices, autocast and the allocator. Device memory is only address space, so
 * a model of any size fits this machine. It reads as zeros, but for small copies made since the last kernel,
 * in which DDP passes its plans. A communicator's other ranks are imaginary, and send what this one does.
 */
#include "nvml.c"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#define NOTHING(call) int STANDIN_##call() __asm__(#call); int STANDIN_##call() { return SUCCESS; }
#define GIVES(call, parameters, ...) \
    int STANDIN_##call parameters __asm__(#call); int STANDIN_##call parameters { return __VA_ARGS__, SUCCESS; }
#define HANDLE(call) GIVES(call, (size_t *out), *out = new_handle())

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int current;
static __thread cudaError_t last_error;

static size_t new_handle(void) {
    static size_t last = 0x1000;
    return __atomic_add_fetch(&last, 16, __ATOMIC_RELAXED);
}

/* Devices */

static int device_count(void) { return cuda_sees() ? (strlen(cuda_sees()) + 1) / UUID_STRIDE : 0; }

static Handle gpu(int device) {
    static __thread char path[4096];
    snprintf(path, sizeof path, "%s/%.*s", root(), UUID_STRIDE - 1, cuda_sees() + device * UUID_STRIDE);
    return path;
}

static int capability(void) {
    static int known;
    return known = known ?: optional(gpu(0), "capability");
}

static size_t memory_bytes(void) { return optional(gpu(current), "memory_mib") << 20; }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
    char bus_id[32];
    *out = (struct cudaDeviceProp){
        .totalGlobalMem = memory_bytes(), .major = capability() / 10, .minor = capability() % 10,
        .multiProcessorCount = 132, .warpSize = 32, .l2CacheSize = 50 << 20, .memoryBusWidth = 5120,
        .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048, .maxBlocksPerMultiProcessor = 32,
        .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {2147483647, 65535, 65535},
        .sharedMemPerBlock = 48 << 10, .sharedMemPerBlockOptin = 227 << 10, .sharedMemPerMultiprocessor = 228 << 10,
        .regsPerBlock = 65536, .regsPerMultiprocessor = 65536, .unifiedAddressing = 1, .cooperativeLaunch = 1,
    };
    text(gpu(device), "name", out->name, sizeof out->name);
    text(gpu(device), "bus_id", bus_id, sizeof bus_id);
    sscanf(bus_id, "%x:%x:%x", &out->pciDomainID, &out->pciBusID, &out->pciDeviceID);
    return cuDeviceGetUuid((unsigned char *)out->uuid.bytes, device);
}

static int attribute(int which) {
    switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return capability() / 10;
    case cudaDevAttrComputeCapabilityMinor: return capability() % 10;
    case cudaDevAttrMultiProcessorCount: return 132;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxThreadsPerBlock: return 1024;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
    case cudaDevAttrMaxGridDimX: return 2147483647;
    case cudaDevAttrMaxGridDimY: case cudaDevAttrMaxGridDimZ: return 65535;
    case cudaDevAttrMaxRegistersPerBlock: return 65536;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 48 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 227 << 10;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 228 << 10;
    case cudaDevAttrClockRate: case cudaDevAttrMemoryClockRate: return 2000000;
    case cudaDevAttrGlobalMemoryBusWidth: return 5120;
    default: return 0;
    }
}

GIVES(cudaGetDeviceCount, (int *out), *out = device_count())
GIVES(cudaGetDevice, (int *out), *out = current)
GIVES(cudaSetDevice, (int device), current = device)
GIVES(cudaDeviceGetAttribute, (int *out, int which), *out = attribute(which))
GIVES(cuDeviceGetAttribute, (int *out, int which), *out = attribute(which))
GIVES(cudaDriverGetVersion, (int *out), *out = CUDART_VERSION)
GIVES(cuDriverGetVersion, (int *out), *out = CUDART_VERSION)
GIVES(cudaRuntimeGetVersion, (int *out), *out = CUDART_VERSION)
GIVES(cuDevicePrimaryCtxGetState, (int device, unsigned *flags, int *active), *flags = 0, *active = 1)
GIVES(cuCtxGetCurrent, (size_t *out), *out = 1 + current)
GIVES(cuCtxGetDevice, (int *out), *out = current)
HANDLE(cuDevicePrimaryCtxRetain) NOTHING(cuCtxSetCurrent)

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    return last_error = cudaSuccess, error;
}

static int unsupported() { return cudaErrorNotSupported; }
int cuGetExportTable() { return unsupported(); } /* NVRTC asks for the driver's private calls */

GIVES(cudaGetDriverEntryPointByVersion, (const char *name, void **out, unsigned version, u64 flags, int *found),
      *out = dlsym(RTLD_DEFAULT, name) ?: unsupported, found && (*found = cudaDriverEntryPointSuccess))
GIVES(cuGetProcAddress_v2, (const char *name, void **out, int version, u64 flags, int *found),
      STANDIN_cudaGetDriverEntryPointByVersion(name, out, version, flags, found))

/* Memory */

enum { PAGE = 4096, SMALL_COPY = 64 << 10, MOST_COPIES = 1 << 16 };
static size_t used_bytes;
static struct { void *start; size_t bytes; } copies[MOST_COPIES];
static int copy_count;

static void forget_copies(void) {
    pthread_mutex_lock(&lock);
    while (copy_count) copy_count--, memset(copies[copy_count].start, 0, copies[copy_count].bytes);
    pthread_mutex_unlock(&lock);
}

static void copy(void *to, const void *from, size_t bytes, int to_host) {
    if (to_host) {
        bytes > SMALL_COPY ? memset(to, 0, bytes) : memcpy(to, from, bytes);
        return;
    }
    pthread_mutex_lock(&lock);
    if (bytes <= SMALL_COPY && copy_count < MOST_COPIES) {
        copies[copy_count].start = memmove(to, from, bytes);
        copies[copy_count++].bytes = bytes;
    }
    pthread_mutex_unlock(&lock);
}

cudaError_t cudaMalloc(void **out, size_t bytes) {
    if (used_bytes + bytes > memory_bytes()) return last_error = cudaErrorMemoryAllocation;
    size_t *start = mmap(NULL, PAGE + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) abort();
    madvise(start, PAGE + bytes, MADV_NOHUGEPAGE);
    used_bytes += *start = bytes;
    return *out = (char *)start + PAGE, cudaSuccess;
}

cudaError_t cudaFree(void *pointer) {
    if (!pointer) return cudaSuccess;
    size_t *start = (size_t *)((char *)pointer - PAGE);
    forget_copies();
    used_bytes -= *start;
    return munmap(start, PAGE + *start);
}

/* Expandable segments reserve addresses, and back them page by page. A page's handle is its size. */

int cuMemAddressReserve(void **out, size_t bytes) {
    *out = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*out == MAP_FAILED) abort();
    return madvise(*out, bytes, MADV_NOHUGEPAGE), SUCCESS;
}

int cuMemCreate(size_t *out, size_t bytes) {
    if (used_bytes + bytes > memory_bytes()) return cudaErrorMemoryAllocation;
    return used_bytes += *out = bytes, SUCCESS;
}

GIVES(cuMemRelease, (size_t bytes), used_bytes -= bytes)
GIVES(cuMemAddressFree, (void *start, size_t bytes), forget_copies(), munmap(start, bytes))
GIVES(cuMemGetAllocationGranularity, (size_t *out), *out = 2 << 20)
NOTHING(cuMemMap) NOTHING(cuMemUnmap) NOTHING(cuMemSetAccess)

GIVES(cudaMemGetInfo, (size_t *unused, size_t *all), *all = memory_bytes(), *unused = *all - used_bytes)
GIVES(cudaMemcpy, (void *to, void *from, size_t bytes, int kind), copy(to, from, bytes, kind == cudaMemcpyDeviceToHost))
GIVES(cudaMemcpyAsync, (void *to, void *from, size_t bytes, int kind), STANDIN_cudaMemcpy(to, from, bytes, kind))
GIVES(cudaMemsetAsync, (void), forget_copies())
GIVES(cudaHostAlloc, (void **out, size_t bytes), posix_memalign(out, PAGE, bytes))
GIVES(cudaHostGetDevicePointer, (void **out, void *pointer), *out = pointer)
GIVES(cudaFreeHost, (void *pointer), free(pointer))
GIVES(cudaPointerGetAttributes, (struct cudaPointerAttributes *out),
      *out = (struct cudaPointerAttributes){.type = cudaMemoryTypeDevice, .device = current})
GIVES(cuPointerGetAttribute, (void **out, int which, void *pointer), *out = pointer)

/* torch asks NVML who holds the memory, once it has run out. */
GIVES(nvmlDeviceGetComputeRunningProcesses, (void *device, unsigned *count), *count = 0)
NOTHING(nvmlInit_v2) NOTHING(nvmlDeviceGetHandleByPciBusId_v2) NOTHING(nvmlSystemGetCudaDriverVersion_v2)

/* vLLM asks NVML for the index of a UUID, whose folder is a link to gpuN. */
GIVES(nvmlDeviceGetIndex, (Handle device, unsigned *out), *out = atoi(strrchr(realpath(device, NULL), 'u') + 1))

/* Streams and events. Work is over as soon as it is issued. */

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

HANDLE(cudaStreamCreateWithPriority) HANDLE(cudaStreamCreateWithFlags)
GIVES(cudaDeviceGetStreamPriorityRange, (int *least, int *greatest), *least = 0, *greatest = -5)
GIVES(cudaEventCreate, (double **out), *out = calloc(1, sizeof **out))
GIVES(cudaEventCreateWithFlags, (double **out), STANDIN_cudaEventCreate(out))
GIVES(cudaEventDestroy, (double *event), free(event))
GIVES(cudaEventRecord, (double *event), *event = milliseconds())
GIVES(cudaEventRecordWithFlags, (double *event), *event = milliseconds())
GIVES(cudaEventElapsedTime, (float *out, double *start, double *end), *out = *end - *start)
NOTHING(cudaEventQuery) NOTHING(cudaEventSynchronize) NOTHING(cudaStreamQuery) NOTHING(cudaStreamWaitEvent)
NOTHING(cudaStreamDestroy)

/* Graphs. While one is captured, nothing may wait for its stream. */

static struct { void *stream; u64 graph; } capture;

static int captured(void *stream) { return capture.graph && stream == capture.stream; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return captured(stream) ? cudaErrorStreamCaptureUnsupported : 0; }
cudaError_t cudaDeviceSynchronize(void) { return cudaStreamSynchronize(capture.stream); }

GIVES(cudaStreamBeginCapture, (void *stream), capture.stream = stream, capture.graph = new_handle())
GIVES(cudaStreamEndCapture, (void *stream, u64 *out), *out = capture.graph, capture.graph = 0)
GIVES(cudaStreamIsCapturing, (void *stream, int *out), *out = captured(stream))
GIVES(cudaStreamGetCaptureInfo, (void *stream, int *status, u64 *id), *status = captured(stream), id && (*id = capture.graph))
GIVES(cudaGraphGetNodes, (void *graph, void *nodes, size_t *count), *count = 1)
GIVES(cudaGraphLaunch, (void), forget_copies())
HANDLE(cudaGraphInstantiateWithFlags)
NOTHING(cudaGraphDestroy) NOTHING(cudaGraphExecDestroy) NOTHING(cudaThreadExchangeStreamCaptureMode)

/* Kernels. A launch is refused where a real device would refuse its shape. */

static cudaError_t launch(dim3 grid, dim3 block) {
    u64 threads = (u64)block.x * block.y * block.z;
    forget_copies();
    if (grid.x && grid.y && grid.z && grid.y <= 65535 && grid.z <= 65535 && threads && threads <= 1024) return SUCCESS;
    return last_error = cudaErrorInvalidConfiguration;
}

GIVES(__cudaLaunchKernel, (void *kernel, dim3 grid, dim3 block), launch(grid, block))
GIVES(cudaLaunchKernel, (void *kernel, dim3 grid, dim3 block), launch(grid, block))
GIVES(cudaLaunchKernelExC, (cudaLaunchConfig_t *config), launch(config->gridDim, config->blockDim))
GIVES(cudaFuncGetAttributes, (struct cudaFuncAttributes *out), *out = (struct cudaFuncAttributes){
    .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = capability(), .binaryVersion = capability()})
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int *out), *out = 2)
GIVES(cuFuncGetAttribute, (int *out, int which), *out = which == 0 ? 1024 : which == 4 ? 32 : 0) /* threads, registers */
GIVES(cuLaunchKernel, (void), forget_copies())
GIVES(cuLaunchKernelEx, (void), forget_copies())
GIVES(cuGetErrorString, (int code, const char **out), *out = nvmlErrorString(code))
HANDLE(__cudaGetKernel) HANDLE(cuModuleLoadData) HANDLE(cuModuleLoad) HANDLE(cuModuleGetFunction)
NOTHING(cudaFuncSetAttribute) NOTHING(cuFuncSetAttribute) NOTHING(cuFuncSetCacheConfig) NOTHING(cuModuleUnload)
NOTHING(cuCtxGetLimit) NOTHING(cuCtxSetLimit) NOTHING(cuOccupancyMaxActiveClusters)
NOTHING(cuTensorMapEncodeTiled) NOTHING(cuTensorMapEncodeIm2col)

static __thread struct { dim3 grid, block; } pushed;
GIVES(__cudaPushCallConfiguration, (dim3 grid, dim3 block), pushed.grid = grid, pushed.block = block)
GIVES(__cudaPopCallConfiguration, (dim3 *grid, dim3 *block), *grid = pushed.grid, *block = pushed.block)

/* cuBLAS. The descriptors of cuBLASLt are plain data, so the real library makes them. */

HANDLE(cublasCreate_v2)
GIVES(cublasGetMathMode, (void *handle, int *out), *out = 0)
GIVES(cublasGetPointerMode_v2, (void *handle, int *out), *out = 0)
GIVES(cublasLtMatmulAlgoGetHeuristic,
      (void *handle, void *operation, void *a, void *b, void *c, void *d, void *wishes, int most, void *out, int *count),
      *count = 1)
NOTHING(cublasDestroy_v2) NOTHING(cublasSetStream_v2) NOTHING(cublasSetWorkspace_v2) NOTHING(cublasSetMathMode)
NOTHING(cublasSetPointerMode_v2) NOTHING(cublasLtMatmul) NOTHING(cublasGemmEx) NOTHING(cublasGemmStridedBatchedEx)
NOTHING(cublasDgemm_v2)
NOTHING(cublasSgemm_v2) NOTHING(cublasSgemmEx) NOTHING(cublasSgemmStridedBatched) NOTHING(cublasSgemv_v2)
NOTHING(cublasSdot_v2) NOTHING(cublasDotEx)

/* cuDNN offers one plan for anything, which needs no workspace. */

enum { CUDNN_TYPE_INT64 = 3, CUDNN_TYPE_BACKEND_DESCRIPTOR = 15, CUDNN_TYPE_INT32 = 23 };

int cudnnBackendGetAttribute(void *descriptor, int name, int type, long wanted, long *count, void *out) {
    if (count) *count = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    if (type == CUDNN_TYPE_INT64 && wanted) *(long *)out = 0;
    if (type == CUDNN_TYPE_INT32 && wanted) *(int *)out = 0;
    return SUCCESS;
}

HANDLE(cudnnCreate) HANDLE(cudnnCreateTensorDescriptor)
GIVES(cudnnBackendCreateDescriptor, (int type, size_t *out), *out = new_handle())
GIVES(cudnnGetStream, (void *handle, void **out), *out = NULL)
GIVES(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize,
      (void *handle, int mode, int operations, void *x, void *z, void *y, void *scale, void *activation, size_t *out),
      *out = 0)
GIVES(cudnnGetBatchNormalizationBackwardExWorkspaceSize,
      (void *handle, int mode, int operations, void *x, void *y, void *dy, void *dz, void *dx, void *scale,
       void *activation, size_t *out), *out = 0)
GIVES(cudnnGetBatchNormalizationTrainingExReserveSpaceSize,
      (void *handle, int mode, int operations, void *activation, void *x, size_t *out), *out = 0)
NOTHING(cudnnSetStream) NOTHING(cudnnSetTensorNdDescriptor) NOTHING(cudnnDestroyTensorDescriptor)
NOTHING(cudnnBackendSetAttribute) NOTHING(cudnnBackendFinalize) NOTHING(cudnnBackendExecute)
NOTHING(cudnnBackendDestroyDescriptor) NOTHING(cudnnBatchNormalizationForwardTrainingEx)
NOTHING(cudnnBatchNormalizationBackwardEx) NOTHING(cudnnBatchNormalizationForwardInference)

/* NCCL. A communicator is its count of ranks. */

typedef struct { char bytes[128]; } UniqueId;
static const int NCCL_BYTES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

int ncclAllGather(void *from, char *to, size_t count, int type, int *ranks) {
    size_t bytes = count * NCCL_BYTES[type];
    for (int rank = 0; rank < *ranks; rank++) copy(to + rank * bytes, from, bytes, 0);
    return SUCCESS;
}

GIVES(ncclCommInitRankConfig, (int **out, int ranks, UniqueId id), *out = malloc(sizeof **out), **out = ranks)
GIVES(ncclCommSplit, (int *whole, int color, int key, int **out), *out = whole)
GIVES(ncclCommCount, (int *ranks, int *out), *out = *ranks)
GIVES(ncclCommUserRank, (int *ranks, int *out), *out = 0)
GIVES(ncclCommGetAsyncError, (int *ranks, int *out), *out = SUCCESS)
NOTHING(ncclGetUniqueId) NOTHING(ncclGroupStart) NOTHING(ncclGroupEnd) NOTHING(ncclAllReduce) NOTHING(ncclBcast)
NOTHING(ncclBroadcast) NOTHING(ncclReduceScatter) NOTHING(ncclReduce) NOTHING(ncclSend) NOTHING(ncclRecv)
NOTHING(ncclAlltoAll) NOTHING(ncclRedOpCreatePreMulSum) NOTHING(ncclRedOpDestroy)
NOTHING(ncclCommFinalize) NOTHING(ncclCommDestroy) NOTHING(ncclCommAbort)
