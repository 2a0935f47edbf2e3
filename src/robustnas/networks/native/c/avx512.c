/* Sixteen lanes in 32 registers. The bfloat16 instructions, AMX's too, run only in low precision. */
#if defined(__x86_64__)
#define LANES 16
#define KERNELS robustnas_avx512
#define AVX512
#include "abi.h"
#if defined(CAN_BUILD_BFLOAT16)
#define BFLOAT16
#define KERNEL __attribute__((target("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")))
#else
#define KERNEL __attribute__((target("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")))
#endif
#if defined(CAN_BUILD_AMX)
#define MATRICES
#endif
#include "kernels.h"
#endif
