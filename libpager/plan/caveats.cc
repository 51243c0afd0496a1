#include "libpager/plan/caveats.h"

#include <algorithm>
#include <map>

#include "libpager/base/format.h"
#include "libpager/plan/card.h"
#include "libpager/plan/host_plan.h"
#include "libpager/plan/packed_estimate.h"
#include "libpager/plan/packing_choice.h"

namespace libpager {
namespace {

std::string DescribeLayer(const LayerCache& layer) {
  if (layer.empty()) return "with no cache of their own";
  if (layer[0].is_state) return "with a state of fixed size";
  return layer[0].window > 0 ? Format("with the last {} tokens", layer[0].window)
                             : "with every token";
}

std::string DescribeLayers(const std::vector<LayerCache>& layers) {
  std::map<std::string, int> counts;
  for (const LayerCache& layer : layers) ++counts[DescribeLayer(layer)];
  std::string text;
  for (const auto& [kind, count] : counts)
    text += Format("{}{} {}", text.empty() ? "" : ", ", count, kind);
  return text;
}

class Caveats {
 public:
  Caveats(const Simulation& simulation, Forecast& forecast)
      : simulation_(simulation), machine_(simulation.machine()), forecast_(forecast) {}

  void AboutTime() {
    Assume("The link carries {}{}, and each page's copy takes {} beside its bytes.",
           FormatRate(forecast_.link_rate), machine_.link_rate ? "" : " (assumed: PCIe 4.0 x16)",
           FormatDuration(kCopyOverhead));
    if (!forecast_.compute) {
      Unknown(
          "compute: not given, so the step time is only a lower bound, and the budget at which "
          "paging costs nothing is unknown.");
      return;
    }
    Assume("Compute is spread over the weights by their bytes, and steps follow with no pause.");
    Assume("Paging costs nothing when it adds at most {:.0f}% to a step.", 100 * kNegligibleCost);
  }

  void AboutHost() {
    if (machine_.host_budget) {
      Assume("The host budget is {}, as set.", FormatSize(*machine_.host_budget));
    } else {
      Assume(
          "The host has {} of RAM available ({}), of which {} caches model files.",
          FormatSize(machine_.ram),
          machine_.ram_limit.empty() ? "as given" : "limited by " + Printable(machine_.ram_limit),
          FormatSize(forecast_.host_budget_bytes));
    }
    if (forecast_.model_bytes > HostRoom(forecast_.host_budget_bytes)) {
      Assume(
          "That cannot hold the models, so it keeps only pages that stream, and no table is read "
          "in place.");
    }
    const bool switch_reads_disk =
        IsInTurn() &&
        std::ranges::any_of(forecast_.networks, &NetworkForecast::first_step_disk_bytes);
    if (machine_.disk_rate) {
      Assume("The disk reads {}, at the same time as the link and the device work.",
             FormatRate(*machine_.disk_rate));
    } else if (forecast_.disk_bytes > 0) {
      Unknown("disk rate: a step reads {} that RAM cannot hold, in a time that is not counted.",
              FormatSize(forecast_.disk_bytes));
    } else if (switch_reads_disk) {
      Unknown("disk rate: RAM cannot hold all the models, so a first step is only a lower bound.");
    }
  }

  void AboutPacking() {
    const auto any_part = [this](bool PartForecast::* flag) {
      return std::ranges::any_of(forecast_.networks, [&](const auto& network) {
        return std::ranges::any_of(network.parts, flag);
      });
    };
    if (!any_part(&PartForecast::could_pack)) return;
    Assume("Pages pack by their tensors' types, as trained weights do: {}. Other types do not.",
           DescribePackedRatios());
    Assume(
        "Unpacking writes {} (assumed: {} times the link, up to the {} of an H100), and takes "
        "that time from the compute.",
        FormatRate(simulation_.decoder_rate()), kUsualDecoderOverLink, FormatRate(kFastestDecoder));
    if (any_part(&PartForecast::lacks_ram_to_pack) && machine_.kind.registers_files &&
        forecast_.model_bytes <= HostRoom(forecast_.host_budget_bytes)) {
      Assume(
          "Some pages stream raw, since the locked files leave no room in RAM for their packed "
          "copies. More RAM would help, or PAGER_REGISTRATION=0.");
    }
    if (forecast_.decoded_bytes == 0) {
      Assume("Pages stay raw, since packing would not make a step clearly faster.");
      return;
    }
    Assume(
        "Pages are packed after about ten steps, which are slower. PAGER_PACKING=off plans without "
        "that.");
    if (forecast_.disk_bytes > 0) {
      Assume("{}",
             std::ranges::all_of(simulation_.networks(), &Network::has_packed_cache)
                 ? "What comes from disk is read from the packed cache."
                 : "What comes from disk is read raw. After `pagerctl pack` it is read packed.");
    }
    if (!forecast_.compute)
      Assume("Compute is taken to be light. If it hides the link, pages stay raw.");
  }

  void AboutCopies() {
    if (forecast_.pinned_copy_bytes > 0) {
      Assume(
          "Copies take {} of pinned RAM, out of what the host budget and the pinning budget leave.",
          FormatSize(forecast_.pinned_copy_bytes));
    }
    if (forecast_.staged_bytes > 0) {
      Assume("The CPU copies {} in each step, and is taken to keep up with the link.",
             FormatSize(forecast_.staged_bytes));
    }
  }

