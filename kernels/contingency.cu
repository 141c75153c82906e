// Contingency tables for pairs i < j of the columns of labels (n, M), whose values are 0..l-1.
//
// Pairs are numbered row by row: (0, 1), (0, 2), ... A launch adds the counts of `n_pairs` pairs,
// from `first_pair` on, to `tables` (n_pairs, l, l).
//
// The pairs are split into groups of `group`, and the rows into stripes of interleaved tiles. A
// block takes one group and one stripe. The blocks of a stripe are neighbours, so they find its
// rows in L2. A thread keeps one pair throughout, and neighbouring threads have different pairs,
// so a warp's additions do not pile up on one counter even when all learners agree.
//
// Launch: ceil(n_pairs / group) * stripes blocks of 256 threads; group <= 256.

constexpr int THREADS = 256;

struct Work {
    int first_table, n_tables;  // The block's group.
    int stripe, n_stripes;
    int table;                  // The thread's pair, within the group,
    int i, j;                   // and its two columns.
    int lane, n_lanes;          // Its place among the threads with that pair.
    bool active;
};

__device__ inline Work deal(int n_columns, long long first_pair, int n_pairs, int group) {
    const int n_groups = (n_pairs + group - 1) / group;
    Work work;
    work.first_table = blockIdx.x % n_groups * group;
    work.n_tables = min(group, n_pairs - work.first_table);
    work.stripe = blockIdx.x / n_groups;
    work.n_stripes = gridDim.x / n_groups;
    work.table = threadIdx.x % work.n_tables;
    work.lane = threadIdx.x / work.n_tables;
    work.n_lanes = THREADS / work.n_tables;
    work.active = work.lane < work.n_lanes;

    long long rest = first_pair + work.first_table + work.table;
    for (work.i = 0; rest >= n_columns - 1 - work.i; ++work.i) rest -= n_columns - 1 - work.i;
    work.j = work.i + 1 + (int)rest;
    return work;
}

// Counts in shared memory, and adds to `tables` once at the end. Needs l <= 256.
//
// A tile of labels is staged as bytes, column by column, so that one load brings four rows.
// Each pair has `copies` tables, and a cell's counters of all tables lie side by side in `slots`
// words: if that is a multiple of 32, a thread stays in its own bank whatever its labels are.
//
// Dynamic shared memory: M * (tile / 4 | 1) + l * l * slots words. `tile` is a multiple of 4, and
// slots >= group * copies.
extern "C" __global__ void __launch_bounds__(THREADS)
contingency_private(const int* __restrict__ labels, unsigned long long* __restrict__ tables,
                    long long n_rows, int n_columns, int n_classes, long long first_pair,
                    int n_pairs, int group, int tile, int copies, int slots) {
    extern __shared__ unsigned words[];
    const int thread = threadIdx.x;
    const int n_cells = n_classes * n_classes;
    const int column_words = (tile / 4) | 1;
    unsigned char* bytes = reinterpret_cast<unsigned char*>(words);
    unsigned* counts = words + n_columns * column_words;
    for (int at = thread; at < n_cells * slots; at += THREADS) counts[at] = 0;

    const Work work = deal(n_columns, first_pair, n_pairs, group);
    unsigned* mine = counts + work.lane % copies * work.n_tables + work.table;
    const int column_i = work.i * column_words, column_j = work.j * column_words;

    const long long stride = (long long)work.n_stripes * tile;
    for (long long first = (long long)work.stripe * tile; first < n_rows; first += stride) {
        const int count = (int)min((long long)tile, n_rows - first);
        const int* source = labels + first * n_columns;
#pragma unroll 8
        for (int at = thread; at < count * n_columns; at += THREADS) {
            const int row = (unsigned)at / (unsigned)n_columns;
            bytes[4 * column_words * (at - row * n_columns) + row] = (unsigned char)source[at];
        }
        __syncthreads();

        if (work.active) {
            for (int quad = work.lane; quad < count / 4; quad += work.n_lanes) {
                const unsigned a = words[column_i + quad], b = words[column_j + quad];
#pragma unroll
                for (int shift = 0; shift < 32; shift += 8) {
                    const int cell = (a >> shift & 255u) * n_classes + (b >> shift & 255u);
                    atomicAdd(mine + cell * slots, 1u);
                }
            }
            for (int row = count / 4 * 4 + work.lane; row < count; row += work.n_lanes) {
                const int cell = bytes[4 * column_i + row] * n_classes + bytes[4 * column_j + row];
                atomicAdd(mine + cell * slots, 1u);
            }
        }
        __syncthreads();
    }

    tables += (long long)work.first_table * n_cells;
    for (int at = thread; at < work.n_tables * n_cells; at += THREADS) {
        const unsigned* counter = counts + at % n_cells * slots + at / n_cells;
        unsigned total = 0;
        for (int copy = 0; copy < copies; ++copy) total += counter[copy * work.n_tables];
        if (total > 0) atomicAdd(tables + at, (unsigned long long)total);
    }
}

// For tables that outgrow shared memory. They have so many cells that additions seldom collide.
extern "C" __global__ void __launch_bounds__(THREADS)
contingency_global(const int* __restrict__ labels, unsigned long long* __restrict__ tables,
                   long long n_rows, int n_columns, int n_classes, long long first_pair,
                   int n_pairs, int group, int tile) {
    const Work work = deal(n_columns, first_pair, n_pairs, group);
    if (!work.active) return;
    tables += (long long)(work.first_table + work.table) * n_classes * n_classes;

    const long long stride = (long long)work.n_stripes * tile;
    for (long long first = (long long)work.stripe * tile; first < n_rows; first += stride) {
        const long long end = min(first + tile, n_rows);
#pragma unroll 4
        for (long long row = first + work.lane; row < end; row += work.n_lanes) {
            const int* source = labels + row * n_columns;
            atomicAdd(tables + (long long)source[work.i] * n_classes + source[work.j], 1ull);
        }
    }
}
