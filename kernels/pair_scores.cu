// NMI and agreement from contingency tables (n_pairs, l, l), whose first is pair `first_pair` in
// the numbering of contingency.cu. Pair (i, j) fills [i, j] and [j, i] of both (M, M) results.
//
// NMI = 2 - 2 H(i, j) / (H(i) + H(j)), and 1 for two constant columns. The sums are in double
// precision and in a fixed order, so results repeat exactly.
//
// Launch: one block of 256 threads for each table.

constexpr int THREADS = 256;
constexpr int WARPS = THREADS / 32;

template <typename T>
__device__ inline T warp_sum(T value) {
    for (int distance = 16; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(0xffffffffu, value, distance);
    }
    return value;
}

__device__ inline double entropy_term(long long count, long long n_rows) {
    if (count == 0) return 0.0;
    const double share = (double)count / (double)n_rows;
    return -share * log(share);
}

extern "C" __global__ void __launch_bounds__(THREADS)
pair_scores(const long long* __restrict__ tables, double* __restrict__ nmi,
            double* __restrict__ agreement, long long n_rows, int n_columns, int n_classes,
            long long first_pair) {
    __shared__ double partial[WARPS][3];
    const int thread = threadIdx.x, warp = thread / 32, lane = thread % 32;
    const long long side = n_classes;
    const long long* table = tables + blockIdx.x * side * side;

    // A warp sums a row of the table and a thread sums a column, so both read in order.
    double marginals = 0.0, joint = 0.0, equal = 0.0;
    for (int row = warp; row < n_classes; row += WARPS) {
        long long total = 0;
        for (int column = lane; column < n_classes; column += 32) {
            const long long count = table[row * side + column];
            total += count;
            joint += entropy_term(count, n_rows);
        }
        total = warp_sum(total);
        if (lane == 0) marginals += entropy_term(total, n_rows);
    }
    for (int column = thread; column < n_classes; column += THREADS) {
        long long total = 0;
        for (int row = 0; row < n_classes; ++row) total += table[row * side + column];
        marginals += entropy_term(total, n_rows);
        equal += (double)table[column * side + column];
    }

    marginals = warp_sum(marginals);
    joint = warp_sum(joint);
    equal = warp_sum(equal);
    if (lane == 0) {
        partial[warp][0] = marginals;
        partial[warp][1] = joint;
        partial[warp][2] = equal;
    }
    __syncthreads();
    if (thread != 0) return;
    for (int other = 1; other < WARPS; ++other) {
        marginals += partial[other][0];
        joint += partial[other][1];
        equal += partial[other][2];
    }

    long long i = 0, rest = first_pair + blockIdx.x;
    for (; rest >= n_columns - 1 - i; ++i) rest -= n_columns - 1 - i;
    const long long j = i + 1 + rest;
    const double score = marginals > 0.0 ? 2.0 - 2.0 * joint / marginals : 1.0;
    nmi[i * n_columns + j] = nmi[j * n_columns + i] = min(max(score, 0.0), 1.0);
    agreement[i * n_columns + j] = agreement[j * n_columns + i] = equal / (double)n_rows;
}
