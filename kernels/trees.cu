// Grows many regression trees at once, level by level, from integer gradients.
//
// Each tree is the one that splitting the best leaf first would give, under a limit on depth. After
// every level, the splits found so far are merged into the order in which that method takes them.
// Only those among the first `max_splits` are kept, and only their children are searched next.
//
// Rows never move. A row has one byte for each column (its bin; 0 is a missing value) and, for each
// tree, one byte for its slot and one word for its gradient (high half) and hessian (low half).
// A slot is a node's place in the current level. Siblings have the slots 2i and 2i + 1, the one
// with the smaller hessian first. Only that one's histogram is built; subtraction gives the other.
// All sums are integers, so the trees do not depend on the order in which threads run.
//
// Arrays, for T trees that are grown together. Tree t learns from fold (first_tree + t) / n_outputs.
//   bins        (folds, table columns, stride), where stride is a multiple of 4
//   gradients, slots, scores  (T, stride)
//   columns     (T, n_columns): the table's columns that each tree may use, in random order
//   kinds       (table columns, 2): the number of bins in use, and whether they are categories
//   levels      (T) of Level;  counts (T, MAX_SLOTS): the rows in each slot
//   histograms  (T, n_slots, n_columns, n_bins) of Sums
//   candidates  (T, n_slots) of Split;  trees (T, max_splits) of Split
//
// Launch: blocks of 256 threads, in the number that each kernel states.

constexpr int THREADS = 256, WARP = 32;
constexpr int MAX_SLOTS = 254, FINISHED = 255;  // The slot of a row that has reached its leaf.
constexpr int MAX_BINS = 256;
constexpr int GROUP = 4;  // Columns that share one read of the slots and gradients.
constexpr int COUNTER_COPIES = 8;  // With more, shared memory would halve the occupancy of a T4.
constexpr unsigned ALL_LANES = 0xffffffffu;

// A row goes to child 0 if its bin lies from `low` to `high`. A child of 0 is a leaf.
struct Split {
    int column;
    short low, high;
    float gain;
    int lighter;  // The child with the smaller hessian.
    int child[2];
    float value[2];
};

// The root has the number 1, and the children of node i have 2i and 2i + 1.
struct Node { int number, parent_rank, parent_slot; };
struct Level { int n_nodes, n_splits; Node nodes[MAX_SLOTS]; };
struct alignas(16) Sums { long long gradient, hessian; };
struct alignas(16) FourWords { int of_row[4]; };

