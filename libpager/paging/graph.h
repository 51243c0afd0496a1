#pragma once

#include "libpager/paging/capture.h"
#include "libpager/paging/vbar.h"

namespace libpager {

// One vbar's part in a graph of the caller's: first its capture scope, then the leases that its
// launches run under. include/pager/pager.h states the contract of each call.
class Graph {
 public:
  // Opens the scope.
  explicit Graph(Vbar& vbar);
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  // Does nothing if it is not open. Unless this throws PAGER_ERROR_BUSY, the scope has ended.
  void EndCapture();
  bool capturing() const { return capture_ != nullptr; }

  void Pin(const std::optional<Stream>& stream, Lease& lease);

 private:
  void AwaitWindows();
  void PinWhatStreams();
  void Plan();
  void RequireDirectCopies(const GraphFootprint& planned);
  void RequireSameSources(const GraphFootprint& planned) const;

  Vbar& vbar_;
  Pager& pager_;
  AddressSpace& space_;
  std::unique_ptr<Capture> capture_;
  Lease scope_;
  std::list<Bytes>::iterator listing_;
  std::shared_ptr<const GraphFootprint> footprint_;  // Null unless the capture has succeeded.
};

}  // namespace libpager
