#pragma once

namespace libpager {

// Every wait that keeps one access to memory behind another. docs/architecture.md has the argument.
enum class Ordering {
  kNone,

  // Fences
  kDeferredFenceIsRecorded,
  kCallersEventEndsLease,

  // Leases
  kReadAfterFill,
  kWriteAfterReads,
  kWriteBackAfterWrite,
  kWriteBackCountsAsRead,
  kEditCountsAsWrite,
  kRevertAfterCopies,
  kUnregisterAfterReadsInPlace,
  kReadInPlaceAfterWriteBack,
  kWriteBackAfterReadsInPlace,
  kCloseAfterWork,

  // Fills
  kCopyAfterWork,
  kHostReadAfterWork,
  kFillAfterEvictedReads,
  kFillAfterEvictedWrites,
  kDecodeAfterWork,
  kDecodeAfterCopy,
  kPackedSlotReuseAfterDecode,
  kCheckedFillAfterWork,

  // Packing on the device, and copies back to pinned memory
  kCountAfterFill,
  kCountCountsAsRead,
  kCodesAfterCount,
  kPackAfterFill,
  kPackAfterSlotWork,
  kPackCountsAsRead,
  kCopyBackAfterWork,
  kCopyBackCountsAsRead,

  // Device memory
  kRemapAfterWork,
  kUnaliasAfterWork,
  kShrinkAfterWork,
  kReleaseAfterWork,
  kReleaseAfterDecode,

  // Host memory
  kStagingReuseAfterCopy,
  kHostBufferReuseAfterCopy,
  kSpillAfterWriteBack,
  kTableCopyAfterWriteBack,

  // Graphs
  kGraphFillAfterReads,
  kGraphReadAfterFill,
  kGraphCopyAfterDecode,
  kLaunchAfterPackedWork,
  kLaunchCountsForPackedBuffers,
  kLaunchCountsForAliases,

  // The expert cache
  kStackCopyAfterWork,
  kStackCopyCountsAsWrite,
  kGuessAfterResolve,
  kPinAfterGuess,

  // The allocator
  kAllocationAfterFree,
  kJoinedBlocksKeepWork,
  kReleaseAfterLoan,

  // Frames that are shared with other programs
  kShareAfterWork,
  kUnshareBeforeWrite,

  // The shim
  kShimMoveAfterDrain,
  kShimLaunchAfterMove,
  kShimMoveAfterCapture,
  kShimDrainOfEveryContext,
  kShimFreeAfterWork,
  kShimMoveAfterCopyBack,
  kShimLaunchAfterCopies,
};

// Only a test can set this, to show that the ordering's absence is caught: no library exports it.
inline Ordering dropped_ordering = Ordering::kNone;

inline bool Keeps(Ordering ordering) { return dropped_ordering != ordering; }

}  // namespace libpager
