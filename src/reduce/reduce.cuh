/* Ordered reductions in a GPU thread's registers, as docs/arithmetic.md defines them. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <type_traits>

#include "base/types.h"
#include "device/cuda/ptx.cuh"

/* A format is stored as `Bits`, and is reduced as `Wide`. */
template <tutti_type> struct Format;

template <class Integer> struct IntegerFormat {
    using Bits = std::make_unsigned_t<Integer>;
    using Wide = std::conditional_t<sizeof(Integer) < sizeof(int32_t), int32_t, Integer>;
    static DEVICE Wide widen(Bits bits) {
        return (Integer)bits;
    }
    static DEVICE Bits narrow(Wide value) {
        return (Bits)value;
    }
};

template <class Float, class Unsigned> struct NativeFormat {
    using Bits = Unsigned;
    using Wide = Float;
    static DEVICE Wide widen(Bits bits) {
        return bit_cast<Wide>(bits);
    }
    static DEVICE Bits narrow(Wide value) {
        return bit_cast<Bits>(value);
    }
};

template <__nv_fp8_interpretation_t kind> struct Float8Format {
    using Bits = uint8_t;
    using Wide = float;
    static DEVICE Wide widen(Bits bits) {
        return __half2float(__half(__nv_cvt_fp8_to_halfraw(bits, kind)));
    }
    static DEVICE Bits narrow(Wide value) {
        return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, kind);
    }
};

template <> struct Format<TUTTI_F16> {
    using Bits = uint16_t;
    using Wide = float;
    static DEVICE Wide widen(Bits bits) {
        return __half2float(__half(__half_raw{bits}));
    }
    static DEVICE Bits narrow(Wide value) {
        return __half_raw(__float2half_rn(value)).x;
    }
};

template <> struct Format<TUTTI_BF16> {
    using Bits = uint16_t;
    using Wide = float;
    static DEVICE Wide widen(Bits bits) {
        return bit_cast<float>((uint32_t)bits << 16);
    }
    static DEVICE Bits narrow(Wide value) {
        return __nv_bfloat16_raw(__float2bfloat16_rn(value)).x;
    }
};

template <> struct Format<TUTTI_I8> : IntegerFormat<int8_t> {};
template <> struct Format<TUTTI_U8> : IntegerFormat<uint8_t> {};
template <> struct Format<TUTTI_I16> : IntegerFormat<int16_t> {};
template <> struct Format<TUTTI_U16> : IntegerFormat<uint16_t> {};
template <> struct Format<TUTTI_I32> : IntegerFormat<int32_t> {};
template <> struct Format<TUTTI_U32> : IntegerFormat<uint32_t> {};
template <> struct Format<TUTTI_I64> : IntegerFormat<int64_t> {};
template <> struct Format<TUTTI_U64> : IntegerFormat<uint64_t> {};
template <> struct Format<TUTTI_F32> : NativeFormat<float, uint32_t> {};
template <> struct Format<TUTTI_F64> : NativeFormat<double, uint64_t> {};
template <> struct Format<TUTTI_F8E4M3> : Float8Format<__NV_E4M3> {};
template <> struct Format<TUTTI_F8E5M2> : Float8Format<__NV_E5M2> {};

/* The running result for the elements in one `Pack` of bytes. The operation is a run-time value:
   all threads take the same branch, and it keeps the code to one copy per type. */
