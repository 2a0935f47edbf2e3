/* Intel's AMX: eight registers, each a matrix of up to 16 rows of 16 words. Other builds imitate them. */

typedef struct {
    uint8_t palette, unused[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} Shapes;

/* Registers 0 to 3 are sums, 4 and 5 are left factors of `depth` columns, and 6 and 7 right ones of `depth` rows. */
INLINE Shapes shapes_for(i64 depth) {
    return (Shapes){1, .row_bytes = {64, 64, 64, 64, 4 * depth, 4 * depth, 64, 64},
                    .rows = {16, 16, 16, 16, 16, 16, depth, depth}};
}

/* A `pitch` counts words. */
#if defined(AVX512)
/* GCC 12's intrinsics do not tell the compiler which memory they read. */
INLINE void claim_matrices(Shapes shapes) { __asm__ volatile("ldtilecfg %0" ::"m"(shapes)); }
INLINE void release_matrices(void) { __asm__ volatile("tilerelease"); }
#define CLEAR_MATRIX(m) __asm__ volatile("tilezero %%tmm" #m ::)
#define LOAD_MATRIX(m, from, pitch) __asm__ volatile("tileloadd (%0,%1,4), %%tmm" #m ::"r"(from), "r"((i64)(pitch)) : "memory")
#define STORE_MATRIX(m, to, pitch) __asm__ volatile("tilestored %%tmm" #m ", (%0,%1,4)" ::"r"(to), "r"((i64)(pitch)) : "memory")
#define ADD_MATRIX_PRODUCT(sum, left, right) __asm__ volatile("tdpbf16ps %%tmm" #right ", %%tmm" #left ", %%tmm" #sum ::)
#else
static _Thread_local Shapes claimed;
static _Thread_local loose_vec matrices[8][LANES];
INLINE void claim_matrices(Shapes shapes) { claimed = shapes; }
INLINE void release_matrices(void) { claimed = (Shapes){0}; }
#define CLEAR_MATRIX(m) memset(matrices[m], 0, sizeof matrices[m])
#define EACH_ROW(m) for (int row = 0; row < claimed.rows[m]; row++)
#define LOAD_MATRIX(m, from, pitch) EACH_ROW(m) memcpy(matrices[m] + row, (const float *)(from) + row * (pitch), claimed.row_bytes[m])
#define STORE_MATRIX(m, to, pitch) EACH_ROW(m) memcpy((float *)(to) + row * (pitch), matrices[m] + row, claimed.row_bytes[m])

INLINE void ADD_MATRIX_PRODUCT(int sum, int left, int right) {
    EACH_ROW(sum)
        for (int k = 0; k < claimed.rows[right]; k++)
            matrices[sum][row] = add_pair_products(matrices[sum][row], splat(matrices[left][row][k]), matrices[right][k]);
}
#endif
