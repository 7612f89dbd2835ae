/* A stand-in for libnvidia-ml.so.1, for unmodified pynvml.
 *
 * Its GPUs are folders under $NVML_STANDIN, with a file for each value, so that a test can change them while
 * orch runs. A missing file is an unsupported field. A file called `error` holds the code that every call on
 * its folder returns, and one called `delay_ms` makes every call wait. A handle is a folder's path.
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10 };
enum { INVALID_ARGUMENT = 2, UNSIGNED_LONG_LONG = 3, XID_EVENT = 8 };
enum { UUID_STRIDE = sizeof "GPU-01234567-0123-0123-0123-0123456789ab" };
typedef const char *Handle;
typedef unsigned long long u64;

static int read_line(Handle folder, const char *name, char *line, unsigned size) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    if (!file) return NOT_SUPPORTED;
    int found = fgets(line, size, file) != NULL;
    fclose(file);
    return found ? SUCCESS : NOT_SUPPORTED;
}

static u64 optional(Handle folder, const char *name) {
    char line[32];
    return read_line(folder, name, line, sizeof line) ? 0 : strtoull(line, NULL, 0);
}

static int text(Handle folder, const char *name, char *out, unsigned size) {
    u64 delay_ms = optional(folder, "delay_ms");
    if (delay_ms) usleep(1000 * delay_ms);
    int error = optional(folder, "error");
    return error ? error : read_line(folder, name, out, size);
}

static int wide(Handle folder, const char *name, u64 *out) {
    char line[32];
    int error = text(folder, name, line, sizeof line);
    if (!error) *out = strtoull(line, NULL, 0);
    return error;
}

static int number(Handle folder, const char *name, unsigned *out) {
    u64 value = 0;
    int error = wide(folder, name, &value);
    *out = value;
    return error;
}

static int open_folder(char *path, Handle *out) {
    *out = path;
    return access(path, F_OK) ? NOT_FOUND : optional(path, "error");
}

static Handle root(void) { return getenv("NVML_STANDIN"); }

#define FOLDER(out, ...) char *path; return asprintf(&path, __VA_ARGS__) < 0 ? NOT_FOUND : open_folder(path, out)
#define NUMBER(call, name) int nvmlDeviceGet##call(Handle h, unsigned *out) { return number(h, name, out); }

int nvmlInitWithFlags(unsigned flags) { return optional(root(), "error"); }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return "an error of the stand-in"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(root(), "driver", out, size); }
int nvmlDeviceGetCount_v2(unsigned *out) { return number(root(), "count", out); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *out) { FOLDER(out, "%s/gpu%u", root(), index); }
int nvmlDeviceGetHandleByUUID(const char *uuid, Handle *out) { FOLDER(out, "%s/%s", root(), uuid); }
int nvmlDeviceGetMigDeviceHandleByIndex(Handle h, unsigned i, Handle *out) { FOLDER(out, "%s/mig%u", h, i); }
int nvmlDeviceGetUUID(Handle h, char *out, unsigned size) { return text(h, "uuid", out, size); }
int nvmlDeviceGetName(Handle h, char *out, unsigned size) { return text(h, "name", out, size); }
int nvmlDeviceGetSerial(Handle h, char *out, unsigned size) { return text(h, "serial", out, size); }
int nvmlDeviceGetVbiosVersion(Handle h, char *out, unsigned size) { return text(h, "vbios", out, size); }
int nvmlDeviceGetMigMode(Handle h, unsigned *now, unsigned *next) { return number(h, "mig_mode", now); }

NUMBER(MaxMigDeviceCount, "mig_slots")
NUMBER(UtilizationRates, "utilization")
NUMBER(PowerUsage, "power_mw")
NUMBER(EnforcedPowerLimit, "power_limit_mw")
NUMBER(CurrPcieLinkGeneration, "pcie_generation")
NUMBER(MaxPcieLinkGeneration, "pcie_max_generation")
NUMBER(CurrPcieLinkWidth, "pcie_width")
NUMBER(MaxPcieLinkWidth, "pcie_max_width")
NUMBER(PcieReplayCounter, "pcie_replays")

/* Like a driver before 13.0, this has no GetTemperatureV. */
int nvmlDeviceGetTemperature(Handle h, unsigned sensor, unsigned *out) { return number(h, "temperature", out); }
int nvmlDeviceGetCurrentClocksEventReasons(Handle h, u64 *out) { return wide(h, "throttle", out); }
int nvmlDeviceGetMaxClockInfo(Handle h, unsigned kind, unsigned *out) { return number(h, "max_clock", out); }

int nvmlDeviceGetClockInfo(Handle h, unsigned kind, unsigned *out) {
    return number(h, kind == 2 ? "memory_clock" : "clock", out);
}

int nvmlDeviceGetEccMode(Handle h, unsigned *current, unsigned *pending) { return number(h, "ecc_mode", current); }

int nvmlDeviceGetTotalEccErrors(Handle h, unsigned uncorrected, unsigned counter, u64 *out) {
    return wide(h, !uncorrected ? "ecc_corrected" : counter ? "lifetime_uncorrected" : "ecc_uncorrected", out);
}

int nvmlDeviceGetRemappedRows(Handle h, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    *corrected = optional(h, "rows_corrected");
    *pending = optional(h, "remap_pending");
    *failed = optional(h, "remap_failed");
    return number(h, "rows_uncorrected", uncorrected);
}