__device__ inline unsigned mix(unsigned x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

__device__ inline int byte_of(unsigned word, int position) { return word >> 8 * position & 255; }

// One block for each tree, group of columns and tile of at most 65,536 rows, so that 32 bits hold
// its sums. Shared memory has 2 * n_cells integers; what does not fit takes further passes.
extern "C" __global__ void __launch_bounds__(THREADS)
trees_histograms(const unsigned char* __restrict__ bins, const int* __restrict__ gradients,
                 const unsigned char* __restrict__ slots, const int* __restrict__ columns,
                 const int* __restrict__ kinds, const int* __restrict__ levels,
                 unsigned long long* __restrict__ histograms, long long stride, int n_rows,
                 int table_columns, int n_columns, int n_bins, int n_slots, int first_tree,
                 int n_outputs, int tile_rows, int n_cells) {
    extern __shared__ int cells[];
    const int n_groups = (n_columns + GROUP - 1) / GROUP, n_tiles = (n_rows - 1) / tile_rows + 1;
    const int block = blockIdx.x, thread = threadIdx.x;
    const int group = block % n_groups, tile = block / n_groups % n_tiles;
    const long long tree = block / n_groups / n_tiles, fold = (first_tree + tree) / n_outputs;
    const int n_pairs = (((const Level*)levels)[tree].n_nodes + 1) / 2;
    if (n_pairs == 0) return;
    const int pairs_a_pass = min(n_pairs, n_cells / n_bins);
    const int columns_a_pass = min(GROUP, n_cells / n_bins / pairs_a_pass);
    const int first_word = tile * (tile_rows / 4), end_column = min(n_columns, (group + 1) * GROUP);
    const int end_word = min(first_word + tile_rows / 4, (n_rows + 3) / 4);
    const unsigned* slot_words = (const unsigned*)(slots + tree * stride);
    const FourWords* gradient_words = (const FourWords*)(gradients + tree * stride);

    for (int first = group * GROUP; first < end_column; first += columns_a_pass) {
        const int width = min(columns_a_pass, end_column - first);
        // A column of few bins gets 2^spread cells for each, so that fewer lanes meet on one cell.
        const unsigned* bin_words[GROUP];
        unsigned spreads = 0;
#pragma unroll
        for (int c = 0; c < GROUP; ++c) {
            const int column = columns[tree * n_columns + first + min(c, width - 1)];
            bin_words[c] = (const unsigned*)(bins + (fold * table_columns + column) * stride);
            const int room = n_bins / (kinds[2 * column] + 1);
            spreads |= (room >= 8 ? 3 : room >= 4 ? 2 : room >= 2 ? 1 : 0) << 8 * c;
        }
        for (int first_pair = 0; first_pair < n_pairs; first_pair += pairs_a_pass) {
            const int height = min(pairs_a_pass, n_pairs - first_pair);
            const int used = height * width * n_bins;
            for (int at = thread; at < 2 * used; at += THREADS) cells[at] = 0;
            __syncthreads();
            for (int word = first_word + thread; word < end_word; word += THREADS) {
                const unsigned four_slots = slot_words[word];
                if ((four_slots & 0x01010101u) == 0x01010101u) continue;
                const FourWords packed = gradient_words[word];
                unsigned four_bins[GROUP];
#pragma unroll
                for (int c = 0; c < GROUP; ++c) four_bins[c] = c < width ? bin_words[c][word] : 0;
#pragma unroll
                for (int row = 0; row < 4; ++row) {
                    const int slot = byte_of(four_slots, row), pair = slot / 2 - first_pair;
                    if (slot & 1 || pair < 0 || pair >= height) continue;
#pragma unroll
                    for (int c = 0; c < GROUP; ++c) {
                        if (c >= width) break;
                        const int spread = byte_of(spreads, c), copy = thread & ((1 << spread) - 1);
                        const int cell = (pair * width + c) * n_bins + copy +
                                         (byte_of(four_bins[c], row) << spread);
                        atomicAdd(&cells[cell], packed.of_row[row] >> 16);
                        atomicAdd(&cells[used + cell], packed.of_row[row] & 0xffff);
                    }
                }
            }
            __syncthreads();
            for (int line = thread / WARP; line < height * width; line += THREADS / WARP) {
                const int c = line % width, slot = 2 * (first_pair + line / width);
                const int half = thread % 2, spread = byte_of(spreads, c);
                unsigned long long* out =
                    histograms + ((tree * n_slots + slot) * n_columns + first + c) * n_bins * 2;
                for (int bin = thread % WARP / 2; bin < n_bins >> spread; bin += WARP / 2) {
                    const int* copies = cells + half * used + line * n_bins + (bin << spread);
                    long long sum = 0;
                    for (int copy = 0; copy < 1 << spread; ++copy) sum += copies[copy];
                    if (sum) atomicAdd(&out[2 * bin + half], (unsigned long long)sum);
                }
            }
            __syncthreads();
        }
    }
}

struct Choice {
    float gain;
    int order;  // Of equal gains, the lowest wins: the column's position, then high, then low.
    long long gradient, hessian;  // Of child 0.
    long long total_gradient, total_hessian, missing_hessian;
};

__device__ inline float shrink(long long gradient, float l1) {
    const float size = max((float)(gradient < 0 ? -gradient : gradient) - l1, 0.0f);
    return gradient < 0 ? -size : size;
}

// One block for each tree and slot; a warp takes a column at a time. The node may use `n_drawn`
// neighbouring columns of the tree's. `l1`, `l2` and `min_hessian` are in the integers' units.
extern "C" __global__ void __launch_bounds__(THREADS)
trees_splits(long long* __restrict__ histograms, const long long* __restrict__ parents,
             const int* __restrict__ columns, const int* __restrict__ kinds,
             const int* __restrict__ levels, int* __restrict__ counts,
             const int* __restrict__ fold_rows, int* __restrict__ candidates, int n_columns,
             int n_bins, int n_slots, int level_slots, int first_tree, int n_outputs, int n_drawn,
             int random_thresholds, float l1, float l2, float min_hessian, float min_rows,
             float max_value, float rate, unsigned seed) {
    __shared__ float best_gains[THREADS / WARP];
    __shared__ int best_orders[THREADS / WARP];
    const int slot = blockIdx.x % level_slots, lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const long long tree = blockIdx.x / level_slots;
    const Level& level = ((const Level*)levels)[tree];
    if (slot >= level.n_nodes) return;
    const Node node = level.nodes[slot];
    int* count = counts + tree * MAX_SLOTS + slot;
    const int n_rows = max(1, node.number == 1 ? fold_rows[(first_tree + tree) / n_outputs] : *count);
    const unsigned key = mix(mix(seed + first_tree + (unsigned)tree) + node.number);
    const int bins_a_lane = n_bins / WARP, first_bin = lane * bins_a_lane;
    const auto score = [&](long long gradient, long long hessian) {
        const float shrunk = shrink(gradient, l1);
        return shrunk * shrunk / ((float)hessian + l2);
    };

    Choice best = {0.0f, 0x7fffffff, 0, 0, 0, 0, 0};
    for (int c = warp; c < n_columns; c += THREADS / WARP) {
        const auto start = [&](int of_slot) {
            return ((tree * n_slots + of_slot) * n_columns + c) * n_bins + first_bin;
        };
        Sums own[MAX_BINS / WARP], total = {0, 0};
#pragma unroll
        for (int i = 0; i < MAX_BINS / WARP; ++i) {
            own[i] = {0, 0};
            if (i < bins_a_lane) own[i] = ((const Sums*)histograms)[start(slot & ~1) + i];
            if (i < bins_a_lane && slot & 1) {
                const Sums parent = ((const Sums*)parents)[start(node.parent_slot) + i];
                own[i] = {parent.gradient - own[i].gradient, parent.hessian - own[i].hessian};
            }
            total = {total.gradient + own[i].gradient, total.hessian + own[i].hessian};
        }
#pragma unroll
        for (int i = 0; i < MAX_BINS / WARP; ++i) {
            if (i < bins_a_lane && slot & 1) ((Sums*)histograms)[start(slot) + i] = own[i];
        }
        if ((c + key % n_columns) % n_columns >= n_drawn) continue;

        Sums below = {0, 0};
        for (int distance = 1; distance < WARP; distance *= 2) {
            const Sums other = {__shfl_xor_sync(ALL_LANES, total.gradient, distance),
                                __shfl_xor_sync(ALL_LANES, total.hessian, distance)};
            total = {total.gradient + other.gradient, total.hessian + other.hessian};
            if (lane & distance) {
                below = {below.gradient + other.gradient, below.hessian + other.hessian};
            }
        }
        const Sums missing = {__shfl_sync(ALL_LANES, own[0].gradient, 0),
                              __shfl_sync(ALL_LANES, own[0].hessian, 0)};
        const int column = columns[tree * n_columns + c], used = kinds[2 * column];
        const bool is_category = kinds[2 * column + 1];
        // As in LightGBM, a child's rows are estimated by its part of the node's hessian.
        const float least = max(min_hessian, min_rows * (float)total.hessian / (float)n_rows);
        const float unsplit = score(total.gradient, total.hessian);
        const int drawn = 1 + mix(key + c) % max(1, used - (is_category ? 1 : 2));
        const auto consider = [&](int low, int high, long long gradient, long long hessian) {
            if ((float)min(hessian, total.hessian - hessian) < least) return;
            const float gain = score(gradient, hessian) +
                               score(total.gradient - gradient, total.hessian - hessian) - unsplit;
            if (gain > best.gain) {
                best = {gain, c << 16 | high << 8 | low, gradient, hessian,
                        total.gradient, total.hessian, missing.hessian};
            }
        };
#pragma unroll
        for (int i = 0; i < MAX_BINS / WARP; ++i) {
            const int bin = first_bin + i;
            if (i >= bins_a_lane || bin >= used) break;
            below = {below.gradient + own[i].gradient, below.hessian + own[i].hessian};
            if (random_thresholds && bin != drawn && bin != 0) continue;
            if (is_category) {
                consider(bin, bin, own[i].gradient, own[i].hessian);
                continue;
            }
            consider(0, bin, below.gradient, below.hessian);
            if (missing.hessian) {
                consider(1, bin, below.gradient - missing.gradient, below.hessian - missing.hessian);
            }
        }
    }

    float gain = best.gain;
    int order = best.order;
    const auto keep_better = [&](float other_gain, int other_order) {
        if (other_gain > gain || (other_gain == gain && other_order < order)) {
            gain = other_gain;
            order = other_order;
        }
    };
    for (int distance = 1; distance < WARP; distance *= 2) {
        const float other_gain = __shfl_xor_sync(ALL_LANES, gain, distance);
        keep_better(other_gain, __shfl_xor_sync(ALL_LANES, order, distance));
    }
    if (lane == 0) {
        best_gains[warp] = gain;
        best_orders[warp] = order;
    }
    __syncthreads();
    for (int other = 0; other < THREADS / WARP; ++other) {
        keep_better(best_gains[other], best_orders[other]);
    }
    if (gain > 0.0f ? order != best.order : threadIdx.x != 0) return;
    *count = 0;
    Split split = {0, 0, 0, 0.0f, 0, {0, 0}, {0.0f, 0.0f}};
    if (gain > 0.0f) {
        const auto value = [&](long long gradient, long long hessian) {
            return -rate * min(max(shrink(gradient, l1) / ((float)hessian + l2), -max_value), max_value);
        };
        const int column = columns[tree * n_columns + (order >> 16)];
        const long long rest = best.total_hessian - best.hessian;
        // If the node had no missing value, a new one follows the heavier child.
        const bool redirect = !kinds[2 * column + 1] && !best.missing_hessian && best.hessian < rest;
        split = {column, (short)(redirect ? 1 : order & 255), (short)(order >> 8 & 255), gain,
                 rest < best.hessian, {0, 0},
                 {value(best.gradient, best.hessian), value(best.total_gradient - best.gradient, rest)}};
    }
    ((Split*)candidates)[tree * n_slots + slot] = split;
}

// `n_tiles` blocks for each tree. Each ranks the level's candidates for itself, and the first also
// writes the merged tree and the next level. Then rows move to their slots in that level, whose
// histograms are cleared. After the `last` level, only the root's is, for the next tree.
extern "C" __global__ void __launch_bounds__(THREADS)
trees_routing(const unsigned char* __restrict__ bins, unsigned char* __restrict__ slots,
              const int* __restrict__ candidates, const int* __restrict__ levels,
              int* __restrict__ next_levels, const int* __restrict__ trees,
              int* __restrict__ next_trees, int* __restrict__ counts,
              long long* __restrict__ next_histograms, long long stride, int n_rows,
              int table_columns, int n_columns, int n_bins, int n_slots, int first_tree,
              int n_outputs, int max_splits, int n_tiles, int last) {
    __shared__ float old_gains[THREADS];
    __shared__ float gains[THREADS];
    __shared__ int places[THREADS];
    __shared__ int numbers[THREADS];
    __shared__ int ranks[THREADS];
    __shared__ int rule_columns[THREADS];
    __shared__ unsigned rules[THREADS];  // Four bytes: low, high, and the two children's slots.
    __shared__ int arrivals[MAX_SLOTS * COUNTER_COPIES];
    const int thread = threadIdx.x, tile = blockIdx.x % n_tiles;
    const long long tree = blockIdx.x / n_tiles, fold = (first_tree + tree) / n_outputs;
    const Level& level = ((const Level*)levels)[tree];
    const int n_nodes = level.n_nodes, n_old = level.n_splits;
    const Split* old = (const Split*)trees + tree * max_splits;

    Split split = {0, 0, 0, 0.0f, 0, {0, 0}, {0.0f, 0.0f}};
    Node node = {0, 0, 0};
    if (thread < n_old) old_gains[thread] = old[thread].gain;
    if (thread < n_nodes) {
        split = ((const Split*)candidates)[tree * n_slots + thread];
        node = level.nodes[thread];
    }
    __syncthreads();
    // A new split is taken just before the first one after its parent that gains less.
    int place = split.gain > 0.0f ? node.parent_rank + 1 : max_splits;
    while (place < n_old && old_gains[place] >= split.gain) ++place;
    gains[thread] = split.gain;
    places[thread] = place;
    numbers[thread] = node.number;
    __syncthreads();
    int pair = 0, old_rank = thread;
    for (int other = 0; other < (thread < max(n_nodes, n_old) ? n_nodes : 0); ++other) {
        const bool better = gains[other] > split.gain ||
                            (gains[other] == split.gain && numbers[other] < node.number);
        pair += places[other] < place || (places[other] == place && better);
        old_rank += places[other] <= thread;
    }
    const int rank = place + pair;
    const bool kept = rank < max_splits;
    ranks[thread] = old_rank;
    rule_columns[thread] = kept ? split.column : -1;
    const unsigned first_slot = (2 * pair + split.lighter) & 255;
    rules[thread] = split.low | split.high << 8 | first_slot << 16 | (first_slot ^ 1) << 24;
    const int n_pairs = __syncthreads_count(kept);

    Split* merged = (Split*)next_trees + tree * max_splits;
    Level& next = ((Level*)next_levels)[tree];
    if (tile == 0 && thread < n_old && old_rank < max_splits) {
        Split moved = old[thread];
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const int child = moved.child[side] ? ranks[moved.child[side]] : 0;
            moved.child[side] = child < max_splits ? child : 0;
        }
        merged[old_rank] = moved;
    }
    for (int at = thread; at < 2 * n_pairs * COUNTER_COPIES; at += THREADS) arrivals[at] = 0;
    __syncthreads();
    if (tile == 0 && kept) {
        merged[rank] = split;
        if (node.number > 1) merged[ranks[node.parent_rank]].child[node.number & 1] = rank;
        next.nodes[first_slot] = {2 * node.number, rank, thread};
        next.nodes[first_slot ^ 1] = {2 * node.number + 1, rank, thread};
    }
    if (tile == 0 && thread == 0) {
        next.n_nodes = 2 * n_pairs;
        next.n_splits = min(n_old + n_pairs, max_splits);
    }

    const int slot_cells = n_columns * n_bins, step = n_tiles * THREADS;
    for (int cleared = 0; cleared < (last ? 1 : n_pairs); ++cleared) {
        Sums* cells = (Sums*)next_histograms + (tree * n_slots + 2 * cleared) * slot_cells;
        for (int at = tile * THREADS + thread; at < slot_cells; at += step) cells[at] = {0, 0};
    }
    if (last || n_pairs == 0) return;
    unsigned* slot_words = (unsigned*)(slots + tree * stride);
    const unsigned char* fold_bins = bins + fold * table_columns * stride;
    for (int word = tile * THREADS + thread; word < (n_rows + 3) / 4; word += step) {
        const unsigned four_slots = slot_words[word];
        if (four_slots == 0xffffffffu) continue;
        int four_bins[4];
#pragma unroll
        for (int row = 0; row < 4; ++row) {
            const int column = rule_columns[byte_of(four_slots, row)];
            four_bins[row] = column < 0 ? -1 : fold_bins[column * stride + 4LL * word + row];
        }
        unsigned moved = 0;
#pragma unroll
        for (int row = 0; row < 4; ++row) {
            const unsigned rule = rules[byte_of(four_slots, row)];
            const int bin = four_bins[row];
            const bool outside = bin < byte_of(rule, 0) || bin > byte_of(rule, 1);
            const unsigned slot = bin < 0 ? FINISHED : byte_of(rule, 2 + outside);
            if (bin >= 0) atomicAdd(&arrivals[slot * COUNTER_COPIES + thread % COUNTER_COPIES], 1);
            moved |= slot << 8 * row;
        }
        slot_words[word] = moved;
    }
    __syncthreads();
    if (thread >= 2 * n_pairs) return;
    int arrived = 0;
    for (int copy = 0; copy < COUNTER_COPIES; ++copy) {
        arrived += arrivals[thread * COUNTER_COPIES + (copy + thread) % COUNTER_COPIES];
    }
    if (arrived) atomicAdd(&counts[tree * MAX_SLOTS + thread], arrived);
}

