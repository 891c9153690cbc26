/* Activity records in the newest layouts of the CUPTI headers in use. */
#pragma once

#include <cupti_activity.h>
#include <cupti_version.h>
#include <string.h>

#include "double.h"

#if CUPTI_API_VERSION <= 18
typedef CUpti_ActivityKernel8 Kernel;
typedef CUpti_ActivityMemcpy5 Copy;
typedef CUpti_ActivityMemcpyPtoP4 PeerCopy;
typedef CUpti_ActivityMemset4 Memset;
typedef CUpti_ActivityOverhead Overhead;
#elif CUPTI_API_VERSION < 130000
typedef CUpti_ActivityKernel9 Kernel;
typedef CUpti_ActivityMemcpy6 Copy;
typedef CUpti_ActivityMemcpyPtoP4 PeerCopy;
typedef CUpti_ActivityMemset4 Memset;
typedef CUpti_ActivityOverhead3 Overhead;
#else
typedef CUpti_ActivityKernel13 Kernel;
typedef CUpti_ActivityMemcpy7 Copy;
typedef CUpti_ActivityMemcpyPtoP5 PeerCopy;
typedef CUpti_ActivityMemset5 Memset;
typedef CUpti_ActivityOverhead3 Overhead;
#endif

union record {
    CUpti_ActivityKind kind;
    Kernel kernel;
    Copy copy;
    PeerCopy peer_copy;
    Memset memset;
    CUpti_ActivityAPI call;
    Overhead overhead;
};

static inline size_t record_size(CUpti_ActivityKind kind) {
    switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return sizeof(Kernel);
    case CUPTI_ACTIVITY_KIND_MEMCPY: return sizeof(Copy);
    case CUPTI_ACTIVITY_KIND_MEMCPY2: return sizeof(PeerCopy);
    case CUPTI_ACTIVITY_KIND_MEMSET: return sizeof(Memset);
    case CUPTI_ACTIVITY_KIND_OVERHEAD: return sizeof(Overhead);
    default: return sizeof(CUpti_ActivityAPI);
    }
}

#define WORK(number)                                                                                  \
    .kind = CUPTI_ACTIVITY_KIND_##number, .start = work->start, .end = work->end, .deviceId = work->device, \
    .streamId = work->stream, .correlationId = work->correlation, .graphId = work->graph

static inline union record work_record(const struct work *work) {
    if (work->kind == KERNEL)
        return (union record){.kernel = {WORK(CONCURRENT_KERNEL), .name = work->name, .gridX = work->grid[0],
                                         .gridY = work->grid[1], .gridZ = work->grid[2], .blockX = work->block[0],
                                         .blockY = work->block[1], .blockZ = work->block[2]}};
    if (work->kind == MEMSET) return (union record){.memset = {WORK(MEMSET), .bytes = work->bytes}};
    if (work->direction == CUPTI_ACTIVITY_MEMCPY_KIND_PTOP)
        return (union record){.peer_copy = {WORK(MEMCPY2), .bytes = work->bytes, .copyKind = work->direction}};
    return (union record){.copy = {WORK(MEMCPY), .bytes = work->bytes, .copyKind = work->direction}};
}

static inline union record call_record(int is_runtime, uint32_t id, uint32_t correlation, uint64_t start,
                                       uint64_t end, uint32_t thread) {
    return (union record){.call = {.kind = is_runtime ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_DRIVER,
                                   .cbid = id, .start = start, .end = end, .threadId = thread,
                                   .correlationId = correlation}};
}

static inline union record overhead_record(uint32_t kind, uint64_t start, uint64_t end, uint32_t thread) {
    return (union record){.overhead = {.kind = CUPTI_ACTIVITY_KIND_OVERHEAD, .overheadKind = kind,
                                       .objectKind = CUPTI_ACTIVITY_OBJECT_THREAD, .objectId.pt.threadId = thread,
                                       .start = start, .end = end}};
}
