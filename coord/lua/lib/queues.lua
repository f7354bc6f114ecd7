-- For the scripts that add jobs to queues, or look at them.

-- What `enqueue` must know of a session.
local function queue_of(session)
  local worker, state, jobs, bytes =
    unpack(call('HMGET', P .. 'session:' .. session, 'worker', 'state', 'queued', 'queued_bytes'))
  return { session = session, worker = worker, state = state, jobs = tonumber(jobs or 0), bytes = tonumber(bytes or 0) }
end

-- Each tenant's new jobs, and the sessions that have some, until `close_books` writes them.
local new_jobs, used_sessions

local function open_books()
  new_jobs, used_sessions = {}, {}
end

local function count_in(queue, size, state)
  local tenant = tenant_of(queue.session)
  call('HSET', P .. 'session:' .. queue.session, 'queued', count_text(queue.jobs + 1),
    'queued_bytes', count_text(queue.bytes + size), 'state', state or 'waiting')
  new_jobs[tenant] = (new_jobs[tenant] or 0) + 1
  used_sessions[#used_sessions + 1] = now_ms_text()
  used_sessions[#used_sessions + 1] = queue.session
end

local function close_books()
  for tenant, count in pairs(new_jobs) do
    call('HINCRBY', P .. 'tenant:' .. tenant, 'queued', count_text(count))
  end
  if #used_sessions > 0 then
    call('ZADD', P .. 'sessions', unpack(used_sessions))
  end
end

-- The job's record must be there. Returns whether the session needs placing.
local function enqueue(queue, job, size)
  local worker, state = queue.worker, queue.state
  local count = call('RPUSH', P .. 'queue:' .. queue.session, job)
  count_in(queue, size, worker and state == 'idle' and 'ready' or state)
  if worker and state == 'idle' then
    wake(worker, 'j', queue.session)
  elseif not worker and state ~= 'orphaned' and (state ~= 'waiting' or count == 1) then
    await_worker(queue.session)
    return true
  end
end

-- The `session_info` of results, as JSON. cjson would write an empty list as an object.
local function describe(session)
  local names = { 'state', 'profile', 'worker', 'sandbox', 'job', 'checkpoint_at', 'queued', 'skills', 'workspace' }
  local values, info, active = call('HMGET', P .. 'session:' .. session, unpack(names)), {}, {}
  for i = 1, 6 do
    info[names[i]] = values[i] or nil
  end
  info.state = info.state == 'idle' and not values[9] and 'new' or info.state
  info.queued = tonumber(values[7] or 0)
  for name in pairs(cjson.decode(values[8] or '{}')) do
    active[#active + 1] = name
  end
  table.sort(active)
  return cjson.encode(info):sub(1, -2) .. ',"active":' .. (#active > 0 and cjson.encode(active) or '[]') .. '}'
end

