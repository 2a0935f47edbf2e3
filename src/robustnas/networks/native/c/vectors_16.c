/* What avx512.c computes, bfloat16 included, on any processor. It is for tests, so it is small and slow. */
#define LANES 16
#define KERNELS robustnas_vectors_16
#define BFLOAT16
#define INLINE static __attribute__((noinline, unused))
#define UNROLL
#include "kernels.h"
