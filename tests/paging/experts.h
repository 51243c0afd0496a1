#pragma once

#include <random>

#include "libpager/api/handles.h"
#include "tests/support/mixture.h"

namespace libpager::test {

enum class Guesses { kNone, kRight, kWrong };

// A mixture with its cache, on a rig that has started.
template <typename Base>
class WithExperts : public Base {
 protected:
  void TearDown() override {
    Close();
    layers_.clear();
    prompt_.clear();
    link_.reset();
    Base::TearDown();
  }

  // The budget is in the sizes of an expert, of which the model has 68.
  void Open(Bytes experts, char mask = '\xff', Bytes host_budget = 0) {
    Close();
    layers_.clear();
    prompt_.clear();
    model_.emplace(this->page(), mask).has_one_bank = has_one_bank_;
    if (!link_) link_.emplace(this->device(), log_, libpager::Options{});
    for (uint32_t layer = 0; layer < Mixture::kLayers; ++layer)
      layers_.emplace_back(*link_, *model_, layer, Mixture::kRouted);
    pager_options options = this->Options(Room(experts));
    options.host_budget = host_budget;
    experts_.emplace(vbar_.emplace(pager_.emplace(options), model_->model), model_->Options());
    if (stream_ == nullptr) stream_ = this->NewStream();
  }
  void Close() {
    experts_.reset();
    vbar_.reset();
    pager_.reset();
  }
  Bytes Room(Bytes experts) const { return experts * (model_->part_bytes + 1024); }

  // From the first `among` experts of each layer.
  void Route(uint32_t among = Mixture::kExperts) {
    std::vector<int32_t> ids(among);
    std::iota(ids.begin(), ids.end(), 0);
    for (RoutedLayer<>& layer : layers_) {
      std::ranges::shuffle(ids, random_);
      layer.Route({ids.begin(), ids.begin() + Mixture::kRouted});
    }
  }
  // Layers take turns on the streams.
  void Queue(const std::vector<void*>& streams) {
    for (uint32_t layer = 0; layer < Mixture::kLayers; ++layer) {
      void* const stream = streams[layer % streams.size()];
      this->Use(*vbar_, *model_, Mixture::Dense(layer), stream);
      QueueLayer(layer, stream);
    }
  }
  void QueueLayer(uint32_t layer, void* stream) {
    const uint32_t guessed = guesses_ == Guesses::kRight ? layer + 1 : 0;
    const bool guesses = guesses_ != Guesses::kNone && layer + 1 < Mixture::kLayers;
    layers_[layer].Queue(*experts_, stream, as_stacks_, guesses ? &layers_[guessed] : nullptr);
  }
  void Check(const std::vector<void*>& streams) {
    for (void* stream : streams) this->Finish(stream);
    for (const RoutedLayer<>& layer : layers_) layer.Check();
    pager_->get()->pager.CheckInvariants();
  }
  void Tokens(int count, uint32_t among = Mixture::kExperts) {
    for (int token = 0; token < count; ++token) {
      Route(among);
      Queue({stream_});
      Check({stream_});
    }
  }

  // Long enough for each layer to be copied ahead. It leaves out one expert of each.
  void QueuePrompt(uint32_t first = 0, uint32_t end = Mixture::kLayers) {
    constexpr uint32_t kIds = 32 * Mixture::kExperts;
    for (uint32_t layer = prompt_.size(); layer < Mixture::kLayers; ++layer) {
      std::vector<int64_t> ids(kIds);
      for (uint32_t index = 0; index < kIds; ++index)
        ids[index] = (layer + index % (Mixture::kExperts - 1)) % Mixture::kExperts;
      prompt_.emplace_back(*link_, *model_, layer, kIds).Route(ids);
    }
    for (uint32_t layer = first; layer < end; ++layer) {
      this->Use(*vbar_, *model_, Mixture::Dense(layer), stream_);
      prompt_[layer].Queue(*experts_, stream_, /*as_stacks=*/true);
    }
  }
  void CheckPrompt() {
    this->Finish(stream_);
    for (const RoutedLayer<int64_t>& layer : prompt_) layer.Check();
  }
  void Prompt() {
    QueuePrompt();
    CheckPrompt();
  }

  bool has_one_bank_ = false;
  bool as_stacks_ = false;  // Of tokens.
  Guesses guesses_ = Guesses::kNone;
  Log log_;
  std::optional<Link> link_;
  std::optional<Mixture> model_;
  std::deque<RoutedLayer<>> layers_;
  std::deque<RoutedLayer<int64_t>> prompt_;
  std::optional<pager::Pager> pager_;
  std::optional<pager::Vbar> vbar_;
  std::optional<pager::Experts> experts_;
  void* stream_ = nullptr;
  std::mt19937 random_{7};
};

}  // namespace libpager::test
