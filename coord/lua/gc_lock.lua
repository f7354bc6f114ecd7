-- Takes or renews the blob GC's lock, or answers "refused". The lock is never released: its expiry
-- is what spaces the collections of a whole fleet.

local holder = ME .. ' ' .. args.token
if (call('GET', keys.gc_lock) or holder) ~= holder then
  return { verdict = 'refused' }
end
call('SET', keys.gc_lock, holder, 'PX', args.ttl_ms)
return {}
