layer_sources = files('arbiter.cc', 'client.cc', 'protocol.cc', 'slot.cc')
if not windows
  layer_sources += files('group_ledger.cc')  # The shim's.
endif