// Adds each finished tree's value to the scores of all its fold's rows, held-out ones too.
// `n_tiles` blocks for each tree.
extern "C" __global__ void __launch_bounds__(THREADS)
trees_add(const unsigned char* __restrict__ bins, const int* __restrict__ trees,
          float* __restrict__ scores, long long stride, int table_columns, int n_outputs,
          int max_splits, int n_tiles) {
    __shared__ int rule_columns[THREADS];
    __shared__ unsigned rules[THREADS];  // Four bytes: low, high, and the two children.
    __shared__ float values[2 * THREADS];
    const long long tree = blockIdx.x / n_tiles;
    const int thread = threadIdx.x;
    if (thread < max_splits) {
        const Split split = ((const Split*)trees)[tree * max_splits + thread];
        rule_columns[thread] = split.column;
        rules[thread] = split.low | split.high << 8 | split.child[0] << 16 |
                        (unsigned)split.child[1] << 24;
        values[2 * thread] = split.value[0];
        values[2 * thread + 1] = split.value[1];
    }
    __syncthreads();
    const unsigned char* fold_bins = bins + tree / n_outputs * table_columns * stride;
    const long long step = (long long)n_tiles * THREADS;
    for (long long row = blockIdx.x % n_tiles * THREADS + thread; row < stride; row += step) {
        int at = 0, leaf;
        do {
            const int bin = fold_bins[rule_columns[at] * stride + row];
            const unsigned rule = rules[at];
            const int side = bin < byte_of(rule, 0) || bin > byte_of(rule, 1);
            leaf = 2 * at + side;
            at = byte_of(rule, 2 + side);
        } while (at);
        scores[tree * stride + row] += values[leaf];
    }
}
