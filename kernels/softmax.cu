// Softmax over each row of `logits` (rows, classes), with shifted logits kept above `lowest`.
//
// `lanes` neighbouring threads share a row, so that a warp reads neighbouring values. It is a power
// of two up to 32. A NaN among a row's logits makes the whole row NaN.
//
// Launch: any number of blocks of 256 threads.

constexpr int THREADS = 256;

__device__ inline float exponential(float x) { return expf(x); }
__device__ inline double exponential(double x) { return exp(x); }

template <typename T>
__device__ inline T weight(T shifted, T lowest) {
    return exponential(shifted < lowest ? lowest : shifted);
}

template <typename T>
__device__ void softmax(const T* __restrict__ logits, T* __restrict__ out, long long n_rows,
                        int n_classes, int lanes, T lowest) {
    const int lane = threadIdx.x % lanes, rows_per_block = THREADS / lanes;
    const long long stride = (long long)gridDim.x * rows_per_block;
    for (long long first = (long long)blockIdx.x * rows_per_block; first < n_rows; first += stride) {
        // Threads past the last row still take part in the shuffles.
        const long long row = first + threadIdx.x / lanes, at = row * n_classes;
        const int count = row < n_rows ? n_classes : 0;
        T largest = count ? logits[at] : T(0), total = 0;
        for (int c = lane; c < count; c += lanes) largest = max(largest, logits[at + c]);
        for (int distance = lanes / 2; distance > 0; distance /= 2) {
            largest = max(largest, __shfl_xor_sync(0xffffffffu, largest, distance));
        }
        for (int c = lane; c < count; c += lanes) total += weight(logits[at + c] - largest, lowest);
        for (int distance = lanes / 2; distance > 0; distance /= 2) {
            total += __shfl_xor_sync(0xffffffffu, total, distance);
        }
        for (int c = lane; c < count; c += lanes) {
            out[at + c] = weight(logits[at + c] - largest, lowest) / total;
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
softmax_f32(const float* logits, float* out, long long n_rows, int n_classes, int lanes,
            float lowest) {
    softmax(logits, out, n_rows, n_classes, lanes, lowest);
}

extern "C" __global__ void __launch_bounds__(THREADS)
softmax_f64(const double* logits, double* out, long long n_rows, int n_classes, int lanes,
            double lowest) {
    softmax(logits, out, n_rows, n_classes, lanes, lowest);
}
