# The simulated GPU. It takes the driver's soname, so that the real CUDA back end loads it.
sim_library = shared_library(
  'cuda',
  'address_space.cc',
  'calls.cc',
  'cuda_context.cc',
  'cuda_device_memory.cc',
  'cuda_graph.cc',
  'cuda_host_memory.cc',
  'cuda_loader.cc',
  'cuda_stream.cc',
  'cuda_work.cc',
  'judge.cc',
  'machine.cc',
  'memory.cc',
  'process.cc',
  'scheduler.cc',
  'sim.cc',
  'state.cc',
  soversion: '1',
  include_directories: root_include,
  implicit_include_directories: false,
  dependencies: threads_dep,
  gnu_symbol_visibility: 'hidden',
  # Like the real driver, it hands out its own functions whatever is preloaded, and stays loaded.
  link_args: ['-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete'],
  override_options: ['b_lundef=false'],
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

# Only the check of our ABI declarations uses the toolkit.
cuda_home = run_command('sh', '-c', 'printf %s "$CUDA_HOME"', check: true).stdout()
toolkit_args = []
foreach home : [cuda_home, '/usr/local/cuda']
  header = home / 'include' / 'cuda.h'
  if toolkit_args.length() == 0 and home != '' and import('fs').is_file(header)
    include = '-isystem' + home / 'include'
    if cpp.get_define('CUDA_VERSION', prefix: '#include <cuda.h>', args: include).to_int() >= 12000
      toolkit_args = [include, '-DPAGER_HAVE_CUDA_TOOLKIT']
    endif
  endif
endforeach

test(
  'sim',
  executable(
    'sim_test',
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

test(
  'cuda-abi',
  executable(
    'cuda_abi_test',
    'cuda_abi_test.cc',
    cpp_args: toolkit_args,
    include_directories: root_include,
    implicit_include_directories: false,
    dependencies: gtest_dep,
    override_options: test_options,
  ),
  protocol: 'gtest',
  suite: 'sim',
)
