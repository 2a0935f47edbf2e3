/* What avx512.c computes, bfloat16 and AMX included, on any processor. It is for tests, so it is small and slow. */
#define LANES 16
#define KERNELS robustnas_vectors_16
#define BFLOAT16
#define MATRICES
#define INLINE static __attribute__((noinline, unused))
#define UNROLL
#include "kernels.h"
