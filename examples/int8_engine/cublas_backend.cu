#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <stdexcept>

#include "backend.h"

namespace {

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

void Check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

__global__ void Requantize(const int* sums, const float* scales, int width, int count,
                           int8_t* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = fminf(fmaxf(rintf(sums[i] * scales[i % width]), -127), 127);
}

class CublasBackend final : public Backend {
 public:
  CublasBackend(int width, int batch) : width_(width), batch_(batch), count_(width * batch) {
    Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    Check(cublasCreate(&cublas_));
    Check(cublasSetStream(cublas_, stream_));
    Check(cudaMalloc(&activations_, count_));
    Check(cudaMalloc(&sums_, count_ * sizeof(int)));
  }

  ~CublasBackend() override {
    cudaFree(sums_);
    cudaFree(activations_);
    cublasDestroy(cublas_);
    cudaStreamDestroy(stream_);
  }

  std::string device() const override { return "cuda:0"; }
  void* stream() const override { return stream_; }

  void SetActivations(const std::vector<int8_t>& activations) override {
    Check(cudaMemcpyAsync(activations_, activations.data(), count_, cudaMemcpyDefault, stream_));
  }

  std::vector<int8_t> ReadActivations() override {
    std::vector<int8_t> activations(count_);
    Check(cudaMemcpyAsync(activations.data(), activations_, count_, cudaMemcpyDefault, stream_));
    Check(cudaStreamSynchronize(stream_));
    return activations;
  }

  void Multiply(const int8_t* weights, const float* scales) override {
    constexpr int kOne = 1;
    constexpr int kZero = 0;
    constexpr int kThreads = 256;
    Check(cublasGemmEx(cublas_, CUBLAS_OP_T, CUBLAS_OP_N, width_, batch_, width_, &kOne, weights,
                       CUDA_R_8I, width_, activations_, CUDA_R_8I, width_, &kZero, sums_,
                       CUDA_R_32I, width_, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT));
    Requantize<<<(count_ + kThreads - 1) / kThreads, kThreads, 0, stream_>>>(sums_, scales, width_,
                                                                             count_, activations_);
    Check(cudaGetLastError());
  }

 private:
  int width_, batch_, count_;
  cudaStream_t stream_ = nullptr;
  cublasHandle_t cublas_ = nullptr;
  int8_t* activations_ = nullptr;
  int* sums_ = nullptr;
};

}  // namespace

std::unique_ptr<Backend> MakeCublasBackend(int width, int batch) {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return nullptr;
  return std::make_unique<CublasBackend>(width, batch);
}
