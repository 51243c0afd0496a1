test(
  'pack',
  executable(
    'pack_test',
    'cache_test.cc',
    'codec_test.cc',
    dependencies: test_deps + [pack_dep],
    override_options: test_options,
  ),
  protocol: 'gtest',
  suite: 'pack',
  timeout: 120,
)
