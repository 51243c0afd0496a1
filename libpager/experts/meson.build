layer_sources = files('expert_cache.cc', 'expert_map.cc', 'expert_packer.cc', 'expert_sources.cc', 'range_fetcher.cc')
