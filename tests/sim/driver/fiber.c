/* The context switch for x86-64, and the pool of stacks. */
#include "fiber.h"

#include <stdint.h>
#include <sys/mman.h>

#include "report.h"

/* Thousands of fibers take turns, so cache and TLB misses on their stacks are the main cost. Hence
   small stacks, packed into huge pages, whose odd size spreads them over the cache's sets. */
enum { STACK_BYTES = SIM_STACK_KIB * 1024 + 320, BATCH_BYTES = 4 << 20, SAVED_REGISTERS = 6 };

/* It returns by a jump: a `ret` into another fiber would always be mispredicted. */
__asm__(".pushsection .text\n"
        ".globl fiber_switch\n"
        ".hidden fiber_switch\n"
        ".type fiber_switch, @function\n"
        "fiber_switch:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov %rsi, %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    pop %rax\n"
        "    jmp *%rax\n"
        ".size fiber_switch, . - fiber_switch\n"
        ".popsection\n");

static void **free_stacks; /* each links to the next through the word below its top */

static char *map_huge_pages(void) {
    char *memory = mmap(NULL, 2 * BATCH_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    memory += BATCH_BYTES - (uintptr_t)memory % BATCH_BYTES;
    madvise(memory, BATCH_BYTES, MADV_HUGEPAGE);
    return memory;
}

static void **take_stack(void) {
    static char *batch;
    static int left_in_batch;
    if (free_stacks) {
        void **top = free_stacks;
        free_stacks = top[-1];
        return top;
    }
    if (left_in_batch == 0) {
        if (!(batch = map_huge_pages()))
            fatal("out of memory for the stacks of GPU threads");
        left_in_batch = BATCH_BYTES / STACK_BYTES;
    }
    return (void **)(batch + (size_t)STACK_BYTES * left_in_batch--);
}

void fiber_create(struct fiber *fiber, void (*body)(void)) {
    void **top = take_stack();
    top[-1] = NULL; /* the body's return address, which ends a backtrace */
    top[-2] = (void *)(uintptr_t)body;
    *fiber = (struct fiber){top, top - 2 - SAVED_REGISTERS};
}

void fiber_destroy(struct fiber *fiber) {
    void **top = fiber->stack_top;
    top[-1] = free_stacks;
    free_stacks = top;
    *fiber = (struct fiber){0};
}

void fiber_check_stack(const struct fiber *fiber) {
    if ((char *)fiber->stack_top - (char *)fiber->stack_pointer > STACK_BYTES * 2 / 3)
        fatal("a kernel is close to overflowing its stack: raise SIM_STACK_KIB");
}
