layer_sources = files(
  'host_arena.cc',
  'host_ledger.cc',
  'host_pool.cc',
  'page_copy.cc',
  'pinning_budget.cc',
  'pinned_copy.cc', 'registrar.cc',
)
