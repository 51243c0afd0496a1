layer_sources = files('file_watch.cc', 'lane.cc', 'link.cc', 'pinning_budget.cc', 'readers.cc', 'registrar.cc', 'source.cc', 'transfer.cc', 'windows.cc')
