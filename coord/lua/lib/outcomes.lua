-- Ending a job.

local remembered_sec
local function remember_sec()
  remembered_sec = remembered_sec or call('HGET', P .. 'meta', 'remember_sec') or '3600'
  return remembered_sec
end

-- Counts a large outcome towards remember_bytes. Returns when it leaves the count.
local function count_outcome(job, size)
  local expiry = digits(now_ms() + remember_sec() * 1000)
  call('RPUSH', P .. 'kept', expiry .. ' ' .. size .. ' ' .. job)
  call('HINCRBY', P .. 'meta', 'kept_bytes', size)
  return expiry
end

-- The oldest outcomes leave the count when they expire, or shrink to their brief if it is too high.
-- One that an uncommitted record holds does not expire, so it shrinks then too.
local function trim_outcomes(budget)
  local kept = tonumber(call('HGET', P .. 'meta', 'kept_bytes') or 0)
  for _ = 1, 2000 do
    local oldest = kept > 0 and call('LINDEX', P .. 'kept', 0)
    if not oldest then
      break
    end
    local expiry, size, job = oldest:match('^(%d+) (%d+) (.*)$')
    local is_expired = tonumber(expiry) <= now_ms()
    if not is_expired and kept <= budget then
      break
    end
    local brief, holds, counted = unpack(call('HMGET', P .. 'job:' .. job, 'brief', 'holds', 'counted'))
    if brief and brief ~= '' and (counted == expiry or holds == '0' and not is_expired) then
      call('HSET', P .. 'job:' .. job, 'outcome', brief)
    end
    call('LPOP', P .. 'kept')
    kept = call('HINCRBY', P .. 'meta', 'kept_bytes', -size)
  end
end

-- Keeps a job that is done, and whose every record is committed, for clients that send it again.
local function remember(job, size)
  call('EXPIRE', P .. 'job:' .. job, remember_sec())
  if size > 1024 then
    count_outcome(job, size)
  end
end

-- Keeps a job, on behalf of its record at `offset`, until the offset `last` is committed.
local function hold(job, partition, offset, last)
  if call('ZADD', P .. 'held:' .. partition, 'GT', last, offset .. ' ' .. job) == 1 then
    call('HINCRBY', P .. 'job:' .. job, 'holds', 1)
    call('PERSIST', P .. 'job:' .. job)
  end
end

-- Those who wait for a job, each as "KIND TICKET SCHEDULER". Mostly there is one, which is then the
-- job's `waiter` field. Several are the values of a hash.
local function waiters_of(job, only)
  return only and only ~= '' and { only } or call('HVALS', P .. 'waiters:' .. job)
end

local function make_room_for_waiters(job)
  local only = call('HGET', P .. 'job:' .. job, 'waiter')
  if only and only ~= '' then
    call('HSET', P .. 'waiters:' .. job, only, only)
    call('HDEL', P .. 'job:' .. job, 'waiter')
  end
end

-- How many chunks of its stream must have reached the scheduler that publishes a job's result, or -1
-- if Redis may have lost some.
local function chunks_due(job, chunks, may_lack_chunks)
  return may_lack_chunks and '-1' or chunks and call('EXISTS', P .. 'output:' .. job) == 1 and chunks or '0'
end

-- Stores a job's outcome and sends it to every waiter. `brief` is what remains if space runs short.
-- Without a `status` it is not counted.
local function settle(job, status, outcome, brief)
  local key = P .. 'job:' .. job
  local only, holds, process, session, chunks, may_lack_chunks =
    unpack(call('HMGET', key, 'waiter', 'holds', 'process', 'session', 'chunks', 'may_lack_chunks'))
  local waiters = waiters_of(job, only)
  for _, waiter in ipairs(waiters) do
    local kind, ticket, scheduler = waiter:match('^(%a+) (%d+) (.*)$')
    tell(scheduler, kind, ticket, outcome, chunks_due(job, chunks, may_lack_chunks))
  end
  if waiters[1] ~= only then
    call('DEL', P .. 'waiters:' .. job)
  end
  call('HSET', key, 'state', 'done', 'outcome', outcome, 'brief', brief or '', 'ended', now_ms_text(),
    'body', '', 'waiter', '')
  if status then
    call('HINCRBY', P .. 'stats', status, '1')
  end
  if holds == '0' then
    remember(job, #outcome)
  end
  if process and call('LREM', P .. 'asides:' .. session, 1, job) + call('EXISTS', P .. 'asides:' .. session) == 2 then
    wake(call('HGET', P .. 'session:' .. session, 'worker'), 'p', session)
  end
end

-- An outcome with one of the errors of lib/util/error.h.
local function failure(job, status, code, retryable, message)
  local outcome = {
    status = status,
    ok = false,
    error = { code = code, message = message, retryable = retryable },
  }
  if call('HGET', P .. 'job:' .. job, 'type') == 'exec' then
    outcome.exit_code, outcome.stdout, outcome.stderr = cjson.null, '', ''
    outcome.stdout_truncated, outcome.stderr_truncated = false, false
  end
  return cjson.encode(outcome)
end

local function fail(job, status, code, retryable, message)
  settle(job, status, failure(job, status, code, retryable, message))
  if status == 'failed' or status == 'lost' then
    log_failure(job, status, code, message)
  end
end

local function fail_expired(job)
  fail(job, 'rejected', 'expired', false,
    'the job had not started by its "expires_at": send it under a new id with a later time')
end

-- Counts a job into its session's queue (sign 1) or out of it (sign -1).
local function count_queued(session, size, sign)
  call('HINCRBY', P .. 'session:' .. session, 'queued', sign)
  call('HINCRBY', P .. 'session:' .. session, 'queued_bytes', sign > 0 and size or 0 - size)
  call('HINCRBY', P .. 'tenant:' .. tenant_of(session), 'queued', sign)
end

local function dequeue(job)
  local session, size = unpack(call('HMGET', P .. 'job:' .. job, 'session', 'size'))
  call('LREM', P .. 'queue:' .. session, 1, job)
  call('ZREM', P .. 'expiries', job)
  count_queued(session, size, -1)
end

-- Whether a guest remembers a job of this type, so that the session's next owner can join it.
local function is_joinable(kind)
  return kind == 'exec' or kind == 'file' or kind == 'process'
end