template <tutti_type type, class Pack> class Accumulator {
    using F = Format<type>;
    using Bits = typename F::Bits;
    using Wide = typename F::Wide;
    /* Signed overflow is undefined, so integers add and multiply as unsigned. */
    using Wrapping =
        std::conditional_t<std::is_integral_v<Wide>,
                           std::conditional_t<sizeof(Wide) == 8, uint64_t, uint32_t>, Wide>;
    /* Elements are shifted out of whole registers; an array of bytes could land in memory. */
    using Word = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
    struct Words {
        Word at[sizeof(Pack) / sizeof(Word)];
    };
    static constexpr int count = sizeof(Pack) / sizeof(Bits),
                         per_word = sizeof(Word) / sizeof(Bits);

    Wide values[count] = {};

    template <class Combine> DEVICE void apply(Pack pack, Combine combine) {
        Words words = bit_cast<Words>(pack);
#pragma unroll
        for (int i = 0; i < count; i++) {
            Bits bits = (Bits)(words.at[i / per_word] >> i % per_word * 8 * sizeof(Bits));
            combine(values[i], F::widen(bits));
        }
    }

    static DEVICE bool keeps_nan(tutti_op op) {
        return !std::is_integral_v<Wide> && (op == TUTTI_MINIMUM || op == TUTTI_MAXIMUM);
    }

    /* This NaN has all bits but the sign, and so has what each short type rounds it to. */
    static DEVICE Wide or_nan(tutti_op op, Wide a, Wide b, Wide chosen) {
        using Signed = std::conditional_t<sizeof(Wide) == 8, int64_t, int32_t>;
        Wide nan = bit_cast<Wide>((Signed)(sizeof(Wide) == 8 ? INT64_MAX : INT32_MAX));
        return keeps_nan(op) & ((a != a) | (b != b)) ? nan : chosen;
    }

    DEVICE void add_floats(tutti_op op, Pack pack) {
        if (op == TUTTI_SUM || op == TUTTI_AVG)
            apply(pack, [](Wide &a, Wide b) { a += b; });
        else if (op == TUTTI_PROD)
            apply(pack, [](Wide &a, Wide b) { a *= b; });
        else if (op == TUTTI_MIN || op == TUTTI_MINIMUM)
            apply(pack, [=](Wide &a, Wide b) { a = or_nan(op, a, b, float_min(a, b)); });
        else
            apply(pack, [=](Wide &a, Wide b) { a = or_nan(op, a, b, float_max(a, b)); });
    }

    DEVICE void add_integers(tutti_op op, Pack pack) {
        if (op == TUTTI_SUM || op == TUTTI_AVG)
            apply(pack, [](Wide &a, Wide b) { a = (Wide)((Wrapping)a + (Wrapping)b); });
        else if (op == TUTTI_PROD)
            apply(pack, [](Wide &a, Wide b) { a = (Wide)((Wrapping)a * (Wrapping)b); });
        else if (op == TUTTI_MIN)
            apply(pack, [](Wide &a, Wide b) { a = b < a ? b : a; });
        else if (op == TUTTI_MAX)
            apply(pack, [](Wide &a, Wide b) { a = b > a ? b : a; });
        else if (op == TUTTI_BAND)
            apply(pack, [](Wide &a, Wide b) { a &= b; });
        else if (op == TUTTI_BOR)
            apply(pack, [](Wide &a, Wide b) { a |= b; });
        else
            apply(pack, [](Wide &a, Wide b) { a ^= b; });
    }

    DEVICE void add_scaled(bool first, Pack pack, Wide scalar) {
        apply(pack, [=](Wide &a, Wide b) {
            Wrapping product = (Wrapping)b * (Wrapping)scalar;
            a = (Wide)(first ? product : (Wrapping)a + product);
        });
    }

  public:
    /* Takes the inputs in order, from `index` 0 on. Only a scaled sum reads `scalar`. */
    DEVICE void add(int index, tutti_op op, Pack pack, const uint64_t &scalar) {
        if (op == OP_SCALED_SUM)
            add_scaled(index == 0, pack, F::widen((Bits)scalar));
        else if (index == 0)
            apply(pack, [=](Wide &a, Wide b) { a = or_nan(op, b, b, b); });
        else if constexpr (std::is_integral_v<Wide>)
            add_integers(op, pack);
        else
            add_floats(op, pack);
    }

    DEVICE Pack finish(tutti_op op, int ranks) {
        if (op == TUTTI_AVG && !std::is_integral_v<Wide> && (ranks & (ranks - 1)) == 0) {
            /* The same bits as a division, in a tenth of its instructions. */
            const Wide factor =
                (Wide)bit_cast<float>(0x7f000000 - bit_cast<uint32_t>((float)ranks));
#pragma unroll
            for (Wide &value : values)
                value *= factor;
        } else if (op == TUTTI_AVG) {
#pragma unroll
            for (Wide &value : values) {
                if constexpr (std::is_integral_v<Wide>)
                    value = F::widen(F::narrow(value)); /* the sum wraps at the type's own width */
                value /= (Wide)ranks;
            }
        }
        Words words = {};
#pragma unroll
        for (int i = 0; i < count; i++)
            words.at[i / per_word] |= (Word)F::narrow(values[i]) << i % per_word * 8 * sizeof(Bits);
        return bit_cast<Pack>(words);
    }
};

/* Calls `work` with the type as a constant, in a std::integral_constant. */
template <class Work> DEVICE void with_type(tutti_type type, Work work) {
    switch (type) {
#define TYPE_CASE(type, name, bytes, ...)                                                          \
    case type: return work(std::integral_constant<tutti_type, type>());
        ALL_TYPES(TYPE_CASE)
    }
}

DEVICE int element_bytes(tutti_type type) {
    int bytes = 0;
    with_type(type, [&](auto constant) {
        bytes = sizeof(typename Format<decltype(constant)::value>::Bits);
    });
    return bytes;
}

/* Holds an Accumulator of any type between the places that know which. */
template <class Pack> class AnyAccumulator {
    uint32_t registers[sizeof(Pack)] = {};

  public:
    template <tutti_type type> DEVICE Accumulator<type, Pack> as() const {
        Accumulator<type, Pack> typed;
        memcpy((void *)&typed, registers, sizeof typed);
        return typed;
    }

    template <tutti_type type> DEVICE void keep(const Accumulator<type, Pack> &typed) {
        memcpy(registers, &typed, sizeof typed);
    }
};
