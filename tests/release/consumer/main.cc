// Pages the model through a quarter of its size, and compares each tensor with its file.
#include <cstdio>
#include <cstring>
#include <fstream>
#include <pager/pager.hpp>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const pager::Model model(argv[1]);
  pager::Pager pager({.device = "host", .budget = model.Info().bytes / 4});
  pager::Vbar vbar(pager, model);
  std::ifstream file(argv[1], std::ios::binary);
  for (uint32_t index = 0; index < model.Info().tensor_count; ++index) {
    const pager_tensor tensor = model.Tensor(index);
    std::string expected(tensor.bytes, '\0');
    file.seekg(tensor.offset).read(expected.data(), tensor.bytes);
    const pager::Lease lease = vbar.Pin(model.Find(tensor.name).weight);
    if (std::memcmp(lease.Address(index), expected.data(), tensor.bytes) != 0) return 1;
  }
  std::printf("%u tensors are right\n", model.Info().tensor_count);
}
