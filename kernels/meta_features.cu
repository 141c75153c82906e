// Meta-features: each vector p of l probabilities becomes [p, p * max p, entropy in bits].
//
// A block builds the output of `tile` consecutive vectors in shared memory, so global memory is
// read once and written once, both in order, whatever l is. The output's width 2l + 1 is odd,
// which spreads neighbouring vectors over the banks.
//
// Launch: ceil(n_vectors / tile) blocks of 256 threads, with tile * (2l + 1) values of dynamic
// shared memory. `lanes` threads share a vector: a power of two, at most 32.

constexpr int THREADS = 256;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

__device__ inline float bits(float p) { return p > 0.0f ? -p * log2f(p) : 0.0f; }
__device__ inline double bits(double p) { return p > 0.0 ? -p * log2(p) : 0.0; }

template <typename T>
__device__ void meta_features(const T* __restrict__ proba, T* __restrict__ out,
                              long long n_vectors, int n_classes, int tile, int lanes) {
    extern __shared__ __align__(16) unsigned char storage[];
    T* staged = reinterpret_cast<T*>(storage);

    const int thread = threadIdx.x;
    const int width = 2 * n_classes + 1;
    const long long first = (long long)blockIdx.x * tile;
    const int count = (int)min((long long)tile, n_vectors - first);
    proba += first * n_classes;
    out += first * width;

#pragma unroll 4
    for (int at = thread; at < count * n_classes; at += THREADS) {
        const int vector = (unsigned)at / (unsigned)n_classes;
        staged[at + vector * (n_classes + 1)] = proba[at];
    }
    __syncthreads();

    // Every thread makes every round, because a shuffle needs its whole warp.
    const int lane = thread % lanes;
    for (int base = 0; base < count; base += THREADS / lanes) {
        const int vector = base + thread / lanes;
        const int length = vector < count ? n_classes : 0;
        T* p = staged + vector * width;

        T largest = 0, entropy = 0;
        for (int k = lane; k < length; k += lanes) {
            largest = max(largest, p[k]);
            entropy += bits(p[k]);
        }
        for (int distance = lanes / 2; distance > 0; distance /= 2) {
            largest = max(largest, __shfl_xor_sync(WHOLE_WARP, largest, distance));
            entropy += __shfl_xor_sync(WHOLE_WARP, entropy, distance);
        }
        for (int k = lane; k < length; k += lanes) p[n_classes + k] = p[k] * largest;
        if (length > 0 && lane == 0) p[2 * n_classes] = entropy;
    }
    __syncthreads();

#pragma unroll 4
    for (int at = thread; at < count * width; at += THREADS) out[at] = staged[at];
}

extern "C" __global__ void __launch_bounds__(THREADS)
meta_features_f32(const float* proba, float* out, long long n_vectors, int n_classes, int tile,
                  int lanes) {
    meta_features(proba, out, n_vectors, n_classes, tile, lanes);
}

extern "C" __global__ void __launch_bounds__(THREADS)
meta_features_f64(const double* proba, double* out, long long n_vectors, int n_classes, int tile,
                  int lanes) {
    meta_features(proba, out, n_vectors, n_classes, tile, lanes);
}
