-- Renews a scheduler's lease, and does the fleet's periodic maintenance.
local epoch = require('epoch')
local schedulers = require('schedulers')
local sessions = require('sessions')
local util = require('util')
local workers = require('workers')

local key, lease, now = keys.scheduler .. ME, args.lease_ms, now_ms()
epoch.detect_loss(args.epoch, lease)

-- Each scheduler keeps this backup, and brings it to a Redis that has lost its data.
local function make_backup()
  local ids = call('ZRANGE', keys.workers, 0, -1)
  for _, worker in ipairs(meta.recovery == 'on' and call('SMEMBERS', keys.unannounced) or {}) do
    ids[#ids + 1] = worker
  end
  ids[#ids + 1] = call('EXISTS', keys.orphan_reaches) == 1 and '*' or nil
  return cjson.encode({ workers = ids, suspended = call('SMEMBERS', keys.suspended) })
end

local function restore_backup(backup)
  for _, worker in ipairs(backup.workers) do
    epoch.expect(worker)
  end
  for _, tenant in ipairs(backup.suspended) do
    call('SADD', keys.suspended, tenant)
  end
  call('HSET', keys.meta, 'counted', meta.epoch)
end

-- A worker that joined after the last backup needs a second to connect, and another for a heartbeat.
-- One that is late loses its sessions' workspaces, so it gets more time than its lease.
local function end_recovery_if_due()
  local began, counted = hmget(keys.meta, 'recovery_at', 'counted')
  local all_here = counted == meta.epoch and call('EXISTS', keys.unannounced) == 0
  if now - began >= (all_here and math.min(lease, 2500) or 2 * lease + 1000) then
    epoch.set_recovery('done')
    require('notify').event('recovery_ended', 'missing', call('SCARD', keys.unannounced))
  end
end

local function remove_dead_daemons()
  for _, worker in ipairs(call('ZRANGE', keys.workers, 0, now, 'BYSCORE', 'LIMIT', 0, 4)) do
    workers.evict(worker, 'stopped answering')
  end
  for _, scheduler in ipairs(util.due(keys.schedulers, now)) do
    schedulers.remove(scheduler)
  end
  for _, reach in ipairs(call('SMEMBERS', keys.orphan_reaches)) do
    workers.pop_orphans(reach, now, function(session)
      sessions.abandon_sandbox(session, 'its worker went away, and no other could reach the sandbox within grace_sec')
    end)
  end
end

local function expire_jobs()
  for _, job in ipairs(util.due(keys.expiries, now)) do
    call('ZREM', keys.expiries, job)
    if call('HGET', keys.job .. job, 'state') == 'queued' then
      require('queue').remove(job)
      require('outcomes').fail_expired(job)
    end
  end
end

local function expire_sessions()
  for _, session in ipairs(util.due(keys.retention, now)) do
    local due = sessions.retained_until(session)
    if due > now or call('EXISTS', keys.queue .. session, keys.parallel .. session) > 0 then
      call('ZADD', keys.retention, math.max(due, now + 1000), session)
    else
      sessions.expire(session)
      local tenant = keys.tenant .. tenant_of(session)
      local queued, slots, sandboxes = hmget(tenant, 'queued', 'slots', 'sandboxes')
      if (queued or '0') == '0' and (slots or '0') == '0' and (sandboxes or '0') == '0' then
        call('DEL', tenant)
      end
    end
  end
end

if args.epoch and args.epoch ~= meta.epoch then
  restore_backup(cjson.decode(args.backup))
  util.write_hash(keys.unheld, args.uncommitted)
end
local last, steady_since = hmget(key, 'beat', 'steady_since')
if not last then
  call('XADD', keys.inbox .. ME, '*', 'place', 0, '', 0)
end
if not last or now - last > lease / 2 then
  steady_since = now
end
call('HSET', keys.meta, 'remember_sec', args.remember_sec)
call('HSET', key, 'beat', now, 'steady_since', steady_since)
call('HSETNX', key, 'created', now_us_text())
util.write_hash(key, args.daemon)
util.write_hash(key, args.status)
call('ZADD', keys.schedulers, now + lease, ME)

for _, incident in ipairs(args.incidents) do
  if call('PTTL', keys.incident .. incident.kind) < incident.ttl_ms then
    call('SET', keys.incident .. incident.kind, incident.message, 'PX', incident.ttl_ms)
  end
end

local backup = make_backup()
if meta.recovery == 'on' then
  end_recovery_if_due()
else
  -- Leases also run out while Redis is unreachable. Only a scheduler that has had steady contact
  -- for a whole lease knows that the others could have renewed theirs.
  if now - steady_since >= lease then
    remove_dead_daemons()
    if not schedulers.is_any_behind() then
      require('cancels').expire_markers()
    end
  end
  expire_jobs()
  expire_sessions()
  require('ending').close_overdue()
end

return { epoch = meta.epoch, created = call('HGET', key, 'created'), backup = backup,
  has_waiting = call('EXISTS', keys.waiting_lists) == 1, schedulers = call('ZCOUNT', keys.schedulers, now, '+inf') }
