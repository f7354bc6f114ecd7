-- A session's queued jobs, and the counts of queued jobs for the session and its tenant.
local notify = require('notify')
local parallel = require('parallel')
local sessions = require('sessions')
local M = {}

-- What `push` must know of a session.
function M.read(session)
  local worker, state, job, jobs, bytes =
    hmget(keys.session .. session, 'worker', 'state', 'job', 'queued', 'queued_bytes')
  return { session = session, worker = worker, state = state, has_ordered_job = job,
    jobs = tonumber(jobs or 0), bytes = tonumber(bytes or 0) }
end

-- What `flush` has yet to write: each tenant's count of new jobs, and their sessions' times of use.
M.unflushed = {}
local last_uses = {}

local function count_new(queue, size, state)
  local tenant = tenant_of(queue.session)
  call('HSET', keys.session .. queue.session, 'queued', digits(queue.jobs + 1),
    'queued_bytes', digits(queue.bytes + size), 'state', state or 'waiting')
  M.unflushed[tenant] = (M.unflushed[tenant] or 0) + 1
  last_uses[#last_uses + 1], last_uses[#last_uses + 2] = now_ms_text(), queue.session
end

-- A script that has called `push` calls this once, at its end.
function M.flush()
  for tenant, count in pairs(M.unflushed) do
    call('HINCRBY', keys.tenant .. tenant, 'queued', digits(count))
  end
  if #last_uses > 0 then
    call('ZADD', keys.sessions, unpack(last_uses))
  end
end

local function needs_worker(entry)
  return entry.is_parallel and not entry.is_request and entry.state == 'queued'
end

-- The queued jobs other than process requests.
function M.waiting_jobs(session)
  local jobs = call('LRANGE', keys.queue .. session, 0, -1)
  for _, entry in ipairs(parallel.entries(session, true)) do
    if needs_worker(entry) then
      jobs[#jobs + 1] = entry.job
    end
  end
  return jobs
end

-- The one of them that take.lua hands out first. A worker that lacks its profile leaves the session.
function M.head(session)
  for _, entry in ipairs(parallel.entries(session)) do
    if needs_worker(entry) and not entry.is_blocked then
      return entry.job
    end
  end
  return call('LINDEX', keys.queue .. session, 0)
end

-- The job's hash must exist. `kind` has its `class`, `parallel` and `process`. Returns whether the
-- session needs placement.
function M.push(queue, job, size, kind)
  local session, worker, state = queue.session, queue.worker, queue.state
  local is_unplaced = not worker and state ~= 'orphaned'
  local is_first = is_unplaced and (state ~= 'waiting' or queue.jobs == 0)
  local is_next = not kind.parallel and call('RPUSH', keys.queue .. session, job) == 1 and not queue.has_ordered_job
  if kind.parallel or kind.process or kind.class == 'exclusive' then
    parallel.add(session, job)
  end
  count_new(queue, size, worker and state == 'idle' and kind.class ~= 'request' and 'ready' or state)
  if kind.parallel or is_next or state == 'idle' then
    notify.wake(worker, 'job', session)
  end
  if kind.class == 'request' and is_unplaced then
    parallel.answer_requests(session)
  elseif is_first then
    sessions.await_worker(session)
    return true
  end
end

function M.adjust_counts(session, jobs, bytes)
  call('HINCRBY', keys.session .. session, 'queued', jobs)
  call('HINCRBY', keys.session .. session, 'queued_bytes', bytes)
  call('HINCRBY', keys.tenant .. tenant_of(session), 'queued', jobs)
end

function M.remove(job)
  local session, size = hmget(keys.job .. job, 'session', 'size')
  call('LREM', keys.queue .. session, 1, job)
  call('ZREM', keys.expiries, job)
  M.adjust_counts(session, -1, 0 - size) -- Redis refuses the "-0" that -size can be
end

return M