/* Field 30 in scope 2 is the file `field_30_2`, or else `field_30`. Each field has its own return code. */
int nvmlDeviceGetFieldValues(Handle h, int count, struct { unsigned id, scope; u64 times[2]; unsigned type, code; u64 value; } *out) {
    for (; count--; out++) {
        char own[64], shared[64];
        sprintf(own, "field_%u_%u", out->id, out->scope);
        sprintf(shared, "field_%u", out->id);
        out->type = UNSIGNED_LONG_LONG;
        out->code = wide(h, own, &out->value) ? wide(h, shared, &out->value) : SUCCESS;
    }
    return optional(h, "error");
}

/* `nvlinks` has a bit for each link that is up, and field 91 is the number of links. */
int nvmlDeviceGetNvLinkState(Handle h, unsigned link, unsigned *active) {
    u64 up = 0;
    int error = wide(h, "nvlinks", &up);
    *active = up >> link & 1;
    return error ? error : link < optional(h, "field_91") ? SUCCESS : INVALID_ARGUMENT;
}

/* Link 2 leads to the GPU whose bus id is in the file `peer_2`, or else to a switch. */
int nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle h, unsigned link, struct { char legacy[16]; unsigned ids[5]; char bus_id[32]; } *out) {
    char name[32];
    sprintf(name, "peer_%u", link);
    return text(h, name, out->bus_id, sizeof out->bus_id);
}

int nvmlDeviceGetNvLinkRemoteDeviceType(Handle h, unsigned link, unsigned *type) {
    char pci[128];
    return *type = nvmlDeviceGetNvLinkRemotePciInfo_v2(h, link, (void *)pci) ? 2 : 0, SUCCESS;
}

int nvmlDeviceGetGpuFabricInfo(Handle h, struct { char cluster[16]; unsigned status, clique; unsigned char state; } *out) {
    unsigned state = 0;
    int error = number(h, "fabric_state", &state);
    out->state = state;
    out->status = optional(h, "fabric_status");
    return error;
}

int nvmlDeviceGetC2cModeInfoV(Handle h, unsigned *enabled) { return number(h, "c2c", enabled); }

/* An event set gets the Xids, a byte each, that are added to its GPU's file `xids` after it registers. */
typedef struct { Handle gpu; size_t seen; } EventSet;
int nvmlEventSetCreate(EventSet **out) { return *out = calloc(1, sizeof **out), SUCCESS; }

int nvmlDeviceRegisterEvents(Handle h, u64 types, EventSet *set) {
    char xids[4096] = "";
    read_line(set->gpu = h, "xids", xids, sizeof xids);
    set->seen = strlen(xids);
    return optional(h, "no_events") ? NOT_SUPPORTED : SUCCESS;
}

int nvmlEventSetWait_v2(EventSet *set, struct { Handle gpu; u64 type, data; } *out, unsigned timeout_ms) {
    char xids[4096] = "";
    read_line(set->gpu, "xids", xids, sizeof xids);
    if (set->seen == strlen(xids)) return TIMEOUT;
    out->gpu = set->gpu, out->type = XID_EVENT, out->data = (unsigned char)xids[set->seen++];
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(Handle h, unsigned *major, unsigned *minor) {
    int error = number(h, "capability", major);
    *minor = *major % 10;
    *major /= 10;
    return error;
}

int nvmlDeviceGetPciInfo_v3(Handle h, struct { char legacy[16]; unsigned ids[5]; char bus_id[32]; } *out) {
    out->ids[3] = optional(h, "pci_id");
    return text(h, "bus_id", out->bus_id, sizeof out->bus_id);
}

int nvmlDeviceGetMemoryInfo(Handle h, u64 out[3]) {
    int error = wide(h, "memory_mib", &out[0]);
    out[0] <<= 20;
    out[2] = optional(h, "used_mib") << 20;
    out[1] = out[0] - out[2];
    return error;
}

/* The counter rises by `counter_watts`, which need not be what the power sensor says. */
int nvmlDeviceGetTotalEnergyConsumption(Handle h, u64 *millijoules) {
    struct timespec now;
    int error = wide(h, "counter_watts", millijoules);
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules *= now.tv_sec * 1000 + now.tv_nsec / 1000000;
    return error;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Handle h, unsigned *count, void *processes) {
    int error = number(h, "processes", count);
    return error ? error : *count && !processes ? INSUFFICIENT_SIZE : SUCCESS;
}

/* The little of libcuda.so.1 that `orch doctor` calls. It sees the UUIDs in CUDA_VISIBLE_DEVICES, or in
 * the file `cuda_sees`, which stands for a mask that does not hold. */
static const char *cuda_sees(void) {
    static char line[4096];
    return read_line(root(), "cuda_sees", line, sizeof line) ? getenv("CUDA_VISIBLE_DEVICES") : line;
}

int cuInit(unsigned flags) { return optional(root(), "cuda_error") ?: cuda_sees() && *cuda_sees() ? SUCCESS : 100; }
int cuDeviceGetCount(int *count) { return *count = (strlen(cuda_sees()) + 1) / UUID_STRIDE, SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, SUCCESS; }

int cuDeviceGetUuid(unsigned char out[16], int device) {
    const char *digits = cuda_sees() + device * UUID_STRIDE + strlen("GPU-");
    for (int i = 0; i < 16; i++, digits += 2) sscanf(digits += *digits == '-', "%2hhx", &out[i]);
    return SUCCESS;
}
