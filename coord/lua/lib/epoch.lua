-- Redis may lose data: all of it, or after a restart or a failover the latest writes. A new *epoch*
-- then begins with a *recovery*, in which workers announce their sessions. Meanwhile no job is
-- admitted or started, no session is assigned and no sandbox is reaped.
local notify = require('notify')
local M = {}

-- The reply for a caller that needs Redis's state to be complete, unless it is.
function M.refusal()
  local verdict = not meta.epoch and 'empty' or meta.recovery == 'on' and 'recovering'
  return verdict and { verdict = verdict }
end

-- `state` is "on" or "done".
function M.set_recovery(state)
  meta.recovery = state
  call('HSET', keys.meta, 'recovery', state)
  for _, worker in ipairs(call('ZRANGE', keys.workers, 0, -1)) do
    call('HSET', keys.worker .. worker, 'held_back', state == 'on' and 1 or 0)
  end
end

function M.begin_recovery()
  M.set_recovery('on')
  call('HSET', keys.meta, 'recovery_at', now_ms())
  notify.event('recovery_began')
end

-- Makes the recovery wait for a worker's announcement. "*" stands for sessions that had no worker.
function M.expect(worker)
  if call('HGET', keys.worker .. worker, 'epoch') ~= meta.epoch then
    call('SADD', keys.unannounced, worker)
    call('EXPIRE', keys.unannounced, 3600)
  end
end

-- New with each start of a server. Empty if this user may not run INFO.
function M.server_id()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and info:match('run_id:(%x+)') or ''
end

function M.renew()
  meta.epoch = now_us_text()
  call('HSET', keys.meta, 'layout', LAYOUT, 'epoch', meta.epoch, 'server', M.server_id())
  call('DEL', keys.unannounced)
end

-- Each heartbeat starts with this. `known` is the last epoch that the caller saw, if any. Only a
-- daemon that knew another epoch can tell an emptied Redis from that of a new fleet.
function M.detect_loss(known, lease_ms)
  if not meta.epoch then
    M.renew()
  end
  if known and known ~= meta.epoch and not meta.recovery and now_us() - meta.epoch < lease_ms * 1000 then
    M.begin_recovery()
  end
end

return M