  void AboutCard() {
    if (!machine_.is_whole_card) {
      Assume(
          "The budget is for weights alone: the KV cache and activations need memory beside it.");
      return;
    }
    Assume("Activations take a reserve of {}{}, and {} of headroom{} is left for the driver.",
           FormatSize(forecast_.total.reserve_bytes), machine_.reserve ? "" : " (assumed)",
           FormatSize(forecast_.total.headroom_bytes), machine_.headroom ? "" : " (assumed)");
  }

  void AboutSharing() {
    if (forecast_.devices.size() > 1) {
      Assume(
          "Consecutive blocks are split across the devices by their memory. They run one after "
          "another, each on its own link, and activations cross in no time.");
    }
    if (forecast_.networks.size() == 1) return;
    if (IsInTurn()) {
      Assume(
          "The models run one after another, each with the whole budget. A first step counts "
          "its copies but not its mapping calls.");
    } else {
      Assume("The models are used together: they share the budget, and take turns step by step.");
    }
    if (simulation_.workload().compute.size() == 1)
      Assume("Each model takes the one compute time.");
  }

  void AboutWorkingMemory(const Network& network) {
    const std::string name = Printable(network.name);
    const Workload& workload = simulation_.workload();
    const AttentionGeometry& attention = network.component.attention;
    const std::optional<KvCache> cache = SizeKvCache(network, workload);
    if (cache && !cache->layer_bytes.empty()) {
      const std::optional<int64_t> longest = attention.max_context;
      Assume(
          "The KV cache of {} is {}, as {} keeps it: a context of {} tokens ({}{}), a batch of {}, "
          "and {} bytes an element. Its layers: {}.",
          name, FormatSize(cache->bytes), attention.engine, cache->context,
          workload.context ? "as given" : "assumed",
          longest ? Format("; the model allows {}", *longest) : "", workload.batch,
          cache->element_bytes, DescribeLayers(*attention.layers));
      return;
    }
    if (!cache && !network.is_in_pipeline) {
      if (!attention.obstacle.empty()) {
        Unknown("KV cache of {}, if it keeps one: {}.", name, attention.obstacle);
      } else if (machine_.is_whole_card) {
        Unknown("KV cache of {}, if it keeps one: its files do not give the geometry.", name);
      }
    }
    if (!machine_.is_whole_card) return;
    if (!machine_.reserve) {
      Unknown(
          "working memory of {}: it may exceed the assumed reserve. Measure it, and give the "
          "reserve.",
          name);
    }
  }

  void AboutWeights(const Network& network, const NetworkForecast& played) {
    const std::string name = Printable(network.name);
    if (played.tokens_per_second && !played.token) {
      Assume("A step of {} makes one token for each sequence, in a batch of {}.", name,
             simulation_.workload().batch);
    }
    if (network.component.experts > 1) {
      Assume("A step of {} reads all {} experts, as a long prompt or a large batch does. {}", name,
             *network.component.experts,
             network.component.active_experts
                 ? Format("One token reads {}, taken to be {} and fetched on demand.",
                          *network.component.active_experts,
                          simulation_.workload().miss_rate ? "missed at the given rate"
                                                           : "picked evenly")
                 : "Its files do not say how many one token reads.");
      if (played.token && !played.tokens_per_second) {
        Assume(
            "No tokens a second are given for {}: they take its compute and its miss rate, RAM "
            "in which all of it can be locked, and a budget that holds a layer's routed experts.",
            name);
      } else if (played.token && played.token->cached_share < 1) {
        Assume(
            "The miss rate was measured with room for {:.0f}% of the experts, as here. It falls "
            "steeply as that share grows.",
            100 * played.token->cached_share);
      }
    }
    for (const PartForecast& part : played.parts) {
      if (part.is_crowded_out) {
        Unknown(
            "cost of crowding: {} gets no share of the budget, so it displaces the others' "
            "pages, and reloading those is not counted.",
            name);
      }
      for (const BlockForecast& block : part.blocks) {
        if (!block.read_in_place) continue;
        Assume("The table {} ({}) stays in RAM, and its rows are read in place, as on any GPU.",
               Printable(block.name), FormatSize(block.bytes));
      }
    }
  }

 private:
  bool IsInTurn() const {
    return forecast_.schedule == Schedule::kInTurn && forecast_.networks.size() > 1;
  }

  template <typename... Args>
  void Assume(fmt::format_string<Args...> format, Args&&... args) {
    forecast_.assumptions.push_back(Format(format, std::forward<Args>(args)...));
  }

  template <typename... Args>
  void Unknown(fmt::format_string<Args...> format, Args&&... args) {
    forecast_.unknown.push_back(Format(format, std::forward<Args>(args)...));
  }

  const Simulation& simulation_;
  const Machine& machine_;
  Forecast& forecast_;
};

}  // namespace

void AddCaveats(const Simulation& simulation, Forecast& forecast) {
  forecast.assumptions = simulation.machine().assumptions;
  for (const ModelView& model : simulation.workload().models) {
    for (const std::string& warning : model.manifest->warnings()) {
      forecast.warnings.push_back(Printable(warning));
    }
  }
  for (const Bytes memory : simulation.machine().memory) {
    if (const std::string advice = AskForUnit(memory); !advice.empty())
      forecast.warnings.push_back(Format("a device is given {}{}", FormatSize(memory), advice));
  }
  Caveats caveats(simulation, forecast);
  caveats.AboutTime();
  caveats.AboutHost();
  caveats.AboutPacking();
  caveats.AboutCopies();
  caveats.AboutCard();
  caveats.AboutSharing();
  for (size_t i = 0; i < forecast.networks.size(); ++i) {
    caveats.AboutWorkingMemory(simulation.networks()[i]);
    caveats.AboutWeights(simulation.networks()[i], forecast.networks[i]);
  }
}

}  // namespace libpager
