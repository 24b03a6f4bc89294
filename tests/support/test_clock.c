/* Supplies the offset that src/base/clock.c adds to its clock. */
#include "support/test_clock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/options.h"
#include "support/process.h"

enum { FACTOR = 16, LOOK_MS = 2, BLOCKED_LOOKS = 12, SKIP_PERIOD_MS = 2000 };

/* The library times work on a GPU only from when its control thread has seen it run. */
enum { QUEUED_WORK_MS = 150 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_changed; /* until then no lock is taken, so a test may fork at any time */
static int64_t offset_ns, changed_at_ns;
static double speed = 1;

static struct skipper {
    struct rank rank;
    int64_t ms;
    pid_t blocked_thread;
    clockid_t its_cpu_clock;
    pthread_t thread;
    bool is_running;
    atomic_bool stops;
} skipper;

static int64_t offset_at(int64_t monotonic_ns) {
    const int64_t since_ns = monotonic_ns > changed_at_ns ? monotonic_ns - changed_at_ns : 0;
    return offset_ns + (int64_t)((double)since_ns * (speed - 1));
}

__attribute__((visibility("default"))) int64_t tutti_private_clock_offset(int64_t monotonic_ns);

int64_t tutti_private_clock_offset(int64_t monotonic_ns) {
    if (!is_changed)
        return 0;
    pthread_mutex_lock(&lock);
    const int64_t offset = offset_at(monotonic_ns);
    pthread_mutex_unlock(&lock);
    return offset;
}

static void change_clock(int64_t skip_ms, double new_speed) {
    is_changed = true;
    pthread_mutex_lock(&lock);
    const int64_t now_ns = clock_ns_of(CLOCK_MONOTONIC);
    offset_ns = offset_at(now_ns) + skip_ms * 1000000;
    changed_at_ns = now_ns;
    speed = new_speed;
    pthread_mutex_unlock(&lock);
}

void test_clock_skip(int64_t ms) {
    change_clock(ms, 1);
}

void test_clock_slow_down(void) {
    change_clock(0, 1.0 / FACTOR);
}

void test_clock_speed_up(void) {
    change_clock(0, FACTOR);
}

/* A thread that only waits for a core has not got any further, so that time does not count. */
static void await_blocked_thread(void) {
    int64_t cpu_ns = 0;
    for (int looks = 0; looks < BLOCKED_LOOKS; clock_sleep_ms(LOOK_MS)) {
        const int64_t earlier_ns = cpu_ns;
        cpu_ns = clock_ns_of(skipper.its_cpu_clock);
        looks += cpu_ns != earlier_ns || process_state(skipper.blocked_thread) == 'S';
    }
}

static void *skip_when_blocked(void *unused) {
    await_blocked_thread();
    if (skipper.ms > 0 && options.platform != PLATFORM_HOST)
        clock_sleep_ms(QUEUED_WORK_MS);
    if (skipper.rank.sync_area)
        rank_helper_barrier(&skipper.rank);
    for (int64_t next_ms = 0; !skipper.stops; clock_sleep_ms(LOOK_MS))
        if (clock_ms() >= next_ms) {
            test_clock_skip(skipper.ms);
            next_ms = clock_ms() + SKIP_PERIOD_MS;
        }
    return unused;
}

void test_clock_skip_when_blocked(const struct rank *rank, int64_t ms) {
    CHECK_THAT(!skipper.is_running, "test_clock_resume must come first");
    skipper = (struct skipper){rank ? *rank : (struct rank){0}, ms, gettid(), .is_running = true};
    CHECK(pthread_getcpuclockid(pthread_self(), &skipper.its_cpu_clock) == 0);
    CHECK(pthread_create(&skipper.thread, NULL, skip_when_blocked, NULL) == 0);
}

void test_clock_resume(void) {
    skipper.stops = true;
    if (skipper.is_running)
        CHECK(pthread_join(skipper.thread, NULL) == 0);
    skipper.is_running = false;
    if (is_changed)
        test_clock_skip(0);
}
