#include "integrations/ggml/segments.h"

#include <algorithm>
#include <utility>

#include "integrations/ggml/model.h"

namespace libpager::ggml {
namespace {

bool Computes(const ggml_tensor& node) {
  return !ggml_op_is_empty(node.op) && !ggml_is_empty(&node) &&
         (node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
}

// The source that a node takes by routed ids, if the cache has it. Otherwise -1.
int RoutedSourceOf(const ggml_tensor& node) {
  const int source = node.op == GGML_OP_MUL_MAT_ID ? 0 : node.op == GGML_OP_ADD_ID ? 1 : -1;
  const Weight* weight = source >= 0 ? WeightOf(node.src[source]) : nullptr;
  const bool is_routed = weight != nullptr && weight->tensor == node.src[source] && weight->stack &&
                         weight->stack->dimension == 2 - source;
  return is_routed ? source : -1;
}

class Cutter {
 public:
  explicit Cutter(bool holds_all) : holds_all_(holds_all) {}

  void Add(ggml_tensor& node, int index) {
    for (const ggml_tensor* source : node.src) {
      if (const Weight* weight = WeightOf(source)) weight->model->Open();
    }
    if (WeightOf(&node) != nullptr)
      throw std::runtime_error(std::string("cannot write to the paged weight ") +
                               RootOf(&node)->name);
    const int routed = CachedSourceOf(node);
    if (routed >= 0) {
      Route(node, *WeightOf(node.src[routed]), index);
    } else if (IsPagedProduct(node) && !last().uses.empty() && !SharesItsInput(node)) {
      Begin(index);
    }
    if (IsPagedProduct(node)) inputs_.push_back(RootOf(node.src[1]));
    for (int source = 0; source < GGML_MAX_SRC; ++source) {
      if (const Weight* weight = WeightOf(node.src[source]))
        Use({&node, source, weight, source == routed});
      last().needs_true_ids |=
          routed < 0 && last().ids != nullptr && node.src[source] == last().ids;
    }
  }

  std::vector<Segment> Finish(int end) {
    last().end = end;
    return std::move(segments_);
  }

 private:
  Segment& last() { return segments_.back(); }

  // Where all fits, experts are weights like any other, and their cache would only take room.
  int CachedSourceOf(const ggml_tensor& node) const {
    const int source = RoutedSourceOf(node);
    if (source < 0 || !holds_all_) return source;
    WeightOf(node.src[source])->model->mixture().Close();
    return -1;
  }

  static bool IsPagedProduct(const ggml_tensor& node) {
    return (node.op == GGML_OP_MUL_MAT || node.op == GGML_OP_MUL_MAT_ID) &&
           WeightOf(node.src[0]) != nullptr;
  }

  // As gate and up do, and a shared expert with the routed ones.
  bool SharesItsInput(const ggml_tensor& product) const {
    return std::ranges::count(inputs_, RootOf(product.src[1])) > 0;
  }

  void Begin(int index) {
    if (last().begin == index) return;
    last().end = index;
    segments_.push_back({.begin = index});
    inputs_.clear();
  }

  void Route(const ggml_tensor& node, const Weight& weight, int index) {
    const Weight* earlier = last().experts;
    if (last().ids == node.src[2] && earlier->model == weight.model &&
        earlier->stack->layer == weight.stack->layer) {
      return;
    }
    Begin(index);
    last().experts = &weight;
    last().ids = node.src[2];
  }

  void Use(const Segment::Use& use) {
    last().uses.push_back(use);
    if (use.is_routed) return;
    std::vector<Segment::Pin>& pins = last().pins;
    auto pin = std::ranges::find(pins, use.weight->model, &Segment::Pin::model);
    if (pin == pins.end()) pin = pins.insert(pin, {use.weight->model});
    if (std::ranges::count(pin->weights, use.weight->id) > 0) return;
    pin->weights.push_back(use.weight->id);
    last().bytes += ggml_nbytes(use.weight->tensor);
  }

  const bool holds_all_;
  std::vector<Segment> segments_{1};
  std::vector<const ggml_tensor*> inputs_;  // Of the last one's products.
};

}  // namespace

std::vector<Segment> Cut(const ggml_cgraph& graph, bool holds_all) {
  Cutter cutter(holds_all);
  for (int index = 0; index < graph.n_nodes; ++index) {
    if (Computes(*graph.nodes[index])) cutter.Add(*graph.nodes[index], index);
  }
  return cutter.Finish(graph.n_nodes);
}

}  // namespace libpager::ggml
