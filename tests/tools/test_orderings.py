"""Each ordering that the code names is needed: without it, a test that otherwise passes fails."""

import contextlib
import os
import re
import signal
import subprocess

import pytest
from manual import ROOT

NAMES = re.findall(r"^  k(\w+),", (ROOT / "libpager/base/ordering.h").read_text(), re.MULTILINE)

SLOW_KERNEL = "On/Contract.ReuseWaitsForASlowKernelOnAnotherStream/cuda_direct"
SHARED_FENCE = "Simulated.ResidentLeasesOnTheNullStreamShareAFenceThatStillGuardsEach"
HELD_CONSUMER = "PackedOrder.NothingIsOverwrittenOrReleasedUnderAConsumerThatIsHeldBack"
MOVED_GRAPH = "Simulated.APageThatAGraphStreamsIsNotMovedWhileItRuns"
PACKED_GRAPH = "On/Packed.AGraphDecodesAlsoAfterOtherStepsAnEvictionAndAnotherPlan/cuda_direct"
EACH_STAGE = "Keeper.EachStageIsOrderedAmongTheFills"
HELD_EDIT = "Simulated.AnEditedTableIsReadInPlaceOnlyOnceItHasReachedRam"
HELD_PROMPT = "ExpertOrder.APromptsNextLayerIsCopiedAheadWithNoWait"
EVERY_CONTEXT = "Holding.AMoveWaitsForQueuedWorkOfEveryContext"

