/* The caller's floating-point mode and flags. */
#include "suite.h"

#ifdef __x86_64__
#include <xmmintrin.h>

enum { STANDARD = 0x1f80, FLUSH = 0x8040, UP = 0x4000, TO_ZERO = 0x6000, FLAGS = 0x3f };
static const uint64_t modes[] = {STANDARD,      STANDARD | FLAGS,          STANDARD | FLUSH,
                                 STANDARD | UP, STANDARD | TO_ZERO | 0x05, 0 /* all trap */,
                                 FLUSH | UP};

static uint64_t get_mode(void) {
    return _mm_getcsr();
}

static void set_mode(uint64_t mode) {
    _mm_setcsr((unsigned)mode);
}
#else
/* FPCR in the low half, and FPSR in the high half. */
enum { FLUSH = 0x1080000, UP = 0x400000, TO_ZERO = 0xc00000, TRAPS = 0x9f00, ODD_NANS = 0x6000000 };
static const uint64_t modes[] = {
    0, UINT64_C(0x9f) << 32, FLUSH, UP, TO_ZERO | UINT64_C(0x05) << 32, TRAPS, ODD_NANS};

static uint64_t get_mode(void) {
    uint64_t control, flags;
    __asm__ volatile("mrs %0, fpcr; mrs %1, fpsr" : "=r"(control), "=r"(flags) : : "memory");
    return flags << 32 | control;
}

static void set_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0; msr fpsr, %1"
                     :
                     : "r"(mode & UINT32_MAX), "r"(mode >> 32)
                     : "memory");
}
#endif

enum { INPUTS = 3, COUNT = 2011 };

static void check_in_mode(reduce_level level, const reduction *r, uint64_t mode,
                          const void *expected) {
    uint64_t actual[COUNT] = {0};
    uint64_t own = get_mode();
    set_mode(mode);
    /* A CPU may ignore the bits of features that it lacks. */
    uint64_t before = get_mode();
    run_reduction(level, r, actual);
    uint64_t after = get_mode();
    set_mode(own);
    assert_int_equal(after, before);
    assert_result(r, actual, expected);
}

void float_mode_is_neither_obeyed_nor_changed(void **state) {
    (void)state;
    static uint64_t inputs[INPUTS][COUNT];
    reduce_level level = level_under_test();
    reduction r = {.input_count = INPUTS, .count = COUNT};
    do {
        for (int i = 0; i < INPUTS; i++) {
            reference_fill(r.type, inputs[i], COUNT, i);
            /* Subnormals in F16, BF16, F32 and F64 alike, whose sum any flushing loses. */
            inputs[i][0] = 0x0001000100010001;
            r.inputs[i] = inputs[i];
        }
        draw_scalars(&r, INPUTS);
        void *expected = expected_result(level, &r);
        for (size_t m = 0; m < sizeof modes / sizeof *modes; m++)
            check_in_mode(level, &r, modes[m], expected);
        test_free(expected);
    } while (next_pair(&r));
}

/* Flushing and rounding up. */
static void run_norm_in_odd_mode(const struct norm_args *args) {
    reduce_level level = level_under_test();
    uint64_t own = get_mode();
    set_mode(FLUSH | UP);
    uint64_t before = get_mode();
    reduce_host_norm(level, args);
    uint64_t after = get_mode();
    set_mode(own);
    assert_int_equal(after, before);
}

void norm_ignores_the_float_mode(void **state) {
    check_norm(TUTTI_F32, 99, 1, run_norm_in_odd_mode);
}
