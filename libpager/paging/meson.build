layer_sources = files('checking.cc', 'frame_pool.cc', 'invariants.cc', 'lease.cc', 'page.cc', 'page_table.cc', 'pager.cc', 'pin.cc', 'tenancy.cc', 'tenant.cc', 'unpin.cc', 'vbar.cc', 'victim.cc')
