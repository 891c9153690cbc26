/* A double of CUPTI's activity and callback APIs, fed by the fake driver.
 *
 * It has the real library's known traps. Where that one would crash or hang, this one says why and aborts.
 * CUPTI_DOUBLE_VERSION sets the API version, and CUPTI_DOUBLE_NO_DEVICE makes it fail to start. */
#define _GNU_SOURCE
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "records.h"

struct buffer {
    uint8_t *bytes;
    size_t size, filled;
    /* When all the work in it has finished. */
    uint64_t ready_at;
    struct buffer *next;
};

/* What cuptiFinalize resets. */
static struct {
    pid_t started_in;
    uint64_t kinds;
    CUpti_BuffersCallbackRequestFunc request;
    CUpti_BuffersCallbackCompleteFunc complete;
    CUpti_CallbackFunc subscriber;
    int wants_driver_calls;
    struct buffer *oldest, *newest;
    size_t dropped;
} state;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static CUpti_TimestampCallbackFunc custom_clock;
static CUpti_ActivityThreadIdType thread_ids;
/* From the boot clock to the client's. */
static uint64_t clock_offset;
static int failed, used_graphs, has_stuck_kernel, starts, finalizations;
static uint64_t delivered, delivery_ns;
static __thread int in_exit_callback;

static void unlock(int *unused) { pthread_mutex_unlock(&lock); }
#define LOCKED int guard __attribute__((cleanup(unlock))) = pthread_mutex_lock(&lock)
#define STARTED                                                                                \
    forbid(state.started_in && state.started_in != getpid(), "a call in a forked child hangs"); \
    LOCKED;                                                                                    \
    if (!start()) return CUPTI_ERROR_NOT_INITIALIZED

static void forbid(int condition, const char *consequence) {
    if (!condition) return;
    fprintf(stderr, "CUPTI double: %s\n", consequence);
    abort();
}

static uint32_t version(void) {
    const char *chosen = getenv("CUPTI_DOUBLE_VERSION");
    return chosen ? atoi(chosen) : CUPTI_API_VERSION;
}

static uint64_t client_time(void) { return custom_clock ? custom_clock() : clock_ns(CLOCK_REALTIME); }

static void calibrate(void) {
    uint64_t best = NEVER;
    for (int attempt = 0; attempt < 20; attempt++) {
        uint64_t before = now(), time = client_time(), spread = now() - before;
        if (spread < best) best = spread, clock_offset = time - before - spread / 2;
    }
}

static uint32_t thread_id(void) { return thread_ids ? (uint32_t)gettid() : (uint32_t)pthread_self(); }

/* Work that has not finished goes out with no times. */
static void blank_unfinished(struct buffer *buffer) {
    uint64_t time = now() + clock_offset;
    for (size_t at = 0; at + sizeof(Kernel) <= buffer->filled;) {
        union record *record = (union record *)(buffer->bytes + at);
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && record->kernel.end > time)
            record->kernel.start = record->kernel.end = 0;
        at += record_size(record->kind);
    }
}

/* Delivers buffers in order up to `kept`, and stops at one with unfinished work unless forced. */
static void deliver(struct buffer *kept, int forced) {
    for (struct buffer *buffer; (buffer = state.oldest) != kept && (forced || buffer->ready_at <= now());) {
        if (buffer->ready_at > now()) blank_unfinished(buffer);
        if (!(state.oldest = buffer->next)) state.newest = NULL;
        uint64_t began = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        state.complete(NULL, 0, buffer->bytes, buffer->size, buffer->filled);
        delivery_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - began;
        free(buffer);
    }
}

static void append(union record record, uint64_t ready_at) {
    if (!state.request || !(state.kinds >> record.kind % 64 & 1)) return;
    size_t size = record_size(record.kind), most_records;
    if (!state.newest || state.newest->filled + size > state.newest->size) {
        struct buffer *fresh = calloc(1, sizeof *fresh);
        state.request(&fresh->bytes, &fresh->size, &most_records);
        forbid(!fresh->bytes || fresh->size < size, "a declined buffer crashes before 12.9");
        forbid((uintptr_t)fresh->bytes % 8, "a buffer must be aligned to 8 bytes");
        *(state.newest ? &state.newest->next : &state.oldest) = fresh;
        state.newest = fresh;
        deliver(fresh, 0);
    }
    memcpy(state.newest->bytes + state.newest->filled, &record, size);
    state.newest->filled += size;
    if (ready_at > state.newest->ready_at) state.newest->ready_at = ready_at;
    delivered++;
}

static void on_work(const struct work *work) {
    LOCKED;
    struct work shifted = *work;
    shifted.start += clock_offset;
    shifted.end = work->end == NEVER ? NEVER : work->end + clock_offset;
    used_graphs |= work->graph != 0;
    has_stuck_kernel |= work->end == NEVER;
    append(work_record(&shifted), work->end);
}

static void on_call(int is_runtime, uint32_t id, uint32_t correlation, uint64_t start, uint64_t end) {
    LOCKED;
    append(call_record(is_runtime, id, correlation, start + clock_offset, end + clock_offset, thread_id()), 0);
    for (int site = CUPTI_API_ENTER; site <= CUPTI_API_EXIT && !is_runtime && state.wants_driver_calls; site++) {
        in_exit_callback = site == CUPTI_API_EXIT;
        state.subscriber(NULL, CUPTI_CB_DOMAIN_DRIVER_API, id, &(CUpti_CallbackData){.callbackSite = site});
        in_exit_callback = 0;
    }
}

