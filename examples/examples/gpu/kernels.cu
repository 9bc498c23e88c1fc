extern "C" __global__ void relu(float *x, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) x[i] = fmaxf(x[i], 0.0f);
}

// One thread for each row.
extern "C" __global__ void shifted_exp(float *x, int rows, int width) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += row * width;
  float most = x[0];
  for (int i = 1; i < width; i++) most = fmaxf(most, x[i]);
  for (int i = 0; i < width; i++) x[i] = expf(x[i] - most);
}

extern "C" __global__ void normalize(float *x, int rows, int width) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += row * width;
  float sum = 0.0f;
  for (int i = 0; i < width; i++) sum += x[i];
  for (int i = 0; i < width; i++) x[i] /= sum;
}
