// FWLC's scores: out[s, k] = sum over i of (v_i . f_s) * proba[s, i, k], from proba (n, M, l),
// features (n, F) and v (M, F). The weights v_i . f_s never leave the registers.
//
// A team of 8 lanes, which reads one 32-byte sector of floats at a time, takes 4 rows and 8
// learners at once, so that each value of v is loaded once for 4 rows and each feature once for
// 8 learners.
//
// Launch: ceil(n / 128) blocks of 256 threads.

constexpr int THREADS = 256;
constexpr int LANES = 8;
constexpr int ROWS = 4;
constexpr int LEARNERS = 8;

template <typename T>
__device__ void fwlc_scores(const T* __restrict__ proba, const T* __restrict__ features,
                            const T* __restrict__ v, T* __restrict__ out, long long n_rows,
                            int n_learners, int n_classes, int n_features) {
    const int lane = threadIdx.x % LANES;
    const long long first = ((long long)blockIdx.x * THREADS + threadIdx.x) / LANES * ROWS;
    // Teams beyond the last row stay, with nothing to do, because a shuffle needs its whole warp.
    const int n_mine = (int)max(0ll, min((long long)ROWS, n_rows - first));
    features += first * n_features;

    for (int base = 0; base < n_learners; base += LEARNERS) {
        const int batch = min(LEARNERS, n_learners - base);
        const T* batch_v = v + (long long)base * n_features;
        T weights[ROWS][LEARNERS] = {};

#pragma unroll 2
        for (int a = lane; a < n_features; a += LANES) {
            T f[ROWS];
#pragma unroll
            for (int r = 0; r < ROWS; ++r) f[r] = r < n_mine ? features[r * n_features + a] : T(0);
#pragma unroll
            for (int i = 0; i < LEARNERS; ++i) {
                const T coefficient = i < batch ? batch_v[i * n_features + a] : T(0);
#pragma unroll
                for (int r = 0; r < ROWS; ++r) weights[r][i] += coefficient * f[r];
            }
        }

#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
#pragma unroll
            for (int i = 0; i < LEARNERS; ++i) {
                if (i >= batch) continue;
#pragma unroll
                for (int distance = LANES / 2; distance > 0; distance /= 2) {
                    weights[r][i] += __shfl_xor_sync(0xffffffffu, weights[r][i], distance);
                }
            }
            if (r >= n_mine) continue;

            const T* p = proba + ((first + r) * n_learners + base) * n_classes;
            T* scores = out + (first + r) * n_classes;
            for (int k = lane; k < n_classes; k += LANES) {
                T score = base == 0 ? T(0) : scores[k];
#pragma unroll
                for (int i = 0; i < LEARNERS; ++i) {
                    if (i < batch) score += weights[r][i] * p[i * n_classes + k];
                }
                scores[k] = score;
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
fwlc_scores_f32(const float* proba, const float* features, const float* v, float* out,
                long long n_rows, int n_learners, int n_classes, int n_features) {
    fwlc_scores(proba, features, v, out, n_rows, n_learners, n_classes, n_features);
}

extern "C" __global__ void __launch_bounds__(THREADS)
fwlc_scores_f64(const double* proba, const double* features, const double* v, double* out,
                long long n_rows, int n_learners, int n_classes, int n_features) {
    fwlc_scores(proba, features, v, out, n_rows, n_learners, n_classes, n_features);
}
