configure_file(
  input: 'checksum_ptx.h.in',
  output: 'checksum_ptx.h',
  configuration: {'PTX': import('fs').read('checksum.ptx')},
)

layer_sources = files(
  'cuda_context.cc',
  'cuda_device.cc',
  'cuda_driver.cc',
  'device.cc',
  'fence.cc',
  'host_device.cc',
)