CAUGHT_BY = {
    "DeferredFenceIsRecorded": SHARED_FENCE,
    "CallersEventEndsLease": "On/Contract.AnEventStandsInForAStream/*",
    "ReadAfterFill": SLOW_KERNEL,
    "WriteAfterReads": SHARED_FENCE,
    "WriteBackAfterWrite": SHARED_FENCE,
    "WriteBackCountsAsRead": SHARED_FENCE,
    "EditCountsAsWrite": "On/Contract.AnotherStreamReadsBehindARepeatableEdit/cuda_direct",
    "RevertAfterCopies": "Simulated.RevertingWaitsForTheCopiesOfWhatItDrops",
    "UnregisterAfterReadsInPlace": "Simulated.ClosingWaitsForAKernelThatReadsInPlace",
    "ReadInPlaceAfterWriteBack": HELD_EDIT,
    "WriteBackAfterReadsInPlace": "On/Tables.EachEditAndARevertReachTheRows/cuda_direct",
    "TableCopyAfterWriteBack": HELD_EDIT,
    "CloseAfterWork": "Simulated.AVbarKeepsTheModelAsItWasOpened",
    "CopyAfterWork": SLOW_KERNEL,
    "HostReadAfterWork": "On/Contract.ReuseWaitsForASlowKernelOnAnotherStream/host",
    "FillAfterEvictedReads": SLOW_KERNEL,
    "FillAfterEvictedWrites": "Plain.AnySetThatFitsIsPinnedWhileUnrelatedWorkNeverEnds",
    "DecodeAfterWork": HELD_CONSUMER,
    "DecodeAfterCopy": HELD_CONSUMER,
    "PackedSlotReuseAfterDecode": HELD_CONSUMER,
    "CheckedFillAfterWork": "On/Cached.WhatRamCannotHoldIsReadPackedUntilItIsEdited/cuda_direct",
    "CountAfterFill": EACH_STAGE,
    "CountCountsAsRead": EACH_STAGE,
    "CodesAfterCount": "Keeper.NoPinWaitsForPagesToBeCounted",
    "PackAfterFill": EACH_STAGE,
    "PackAfterSlotWork": EACH_STAGE,
    "PackCountsAsRead": EACH_STAGE,
    "CopyBackAfterWork": EACH_STAGE,
    "CopyBackCountsAsRead": EACH_STAGE,
    "RemapAfterWork": MOVED_GRAPH,
    "UnaliasAfterWork": "On/Contract.ReuseWaitsForASlowKernelOnAnotherStream/rocm_quick_unmap",
    "ShrinkAfterWork": "Plain.WhatIsCutOffASlotWaitsForTheWeightThatWasThere",
    "ReleaseAfterWork": "Simulated.UnmappingWaitsForTheKernelAndHoldsNoLock",
    "ReleaseAfterDecode": "On/Packed.NothingCrossesTheLink*/cuda_*",
    "StagingReuseAfterCopy": "Simulated.ModelsBeyondThePinningBudgetAreReadAgainInsteadOfKept",
    "HostBufferReuseAfterCopy": "On/ShortOfRam.AStepReadsFromDiskOnly*/cuda_direct",
    "SpillAfterWriteBack": "HostFaults.AnEditSpillsOnlyOnceItHasReachedRam",
    "GraphFillAfterReads": "*Graphs.ReplaysAreRightAndMapNothing*",
    "GraphReadAfterFill": "*Graphs.ReplaysAreRightAndMapNothing*",
    "GraphCopyAfterDecode": PACKED_GRAPH,
    "LaunchAfterPackedWork": "PackedOrder.ALaunchWaitsForDecodesFromTheSlotsThatItOverwrites",
    "LaunchCountsForPackedBuffers": PACKED_GRAPH,
    "LaunchCountsForAliases": MOVED_GRAPH,
    "StackCopyAfterWork": HELD_PROMPT,
    "StackCopyCountsAsWrite": HELD_PROMPT,
    "GuessAfterResolve": "ExpertOrder.AGuessWaitsForNothing*",
    "PinAfterGuess": "ExpertOrder.AGuessWaitsForNothing*",
    "AllocationAfterFree": "On/Contract.FreedMemoryIsReusedOnlyAfter*/cuda_direct",
    "JoinedBlocksKeepWork": "Allocations.BlocksThatAreJoinedKeepTheFencesOfAll",
    "ReleaseAfterLoan": "On/Contract.WeightsGiveWayToAnAllocationAndComeBack/cuda_direct",
    "ShareAfterWork": "On/SharedFrames.AnOfferIsRefusedWhileAKernelReads*/cuda",
    "UnshareBeforeWrite": "On/SharedFrames.AWriteMakesAPrivateCopy/cuda",
    "ShimMoveAfterDrain": EVERY_CONTEXT,
    "ShimLaunchAfterMove": "Holding.ACallThatComesDuringAMoveIsHeldUntilItsEnd",
    "ShimMoveAfterCapture": "Holding.NothingMovesDuringACaptureAndItsGraphOutlastsLaterMoves",
    "ShimDrainOfEveryContext": EVERY_CONTEXT,
    "ShimFreeAfterWork": "Holding.AFreeWaitsForTheWorkThatUsesTheMemory",
    "ShimMoveAfterCopyBack": "ShimFaults.EachCallOfAMoveFailsInTurn",
    "ShimLaunchAfterCopies": "ShimBudget.SlicesMakeRoomBeforeTheDriverLoadsCode",
}


def fails(command, environment, log):
    """One that crashes may leave its daemon behind."""
    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, start_new_session=True)
    try:
        status = process.wait(120)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert "[ RUN      ]" in log.read_text()
    return status != 0


@pytest.mark.parametrize("name", NAMES[1:])
def test_its_removal_is_caught(build, tmp_path, name):
    program = "preload/preload_test" if name.startswith("Shim") else "paging/paging_test"
    command = [build / "tests" / program, f"--gtest_filter={CAUGHT_BY[name]}", "--gtest_fail_fast"]
    environment = os.environ | {
        "PAGER_TEST_DROP_ORDERING": str(NAMES.index(name)),
        "PAGER_TEST_DAEMON": str(build / "tools/pagerd/pagerd"),
    }
    # Where the order of threads decides whether the race shows, one run may miss it.
    assert any(fails(command, environment, tmp_path / "log") for _ in range(10))
