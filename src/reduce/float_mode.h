/* Enters IEEE 754's default mode, and restores the caller's mode and flags afterwards. <fenv.h>
   would need libm and cannot see flush-to-zero. Writes are slow, so they are skipped when they
   would change nothing. */
#ifndef REDUCE_FLOAT_MODE_H
#define REDUCE_FLOAT_MODE_H

#include <stdint.h>

#if defined(__x86_64__)

#include <xmmintrin.h>

typedef uint32_t float_mode;

static inline float_mode float_mode_enter(void) {
    float_mode caller = _mm_getcsr();
    float_mode standard = (caller & _MM_EXCEPT_MASK) | _MM_MASK_MASK;
    if (caller != standard)
        _mm_setcsr(standard);
    return caller;
}

static inline void float_mode_leave(float_mode caller) {
    if (_mm_getcsr() != caller)
        _mm_setcsr(caller);
}

#elif defined(__aarch64__)

typedef struct {
    uint64_t control, flags;
} float_mode;

static inline float_mode float_mode_enter(void) {
    float_mode caller;
    __asm__ volatile("mrs %0, fpcr" : "=r"(caller.control) : : "memory");
    __asm__ volatile("mrs %0, fpsr" : "=r"(caller.flags) : : "memory");
    if (caller.control)
        __asm__ volatile("msr fpcr, xzr" : : : "memory");
    return caller;
}

static inline void float_mode_leave(float_mode caller) {
    uint64_t flags;
    __asm__ volatile("mrs %0, fpsr" : "=r"(flags) : : "memory");
    if (flags != caller.flags)
        __asm__ volatile("msr fpsr, %0" : : "r"(caller.flags) : "memory");
    if (caller.control)
        __asm__ volatile("msr fpcr, %0" : : "r"(caller.control) : "memory");
}

#else
#error "Tutti can set the floating-point mode on x86-64 and aarch64 only"
#endif

#endif
