-- Decides which sandboxes of a reach have no owner. A name is recorded before its sandbox is created
-- and is never reused, so one that was listed and then is not recorded has none. The steps are
--   lock       The verdict is "refused" unless the caller is the one to list this reach.
--   select     args.names were listed. The reply names those to destroy. If it is lost, they stay
--              retired, and come up again a lease later.
--   destroyed  args.names are gone.

local retired = keys.retired .. args.reach
if args.step == 'destroyed' then
  for _, name in ipairs(args.names) do
    call('ZREM', retired, name)
  end
  return {}
end

-- Until its first lease is over, an epoch may yet turn out to need a recovery.
if not require('fence').has_announced() or meta.recovery == 'on' or now_us() - meta.epoch < args.lease_ms * 1000 then
  return { verdict = 'refused' }
elseif args.step == 'lock' then
  call('SET', keys.reaper_lock .. args.reach, ME, 'NX', 'PX', args.lease_ms)
  return { verdict = call('GET', keys.reaper_lock .. args.reach) == ME and 'ok' or 'refused' }
end

for _, name in ipairs(args.names) do
  if call('HEXISTS', keys.sandboxes, name) == 0 then
    call('ZADD', retired, 'NX', 0, name)
  end
end
-- Whoever retired one lately, or was given it here, is probably destroying it.
local names = call('ZRANGE', retired, 0, now_ms() - args.lease_ms, 'BYSCORE', 'LIMIT', 0, 256)
for _, name in ipairs(names) do
  require('sessions').retire_sandbox(name, args.reach)
end
return { names = names }
