#include "libpager/api/plan_json.h"

#include "libpager/api/output_json.h"

namespace libpager {
namespace {

using Json = OutputJson;

// These keys are in the forecast, in each of its models and in each of their parts.
void AddBytes(Json& object, const Footprint& footprint, bool fits) {
  const auto if_fits = [&](Bytes bytes) { return fits ? Json(bytes) : Json(); };
  object["resident_bytes"] = if_fits(footprint.resident_bytes);
  object["ring_bytes"] = if_fits(footprint.ring_bytes);
  object["packed_bytes"] = if_fits(footprint.packed_bytes);
  object["pinned_copy_bytes"] = if_fits(footprint.pinned_copy_bytes);
  object["streamed_bytes_per_step"] = if_fits(footprint.streamed_bytes);
  object["decoded_bytes_per_step"] = if_fits(footprint.decoded_bytes);
  object["staged_bytes_per_step"] = if_fits(footprint.staged_bytes);
}

// These keys are in the forecast and in each of its models.
void AddStep(Json& object, const Footprint& footprint, const StepTimes& times, bool fits) {
  const auto if_fits = [&](auto value) { return fits ? Json(value) : Json(); };
  AddBytes(object, footprint, fits);
  object["disk_bytes_per_step"] = if_fits(times.disk_bytes);
  object["step_seconds"] = if_fits(times.step.count());
  object["step_is_lower_bound"] = times.is_lower_bound;
  object["first_step_seconds"] = if_fits(times.first_step.count());
  object["compute_seconds"] = times.compute ? Json(times.compute->count()) : Json();
  object["link_seconds"] = if_fits(times.link_time.count());
  object["decode_seconds"] = if_fits(times.decode_time.count());
  object["tokens_per_second"] = OrNull(times.tokens_per_second);
  object["limited_by"] = NameOf(times.limit);
}

void AddMemory(Json& object, const DeviceForecast& device, bool is_whole_card) {
  const auto if_card = [&](Bytes bytes) { return is_whole_card ? Json(bytes) : Json(); };
  object["budget_bytes"] = device.budget_bytes;
  object["minimum_budget_bytes"] = device.minimum_budget_bytes;
  object["full_budget_bytes"] = device.full_budget_bytes;
  object["bookkeeping_bytes"] = device.bookkeeping_bytes;
  object["vram_bytes"] = if_card(device.memory_bytes);
  object["reserve_bytes"] = if_card(device.reserve_bytes);
  object["headroom_bytes"] = if_card(device.headroom_bytes);
}

Json ToJson(const PartForecast& part) {
  Json object;
  object["device"] = part.device;
  object["page_bytes"] = part.page_bytes;
  AddBytes(object, part, /*fits=*/true);
  Json blocks = Json::array();
  for (const BlockForecast& block : part.blocks) {
    Json& row = blocks.emplace_back();
    row["name"] = block.name;
    row["weight_count"] = block.weight_count;
    row["bytes"] = block.bytes;
    row["streamed_bytes"] = block.streamed_bytes;
    row["read_in_place"] = block.read_in_place;
  }
  object["blocks"] = std::move(blocks);
  return object;
}

Json ToJson(const NetworkForecast& network, bool fits) {
  Json object;
  object["name"] = network.name;
  object["model_bytes"] = network.model_bytes;
  AddStep(object, network, network, fits);
  object["context"] = OrNull(network.context);
  object["kv_cache_bytes"] = OrNull(network.kv_cache_bytes);
  Json token;
  if (network.token) {
    token["read_bytes"] = network.token->read_bytes;
    token["streamed_bytes"] = network.token->streamed_bytes;
    token["link_seconds"] = network.token->link_time.count();
  }
  object["one_token"] = std::move(token);
  Json parts = Json::array();
  for (const PartForecast& part : network.parts) parts.push_back(ToJson(part));
  object["parts"] = std::move(parts);
  return object;
}

}  // namespace

std::string ToJson(const Forecast& forecast) {
  Json object;
  object["fits"] = forecast.fits;
  object["complete"] = forecast.complete();
  object["model_bytes"] = forecast.model_bytes;
  AddStep(object, forecast, forecast, forecast.fits);
  object["no_cost_budget_bytes"] = OrNull(forecast.no_cost_budget_bytes);
  AddMemory(object, forecast.total, forecast.is_whole_card);
  object["kv_cache_bytes"] = OrNull(forecast.kv_cache_bytes);
  object["host_budget_bytes"] = forecast.host_budget_bytes;
  object["link_bytes_per_second"] = forecast.link_rate;
  object["schedule"] = forecast.schedule == Schedule::kTogether ? "together" : "in-turn";
  object["unknown"] = forecast.unknown;
  object["assumptions"] = forecast.assumptions;
  object["warnings"] = forecast.warnings;
  for (const DeviceForecast& device : forecast.devices) {
    Json& row = object["devices"].emplace_back();
    AddMemory(row, device, forecast.is_whole_card);
    row["kv_cache_bytes"] = forecast.is_whole_card ? Json(device.kv_cache_bytes) : Json();
  }
  for (const NetworkForecast& network : forecast.networks) {
    object["models"].push_back(ToJson(network, forecast.fits));
  }
  return Dump(object);
}

}  // namespace libpager
