-- Asks a worker to drain. Its next beat obeys.
--
-- Arguments: the worker, and its boot token or "" for whichever run has the id.
-- Reply: as for cli/console.h, with `boot`, `lease_ms` and `sessions` unless that run is gone.

local key = P .. 'worker:' .. ARGV[3]
local boot, sessions = unpack(call('HMGET', key, 'boot', 'sessions'))
if unsettled() or not boot or (ARGV[4] ~= '' and ARGV[4] ~= boot) then
  return unsettled() or '{}'
end
call('HSET', key, 'drain', 1)
return cjson.encode({ boot = boot, sessions = tonumber(sessions),
  lease_ms = (call('ZSCORE', P .. 'workers', ARGV[3]) or 0) - now_ms() })
