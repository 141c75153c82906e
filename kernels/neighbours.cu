// Exact nearest neighbours, with no matrix of distances in memory, and their vote.
//
// A thread owns a query. It keeps the k nearest references so far in a heap with the farthest on
// top, so one comparison rejects nearly every reference. Of references equally far, the earlier
// counts as nearer. Heaps are (parts, k, queries): when the queries are too few to fill the GPU,
// several blocks each search one part of the references, and neighbours_sort joins their heaps.
//
// Launch: blocks of 256 threads, enough for a thread to each query; `parts` times as many for
// neighbours_search, and k times as many for neighbours_measure.

constexpr int THREADS = 256;
constexpr int TILE = 32;
constexpr float FAR = 3e38f;

struct Neighbour {
    float square;
    int position;

    __device__ bool operator<(const Neighbour& other) const {
        return square < other.square || (square == other.square && position < other.position);
    }
};

struct Heap {
    float* squares;
    int* positions;
    long long stride;

    __device__ Neighbour get(int at) const {
        return {squares[at * stride], positions[at * stride]};
    }

    __device__ void set(int at, Neighbour item) const {
        squares[at * stride] = item.square;
        positions[at * stride] = item.position;
    }

    __device__ void replace_top(Neighbour item, int size) const {
        int at = 0;
        for (int child = 1; child < size; child = 2 * at + 1) {
            Neighbour farther = get(child);
            if (child + 1 < size && farther < get(child + 1)) farther = get(++child);
            if (!(item < farther)) break;
            set(at, farther);
            at = child;
        }
        set(at, item);
    }
};

// `queries` is (columns, queries), and `references` is (references, columns).
extern "C" __global__ void __launch_bounds__(THREADS)
neighbours_search(const float* __restrict__ queries, const float* __restrict__ references,
                  float* __restrict__ squares, int* __restrict__ positions, long long n_queries,
                  int n_references, int n_columns, int k, int parts) {
    __shared__ float staged[TILE][TILE + 4];  // Columns first. Rows stay aligned for wide reads.
    const int thread = threadIdx.x, part = blockIdx.x % parts;
    const long long query = (long long)(blockIdx.x / parts) * THREADS + thread;
    const bool idle = query >= n_queries;
    const long long own = idle ? 0 : part * n_queries * k + query;
    const Heap heap{squares + own, positions + own, n_queries};
    for (int at = 0; at < k && !idle; ++at) heap.set(at, {FAR, 0});

    float farthest = FAR;
    for (int first = part * TILE; first < n_references; first += parts * TILE) {
        float sums[TILE] = {};
        for (int base = 0; base < n_columns; base += TILE) {
            const int width = min(TILE, n_columns - base), lane = thread % TILE;
            for (int r = thread / TILE; r < TILE && lane < width; r += THREADS / TILE) {
                const long long reference = min(first + r, n_references - 1);
                staged[lane][r] = references[reference * n_columns + base + lane];
            }
            __syncthreads();
            for (int column = 0; column < width && !idle; ++column) {
                const float value = queries[(base + column) * n_queries + query];
#pragma unroll
                for (int r = 0; r < TILE; ++r) {
                    const float gap = staged[column][r] - value;
                    sums[r] += gap * gap;
                }
            }
            __syncthreads();
        }
        // Gathered first, so that a warp's threads go through their heaps at the same time.
        Neighbour pending[TILE];
        int count = 0;
#pragma unroll
        for (int r = 0; r < TILE; ++r) {
            if (sums[r] < farthest && first + r < n_references && !idle) {
                pending[count++] = {sums[r], first + r};
            }
        }
        for (int at = 0; at < count; ++at) {
            if (pending[at].square >= farthest) continue;
            heap.replace_top(pending[at], k);
            farthest = heap.get(0).square;
        }
    }
}

// `distances` and `nearest` are (queries, k), nearest first.
extern "C" __global__ void __launch_bounds__(THREADS)
neighbours_sort(float* __restrict__ squares, int* __restrict__ positions,
                float* __restrict__ distances, int* __restrict__ nearest, long long n_queries,
                int k, int parts) {
    const long long query = (long long)blockIdx.x * THREADS + threadIdx.x;
    if (query >= n_queries) return;
    const Heap heap{squares + query, positions + query, n_queries};
    for (int at = k; at < parts * k; ++at) {
        if (heap.get(at) < heap.get(0)) heap.replace_top(heap.get(at), k);
    }
    for (int last = k - 1; last >= 0; --last) {
        distances[query * k + last] = sqrtf(heap.get(0).square);
        nearest[query * k + last] = heap.get(0).position;
        heap.replace_top(heap.get(last), last);
    }
}

// Squared distances to neighbours (queries, k) already known. `queries` is (queries, columns).
extern "C" __global__ void __launch_bounds__(THREADS)
neighbours_measure(const float* __restrict__ queries, const float* __restrict__ references,
                   const int* __restrict__ nearest, float* __restrict__ squares,
                   long long n_queries, int n_columns, int k) {
    const long long at = (long long)blockIdx.x * THREADS + threadIdx.x;
    if (at >= n_queries * k) return;
    queries += at / k * n_columns;
    references += (long long)nearest[at] * n_columns;
    float sum = 0.0f;
    for (int column = 0; column < n_columns; ++column) {
        const float gap = references[column] - queries[column];
        sum += gap * gap;
    }
    squares[at] = sum;
}

// Each class's fraction (queries, classes) of the votes of the first k of `found` neighbours.
// If `closest` is positive, a vote is divided by its distance, or by `closest` if that is more.
extern "C" __global__ void __launch_bounds__(THREADS)
neighbours_vote(const float* __restrict__ distances, const int* __restrict__ nearest,
                const int* __restrict__ labels, const float* __restrict__ weights,
                float* __restrict__ shares, long long n_queries, int found, int k, int n_classes,
                float closest) {
    const long long query = (long long)blockIdx.x * THREADS + threadIdx.x;
    if (query >= n_queries) return;
    distances += query * found, nearest += query * found, shares += query * n_classes;
    for (int c = 0; c < n_classes; ++c) shares[c] = 0.0f;
    float total = 0.0f;
    for (int at = 0; at < k; ++at) {
        float vote = weights[nearest[at]];
        if (closest > 0.0f) vote /= max(distances[at], closest);
        shares[labels[nearest[at]]] += vote;
        total += vote;
    }
    for (int c = 0; c < n_classes; ++c) shares[c] /= total;
}
