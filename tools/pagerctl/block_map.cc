#include "tools/pagerctl/block_map.h"

#include <algorithm>

#include "libpager/base/format.h"

namespace libpager {
namespace {

constexpr size_t kLettersInLine = 40;
constexpr size_t kWidestLabel = 40;  // Longer ones push only their own line out.

std::string_view StemOf(const BlockForecast& block) {
  return std::string_view(block.name).substr(0, block.name.find_last_not_of("0123456789") + 1);
}

std::string LabelOf(std::span<const BlockForecast> blocks) {
  const BlockForecast& first = blocks.front();
  if (blocks.size() > 1) {
    return Format("{}-{}", first.name, blocks.back().name.substr(StemOf(first).size()));
  }
  if (first.is_block || first.weight_count == 1) return first.name;
  return Format("{} and {} more", first.name, first.weight_count - 1);
}

char LetterOf(const BlockForecast& block) {
  if (block.read_in_place) return '~';
  if (block.streamed_bytes == 0) return '.';
  if (block.streamed_bytes == block.bytes) return '#';
  const Bytes tenths = (10 * block.streamed_bytes + block.bytes / 2) / block.bytes;
  return static_cast<char>('0' + std::clamp<Bytes>(tenths, 1, 9));
}

}  // namespace

std::string BlockRow::Fate() const {
  if (blocks.front().read_in_place) return "read in place";
  if (streamed_bytes == 0) return "resident";
  if (streamed_bytes == bytes) return "streamed";
  return Format("{}% streamed",
                std::clamp<Bytes>((100 * streamed_bytes + bytes / 2) / bytes, 1, 99));
}

std::vector<BlockRow> GroupIntoRows(std::span<const BlockForecast> blocks) {
  std::vector<BlockRow> rows;
  while (!blocks.empty()) {
    size_t count = 1;
    while (count < blocks.size() && blocks[0].is_block && blocks[count].is_block &&
           StemOf(blocks[count]) == StemOf(blocks[0])) {
      ++count;
    }
    BlockRow row{Printable(LabelOf(blocks.first(count))), blocks.first(count)};
    for (const BlockForecast& block : row.blocks) {
      row.bytes += block.bytes;
      row.streamed_bytes += block.streamed_bytes;
    }
    rows.push_back(std::move(row));
    blocks = blocks.subspan(count);
  }
  return rows;
}

std::string DrawInLetters(std::span<const BlockForecast> blocks) {
  const std::vector<BlockRow> rows = GroupIntoRows(blocks);
  size_t width = 0;
  for (const BlockRow& row : rows)
    width = std::max(width, std::min(row.label.size(), kWidestLabel));
  std::string text;
  for (const BlockRow& row : rows) {
    const std::string start =
        Format("  {:<{}}  {:>9}  {:<13}  ", row.label, width, FormatSize(row.bytes), row.Fate());
    for (size_t i = 0; i < row.blocks.size(); ++i) {
      if (i % kLettersInLine == 0) text += i == 0 ? start : Format("\n{:{}}", "", start.size());
      text += LetterOf(row.blocks[i]);
    }
    text += '\n';
  }
  return text;
}

}  // namespace libpager
