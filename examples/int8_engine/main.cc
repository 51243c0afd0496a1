// An engine loop over paged int8 layers with scales. It runs once with room for every layer, and
// then again and again while the budget changes under it, and compares the outputs.
//
//     int8_engine [RUNS]
#include <cmath>
#include <iostream>
#include <pager/pager.hpp>
#include <random>

#include "backend.h"

namespace {

constexpr int kLayers = 50;

struct Layer {
  std::vector<int8_t> weights;
  std::vector<float> scales;  // One a row.
  pager::TensorIndex weights_index;
  pager::TensorIndex scales_index;
};

std::vector<int8_t> RandomInt8(size_t count, std::minstd_rand& random) {
  std::vector<int8_t> values(count);
  for (int8_t& value : values) value = static_cast<int8_t>(random() % 255 - 127);
  return values;
}

// The tensors are in our own memory here. For a file, give `path` and `offset` instead.
std::vector<Layer> DeclareLayers(pager::Model& model, size_t width, std::minstd_rand& random) {
  std::vector<Layer> layers;
  for (int i = 0; i < kLayers; ++i) {
    Layer& layer = layers.emplace_back();
    layer.weights = RandomInt8(width * width, random);
    for (size_t row = 0; row < width; ++row) {
      const auto spread = static_cast<float>(60 + random() % 30);  // Keeps activations in range.
      layer.scales.push_back(1 / (spread * std::sqrt(static_cast<float>(width))));
    }
    // One weight name makes the two tensors one weight, pinned together.
    const std::string name = "layers." + std::to_string(i);
    layer.weights_index = model.Add({.name = (name + ".weight").c_str(),
                                     .weight_name = name.c_str(),
                                     .bytes = layer.weights.size(),
                                     .memory = layer.weights.data()});
    layer.scales_index = model.Add({.name = (name + ".weight_scale").c_str(),
                                    .weight_name = name.c_str(),
                                    .bytes = layer.scales.size() * sizeof(float),
                                    .memory = layer.scales.data()});
  }
  return layers;
}

void Forward(Backend& backend, pager::Vbar& vbar, const Layer& layer) {
  const pager::Lease lease = vbar.Pin(layer.weights_index.weight, backend.stream());
  backend.Multiply(lease.Address<const int8_t>(layer.weights_index.tensor),
                   lease.Address<const float>(layer.scales_index.tensor));
}  // The lease ends here, and its memory is reused once the GPU has really finished with it.

int Main(int runs) {
  // On the GPU the batch is large, so that the kernels lag far behind this thread.
  int width = 4096;
  int batch = 8192;
  std::unique_ptr<Backend> backend;
#ifdef HAVE_CUBLAS
  backend = MakeCublasBackend(width, batch);
#endif
  if (backend == nullptr) backend = MakeCpuBackend(width = 256, batch = 4);

  std::minstd_rand random;
  pager::Model model;
  const std::vector<Layer> layers = DeclareLayers(model, width, random);
  const std::vector<int8_t> input = RandomInt8(static_cast<size_t>(width) * batch, random);
  const uint64_t bytes = model.Info().bytes;
  pager::Pager pager({.device = backend->device().c_str(), .budget = 2 * bytes});
  pager::Vbar vbar(pager, model);

  backend->SetActivations(input);
  for (const Layer& layer : layers) Forward(*backend, vbar, layer);
  const std::vector<int8_t> expected = backend->ReadActivations();

  int different = 0;
  for (int run = 0; run < runs; ++run) {
    backend->SetActivations(input);
    for (const Layer& layer : layers) {
      if (random() % 20 == 0) pager.SetBudget(bytes / 100 * (10 + random() % 80));
      Forward(*backend, vbar, layer);
    }
    different += backend->ReadActivations() != expected ? 1 : 0;
  }
  std::cout << pager.Device() << ": " << runs - different << " of " << runs
            << " paged runs gave the same bits; " << pager.Stats().uploaded_bytes / bytes
            << " times the model's bytes were uploaded\n";
  return different == 0 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return Main(argc > 1 ? std::stoi(argv[1]) : 10);
  } catch (const std::exception& error) {
    std::cerr << "int8_engine: " << error.what() << '\n';
    return 2;
  }
}
