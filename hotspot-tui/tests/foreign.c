/* The JNI library of workloads/Foreign.java. Only its entry is exported. */

static volatile long state;

__attribute__((noinline)) static void inner(void) {
    for (int round = 0; round < 100000; round++) state += round;
}

__attribute__((noinline)) static void outer(void) {
    volatile char large_frame[20000];
    inner();
    state += large_frame[0];
}

long Java_Foreign_spin(void *environment, void *holder, long rounds) {
    while (rounds-- > 0) outer();
    return state;
}
