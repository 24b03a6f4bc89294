/* Finds the levels that this CPU has, and runs their kernels in the default float mode. */
#include "reduce/reduce.h"

#include <pthread.h>
#include <stdatomic.h>

#include "reduce/reducer.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(uint32_t bits, uint32_t wanted) {
    return (bits & wanted) == wanted;
}

static reduce_level detect_level(void) {
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };
    uint32_t eax, ebx, ecx, edx, saved_by_os;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has_all(ecx, bit_OSXSAVE | bit_AVX | bit_F16C))
        return REDUCE_PORTABLE;
    __asm__ volatile("xgetbv" : "=a"(saved_by_os), "=d"(edx) : "c"(0));
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || !has_all(ebx, bit_AVX2) ||
        !has_all(saved_by_os, SAVES_YMM))
        return REDUCE_PORTABLE;
    if (!has_all(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) ||
        !has_all(saved_by_os, SAVES_ZMM))
        return REDUCE_AVX2;
    return REDUCE_AVX512;
}

#define INSTALLERS reduce_install_portable, NULL, reduce_install_avx2, reduce_install_avx512
#else
/* Every aarch64 CPU has it. */
static reduce_level detect_level(void) {
    return REDUCE_NEON;
}

#define INSTALLERS reduce_install_portable, reduce_install_neon
#endif

static reduce_table tables[REDUCE_AVX512 + 1];
static reduce_level usable_levels[REDUCE_AVX512 + 1];
static atomic_bool ready;

static void build_tables(void) {
    static void (*const install[REDUCE_AVX512 + 1])(reduce_table *) = {INSTALLERS};
    reduce_table table = {0};
    reduce_level best = detect_level(), usable = REDUCE_PORTABLE;
    for (reduce_level level = REDUCE_PORTABLE; level <= REDUCE_AVX512; level++) {
        if (level <= best && install[level]) {
            install[level](&table);
            usable = level;
        }
        usable_levels[level] = usable;
        tables[level] = table;
    }
    atomic_store_explicit(&ready, true, memory_order_release);
}

static inline void need_tables(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!atomic_load_explicit(&ready, memory_order_acquire))
        pthread_once(&once, build_tables);
}

reduce_level reduce_level_up_to(reduce_level limit) {
    need_tables();
    return usable_levels[limit];
}

const reduce_table *reduce_table_of(reduce_level level) {
    need_tables();
    return &tables[level];
}

static inline void run_kernels(reduce_level level, tutti_type type, tutti_op op, void *out,
                               const void *const *inputs, const uint64_t *scalars, int input_count,
                               size_t count) {
    struct reducer reducer = reducer_of(reduce_table_of(level), type, op, scalars, input_count);
    float_mode caller = reducer_enter(&reducer);
    reducer_run(&reducer, out, inputs, 0, count * (size_t)element_bytes(type));
    reducer_leave(&reducer, caller);
}

void reduce_host(reduce_level level, tutti_type type, tutti_op op, void *out,
                 const void *const *inputs, int input_count, size_t count) {
    run_kernels(level, type, op, out, inputs, &(uint64_t){(uint64_t)input_count}, input_count,
                count);
}

void reduce_host_average(reduce_level level, tutti_type type, void *out, const void *const *inputs,
                         int input_count, int divisor, size_t count) {
    run_kernels(level, type, TUTTI_AVG, out, inputs, &(uint64_t){(uint64_t)divisor}, input_count,
                count);
}

void reduce_host_scaled(reduce_level level, tutti_type type, void *out, const void *const *inputs,
                        const uint64_t *scalars, int input_count, size_t count) {
    run_kernels(level, type, SCALED_SUM, out, inputs, scalars, input_count, count);
}

void reduce_host_partial(const struct partial_args *args) {
    const reduce_table *table = reduce_table_of(REDUCE_PORTABLE);
    float_mode caller = float_mode_enter();
    table->partial(args);
    float_mode_leave(caller);
}

void reduce_host_norm(reduce_level level, const struct norm_args *args) {
    const reduce_table *table = reduce_table_of(level);
    float_mode caller = float_mode_enter();
    table->norm[args->type](args);
    float_mode_leave(caller);
}

void reduce_host_convert(reduce_level level, const struct convert_args *args) {
    const reduce_table *table = reduce_table_of(level);
    float_mode caller = float_mode_enter();
    table->convert(args);
    float_mode_leave(caller);
}
