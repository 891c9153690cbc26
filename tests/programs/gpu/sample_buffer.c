/* Writes to stdout an activity buffer with one record of each kind, and a different value in each field. */
#include <stdio.h>

#include "records.h"

int main(void) {
    struct work kernel = {KERNEL, (char *)0x1000, .start = 1, .end = 2, .bytes = 3, .device = 4, .stream = 5,
                          .correlation = 6, .graph = 7, .grid = {8, 9, 10}, .block = {11, 12, 13}};
    struct work copy = kernel, peer_copy = kernel, set = kernel;
    copy.kind = peer_copy.kind = COPY;
    copy.direction = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
    peer_copy.direction = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
    set.kind = MEMSET;
    union record records[] = {
        work_record(&copy),
        work_record(&peer_copy),
        work_record(&set),
        call_record(1, 211, 6, 1, 2, 14),
        call_record(0, 307, 6, 1, 2, 14),
        overhead_record(CUPTI_ACTIVITY_OVERHEAD_CUPTI_BUFFER_FLUSH, 1, 2, 14),
        work_record(&kernel),
    };
    for (size_t i = 0; i < sizeof records / sizeof *records; i++) fwrite(&records[i], record_size(records[i].kind), 1, stdout);
}
