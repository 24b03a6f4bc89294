/* The lone kernels of allreduce_rms_norm, in a module of their own so that it compiles beside the
   others. */
#define DEVICE_SLOW_WAIT DEVICE
#include "collectives.cuh"

struct norm_launch {
    struct launch launch;
    coll_work coll;
    norm_work work;
};

/* `ranks` is 0 unless the code is for exactly that many. */
template <class Algorithm, int ranks> DEVICE void run(const norm_launch &args) {
    launch launch = args.launch;
    coll_work coll = args.coll;
    launch.comm.size = ranks ? ranks : launch.comm.size;
    coll.flow.op = TUTTI_SUM;
    run_alone<Algorithm>(launch, coll, (const char *)&args.work);
}

template <tutti_type type, int ranks>
using TraitsFor = KernelTraits<type, true, ranks ? ranks : MAX_PACKET_RANKS>;

template <class Traits, int packs> using one_shot = NormOnPackets<NormOneShot<Traits>, packs>;
template <class Traits, int packs> using two_shot = NormOnPackets<NormTwoShot<Traits>, packs>;
template <class Traits, int packs> using pipelined = NormPipelined<Traits>;

/* Variants that shared a kernel would spill each other's registers. */
#define NORM_KERNEL(type, name, algorithm, ranks, packs)                                           \
    KERNEL(ipc_norm_##algorithm##_##ranks##_##packs##_##name, norm_launch, BLOCK_THREADS,          \
           BLOCKS_PER_SM) {                                                                        \
        run<algorithm<TraitsFor<type, ranks>, packs>, ranks>(args);                                \
    }
#define FOR_EACH_TYPE(...)                                                                         \
    NORM_KERNEL(TUTTI_F32, f32, __VA_ARGS__)                                                       \
    NORM_KERNEL(TUTTI_F16, f16, __VA_ARGS__) NORM_KERNEL(TUTTI_BF16, bf16, __VA_ARGS__)
NORM_KERNELS(FOR_EACH_TYPE)
