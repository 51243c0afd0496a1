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

# A library of its own keeps the system's macros out of a unity build.
sim_system = static_library(
  'sim_system',
  host_machine.system() / 'system.cc',
  include_directories: root_include,
  implicit_include_directories: false,
  dependencies: [threads_dep, dl_dep],
  gnu_symbol_visibility: 'hidden',
  pic: true,
  override_options: test_options,
)

# cuda.h turns these names into ones that end in _v2. Both lead to the same address.
sim_aliases = []
sim_alias = host_machine.system() == 'windows' ? '@0@_v2=@0@' : '-Wl,--defsym=@0@_v2=@0@'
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
  sim_aliases += sim_alias.format(name)
endforeach

# The simulated GPU takes the driver's file name, so that the real CUDA back end loads it.
if host_machine.system() == 'windows'
  sim_name = 'nvcuda'
  sim_linking = {
    'name_prefix': '',
    'vs_module_defs': configure_file(
      input: 'windows/nvcuda.def.in',
      output: 'nvcuda.def',
      configuration: {'ALIASES': '\n'.join(sim_aliases)},
    ),
  }
  sim_user_link_args = []
  sim_system_tests = []
else
  sim_name = 'cuda'
  sim_linking = {
    'soversion': '1',
    # Like the real driver, it hands out its own functions whatever is preloaded, and stays loaded.
    'link_args': ['-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete'] + sim_aliases,
  }
  # An old-style run path wins over an LD_LIBRARY_PATH that leads to a real driver.
  sim_user_link_args = ['-Wl,--disable-new-dtags']
  sim_system_tests = ['linux/system_test.cc']
endif

sim_library = shared_library(
  sim_name,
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
  'display_kernel.cc',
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
  include_directories: root_include,
  implicit_include_directories: false,
  dependencies: threads_dep,
  gnu_symbol_visibility: 'hidden',
  link_with: sim_system,
  link_whole: sim_settings,
  # Unoptimized, it would take most of the time of a sanitized run.
  override_options: ['b_lundef=false', 'optimization=1'],
  kwargs: sim_linking,
)

# For the library path, in tests of programs that do not link it.
sim_library_dir = meson.current_build_dir()

sim_dep = declare_dependency(
  link_with: sim_library,
  include_directories: root_include,
  dependencies: threads_dep,
  link_args: sim_user_link_args,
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
    sim_system_tests,
    link_with: sim_system,
    implicit_include_directories: false,
    dependencies: [gtest_dep, sim_dep, dl_dep],
    override_options: test_options,
  ),
  protocol: 'gtest',
  suite: 'sim',
)
