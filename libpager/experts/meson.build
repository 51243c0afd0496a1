layer_sources = files(
  'bank_sizer.cc',
  'expert_cache.cc',
  'expert_map.cc',
  'expert_packer.cc',
  'expert_sources.cc',
  'range_fetcher.cc',
  'stack_prefetcher.cc',
)