static void set_profiler(const struct profiler *profiler) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    forbid(!driver, "13.2 and later crash without the driver");
    ((typeof(&fakeSetProfiler))dlsym(driver, "fakeSetProfiler"))(profiler);
}

static int start(void) {
    static const struct profiler profiler = {on_call, on_work};
    if (state.started_in) return 1;
    forbid(failed, "13.2 and later crash when called again after a failed start");
    if ((failed = getenv("CUPTI_DOUBLE_NO_DEVICE") != NULL)) return 0;
    set_profiler(&profiler);
    calibrate();
    state.started_in = getpid();
    return ++starts;
}

CUptiResult cuptiGetVersion(uint32_t *result) { return *result = version(), CUPTI_SUCCESS; }
CUptiResult cuptiGetTimestamp(uint64_t *result) { return *result = client_time(), CUPTI_SUCCESS; }
CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType *type) { return *type = thread_ids, CUPTI_SUCCESS; }
CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) { return thread_ids = type, CUPTI_SUCCESS; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *data) {
    STARTED;
    if (state.subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    *handle = (CUpti_SubscriberHandle)(state.subscriber = callback);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    LOCKED;
    forbid(!handle || handle != (CUpti_SubscriberHandle)state.subscriber, "a stale subscriber crashes");
    state.subscriber = NULL;
    state.wants_driver_calls = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
    STARTED;
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API) state.wants_driver_calls = enable;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
    STARTED;
    custom_clock = clock;
    calibrate();
    return CUPTI_SUCCESS;
}

/* Buffers that are out go to whoever registered last. */
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
    STARTED;
    state.request = request;
    state.complete = complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    STARTED;
    forbid(kind == CUPTI_ACTIVITY_KIND_KERNEL, "KIND_KERNEL serializes the GPU");
    state.kinds |= 1ull << kind;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    STARTED;
    state.kinds &= ~(1ull << kind);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    STARTED;
    deliver(NULL, flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    return CUPTI_SUCCESS;
}

/* As the real one does, it returns a truncated last record as if it were whole. */
CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t filled, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + record_size((*record)->kind) : buffer;
    if (next >= buffer + filled) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped) {
    LOCKED;
    *dropped = state.dropped;
    state.dropped = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
#define NAME(api, call) \
    if (domain == CUPTI_CB_DOMAIN_##api##_API && id == CUPTI_##api##_TRACE_CBID_##call) return *name = #call, CUPTI_SUCCESS
    NAME(RUNTIME, cudaLaunchKernel_v7000);
    NAME(RUNTIME, cudaGraphLaunch_v10000);
    NAME(RUNTIME, cudaMemcpyAsync_v3020);
    NAME(RUNTIME, cudaMemsetAsync_v3020);
    NAME(DRIVER, cuLaunchKernel);
    NAME(DRIVER, cuGraphLaunch);
    NAME(DRIVER, cuMemAlloc_v2);
    NAME(DRIVER, cuMemcpyHtoD_v2);
    NAME(DRIVER, cuMemcpyDtoH_v2);
    NAME(DRIVER, cuMemcpyPeerAsync);
    NAME(DRIVER, cuMemsetD8_v2);
    NAME(DRIVER, cuStreamSynchronize);
    NAME(DRIVER, cuCtxSynchronize);
    return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiFinalize(void) {
    LOCKED;
    if (!state.started_in) return CUPTI_SUCCESS;
    forbid(state.started_in != getpid(), "a call in a forked child hangs");
    forbid(!in_exit_callback, "cuptiFinalize outside an API exit callback crashes");
    forbid(used_graphs && version() < 24, "cuptiFinalize with CUDA graphs crashes before 12.6");
    forbid(has_stuck_kernel, "cuptiFinalize waits for ever for a stuck kernel");
    deliver(NULL, 1);
    set_profiler(NULL);
    memset(&state, 0, sizeof state);
    finalizations++;
    return CUPTI_SUCCESS;
}

/* The rest is for the test programs. */

void doubleDescribe(char *text) {
    LOCKED;
    int is_enabled = state.kinds >> CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL & 1;
    sprintf(text, "starts=%d finalizations=%d enabled=%d subscribed=%d", starts, finalizations, is_enabled,
            state.subscriber != NULL);
}

/* The CPU time that the client's callback has taken for each record. */
double doubleDeliveryNs(void) {
    LOCKED;
    return (double)delivery_ns / delivered;
}

/* Reports overhead of a kind that no header knows, then drops 5 records, fails to time a kernel, writes a
 * record of a kind that was never asked for, and cuts the buffer in the middle of another kernel. */
void doubleMisbehave(void) {
    LOCKED;
    uint64_t time = now() + clock_offset;
    append(overhead_record(77 << 16, time - 100, time, thread_id()), 0);
    state.dropped += 5;
    append(work_record(&(struct work){KERNEL, "untimed"}), 0);
    append((union record){.kind = 64 + CUPTI_ACTIVITY_KIND_DRIVER}, 0);
    append(work_record(&(struct work){KERNEL, "truncated", time - 100, time}), 0);
    state.newest->filled -= sizeof(Kernel) - 64;
    deliver(NULL, 0);
}
