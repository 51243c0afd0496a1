shared_module(
  'simulated-cuda',
  'simulated_cuda.cc',
  dependencies: [ggml_dep, sim_dep, hip_dep, dl_dep],
  link_args: '-Wl,-z,nodelete',
  override_options: test_options,
)
shared_module('finish-log', 'finish_log.cc', override_options: test_options)
