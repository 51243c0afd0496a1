system_contract = files('changed_files_test.cc', 'sharing_test.cc')
system_tests = files(
  'file_guard_test.cc',
  'file_reads.cc',
  'host_faults_test.cc',
  'host_memory_test.cc',
  'process_test.cc',
  'read_faults_test.cc',
  'sharing_faults_test.cc',
  'unified_test.cc',
)
system_link_args = ['-Wl,--wrap=pread64,--wrap=open64,--wrap=fstatfs64']
system_needs = {'env': {'PAGER_TEST_DAEMON': pagerd.full_path()}, 'depends': pagerd}
