/* Preloaded into a program, this moves its wall clock by the seconds that /run/clock holds as an
   int64. Time namespaces cannot move the wall clock, and libfaketime breaks Python's sleep. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int (*real_clock_gettime)(clockid_t, struct timespec *);
static volatile int64_t *offset;

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!offset) {
        int file = open("/run/clock", O_RDONLY);
        real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
        offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
        close(file);
    }
    int status = real_clock_gettime(clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += *offset;
    return status;
}
