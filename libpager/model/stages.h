#pragma once

#include <cstdint>
#include <string_view>

// When a module runs, compared with its siblings, going by one segment of its path. Lower is
// earlier, and no stage is 0.
namespace libpager {

uint8_t StageInBlock(std::string_view segment);

// `holds_blocks` says that repeated blocks lie somewhere below the segment.
uint8_t StageInModel(std::string_view segment, bool holds_blocks);

}  // namespace libpager
