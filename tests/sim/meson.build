# The machine that the environment describes, which the management library reports too.
sim_settings = static_library(
  'sim_settings',
  'environment.cc',
  'profiles.cc',
  include_directories: root_include,
  implicit_include_directories: false,
  gnu_symbol_visibility: 'hidden',
  pic: true,
  override_options: test_options,
)

# cuda.h turns these names into ones that end in _v2. Both lead to the same address.
sim_aliases = []
foreach name : [
  'cuCtxCreate',
  'cuCtxDestroy',
  'cuCtxPopCurrent',
  'cuCtxPushCurrent',
  'cuDeviceGetUuid',
  'cuDevicePrimaryCtxRelease',
  'cuDevicePrimaryCtxReset',
  'cuDeviceTotalMem',
  'cuEventDestroy',
  'cuEventElapsedTime',
  'cuMemAlloc',
  'cuMemAllocPitch',
  'cuMemFree',
  'cuMemGetAddressRange',
  'cuMemGetInfo',
  'cuMemHostGetDevicePointer',
  'cuMemHostRegister',
  'cuMemcpyDtoD',
  'cuMemcpyDtoDAsync',
  'cuMemcpyDtoH',
  'cuMemcpyDtoHAsync',
  'cuMemcpyHtoD',
  'cuMemcpyHtoDAsync',
  'cuMemsetD8',
  'cuStreamBeginCapture',
  'cuStreamDestroy',
]
  sim_aliases += '-Wl,--defsym=@0@_v2=@0@'.format(name)
endforeach

# The simulated GPU. It takes the driver's soname, so that the real CUDA back end loads it.
sim_library = shared_library(
  'cuda',
  'address_space.cc',
  'calls.cc',
  'cuda_allocation.cc',
  'cuda_context.cc',
  'cuda_copy.cc',
  'cuda_graph.cc',
  'cuda_host_memory.cc',
  'cuda_loader.cc',
  'cuda_pointer.cc',
  'cuda_stream.cc',
  'cuda_virtual_memory.cc',
  'cuda_work.cc',
  'expert_kernels.cc',
  'judge.cc',
  'machine.cc',
  'memory.cc',
  'per_thread.cc',
  'process.cc',
  'recent.cc',
  'scheduler.cc',
  'sim.cc',
  'state.cc',
  soversion: '1',
  include_directories: root_include,
  implicit_include_directories: false,
  dependencies: threads_dep,
  gnu_symbol_visibility: 'hidden',
  # Like the real driver, it hands out its own functions whatever is preloaded, and stays loaded.
  link_args: ['-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete'] + sim_aliases,
  link_whole: sim_settings,
  # Unoptimized, it would take most of the time of a sanitized run.
  override_options: ['b_lundef=false', 'optimization=1'],
)

# For LD_LIBRARY_PATH, in tests of programs that do not link it.
sim_library_dir = meson.current_build_dir()

sim_dep = declare_dependency(
  link_with: sim_library,
  include_directories: root_include,
  dependencies: threads_dep,
  # An old-style run path wins over an LD_LIBRARY_PATH that leads to a real driver.
  link_args: '-Wl,--disable-new-dtags',
)

test(
  'sim',
  executable(
    'sim_test',
    'application_test.cc',
    'bugs_test.cc',
    'driver_test.cc',
    'fixture.cc',
    'judge_test.cc',
    'memory_test.cc',
    'schedule_test.cc',
    implicit_include_directories: false,
    dependencies: [gtest_dep, sim_dep, dl_dep],
    override_options: test_options,
  ),
  protocol: 'gtest',
  suite: 'sim',
)
