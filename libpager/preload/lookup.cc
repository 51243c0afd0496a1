// Hands out hooks where the program looks a function up: dlsym, and the drivers' own calls for it.
#include <dlfcn.h>

#include <string_view>

#include "libpager/preload/call_names.h"
#include "libpager/preload/libraries.h"

namespace libpager::preload {
namespace {

constexpr int kNewestKnownCuda = 13050;

void* AddressOf(const Hook& hook) { return reinterpret_cast<void*>(hook.entry); }

// For a function that has no hook. An older form than we hook takes 32-bit addresses, and so can
// neither make nor share memory that moves.
void* Cover(std::string_view symbol, void* function, bool is_older_form) {
  const std::string_view name = PlainName(symbol);
  if (IsHarmless(name)) return function;
  return CoverUnknown(function, is_older_form ? nullptr : HookOfAnyForm(name));
}

// The hook for what a driver gives for that name, version and kind of default stream.
Hook* FindByName(Vendor vendor, std::string_view name, int version, bool per_thread) {
  Hook* best = nullptr;
  for (Hook* hook : NamedHooks()) {
    if (hook->vendor != vendor || hook->name != name || hook->version > version) continue;
    if (hook->per_thread && !per_thread) continue;
    if (best == nullptr ||
        std::pair(hook->version, hook->per_thread) > std::pair(best->version, best->per_thread))
      best = hook;
  }
  return best;
}

// Later drivers may give a new signature under an old name.
bool HasKnownSignature(const Call& call, void* found) {
  if (call.At<int>(2) <= kNewestKnownCuda) return true;
  void* known = nullptr;
  Call earlier = call;
  earlier.words[1] = reinterpret_cast<Call::Word>(&known);
  earlier.words[2] = kNewestKnownCuda;
  earlier.words[4] = 0;  // Its status, in the form that has one.
  return earlier.Forward() == kSuccess && known == found;
}

// HIP's rule for names and versions has changed between releases, but it gives what it exports.
void* HookForHip(std::string_view name, void* function) {
  for (Hook* hook : NamedHooks()) {
    if (hook->vendor != Vendor::kHip || !std::string_view(hook->symbol).starts_with(name)) continue;
    if (function == FunctionOf(*hook) || function == AddressOf(*hook)) return AddressOf(*hook);
  }
  return Cover(name, function, /*is_older_form=*/false);
}

Vendor VendorOf(const char* symbol) {
  return symbol[0] == 'c' ? Vendor::kCuda : symbol[0] == 'n' ? Vendor::kNvml : Vendor::kHip;
}

// Other libraries have such names too, and their lookups must keep their own caller.
bool MustIntercept(const char* symbol) {
  if (HookOfSymbol(symbol) != nullptr) return true;
  return VendorOf(symbol) != Vendor::kNvml && !IsHarmless(PlainName(symbol)) &&
         FindInLibrary(VendorOf(symbol), symbol) != nullptr;
}

void* FindHook(void* library, const char* symbol) {
  Hook* hook = HookOfSymbol(symbol);
  void* function = hook != nullptr ? FunctionOf(*hook) : FindInLibrary(VendorOf(symbol), symbol);
  const bool is_global = library == RTLD_DEFAULT || library == RTLD_NEXT;
  void* found = is_global ? function : RealDlsym()(library, symbol);
  // A hook with nothing behind it must not pass for a driver.
  if (function == nullptr && (is_global || (hook != nullptr && found == AddressOf(*hook)))) {
    return RealDlsym()(RTLD_NEXT, symbol);
  }
  if (found != function || found == nullptr || IsInsideHook()) return found;
  return hook != nullptr ? AddressOf(*hook) : Cover(symbol, function, IsReplacedForm(symbol));
}

}  // namespace

Result OnGetProcAddress(Call& call) {
  const Result result = call.Forward();
  if (result != kSuccess || *call.At<void**>(1) == nullptr) return result;
  void*& function = *call.At<void**>(1);
  const std::string_view name = call.At<const char*>(0);
  if (call.vendor == Vendor::kHip) return function = HookForHip(name, function), kSuccess;
  const bool per_thread = (call.At<uint64_t>(3) & kLookUpPerThread) != 0;
  Hook* hook = FindByName(call.vendor, name, call.At<int>(2), per_thread);
  if (hook == nullptr || !HasKnownSignature(call, function)) {
    function = Cover(name, function, /*is_older_form=*/hook == nullptr);
    return kSuccess;
  }
  if (function != AddressOf(*hook) && FunctionOf(*hook) == nullptr) hook->function = function;
  function = AddressOf(*hook);
  return kSuccess;
}

// The C library answers RTLD_NEXT and RTLD_DEFAULT by its caller's address. So dlsym, below, asks
// this which function should answer, and jumps to it with the caller's own return address.
extern "C" __attribute__((used)) PAGER_BEFORE_START_UP Dlsym PagerChooseDlsym(const char* symbol) {
  const bool is_vendors =
      symbol != nullptr && (IsNamedLikeDriverCall(symbol) || IsNamedLike(symbol, "nvml"));
  return is_vendors && MustIntercept(symbol) ? FindHook : RealDlsym();
}

#if defined(__x86_64__)
asm(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  push %rdi
  push %rsi
  push %rsi
  .cfi_adjust_cfa_offset 24
  mov %rsi, %rdi
  call PagerChooseDlsym
  pop %rsi
  pop %rsi
  pop %rdi
  .cfi_adjust_cfa_offset -24
  jmp *%rax
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
#elif defined(__aarch64__)
asm(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, %function
dlsym:
  .cfi_startproc
  hint #34
  stp x29, x30, [sp, #-32]!
  .cfi_def_cfa_offset 32
  .cfi_offset x29, -32
  .cfi_offset x30, -24
  stp x0, x1, [sp, #16]
  mov x0, x1
  bl PagerChooseDlsym
  mov x16, x0
  ldp x0, x1, [sp, #16]
  ldp x29, x30, [sp], #32
  .cfi_def_cfa_offset 0
  .cfi_restore x29
  .cfi_restore x30
  br x16
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
#else
#error "The shim's dlsym needs a few instructions for this processor."
#endif

}  // namespace libpager::preload
