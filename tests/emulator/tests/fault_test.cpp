// Bugs that end the process, each with the message that names it.
#include "tests/emulator/tests/device.h"

namespace conmatch::emulator {
namespace {

template <class Body>
void check_kernel_dies(const std::string& message, unsigned threads, size_t shared_bytes, Body body) {
  check_dies(message, [&] { launch(1, threads, shared_bytes, body); });
}

TEST_CASE("stray accesses to device memory") {
  const Array<float> array(100), neighbour(100);
  float* data = array.data();
  check_kernel_dies("outside any allocation", 101, 0, [data] { data[threadIdx.x] = 0; });
  check_kernel_dies("misaligned", 1, 0, [data] { data[0] = reinterpret_cast<float4*>(data + 1)->w; });
  check_kernel_dies("misaligned", 1, 0, [data, odd = data + 5] {
    *reinterpret_cast<uint4*>(data) = *reinterpret_cast<const uint4*>(odd);
  });
  check_dies("host code touched device memory", [data] {
    const Array<float> other(1);
    other.read();
    *static_cast<volatile float*>(data) = 0;
  });
  check_dies("wrote just outside", [] {
    const Array<float> three(3);
    launch(1, 4, 0, [first = three.data()] { first[threadIdx.x] = 0; });
  });
  check_dies("outside any allocation", [data] {
    cudaFree(data);
    launch(1, 1, 0, [data] { *data = 0; });
  });
  const float on_host = 0;
  check_kernel_dies("not device memory", 1, 0, [data, host = &on_host] { *data = __ldg(host); });
}

TEST_CASE("stray accesses to shared memory") {
  const auto fill = [] { cuda::shared_memory<float>()[threadIdx.x] = 0; };
  check_kernel_dies("access outside shared memory", 33, 32 * sizeof(float), fill);
  check_kernel_dies("wrote just outside", 32, 31 * sizeof(float), fill);
  check_kernel_dies("ldmatrix at offset 496 is outside", 32, 31 * sizeof(uint4),
                    [] { cuda::ldmatrix(cuda::shared_memory<uint4>() + threadIdx.x); });
  check_kernel_dies("misaligned", 1, 64, [] {
    cuda::cp_async(reinterpret_cast<uint4*>(cuda::shared_memory<float>() + 2), nullptr, false);
  });
}

TEST_CASE("threads that disagree on where to meet") {
  check_kernel_dies("different barriers", 64, 0, [] {
    if (threadIdx.x < 32) __syncthreads();
    __syncthreads();
  });
  check_kernel_dies("the others at a barrier", 32, 0, [] {
    if (threadIdx.x < 16) __shfl_xor_sync(0xffffffffU, 1, 1);
    __syncthreads();
  });
  check_kernel_dies("which has exited", 32, 0, [] {
    if (threadIdx.x < 16) __shfl_xor_sync(0xffffffffU, 1, 16);
  });
  check_kernel_dies("only lanes 0000ffff reach mma", 32, 0, [] {
    float sums[4] = {};
    if (threadIdx.x < 16) cuda::mma(sums, {}, 0, 0);
  });
  check_kernel_dies("divergent warp", 32, 0, [] {
    float sums[4] = {};
    if (threadIdx.x < 16) cuda::mma(sums, {}, 0, 0);
    if (threadIdx.x >= 16) cuda::mma(sums, {}, 0, 0);
  });
}

TEST_CASE("named barriers that cannot work") {
  check_kernel_dies("no other will reach", 64, 0, [] {
    if (threadIdx.x < 32) cuda::named_barrier_sync(1, 64);
  });
  check_kernel_dies("half complete", 64, 0, [] {
    if (threadIdx.x < 32) cuda::named_barrier_arrive(1, 64);
  });
  check_kernel_dies("arrives twice", 64, 0, [] {
    cuda::named_barrier_arrive(1, 64);
    cuda::named_barrier_arrive(1, 64);
  });
  check_kernel_dies("is given both", 96, 0, [] { cuda::named_barrier_sync(1, threadIdx.x < 32 ? 64 : 128); });
}

}  // namespace
}  // namespace conmatch::emulator
