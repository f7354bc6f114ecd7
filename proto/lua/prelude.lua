-- What every script shares. docs/redis.md lists the keys.
--
-- A job's key part is TENANT:ID and a session's is TENANT:SESSION; a tenant has no colon, so neither
-- is ambiguous. Jobs without a session share the pseudo-session "TENANT:".
--
-- A job:      queued --take--> running --finish--> done --release, then time--> gone
--                |  ^------retry------|             ^
--                +---cancel, expiry, no worker------+
--
-- A session:  waiting --place--> ready --take--> busy --finish--> idle --admit--> ready
--             (no worker)        (on its worker's wake list)
--             Evicting its worker takes it from any state to waiting, or to idle without a worker.
--
-- A script that fails keeps its earlier writes, so each one checks before it writes. Keys are built
-- from the prefix rather than declared, which rules out Redis Cluster.

local P = ARGV[1] -- the prefix of every key
local ME = ARGV[2] -- the id of the calling daemon
local call = redis.call

local clock
local function now_us()
  if not clock then
    local time = call('TIME')
    clock = time[1] * 1e6 + time[2]
  end
  return clock
end

local function now_ms()
  return math.floor(now_us() / 1000)
end

-- Lua would write a large number with an exponent.
local function digits(number)
  return string.format('%.0f', number)
end

local function tenant_of(key)
  return key:match('^[^:]*')
end

local function is_pseudo(session)
  return session:find(':', 1, true) == #session
end

local function log_event(kind, ...)
  call('XADD', P .. 'events', 'MAXLEN', '~', 1000, '*', 'event', kind, ...)
end

-- Sends a message to a scheduler. One that has been reaped reads its jobs again when it returns.
local function tell(scheduler, kind, ticket, data, seq)
  call('XADD', P .. 'inbox:' .. scheduler, 'NOMKSTREAM', '*', kind, ticket, data, seq or 0)
end

local function ask_for_placement()
  for _, scheduler in ipairs(call('ZRANGE', P .. 'schedulers', 0, -1)) do
    tell(scheduler, 'place', 0, '')
  end
end

-- `why` is j for a job to take, c for a cancel, or o when streamed output has room again.
local function wake(worker, why, session)
  call('RPUSH', P .. 'wake:' .. worker, why .. session)
end

-- Puts a session with queued jobs and no worker in line for one that serves its profile.
local function await_worker(session)
  local key = P .. 'session:' .. session
  local head = call('LINDEX', P .. 'queue:' .. session, 0)
  local profile = '*'
  if not is_pseudo(session) then
    profile = call('HGET', P .. 'job:' .. head, 'profile') or call('HGET', key, 'profile')
      or 'default'
  end
  call('HSET', key, 'state', 'waiting', 'awaits', profile)
  call('SADD', P .. 'wanted', profile)
  call('ZADD', P .. 'unplaced:' .. profile, 'NX', now_ms(), session)
end

-- Keeps a job that is done, and whose every record is committed, for clients that send it again.
local function remember(job, size)
  local seconds = call('HGET', P .. 'meta', 'remember_sec') or 3600
  call('EXPIRE', P .. 'job:' .. job, seconds)
  if size > 1024 then
    call('RPUSH', P .. 'kept', digits(now_ms() + seconds * 1000) .. ' ' .. size .. ' ' .. job)
    call('HINCRBY', P .. 'meta', 'kept_bytes', size)
  end
end

-- Stores a job's outcome and sends it to every waiter. `brief` is what remains if space runs short.
local function settle(job, status, outcome, brief)
  local key = P .. 'job:' .. job
  local waiters = call('HGETALL', P .. 'waiters:' .. job)
  for i = 1, #waiters, 2 do
    local kind, ticket, scheduler = waiters[i + 1]:match('^(%a+) (%d+) (.*)$')
    tell(scheduler, kind, ticket, outcome)
  end
  call('DEL', P .. 'waiters:' .. job)
  call('HSET', key, 'state', 'done', 'outcome', outcome, 'brief', brief or '')
  call('HDEL', key, 'body')
  call('HINCRBY', P .. 'stats', status, 1)
  if call('HGET', key, 'holds') == '0' then
    remember(job, #outcome)
  end
end

-- Ends a job with one of the errors of proto/error.h.
local function fail(job, status, code, retryable, message)
  local outcome = {
    status = status,
    ok = false,
    error = { code = code, message = message, retryable = retryable },
  }
  if call('HGET', P .. 'job:' .. job, 'type') == 'exec' then
    outcome.exit_code, outcome.stdout, outcome.stderr = cjson.null, '', ''
    outcome.stdout_truncated, outcome.stderr_truncated = false, false
  end
  settle(job, status, cjson.encode(outcome))
  if status == 'failed' or status == 'lost' then
    log_event(status, 'job', job, 'code', code)
  end
end

local function fail_expired(job)
  fail(job, 'rejected', 'expired', false,
    'the job had not started by its "expires_at": send it under a new id with a later time')
end

-- Counts a job into its session's queue (sign 1) or out of it (sign -1).
local function count_queued(session, size, sign)
  call('HINCRBY', P .. 'session:' .. session, 'queued', sign)
  call('HINCRBY', P .. 'session:' .. session, 'queued_bytes', sign * size)
end

local function dequeue(job)
  local session, size = unpack(call('HMGET', P .. 'job:' .. job, 'session', 'size'))
  call('LREM', P .. 'queue:' .. session, 1, job)
  call('ZREM', P .. 'expiries', job)
  count_queued(session, size, -1)
end

-- The session's running job, if the caller still holds `fence` and `seq` is that job's number.
local function running_job(session, fence, seq)
  local held = call('HMGET', P .. 'session:' .. session, 'fence', 'worker', 'seq', 'job')
  if held[1] ~= fence or held[2] ~= ME then
    return nil, 'fenced'
  end
  if held[3] ~= seq or not held[4] then
    return nil, 'over'
  end
  return tenant_of(session) .. ':' .. held[4]
end

-- Checks the layout, and returns the epoch, which is new whenever Redis has lost its data.
local function epoch()
  call('HSETNX', P .. 'meta', 'layout', 1)
  call('HSETNX', P .. 'meta', 'epoch', digits(now_us()))
  local meta = call('HMGET', P .. 'meta', 'layout', 'epoch')
  if meta[1] ~= '1' then
    error({ err = 'LAYOUT the keys have layout ' .. meta[1] .. ', and this version knows only 1' })
  end
  return meta[2]
end

local function forget_scheduler(scheduler)
  call('ZREM', P .. 'schedulers', scheduler)
  call('DEL', P .. 'scheduler:' .. scheduler, P .. 'inbox:' .. scheduler)
end

-- Takes every session from a worker, and forgets the worker. Their sandboxes end with it.
local function evict(worker, why)
  local MOST_ATTEMPTS = 3
  for _, session in ipairs(call('SMEMBERS', P .. 'owned:' .. worker)) do
    local key = P .. 'session:' .. session
    local id = call('HGET', key, 'job')
    call('HDEL', key, 'worker', 'job', 'staged_signature')
    call('HSET', key, 'state', 'idle')
    if id then
      local job = tenant_of(session) .. ':' .. id
      local record = call('HMGET', P .. 'job:' .. job, 'retry', 'cancel', 'size', 'type')
      if record[4] == 'register' or record[4] == 'skill' then
        -- It may have changed the catalog and not yet said so. Now the next job reads the store.
        call('HDEL', P .. 'catalogs', tenant_of(session))
      end
      if record[1] and not record[2]
        and call('HINCRBY', P .. 'job:' .. job, 'attempts', 1) < MOST_ATTEMPTS then
        call('HSET', P .. 'job:' .. job, 'state', 'queued')
        call('LPUSH', P .. 'queue:' .. session, job)
        count_queued(session, record[3], 1)
      else
        fail(job, 'lost', 'sandbox_lost', false, 'worker ' .. worker .. ' ' .. why
          .. ' after starting the job, and its sandbox is gone: the job may or may not have run.'
          .. ' Give "retry": true to commands that are safe to run again')
      end
    end
    if call('EXISTS', P .. 'queue:' .. session) == 1 then
      await_worker(session)
    end
  end
  call('ZREM', P .. 'workers', worker)
  call('DEL', P .. 'worker:' .. worker, P .. 'owned:' .. worker, P .. 'wake:' .. worker)
  log_event('worker_gone', 'worker', worker, 'why', why)
  ask_for_placement()
end

