// One step of Adam, with weight decay and a moving average of the parameters.
//
// `mean` and `square` are decaying sums, not averages: `rate` includes what normalises them.
// If `reordered`, parameter i has its gradient at order[i]. Where `blend` is 0, `average` is not
// touched.
//
// Launch: any number of blocks of 256 threads.

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS)
adam(float* __restrict__ parameters, float* __restrict__ mean, float* __restrict__ square,
     float* __restrict__ average, const float* __restrict__ gradient,
     const long long* __restrict__ order, long long count, int reordered, float momentum,
     float square_momentum, float epsilon, float rate, float kept, float blend) {
    const long long stride = (long long)gridDim.x * THREADS;
    for (long long at = (long long)blockIdx.x * THREADS + threadIdx.x; at < count; at += stride) {
        const float slope = gradient[reordered ? order[at] : at];
        const float first = mean[at] * momentum + slope;
        const float second = square[at] * square_momentum + slope * slope;
        const float value = (parameters[at] - rate * first / (sqrtf(second) + epsilon)) * kept;
        mean[at] = first;
        square[at] = second;
        parameters[at] = value;
        if (blend > 0.0f) average[at] += (value - average[at]) * blend;
    }
}
