-- Renews a scheduler's lease, and does the chores that time makes due.
--
-- Arguments: the lease in ms, remember_sec, the epoch and the census of its last beat, as JSON how
-- far it has read each partition that is not all committed, as JSON the [ms left, message] of
-- each kind of recent incident, then the fields of its record.
-- Reply: the epoch; when its record and inbox were created, which changes if it may have missed
-- messages; 1 if sessions wait for a worker; the number of live schedulers; and the census, which is
-- what it must tell a Redis that has lost its data.

local lease, known = tonumber(ARGV[3]), ARGV[5]
local key = P .. 'scheduler:' .. ME
local current, recovering = epoch(known, lease)
local now = now_ms()

local function restore_census(census)
  for _, worker in ipairs(census.workers) do
    expect(worker, current)
  end
  for _, tenant in ipairs(census.suspended) do
    call('SADD', P .. 'suspended', tenant)
  end
  call('HSET', P .. 'meta', 'counted', current)
end

local function take_census()
  local workers = call('ZRANGE', P .. 'workers', 0, -1)
  if recovering then
    for _, worker in ipairs(call('SMEMBERS', P .. 'missing')) do
      workers[#workers + 1] = worker
    end
  end
  workers[#workers + 1] = call('EXISTS', P .. 'bereft') == 1 and '*' or nil
  return cjson.encode({ workers = workers, suspended = call('SMEMBERS', P .. 'suspended') })
end

-- A worker that joined after the last census needs a second to connect, and another to beat. One
-- that is late loses its sessions' workspaces, so it gets more time than its lease.
local function end_recovery_if_due()
  local began, counted = unpack(call('HMGET', P .. 'meta', 'recovery_at', 'counted'))
  local all_here = counted == current and call('EXISTS', P .. 'missing') == 0
  if now - began >= (all_here and math.min(lease, 2500) or 2 * lease + 1000) then
    call('HSET', P .. 'meta', 'recovery', 'done')
    hold_back_workers(false)
    log_event('recovery_ended', 'missing', call('SCARD', P .. 'missing'))
  end
end

local function reap_daemons()
  for _, worker in ipairs(call('ZRANGE', P .. 'workers', 0, now, 'BYSCORE', 'LIMIT', 0, 4)) do
    evict(worker, 'stopped answering')
  end
  for _, scheduler in ipairs(call('ZRANGE', P .. 'schedulers', 0, now, 'BYSCORE')) do
    forget_scheduler(scheduler)
  end
  for _, reach in ipairs(call('SMEMBERS', P .. 'bereft')) do
    each_orphan(reach, now, function(session)
      write_off(session, 'its worker went away, and no other could reach the sandbox within grace_sec')
    end)
  end
end

local function expire_jobs()
  for _, job in ipairs(call('ZRANGE', P .. 'expiries', 0, now, 'BYSCORE', 'LIMIT', 0, 1000)) do
    call('ZREM', P .. 'expiries', job)
    if call('HGET', P .. 'job:' .. job, 'state') == 'queued' then
      dequeue(job)
      fail_expired(job)
    end
  end
end

local function forget_unused_sessions()
  for _, session in ipairs(call('ZRANGE', P .. 'retention', 0, now, 'BYSCORE', 'LIMIT', 0, 1000)) do
    local due = retained_until(session)
    if due > now or call('EXISTS', P .. 'queue:' .. session) == 1 then
      call('ZADD', P .. 'retention', math.max(due, now + 1000), session)
    else
      call('ZREM', P .. 'retention', session)
      call('ZREM', P .. 'sessions', session)
      mark_expired(session)
      call('DEL', P .. 'session:' .. session, P .. 'ledger:' .. session)
      local tenant = P .. 'tenant:' .. tenant_of(session)
      local queued, places, sandboxes = unpack(call('HMGET', tenant, 'queued', 'places', 'sandboxes'))
      if (queued or '0') .. (places or '0') .. (sandboxes or '0') == '000' then
        call('DEL', tenant)
      end
    end
  end
end

if known ~= '' and known ~= current then
  restore_census(cjson.decode(ARGV[6]))
  for partition, offset in pairs(cjson.decode(ARGV[7])) do
    call('HSET', P .. 'unheld', partition, offset)
  end
end
local last, steady_since = unpack(call('HMGET', key, 'beat', 'steady_since'))
if not last then
  call('XADD', P .. 'inbox:' .. ME, '*', 'place', 0, '', 0)
end
if not last or now - last > lease / 2 then
  steady_since = now
end
call('HSET', P .. 'meta', 'remember_sec', ARGV[4])
call('HSET', key, 'beat', now, 'steady_since', steady_since, unpack(ARGV, 9))
call('HSETNX', key, 'created', now_us_text())
call('ZADD', P .. 'schedulers', now + lease, ME)

for kind, incident in pairs(cjson.decode(ARGV[8])) do
  if call('PTTL', P .. 'incident:' .. kind) < tonumber(incident[1]) then
    call('SET', P .. 'incident:' .. kind, incident[2], 'PX', incident[1])
  end
end

local census = take_census()
if recovering then
  end_recovery_if_due()
else
  -- Leases also run out while Redis is out of reach. Only a scheduler that has had steady contact
  -- for a whole lease knows that the others could have renewed theirs.
  if now - steady_since >= lease then
    reap_daemons()
    if not is_any_behind() then
      expire_cancel_markers()
    end
  end
  expire_jobs()
  forget_unused_sessions()
end

return { current, call('HGET', key, 'created'), call('EXISTS', P .. 'wanted'),
  call('ZCOUNT', P .. 'schedulers', now, '+inf'), census }
