/* Eight lanes: AVX2 on x86-64, and pairs of the processor's own vectors elsewhere. */
#define LANES 8
#define KERNELS robustnas_vectors_8
#if defined(__x86_64__)
#define AVX2
#define KERNEL __attribute__((target("avx2,fma")))
#endif
#include "kernels.h"
