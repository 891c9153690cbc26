// Stands in for libcuda's blocking calls, under their real names.
#include <unistd.h>

int cuInit(unsigned flags) { return usleep(2000) + flags; }
int cuStreamSynchronize_ptsz(void *stream) { return usleep(30000) + !!stream; }
int cuMemcpyDtoH_v2(void *to, void *from, long size) { return usleep(10000) + (to == from && size); }
int cuLaunchKernel(void) { return 0; }
