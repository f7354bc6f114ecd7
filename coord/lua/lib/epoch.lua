-- For the scripts that notice when Redis has lost data: all of it, or after a restart or a failover
-- perhaps the latest writes. A new *epoch* then begins with a *recovery*, in which workers announce
-- what they know, and no job is admitted or started, no session placed and no sandbox swept.

local function forget_scheduler(scheduler)
  call('ZREM', P .. 'schedulers', scheduler)
  call('DEL', P .. 'scheduler:' .. scheduler, P .. 'inbox:' .. scheduler)
end

local function hold_back_workers(on)
  for _, worker in ipairs(call('ZRANGE', P .. 'workers', 0, -1)) do
    call('HSET', P .. 'worker:' .. worker, 'held_back', on and 1 or 0)
  end
end

local function begin_recovery()
  call('HSET', P .. 'meta', 'recovery', 'on', 'recovery_at', now_ms())
  hold_back_workers(true)
  log_event('recovery_began')
end

-- Notes a worker whose announcement the recovery needs. "*" stands for sessions that had none.
local function expect(worker, current)
  if call('HGET', P .. 'worker:' .. worker, 'epoch') ~= current then
    call('SADD', P .. 'missing', worker)
    call('EXPIRE', P .. 'missing', 3600)
  end
end

-- New with each start of a server. Empty if this user may not ask.
local function server_id()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and info:match('run_id:(%x+)') or ''
end

local function renew_epoch()
  call('HSET', P .. 'meta', 'layout', LAYOUT, 'epoch', digits(now_us()), 'server', server_id())
  call('DEL', P .. 'missing')
end

-- Returns the epoch, and whether its recovery is on. `known` is the last that the caller saw, or "".
-- Only a daemon that knew another can tell an emptied Redis from a new fleet's.
local function epoch(known, lease)
  if call('HEXISTS', P .. 'meta', 'epoch') == 0 then
    renew_epoch()
  end
  local current, recovery = unpack(call('HMGET', P .. 'meta', 'epoch', 'recovery'))
  if known ~= '' and known ~= current and not recovery and now_us() - current < lease * 1000 then
    begin_recovery()
    recovery = 'on'
  end
  return current, recovery == 'on'
end

