#pragma once

#include "libpager/plan/forecast.h"

namespace libpager {

// A row of the map: a numbered series of blocks, or what lies between two series.
struct BlockRow {
  std::string label;  // Printable.
  std::span<const BlockForecast> blocks;
  Bytes bytes = 0;
  Bytes streamed_bytes = 0;

  std::string Fate() const;  // Such as "resident" or "40% streamed".
};

std::vector<BlockRow> GroupIntoRows(std::span<const BlockForecast> blocks);

// The rows as lines of text, with one letter for each block.
std::string DrawInLetters(std::span<const BlockForecast> blocks);

inline constexpr const char* kLettersLegend =
    "a letter for each block: . resident, 1-9 tenths streamed, # streamed, ~ read in place";

}  // namespace libpager
