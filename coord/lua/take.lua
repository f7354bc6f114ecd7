-- Empties a worker's wake list, and starts the next job of each session that is ready. The worker
-- sends this right behind a blocking wait on that list, so no round trip lies between the two.
-- A higher args.connection than before means that a reply may have been lost, so every running job
-- is handed out again. The verdict is "evicted" or "recovering" if the worker may take nothing.

local MAX_WAKES, MAX_BYTES = '128', 8 * 1024 * 1024
-- Why a session is on the list: it may have a job to start, process requests, a cancel, or room for
-- output again; or all of it needs a look.
local REASONS = { j = 'job', p = 'process', c = 'cancel', o = 'output', a = 'all' }

local wake_list = keys.wake .. ME
local boot, state, connection, held_back = hmget(keys.worker .. ME, 'boot', 'state', 'connection', 'held_back')
connection = tonumber(connection or 0)
if boot ~= args.boot then
  return { verdict = 'evicted' }
elseif held_back == '1' then
  return { verdict = 'recovering' }
elseif args.connection < connection then
  return {}
elseif args.connection > connection then
  call('HSET', keys.worker .. ME, 'connection', args.connection)
  -- These go to the front, so that no later write to a process overtakes one whose reply was lost.
  for _, session in ipairs(call('SMEMBERS', keys.owned .. ME)) do
    call('LPUSH', wake_list, 'a' .. session)
  end
end

local entries, total_bytes = {}, 0
local started, revisions = {}, {} -- by tenant: a count that is written at the end, and a cache

-- Returns the job as the reply has it, and when it expires.
local function read_job(job)
  local body, admitted, cancel, attempts, fingerprint, first, sent_to, interruptions, expires, traceparent =
    hmget(keys.job .. job, 'body', 'admitted', 'cancel', 'attempts', 'fingerprint', 'first', 'sent_to',
      'interruptions', 'expires', 'traceparent')
  return { body = body, admitted = admitted, is_cancelled = cancel and true or nil, attempts = attempts or nil,
    fingerprint = fingerprint, first = first, sent_to = sent_to or nil, traceparent = traceparent or nil,
    was_interrupted = interruptions and true or nil }, expires
end

local function hand_out(kind, session, fence, seq, taken)
  if taken then
    taken.seq, taken.queued_us = seq, now_us() - taken.admitted
    total_bytes = total_bytes + #taken.body
  end
  entries[#entries + 1] = { kind = kind, session = session, fence = fence, seq = seq, job = taken }
end

-- Marks a queued job as running, unless it has expired.
local function start(job, taken, expires)
  if expires then
    call('ZREM', keys.expiries, job)
    if not taken.is_cancelled and tonumber(expires) <= now_ms() then
      require('outcomes').fail_expired(job)
      return false
    end
  end
  call('HSET', keys.job .. job, 'state', 'running')
  return true
end

-- Starts the first job of the queue that has not expired. `jobs` and `bytes` are the queue's counts.
local function start_next(session, seq, jobs, bytes)
  local key, tenant = keys.session .. session, tenant_of(session)
  while true do
    local job = call('LPOP', keys.queue .. session)
    if not job then
      call('HSET', key, 'state', 'idle')
      return nil
    end
    local taken, expires = read_job(job)
    if taken.body == '' then -- it was announced, and admitting it again will bring its body
      call('LPUSH', keys.queue .. session, job)
      return nil
    end
    jobs, bytes, started[tenant] = digits(jobs - 1), digits(bytes - #taken.body), (started[tenant] or 0) + 1
    if start(job, taken, expires) then
      call('HSET', key, 'state', 'busy', 'job', job:sub(#tenant + 2), 'seq', digits(seq),
        'queued', jobs, 'queued_bytes', bytes)
      return taken
    end
    call('HSET', key, 'queued', jobs, 'queued_bytes', bytes)
  end
end

-- Those that are running go out `again`, or to be cancelled. They count as interrupted if an
-- earlier owner took them.
local function take_process_requests(session, fence, again)
  local process_requests = require('process_requests')
  process_requests.each(session, process_requests.MAX_AT_ONCE, function(job, _, job_state, cancel)
    if job_state == 'queued' then
      local taken, expires = read_job(job)
      require('queue').adjust_counts(session, -1, 0 - #taken.body)
      if start(job, taken, expires) then
        call('HSET', keys.job .. job, 'taken_under', fence)
        hand_out('process_request', session, fence, 0, taken)
      end
    elseif again or cancel then
      local taken = read_job(job)
      taken.was_interrupted = call('HGET', keys.job .. job, 'taken_under') ~= fence
      hand_out('process_request', session, fence, 0, taken)
    end
  end)
end

local function look_at(session, reason)
  local key, tenant = keys.session .. session, tenant_of(session)
  local worker, fence, id, seq, yield, jobs, bytes =
    hmget(key, 'worker', 'fence', 'job', 'seq', 'yield', 'queued', 'queued_bytes')
  seq = tonumber(seq or 0)
  if worker ~= ME then
    return
  elseif reason == 'cancel' or reason == 'output' then
    return hand_out(reason, session, fence, seq)
  elseif reason == 'process' then
    return take_process_requests(session, fence, false)
  elseif reason == 'all' then
    take_process_requests(session, fence, true)
    jobs, bytes = hmget(key, 'queued', 'queued_bytes')
  end

  local taken
  if id then
    local job = tenant .. ':' .. id
    taken = read_job(job)
    if taken.body == '' then -- as in start_next
      return
    end
    taken.latest_guest = require('running').is_joinable(call('HGET', keys.job .. job, 'type'))
      and call('HGET', key, 'life')
  elseif yield and call('EXISTS', keys.waiting_lists) == 1 then
    return hand_out('yield', session, fence, seq)
  else
    if yield then -- no session waits for the slot any more
      call('HDEL', key, 'yield')
      call('ZREM', keys.yielding, session)
    end
    taken = state == 'ready' and start_next(session, seq + 1, jobs or 0, bytes or 0)
    seq = taken and seq + 1 or seq
  end
  if taken then
    revisions[tenant] = revisions[tenant] or call('HGET', keys.catalogs, tenant) or -1
    taken.catalog_revision = revisions[tenant]
    hand_out('job', session, fence, seq, taken)
  end
  if reason == 'all' then
    hand_out('session', session, fence, seq)
  end
end

local wakes = call('LPOP', wake_list, MAX_WAKES) or {}
for at, wake in ipairs(wakes) do
  if total_bytes > MAX_BYTES then
    for back = #wakes, at, -1 do
      call('LPUSH', wake_list, wakes[back])
    end
    break
  end
  look_at(wake:sub(2), REASONS[wake:sub(1, 1)])
end
for tenant, count in pairs(started) do
  call('HINCRBY', keys.tenant .. tenant, 'queued', digits(-count))
end
return { is_draining = state == 'draining', entries = entries }
