#include "python/src/model.h"

#include <cstring>
#include <span>

namespace libpager::python {
namespace {

nb::object PathOf(const pager_tensor& tensor) {
  return Own(PyUnicode_DecodeFSDefault(tensor.path != nullptr ? tensor.path : ""));
}

}  // namespace

Model::Model() {
  pager_model* model = nullptr;
  Check(pager_model_create(&model));
  model_.reset(model);
}

Model::Model(const nb::bytes& path) {
  const char* text = path.c_str();
  if (std::strlen(text) != path.size()) {
    Raise(PAGER_ERROR_INVALID_ARGUMENT, "the path has a null byte in it");
  }
  pager_model* model = nullptr;
  Check(WithoutGil([&] { return pager_model_open(text, &model); }));
  model_.reset(model);
}

std::pair<uint32_t, uint32_t> Model::AddTensor(const std::string& name, const std::string& weight,
                                               const std::string& dtype,
                                               const std::vector<int64_t>& shape, uint64_t bytes,
                                               const nb::bytes& path, uint64_t offset,
                                               uint32_t flags, bool continues) {
  const pager_tensor tensor{
      .struct_size = sizeof(pager_tensor),
      .name = name.c_str(),
      .weight_name = weight.c_str(),
      .dtype = dtype.c_str(),
      .shape = shape.data(),
      .rank = static_cast<uint32_t>(shape.size()),
      .flags = flags,
      .bytes = bytes,
      .alignment = continues ? 1U : 0U,
      .path = path.c_str(),
      .offset = offset,
  };
  std::pair<uint32_t, uint32_t> numbers;
  Check(pager_model_add_tensor(model_.get(), &tensor, &numbers.first, &numbers.second));
  if (continues) {
    ends_[array_].push_back(array_bytes_);
    array_bytes_ += bytes;
  } else {
    array_ = numbers.first;
    array_bytes_ = bytes;
  }
  return numbers;
}

nb::list Model::Tensors() const {
  nb::list tensors;
  const uint32_t count = Info().tensor_count;
  for (uint32_t index = 0; index < count; ++index) {
    pager_tensor tensor{.struct_size = sizeof(pager_tensor)};
    Check(pager_model_get_tensor(get(), index, &tensor));
    nb::list shape;
    for (const int64_t size : std::span(tensor.shape, tensor.rank)) shape.append(size);
    const char* weight = tensor.weight_name != nullptr ? tensor.weight_name : tensor.name;
    tensors.append(nb::make_tuple(tensor.name, tensor.dtype, nb::tuple(shape), tensor.bytes, weight,
                                  PathOf(tensor), tensor.offset));
  }
  return tensors;
}

nb::list Model::Places() const {
  nb::list places;
  const uint32_t count = Info().weight_count;
  for (uint32_t number = 0; number < count; ++number) {
    pager_weight weight{.struct_size = sizeof(pager_weight)};
    Check(pager_model_get_weight(get(), number, &weight));
    for (const uint32_t index : std::span(weight.tensors, weight.tensor_count)) {
      pager_tensor tensor{.struct_size = sizeof(pager_tensor)};
      Check(pager_model_get_tensor(get(), index, &tensor));
      places.append(
          nb::make_tuple(PathOf(tensor), tensor.offset, tensor.bytes, index, number, weight.flags));
    }
  }
  return places;
}

nb::list Model::Warnings() const {
  nb::list lines;
  while (const char* line = pager_model_warning(get(), lines.size()))
    lines.append(Own(PyUnicode_DecodeFSDefault(line)));
  return lines;
}

void Model::CheckFiles() const {
  Check(WithoutGil([&] { return pager_model_check_files(get()); }));
}

pager_model_info Model::Info() const {
  pager_model_info info{.struct_size = sizeof(pager_model_info)};
  Check(pager_model_get_info(get(), &info));
  return info;
}

}  // namespace libpager::python
