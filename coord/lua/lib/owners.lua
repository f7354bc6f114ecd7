-- For the scripts that change who has a session or a sandbox.

local WEEK_MS = 7 * 86400 * 1000

-- Nobody runs a job in a retired sandbox, and any worker in its reach may destroy it.
local function retire(name, reach)
  call('HDEL', P .. 'sandboxes', name)
  call('ZADD', P .. 'retired:' .. reach, now_ms(), name)
  call('PEXPIRE', P .. 'retired:' .. reach, WEEK_MS) -- in case no worker comes in reach again
end

-- Sets fields of a session, and removes those that are empty. A sandbox that it no longer names is
-- retired.
local function write_fields(session, fields)
  local key, tenant = P .. 'session:' .. session, P .. 'tenant:' .. tenant_of(session)
  local old, reach = unpack(call('HMGET', key, 'sandbox', 'reach'))
  local new = fields.sandbox or old or ''
  if old and new ~= old then
    retire(old, reach)
    call('HINCRBY', tenant, 'sandboxes', -1)
  end
  if new ~= '' and new ~= old then
    call('HSET', P .. 'sandboxes', new, session)
    call('HDEL', P .. 'spares:' .. ME, new)
    call('HINCRBY', tenant, 'sandboxes', 1)
  end
  local set, unset = {}, {}
  for name, value in pairs(fields) do
    local list = value == '' and unset or set
    list[#list + 1] = name
    list[#list + 1] = value ~= '' and value or nil
  end
  if #set > 0 then call('HSET', key, unpack(set)) end
  if #unset > 0 then call('HDEL', key, unpack(unset)) end
end

local function count_place(session, worker, sign)
  if not is_pseudo(session) then
    call('HINCRBY', P .. 'worker:' .. worker, 'sessions', sign)
    call('HINCRBY', P .. 'tenant:' .. tenant_of(session), 'places', sign)
  end
end

local function disown(session)
  local key = P .. 'session:' .. session
  local worker = call('HGET', key, 'worker')
  if worker then
    call('HDEL', key, 'worker', 'staged_signature', 'yield', 'placed_at', 'stays_until', 'working_seq')
    call('SREM', P .. 'owned:' .. worker, session)
    call('ZREM', P .. 'yielding', session)
    count_place(session, worker, -1)
  end
end

-- Without a `fence` it gets a new one. The time keeps that rising even if Redis has lost the last.
local function own(session, worker, fence)
  local key = P .. 'session:' .. session
  local last, job, reach = unpack(call('HMGET', key, 'fence', 'job', 'reach'))
  disown(session)
  call('HSET', key, 'worker', worker, 'fence', fence or digits(math.max((last or 0) + 1, now_us())),
    'state', job and 'busy' or 'ready', 'placed_at', now_ms())
  call('SADD', P .. 'owned:' .. worker, session)
  call('ZREM', P .. 'retention', session)
  if reach then
    call('ZREM', P .. 'orphans:' .. reach, session)
  end
  count_place(session, worker, 1)
end

-- Redis knows when the last job arrived, and the record in the store when the last work ended. A
-- session that was forgotten before its record has expired would come back with its next job.
local function retained_until(session)
  local retain_ms, expires_ms = unpack(call('HMGET', P .. 'session:' .. session, 'retain_ms', 'record_expires_ms'))
  return math.max((call('ZSCORE', P .. 'sessions', session) or 0) + (retain_ms or WEEK_MS), (expires_ms or 0) + 1)
end

-- Before a session is forgotten: remembers for its next job that it had files or skills. A tenant
-- has up to 10,000 such marks, each for up to 90 days.
local function mark_expired(session)
  local MAX_MARKS, MAX_AGE_MS = 10000, 90 * 86400 * 1000
  local workspace, skills, expired, news =
    unpack(call('HMGET', P .. 'session:' .. session, 'workspace', 'skills', 'expired', 'news'))
  local is_untold = expired or (news and cjson.decode(news).notices)
  if workspace or skills or is_untold then
    local key = P .. 'expired:' .. tenant_of(session)
    call('ZADD', key, now_ms(), session)
    call('ZREMRANGEBYSCORE', key, 0, now_ms() - MAX_AGE_MS)
    call('ZREMRANGEBYRANK', key, 0, -MAX_MARKS - 1)
    call('PEXPIRE', key, digits(MAX_AGE_MS))
  end
end

-- For a session with no worker, no sandbox and no running job.
local function rest(session)
  local key = P .. 'session:' .. session
  each_aside(session, 0, dismiss)
  if call('EXISTS', P .. 'queue:' .. session) == 1 then
    await_worker(session)
  else
    call('HSET', key, 'state', call('HEXISTS', key, 'workspace') == 1 and 'hibernated' or 'idle')
    call('ZADD', P .. 'retention', retained_until(session), session)
  end
end

local function requeue(session, job)
  call('HDEL', P .. 'session:' .. session, 'job')
  call('HSET', P .. 'job:' .. job, 'state', 'queued')
  call('HDEL', P .. 'job:' .. job, 'sent_to')
  call('LPUSH', P .. 'queue:' .. session, job)
  count_queued(session, call('HGET', P .. 'job:' .. job, 'size'), 1)
end

-- For a session with no worker, whose sandbox nobody will attach to. A command that it may have
-- been given is lost with it, and any other job starts over.
local function write_off(session, why)
  local MAX_ATTEMPTS = 3
  local id = call('HGET', P .. 'session:' .. session, 'job')
  write_fields(session, { sandbox = '', secret = '', life = '', reach = '', tidying = '' })
  local job = id and tenant_of(session) .. ':' .. id
  local key = P .. 'job:' .. (job or '')
  local sent_to, retry, cancel = unpack(call('HMGET', key, 'sent_to', 'retry', 'cancel'))
  if sent_to and not (retry and not cancel and call('HINCRBY', key, 'attempts', 1) < MAX_ATTEMPTS) then
    call('HDEL', P .. 'session:' .. session, 'job')
    call('RPUSH', P .. 'ledger:' .. session, job)
    fail(job, 'lost', 'sandbox_lost', false, why .. ': the command may or may not have run.'
      .. ' Give "retry": true to commands that are safe to run again')
  elseif job then
    requeue(session, job)
  end
  rest(session)
end

-- The live workers that take sessions and have `item` in the list `field`, but for those in the
-- list `except`.
local function workers_with(field, item, except)
  local found = {}
  for _, id in ipairs(call('ZRANGE', P .. 'workers', '(' .. now_ms(), '+inf', 'BYSCORE')) do
    local record = call('HMGET', P .. 'worker:' .. id, 'state', field, 'profiles', 'sessions', 'capacity')
    if not has_item(except, id) and record[1] == 'ready' and has_item(record[2], item) then
      found[#found + 1] = { id = id, profiles = record[3], sessions = record[4] + 0, capacity = record[5] + 0 }
    end
  end
  return found
end

local function workers_in_reach(reach, except)
  return workers_with('reaches', reach, except)
end

-- The least loaded of them, and if possible one that serves the session's profile.
local function heir_among(workers, session)
  local profile = call('HGET', P .. 'session:' .. session, 'profile') or ''
  local best, lowest
  for _, worker in ipairs(workers) do
    -- A worker that cannot start sandboxes reports a capacity of 0.
    local load = (worker.capacity > 0 and worker.sessions / worker.capacity or 1e5)
      + (has_item(worker.profiles, profile) and 0 or 1e6)
    if not best or load < lowest then
      best, lowest = worker, load
    end
  end
  return best
end

local function bequeath(session, heir, event)
  own(session, heir.id)
  heir.sessions = heir.sessions + 1
  wake(heir.id, 'a', session)
  log_event(event or 'adopted', 'session', session, 'worker', heir.id)
end

-- Visits up to 1,000 orphans of a reach, of those whose sandbox is dead by `latest_ms`.
local function each_orphan(reach, latest_ms, visit)
  local orphans = P .. 'orphans:' .. reach
  for _, session in ipairs(call('ZRANGE', orphans, 0, latest_ms, 'BYSCORE', 'LIMIT', 0, 1000)) do
    call('ZREM', orphans, session)
    visit(session)
  end
  if call('EXISTS', orphans) == 0 then
    call('SREM', P .. 'bereft', reach)
  end
end

-- A sandbox needs pings to live, so it is adopted even by a worker that is full.
local function adopt_orphans()
  for _, reach in ipairs(call('SMEMBERS', P .. 'bereft')) do
    local workers = workers_in_reach(reach)
    each_orphan(reach, #workers > 0 and '+inf' or '-inf', function(session)
      bequeath(session, heir_among(workers, session))
    end)
  end
end

-- Notes which guest a running command may have reached. Returns false for a job that so many
-- workers have died of that no other should get it.
local function note_interruption(session, job, life)
  local MAX_OWNERS = 20
  local key = P .. 'job:' .. job
  local kind = call('HGET', key, 'type')
  if is_joinable(kind) and life then
    call('HSETNX', key, 'sent_to', life)
  elseif kind == 'register' or kind == 'skill' then
    -- It may have changed the catalog and not yet said so. Now the next job reads the store.
    call('HDEL', P .. 'catalogs', tenant_of(session))
  end
  return call('HINCRBY', key, 'interruptions', 1) < MAX_OWNERS
end

-- Takes every session from a worker, and forgets the worker. It may ping its guests until its lease
-- ends, and they live for the grace time after that.
local function evict(worker, why)
  local lease = tonumber(call('ZSCORE', P .. 'workers', worker) or 0)
  local dead_at = math.max(lease, now_ms()) + (call('HGET', P .. 'worker:' .. worker, 'grace_ms') or 0)
  for _, session in ipairs(call('SMEMBERS', P .. 'owned:' .. worker)) do
    local key = P .. 'session:' .. session
    local id, life, reach = unpack(call('HMGET', key, 'job', 'life', 'reach'))
    local job = id and tenant_of(session) .. ':' .. id
    disown(session)
    if job and not note_interruption(session, job, life) then
      call('HDEL', key, 'job')
      fail(job, 'lost', 'sandbox_lost', false, 'one worker after another went away while it had this job')
    end
    if life then
      call('HSET', key, 'state', 'orphaned')
      call('ZADD', P .. 'orphans:' .. reach, dead_at, session)
      call('SADD', P .. 'bereft', reach)
    else
      write_off(session, 'the sandbox died, and then worker ' .. worker .. ' ' .. why)
    end
  end
  local spares = call('HGETALL', P .. 'spares:' .. worker)
  for i = 1, #spares, 2 do
    -- After a failover the list may be older than the session that has taken one.
    if call('HGET', P .. 'sandboxes', spares[i]) == '@' .. worker then
      retire(spares[i], spares[i + 1])
    end
  end
  call('ZREM', P .. 'workers', worker)
  call('DEL', P .. 'worker:' .. worker, P .. 'owned:' .. worker, P .. 'wake:' .. worker, P .. 'spares:' .. worker)
  log_event('worker_gone', 'worker', worker, 'why', why)
  adopt_orphans()
  ask_for_placement()
end

