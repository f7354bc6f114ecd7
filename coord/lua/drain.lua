-- Asks a worker to drain, which it learns from its next heartbeat. With args.boot, only that run of
-- the worker is meant. The reply has no `boot` if it is gone.

local refusal = require('epoch').refusal()
local boot, sessions = hmget(keys.worker .. args.worker, 'boot', 'sessions')
if refusal or not boot or (args.boot or boot) ~= boot then
  return refusal or {}
end
call('HSET', keys.worker .. args.worker, 'drain', 1)
return { boot = boot, sessions = sessions, lease_ms = (call('ZSCORE', keys.workers, args.worker) or 0) - now_ms() }
