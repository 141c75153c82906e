// A convex loss of many linear models' scores (problems, k, rows), which become its gradient.
//
// Problem i weighs the rows by weights[folds[i]]. With k = 1 the score is that of class 1
// against class 0, or a number. Each warp sums its rows' losses into `sums` (problems, parts, 8),
// in a fixed order, so results repeat exactly.
//
// Launch: `parts` blocks of 256 threads for each problem.

constexpr int THREADS = 256;
enum Loss { CROSS_ENTROPY, SQUARED_HINGE, HINGE, SQUARED_ERROR, ABSOLUTE_ERROR };

__device__ inline float softmax_loss(float* scores, long long stride, int k, int label,
                                     float weight) {
    float largest = scores[0], total = 0.0f;
    for (int c = 1; c < k; ++c) largest = max(largest, scores[c * stride]);
    for (int c = 0; c < k; ++c) total += expf(scores[c * stride] - largest);
    const float loss = logf(total) - (scores[label * stride] - largest);
    for (int c = 0; c < k; ++c) {
        scores[c * stride] = (expf(scores[c * stride] - largest) / total - (c == label)) * weight;
    }
    return loss;
}

// One class against the rest. `sign` is -1 for a row of the class, and 1 for any other.
__device__ inline float two_sided_loss(float& score, float sign, float weight, int kind) {
    const float wrong = score * sign, excess = max(wrong + 1.0f, 0.0f);
    float loss = excess, slope = excess > 0.0f;
    if (kind == SQUARED_HINGE) {
        loss = excess * excess;
        slope = 2.0f * excess;
    } else if (kind == CROSS_ENTROPY) {
        loss = max(wrong, 0.0f) + logf(1.0f + expf(-max(wrong, -wrong)));
        slope = expf(wrong - loss);
    }
    score = slope * sign * weight;
    return loss;
}

// Half the squared error, or the absolute error with its corner rounded off by `smoothing`.
__device__ inline float error_loss(float& score, float target, float weight, int kind,
                                   float smoothing) {
    const float error = score - target, size = sqrtf(error * error + smoothing * smoothing);
    score = (kind == SQUARED_ERROR ? error : error / size) * weight;
    return kind == SQUARED_ERROR ? error * error / 2.0f : size;
}

extern "C" __global__ void __launch_bounds__(THREADS)
linear_loss(float* __restrict__ scores, const float* __restrict__ targets,
            const float* __restrict__ weights, const long long* __restrict__ folds,
            double* __restrict__ sums, long long n_rows, int k, int parts, int kind,
            float smoothing) {
    const int thread = threadIdx.x, block = blockIdx.x, problem = block / parts;
    scores += problem * n_rows * k;
    weights += folds[problem] * n_rows;

    double sum = 0.0;
    for (long long row = block % parts * THREADS + thread; row < n_rows; row += parts * THREADS) {
        const float target = targets[row], weight = weights[row];
        float loss = 0.0f;
        if (kind == SQUARED_ERROR || kind == ABSOLUTE_ERROR) {
            loss = error_loss(scores[row], target, weight, kind, smoothing);
        } else if (kind == CROSS_ENTROPY && k > 1) {
            loss = softmax_loss(scores + row, n_rows, k, (int)target, weight);
        } else {
            for (int c = 0; c < k; ++c) {
                const float sign = (int)target == c + (k == 1) ? -1.0f : 1.0f;
                loss += two_sided_loss(scores[c * n_rows + row], sign, weight, kind);
            }
        }
        sum += loss * weight;
    }
    for (int distance = 16; distance > 0; distance /= 2) {
        sum += __shfl_xor_sync(0xffffffffu, sum, distance);
    }
    if (thread % 32 == 0) sums[block * (THREADS / 32) + thread / 32] = sum;
}
