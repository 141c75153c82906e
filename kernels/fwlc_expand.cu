// The left factor of FWLC's Gram matrix: out[s, (i, j), :] = weight_s * (p_is . p_js) * f_s for
// the P = M (M + 1) / 2 pairs i <= j, from proba (n, M, l) and features (n, F). One matrix product
// of its transpose with the features then gives every block of the Gram matrix.
//
// A block takes 256 consecutive (row, pair) items. Each thread computes one item's dot product;
// the items of a row are neighbours, so its probabilities are fetched once and then come from L1.
// Then the block writes its 256 F outputs, which are contiguous, in order.
//
// Launch: ceil(n P / 256) blocks of 256 threads.

constexpr int THREADS = 256;

template <typename T>
__device__ void fwlc_expand(const T* __restrict__ proba, const T* __restrict__ features,
                            const T* __restrict__ weight, T* __restrict__ out, long long n_rows,
                            int n_learners, int n_classes, int n_features) {
    __shared__ T overlaps[THREADS];
    __shared__ int feature_starts[THREADS];

    const int thread = threadIdx.x;
    const int n_pairs = n_learners * (n_learners + 1) / 2;
    const long long first = (long long)blockIdx.x * THREADS;
    const long long first_row = first / n_pairs;
    const int count = (int)min((long long)THREADS, n_rows * n_pairs - first);

    if (thread < count) {
        const int item = (int)(first - first_row * n_pairs) + thread;
        const long long row = first_row + item / n_pairs;
        int i = 0, rest = item % n_pairs;
        for (; rest >= n_learners - i; ++i) rest -= n_learners - i;
        const T* left = proba + (row * n_learners + i) * n_classes;
        const T* right = left + (long long)rest * n_classes;

        T overlap = 0;
        for (int k = 0; k < n_classes; ++k) overlap += left[k] * right[k];
        overlaps[thread] = overlap * weight[row];
        feature_starts[thread] = item / n_pairs * n_features;
    }
    __syncthreads();

    features += first_row * n_features;
    out += first * n_features;
#pragma unroll 4
    for (int at = thread; at < count * n_features; at += THREADS) {
        const int item = (unsigned)at / (unsigned)n_features;
        out[at] = overlaps[item] * features[feature_starts[item] + (at - item * n_features)];
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
fwlc_expand_f32(const float* proba, const float* features, const float* weight, float* out,
                long long n_rows, int n_learners, int n_classes, int n_features) {
    fwlc_expand(proba, features, weight, out, n_rows, n_learners, n_classes, n_features);
}

extern "C" __global__ void __launch_bounds__(THREADS)
fwlc_expand_f64(const double* proba, const double* features, const double* weight, double* out,
                long long n_rows, int n_learners, int n_classes, int n_features) {
    fwlc_expand(proba, features, weight, out, n_rows, n_learners, n_classes, n_features);
}
