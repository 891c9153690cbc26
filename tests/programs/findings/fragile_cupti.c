/* A stand-in for CUPTI that crashes when it is flushed after it was finalized. */
static int buffers, *volatile state = &buffers;

int cuptiFinalize(void) {
    state = 0;
    return 0;
}

int cuptiActivityFlushAll(unsigned flags) { return *state = flags; }
