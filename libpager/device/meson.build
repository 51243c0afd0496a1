kernels = custom_target(
  input: ['embed.py', 'kernels.ptx', 'kernels.hipfb'],
  output: 'embedded.cc',
  command: [
    find_program('python3'),
    ['@INPUT0@', '@OUTPUT@', 'kPtxKernels', '@INPUT1@', 'kAmdKernels', '@INPUT2@'],
  ],
)

layer_sources = [kernels] + files(
  'cuda_driver.cc',
  'device.cc',
  'driver.cc',
  'fence.cc',
  'gpu_device.cc',
  'hip_driver.cc',
  'host_device.cc',
  'lane.cc',
  'link.cc',
  'open.cc',
  'self_test.cc',
  'trace.cc',
  'wddm.cc',
)
