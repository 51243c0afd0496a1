#include "integrations/ggml/model.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "integrations/ggml/mapped_files.h"

namespace libpager::ggml {
namespace {

// ggml wants room for a last tensor's padding, which is never read there.
constexpr size_t kMostPadding = 4096;
// Each launch costs microseconds, and an idle server keeps the room of what it pinned at once.
constexpr uint64_t kBatchesInAStep = 12;

thread_local std::map<const Device*, std::weak_ptr<Model>> latest;

struct Buffer {
  std::shared_ptr<Model> model;
  void* start;
};

Buffer& Of(ggml_backend_buffer_t buffer) { return *static_cast<Buffer*>(buffer->context); }

void Free(ggml_backend_buffer_t buffer) { delete &Of(buffer); }

// The pager's reader knows in which order a file's tensors are used.
std::optional<pager::Model> TryToRead(const char* path) {
  try {
    if (path != nullptr) return pager::Model(path);
  } catch (const pager::Error& error) {
    GGML_LOG_DEBUG("libpager: the order of the weights is left to the first step: %s\n",
                   error.what());
  }
  return {};
}

std::string InCapitals(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char one) { return std::toupper(one); });
  return text;
}

}  // namespace

const Weight* WeightOf(const ggml_tensor* tensor) {
  const ggml_tensor* root = tensor != nullptr ? RootOf(tensor) : nullptr;
  const bool is_paged =
      root != nullptr && root->buffer != nullptr && root->buffer->iface.free_buffer == Free;
  return is_paged ? static_cast<const Weight*>(root->extra) : nullptr;
}

ggml_backend_buffer_t Model::MapBuffer(Device& device, void* start, size_t bytes) {
  std::shared_ptr<Model> model = Latest(device);
  if (model == nullptr || !model->weights_.empty())
    latest[&device] = model = std::make_shared<Model>(device);
  constexpr auto kRefuse = [](auto...) { GGML_ABORT("libpager: paged weights cannot be written"); };
  const ggml_backend_buffer_i face{
      .free_buffer = Free,
      .get_base = [](ggml_backend_buffer_t self) { return Of(self).start; },
      .init_tensor =
          [](ggml_backend_buffer_t self, ggml_tensor* tensor) {
            return Guarded(GGML_STATUS_FAILED, [&] {
              if (tensor->view_src == nullptr) Of(self).model->Add(*tensor);
              return GGML_STATUS_SUCCESS;
            });
          },
      .memset_tensor = kRefuse,
      .set_tensor = kRefuse,
      .get_tensor =
          [](ggml_backend_buffer_t, const ggml_tensor* tensor, void* out, size_t offset,
             size_t size) { std::memcpy(out, static_cast<char*>(tensor->data) + offset, size); },
      .clear = kRefuse};
  return ggml_backend_buffer_init(device.buffer_type(), face, new Buffer{model, start},
                                  bytes + kMostPadding);
}

std::shared_ptr<Model> Model::Latest(Device& device) { return latest[&device].lock(); }

Model::~Model() {
  const std::scoped_lock lock(device_.mutex());
  Guarded(false, [&] {
    if (vbar_) Report();
    return true;
  });
  Close();
}

void Model::Add(ggml_tensor& tensor) {
  const size_t padded = ggml_backend_buft_get_alloc_size(device_.buffer_type(), &tensor);
  const std::scoped_lock lock(device_.mutex());
  Close();
  tensor.extra = &weights_.emplace_back(Weight{&tensor, this, padded - ggml_nbytes(&tensor)});
}

void Model::Close() {
  mixture_.reset();
  vbar_.reset();
  device_.Leave(std::exchange(bytes_, 0));
}

void Model::Open() try {
  if (vbar_ || weights_.empty()) return;
  const std::vector<Mixture::Layer> layers = Mixture::FindLayers(weights_);
  const pager::Model model = Declare();
  const uint64_t bytes = model.Info().bytes;
  RequireRoom(device_.LimitWith(bytes).value_or(UINT64_MAX), bytes);
  pager::Pager& pager = device_.Join(bytes);
  bytes_ = bytes;
  vbar_.emplace(pager, model);
  if (!layers.empty()) mixture_.emplace(*vbar_, layers);
} catch (...) {
  Close();
  throw;
}

