test(
  'share',
  executable(
    'share_test',
    'arbiter_test.cc',
    'group_ledger_test.cc',
    implicit_include_directories: false,
    dependencies: test_deps + [share_dep],
    override_options: test_options,
  ),
  protocol: 'gtest',
  suite: 'share',
)

executable(
  'client',
  'client.cc',
  implicit_include_directories: false,
  dependencies: [pager_dep, threads_dep],
  override_options: test_options,
)
