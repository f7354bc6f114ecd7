-- The first thing that a daemon sends on a connection. If the data was written by another server, or
-- by this one before a restart, its latest writes may be missing, and a new epoch begins.

local known, server = call('HGET', P .. 'meta', 'server'), server_id()
if known and known ~= '' and server ~= '' and server ~= known then
  renew_epoch()
  begin_recovery()
  for _, worker in ipairs(call('ZRANGE', P .. 'workers', 0, -1)) do
    expect(worker, '')
  end
  for _, scheduler in ipairs(call('ZRANGE', P .. 'schedulers', 0, -1)) do
    forget_scheduler(scheduler)
  end
  call('DEL', P .. 'catalogs') -- the next job of each tenant reads the store
end
return 1
