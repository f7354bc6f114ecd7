-- Empties a worker's wake list, and starts the jobs that are ready in its sessions. The worker
-- sends this right behind a blocking wait on that list, so no round trip lies between the two.
-- A higher args.connection than before means that a reply may have been lost, so every running job
-- is handed out again. The verdict is "evicted" or "recovering" if the worker may take nothing.

local MAX_WAKES, MAX_BYTES = '128', 8 * 1024 * 1024
-- Why an entry is on the list: a session may have jobs to start, or all of it needs a look; a job has
-- been cancelled, or has room for output again.
local REASONS = { j = 'job', a = 'all', c = 'cancel', o = 'output' }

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
  -- These go to the front, since a worker ignores a job whose number is below one that it has.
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

-- `session` has the fields that look_at reads.
local function hand_out(kind, session, seq, taken)
  if taken then
    local tenant = tenant_of(session.name)
    revisions[tenant] = revisions[tenant] or call('HGET', keys.catalogs, tenant) or -1
    taken.catalog_revision, taken.queued_us = revisions[tenant], now_us() - taken.admitted
    total_bytes = total_bytes + #taken.body
  end
  entries[#entries + 1] = { kind = kind, session = session.name, fence = session.fence, seq = seq, job = taken }
end

-- Jobs are handed out in the order of their numbers.
local function number_and_hand_out(session, job, taken)
  session.seq = session.seq + 1
  call('HSET', keys.job .. job, 'state', 'running', 'seq', digits(session.seq), 'taken_under', session.fence)
  hand_out('job', session, session.seq, taken)
end

-- Returns "started", "expired", or "no body" for a job that was announced and must be admitted again.
local function start(session, job)
  local taken, expires = read_job(job)
  if taken.body == '' then
    return 'no body'
  end
  local tenant = tenant_of(job)
  session.queued, session.bytes = session.queued - 1, session.bytes - #taken.body
  started[tenant] = (started[tenant] or 0) + 1
  if expires then
    call('ZREM', keys.expiries, job)
    if not taken.is_cancelled and tonumber(expires) <= now_ms() then
      require('outcomes').fail_expired(job)
      return 'expired'
    end
  end
  number_and_hand_out(session, job, taken)
  return 'started'
end

-- Starts the first job of the queue that has not expired, unless it must wait. Then it returns that job.
local function start_ordered(session, is_blocked)
  while not session.job do
    local job = call('LPOP', keys.queue .. session.name)
    local outcome = job and not is_blocked(job) and start(session, job)
    if outcome == 'started' then
      session.job = job:match(':(.*)')
    elseif outcome ~= 'expired' then
      return job and call('LPUSH', keys.queue .. session.name, job) and job
    end
  end
end

-- Process requests start even if other jobs may not. Returns a function that says whether an ordered
-- job must wait for one in the list.
local function start_parallel(session, may_start)
  local parallel = require('parallel')
  local listed, blocked = parallel.entries(session.name), {}
  local counts = { [true] = 0, [false] = 0 } -- of the running polls, and of the other running jobs
  for _, entry in ipairs(listed) do
    blocked[entry.job] = entry.is_blocked or false
    counts[entry.is_poll] = counts[entry.is_poll] + (entry.is_parallel and entry.state == 'running' and 1 or 0)
  end
  for _, entry in ipairs(listed) do
    local limit = entry.is_poll and parallel.MAX_POLLS
      or parallel.MAX_RUNNING + (entry.op == 'stop' and parallel.EXTRA_FOR_STOPS or 0)
    if entry.is_parallel and entry.state == 'queued' and not entry.is_blocked and counts[entry.is_poll] < limit
      and (may_start or entry.is_request) and start(session, entry.job) == 'started' then
      counts[entry.is_poll] = counts[entry.is_poll] + 1
    end
  end
  return function(job)
    return blocked[job] or (blocked[job] == nil and call('HEXISTS', keys.job .. job, 'listed') == 1)
  end
end

-- A job keeps its number for as long as it has the same owner, which so can tell a repeat.
local function hand_out_again(session)
  local running, known, inherited = require('running'), {}, {}
  local guest_instance = call('HGET', keys.session .. session.name, 'guest_instance')
  for _, job in ipairs(running.all(session.name)) do
    local seq, fence, class = hmget(keys.job .. job, 'seq', 'taken_under', 'class')
    local taken = read_job(job)
    taken.latest_guest = running.is_joinable(class) and guest_instance or nil
    if taken.body ~= '' then
      table.insert(fence == session.fence and known or inherited, { job = job, seq = tonumber(seq), taken = taken })
    end
  end
  table.sort(known, function(a, b) return a.seq < b.seq end)
  for _, item in ipairs(known) do
    hand_out('job', session, item.seq, item.taken)
  end
  for _, item in ipairs(inherited) do
    number_and_hand_out(session, item.job, item.taken)
  end
end

local function look_at(name, reason)
  local key = keys.session .. name
  local worker, fence, id, seq, yield, queued, bytes, listed, has_declined =
    hmget(key, 'worker', 'fence', 'job', 'seq', 'yield', 'queued', 'queued_bytes', 'listed', 'declined')
  if worker ~= ME then
    return
  end
  local session = { name = name, fence = fence, job = id, seq = tonumber(seq or 0),
    queued = tonumber(queued or 0), bytes = tonumber(bytes or 0) }
  if reason == 'all' then
    hand_out_again(session)
  end
  if yield and call('EXISTS', keys.waiting_lists) == 0 then -- no session waits for the slot any more
    call('HDEL', key, 'yield')
    call('ZREM', keys.yielding, name)
    yield = false
  end

  local may_start = state == 'ready' and not yield
  local is_blocked = listed and start_parallel(session, may_start) or function() end
  local blocked_job = may_start and start_ordered(session, is_blocked)
  local counts = { 'seq', digits(session.seq), 'queued', digits(session.queued), 'queued_bytes', digits(session.bytes) }
  if session.job then
    call('HSET', key, 'state', 'busy', 'job', session.job, unpack(counts))
  else
    call('HSET', key, unpack(counts))
    require('parallel').update_state(name)
  end
  if blocked_job and call('HGET', keys.job .. blocked_job, 'op') == 'close' then
    require('cancels').cancel_watches_before(name, blocked_job)
  end
  if has_declined and call('HGET', key, 'state') == 'busy' then -- it may decline to yield again
    call('HDEL', key, 'declined')
  end
  if yield and call('HGET', key, 'state') ~= 'busy' then
    hand_out('yield', session, session.seq)
  elseif reason == 'all' then
    hand_out('session', session, session.seq)
  end
end

-- A job that this owner has not been handed will come with its cancel, and with room for output.
local function pass_on(job, reason)
  local name, job_state, seq, fence = hmget(keys.job .. job, 'session', 'state', 'seq', 'taken_under')
  if job_state == 'running' and call('HGET', keys.session .. name, 'fence') == fence then
    hand_out(reason, { name = name, fence = fence }, seq)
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
  local reason = REASONS[wake:sub(1, 1)]
  if reason == 'cancel' or reason == 'output' then
    pass_on(wake:sub(2), reason)
  elseif wake ~= wakes[at - 1] then
    look_at(wake:sub(2), reason)
  end
end
for tenant, count in pairs(started) do
  call('HINCRBY', keys.tenant .. tenant, 'queued', digits(-count))
end
return { is_draining = state == 'draining', entries = entries }