pager::Model Model::Declare() {
  const MappedFiles files;
  const std::optional<pager::Model> guide = TryToRead(files.Find(weights_[0].tensor->data).path);
  std::multimap<uint32_t, Weight*> in_order;
  for (Weight& weight : weights_) {
    uint32_t rank = UINT32_MAX;
    if (guide) pager_model_find_tensor(guide->get(), weight.tensor->name, nullptr, &rank);
    in_order.emplace(rank, &weight);
  }
  pager::Model model;
  dense_bytes_ = 0;
  for (const auto& [rank, weight] : in_order) {
    const ggml_tensor& tensor = *weight->tensor;
    const std::vector<int64_t> shape(std::reverse_iterator(tensor.ne + ggml_n_dims(&tensor)),
                                     std::rend(tensor.ne));
    const std::string type = InCapitals(ggml_type_name(tensor.type));
    const auto [path, offset] = files.Find(tensor.data);
    const uint64_t bytes = ggml_nbytes(&tensor);
    weight->id = model
                     .Add({.name = tensor.name,
                           .dtype = type.c_str(),
                           .shape = shape.data(),
                           .rank = static_cast<uint32_t>(shape.size()),
                           .flags = weight->stack ? PAGER_TENSOR_ROUTED : 0,
                           .bytes = bytes,
                           .tail_padding = weight->padding,
                           .path = path,
                           .offset = offset,
                           .memory = path == nullptr ? tensor.data : nullptr})
                     .tensor;
    dense_bytes_ += weight->stack ? 0 : bytes;
    if (path != nullptr) MappedFiles::DropPages(tensor.data, bytes);
  }
  return model;
}

// llama.cpp would start all the same, and then fail each request.
void Model::RequireRoom(uint64_t limit, uint64_t bytes) const {
  std::map<int, uint64_t> blocks;
  uint64_t largest = 0;
  uint64_t largest_block = 0;
  for (const Weight& weight : weights_) {
    largest = std::max<uint64_t>(largest, ggml_nbytes(weight.tensor));
    if (const std::optional<int> block = BlockOf(*weight.tensor))
      largest_block = std::max(largest_block, blocks[*block] += ggml_nbytes(weight.tensor));
  }
  const uint64_t needed = (largest + largest_block) / 4 * 5;  // Pages and slots are not full.
  if (limit >= std::min(needed, bytes)) return;
  throw std::runtime_error(
      "PAGER_BUDGET gives " + std::to_string(limit) +
      " bytes, which is too little for one layer beside the largest weight: give " + InMiB(needed) +
      " or more");
}

uint64_t Model::BatchBytes(bool holds_all) const {
  const pager_stats stats = vbar_->Stats();
  const uint64_t bytes = holds_all ? bytes_ : dense_bytes_;
  if (stats.streamed_bytes_per_step > 0 || stats.budget_bytes < bytes) return 0;
  return std::max(stats.minimum_budget_bytes, bytes / kBatchesInAStep);
}

void Model::Report() const {
  const pager_stats stats = vbar_->Stats();
  const pager_experts_stats experts = mixture_ ? mixture_->Stats() : pager_experts_stats{};
  const auto number = [](uint64_t value) { return static_cast<unsigned long long>(value); };
  GGML_LOG_INFO(
      "libpager: %s paged %llu bytes in a peak of %llu, and uploaded %llu; its cache missed %llu "
      "of %llu experts\n",
      device_.name().c_str(), number(stats.model_bytes), number(device_.peak_bytes()),
      number(stats.uploaded_bytes + experts.missed_bytes + experts.prompt_bytes),
      number(experts.misses), number(experts.lookups));
}

}  // namespace libpager::ggml
