// The step of VSNR that works on every pixel, as in nabu_rings/methods/vsnr.py.
// One block a row. The edges are periodic.
#include "common.cuh"

extern "C" __global__ void update_dual(Stack image, int n_x, float radius, Stack dual_x,
                                       Stack dual_y) {
    int angle = blockIdx.x, z = blockIdx.y;
    const float *line = image.row(z, angle), *below = image.row(z, (angle + 1) % gridDim.x);
    float *px = dual_x.row(z, angle), *py = dual_y.row(z, angle);
    for (int x = threadIdx.x; x < n_x; x += blockDim.x) {
        float along_x = px[x] + line[x + 1 < n_x ? x + 1 : 0] - line[x];
        float along_angles = py[x] + below[x] - line[x];
        float length = sqrtf(along_x * along_x + along_angles * along_angles);
        float scale = radius / fmaxf(length, radius);
        px[x] = scale * along_x, py[x] = scale * along_angles;
    }
}

extern "C" __global__ void minus_divergence(Stack dual_x, Stack dual_y, int n_x, Stack image) {
    int angle = blockIdx.x, z = blockIdx.y;
    const float *px = dual_x.row(z, angle), *py = dual_y.row(z, angle);
    const float* above = dual_y.row(z, (angle ? angle : gridDim.x) - 1);
    float* line = image.row(z, angle);
    for (int x = threadIdx.x; x < n_x; x += blockDim.x)
        line[x] = px[(x ? x : n_x) - 1] - px[x] + above[x] - py[x];
}
