#include "libpager/api/boundary.h"

#include <array>
#include <system_error>

namespace libpager {
namespace {

// Of a fixed size, so that running out of memory can be reported too.
thread_local std::array<char, 2048> message;

pager_status Report(pager_status status, const char* text) {
  std::strncpy(message.data(), text, message.size() - 1);
  return status;
}

}  // namespace

pager_status TranslateException() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return Report(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return Report(PAGER_ERROR_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::system_error& error) {
    const bool exhausted = error.code() == std::errc::resource_unavailable_try_again;
    return Report(exhausted ? PAGER_ERROR_OUT_OF_MEMORY : PAGER_ERROR_IO, error.what());
  } catch (const std::exception& error) {
    return Report(PAGER_ERROR_INTERNAL, error.what());
  } catch (...) {
    return Report(PAGER_ERROR_INTERNAL, "a callback threw an exception");
  }
}

}  // namespace libpager

using namespace libpager;

const char* pager_version() { return PAGER_VERSION; }

const char* pager_error_message() { return message.data(); }

pager_status pager_parse_size(const char* text, uint64_t whole, uint64_t* bytes) {
  return Guarded([&] { Required(bytes, "bytes") = ParseSize(&Required(text, "text"), whole); });
}
