/* A CUDA job on the fake driver, which runs the commands in its arguments.
 * `say TEXT` prints the text, so that a test knows how far it has come. */
#define _GNU_SOURCE
#include <cupti_activity.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "records.h"

/* A function of the CUPTI that the process has loaded, or else of the one on its library path. */
#define CUPTI(function) ((typeof(&function))dlsym(dlopen("libcupti.so.12", RTLD_LAZY), #function))

void doubleDescribe(char *);
void doubleMisbehave(void);
double doubleDeliveryNs(void);

/* The job's own profiler. It counts the kernels in its own buffers whose times fit the clock that it expects. */
enum { PROFILER_BUFFER = 4 << 20, TICKS = 3 };
static int profiled, has_own_clock;

static uint64_t profiler_clock(void) { return has_own_clock ? now() * TICKS : clock_ns(CLOCK_REALTIME); }

static void profiler_request(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = malloc(*size = PROFILER_BUFFER);
}

static void profiler_complete(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t filled) {
    for (size_t at = 0; size == PROFILER_BUFFER && at < filled; at += record_size(*(uint32_t *)(buffer + at))) {
        Kernel *kernel = (Kernel *)(buffer + at);
        profiled += kernel->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL &&
                    llabs((int64_t)(profiler_clock() - kernel->start)) < 1000 * 1000000000ll;
    }
}

static void profiler_callback(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *info) {}

/* `nsight` subscribes, `kineto` brings its own clock, and `plain` only replaces the buffer callbacks. */
static void profiler_start(const char *manner) {
    CUpti_SubscriberHandle subscriber;
    if (!strcmp(manner, "nsight") && CUPTI(cuptiSubscribe)(&subscriber, profiler_callback, NULL)) abort();
    if ((has_own_clock = !strcmp(manner, "kineto"))) CUPTI(cuptiActivityRegisterTimestampCallback)(profiler_clock);
    CUPTI(cuptiActivityRegisterCallbacks)(profiler_request, profiler_complete);
    CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}

static void *end_range(void *range) { return nvtxRangeEnd(*(nvtxRangeId_t *)range), NULL; }

static void annotate(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("domain");
    nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = NVTX_MESSAGE_TYPE_REGISTERED};
    event.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    nvtxRangeId_t range = nvtxRangeStartA("across threads");
    nvtxRangePushA("outer");
    nvtxRangePushW(L"inner \u00e9");
    nvtxDomainRangePushEx(domain, &event);
    nvtxMarkA("mark");
    nvtxDomainRangePop(domain);
    nvtxRangePop();
    nvtxRangePop();
    nvtxRangePop();
    pthread_t thread;
    pthread_create(&thread, NULL, end_range, &range);
    pthread_join(thread, NULL);
}

/* Launches kernels with their launch records, at a steady rate of records a second. */
static void flood(uint64_t records, uint64_t rate) {
    uint64_t began = now();
    for (uint64_t made = 0; made < records; made += 2) {
        uint64_t time = now();
        if (made % 1000 == 0 && time < began + made * 1000000000 / rate) usleep((began + made * 1000000000 / rate - time) / 1000);
        fakeProfiler()->call(1, 211, made, time - 300, time - 200);
        fakeProfiler()->work(&(struct work){KERNEL, "_Z5floodPf", time - 100, time - 50, .stream = 7, .correlation = made});
    }
    printf("rate %.0f\n", records * 1e9 / (now() - began));
}

static void run_all(FILE *file);

static void run(char *line) {
    static uint64_t epoch;
    static char host[1 << 20];
    struct work work = {0};
    char name[256];
    uint64_t a, b, c;
    int rest;
    if (!strcmp(line, "-") || line[0] == '@') { /* The commands on stdin, or those in a file. */
        run_all(line[0] == '@' ? fopen(line + 1, "r") : stdin);
    } else if (!strcmp(line, "init")) {
        cuInit(0);
    } else if (!strncmp(line, "say ", 4)) {
        puts(line + 4);
    } else if (!strncmp(line, "load ", 5)) {
        if (!dlopen(line + 5, RTLD_NOW)) abort();
    } else if (sscanf(line, "launch %lu %255s %lu %lu", &a, name, &b, &c) == 4) { /* COUNT NAME STREAM NANOSECONDS */
        CUfunction function;
        cuModuleGetFunction(&function, NULL, name);
        while (a--) cuLaunchKernel(function, 4, 2, 1, 128, 1, 1, 0, (CUstream)b, (void *[]){&c}, NULL);
    } else if (sscanf(line, "graph %lu", &a) == 1) {
        cuGraphLaunch((CUgraphExec)a, NULL);
    } else if (!strcmp(line, "transfer")) {
        cuMemcpyHtoD(0, host, 1000000);
        cuMemsetD8(0, 0, 4000);
        cuMemcpyDtoH(host, 0, 2000);
        cuMemcpyPeerAsync(0, NULL, 0, NULL, 3000, NULL);
    } else if (!strcmp(line, "sync")) {
        cuCtxSynchronize();
    } else if (!strcmp(line, "annotate")) {
        annotate();
    } else if (!strcmp(line, "fork")) {
        if (!fork()) annotate(), exit(0);
        int status;
        if (wait(&status) < 0 || status) abort();
    } else if (!strcmp(line, "worker")) {
        pid_t worker = fork();
        while (!worker) pause();
        printf("worker %d\n", worker);
    } else if (!strncmp(line, "exec ", 5)) {
        execl("/proc/self/exe", "job", "init", line + 5, "sync", NULL);
    } else if (!strcmp(line, "close-all")) {
        closefrom(3);
    } else if (!strncmp(line, "profile ", 8)) {
        profiler_start(line + 8);
    } else if (!strcmp(line, "profiled")) {
        CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
        printf("profiled %d\n", profiled);
        profiled = 0;
    } else if (!strncmp(line, "describe ", 9)) {
        CUPTI(doubleDescribe)(name);
        printf("%s %s\n", line + 9, name);
    } else if (sscanf(line, "until %255[^\n]", name) == 1) { /* Waits until the description has this in it. */
        for (char text[256]; CUPTI(doubleDescribe)(text), !strstr(text, name);) usleep(2000);
    } else if (!strcmp(line, "misbehave")) {
        CUPTI(doubleMisbehave)();
    } else if (sscanf(line, "flood %lu %lu", &a, &b) == 2) {
        flood(a, b);
        printf("cost %.1f\n", CUPTI(doubleDeliveryNs)());
    } else if (sscanf(line, "epoch %lu", &a) == 1) { /* Recorded times count from this long ago. */
        epoch = now() - a;
    } else if (sscanf(line, "call %lu %lu %u %lu", &a, &b, &work.correlation, &c) == 4) {
        fakeProfiler()->call(1, c, work.correlation, epoch + a, epoch + b);
    } else if (sscanf(line, "work %lu %lu %u %u %u %u %lu %n", &a, &b, &work.correlation, &work.kind, &work.device,
                      &work.stream, &work.bytes, &rest) == 7) {
        work.start = epoch + a, work.end = epoch + b, work.name = strdup(line + rest);
        fakeProfiler()->work(&work);
    } else {
        fprintf(stderr, "unknown command: %s\n", line);
        exit(2);
    }
    fflush(stdout);
}

static void run_all(FILE *file) {
    char *line = NULL;
    size_t size;
    while (getline(&line, &size, file) > 0) run(strtok(line, "\n"));
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) run(arguments[i]);
}
