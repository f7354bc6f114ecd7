-- A session's ordered queue, and the counts of queued jobs for the session and its tenant.
local notify = require('notify')
local sessions = require('sessions')
local M = {}

-- What `push` and `count_new` must know of a session.
function M.read(session)
  local worker, state, jobs, bytes = hmget(keys.session .. session, 'worker', 'state', 'queued', 'queued_bytes')
  return { session = session, worker = worker, state = state, jobs = tonumber(jobs or 0), bytes = tonumber(bytes or 0) }
end

-- What `flush` has yet to write: each tenant's count of new jobs, and their sessions' times of use.
M.unflushed = {}
local last_uses = {}

function M.count_new(queue, size, state)
  local tenant = tenant_of(queue.session)
  call('HSET', keys.session .. queue.session, 'queued', digits(queue.jobs + 1),
    'queued_bytes', digits(queue.bytes + size), 'state', state or 'waiting')
  M.unflushed[tenant] = (M.unflushed[tenant] or 0) + 1
  last_uses[#last_uses + 1], last_uses[#last_uses + 2] = now_ms_text(), queue.session
end

-- A script that has called `push` or `count_new` calls this once, at its end.
function M.flush()
  for tenant, count in pairs(M.unflushed) do
    call('HINCRBY', keys.tenant .. tenant, 'queued', digits(count))
  end
  if #last_uses > 0 then
    call('ZADD', keys.sessions, unpack(last_uses))
  end
end

-- The job's hash must exist. Returns whether the session needs placement.
function M.push(queue, job, size)
  local worker, state = queue.worker, queue.state
  local count = call('RPUSH', keys.queue .. queue.session, job)
  M.count_new(queue, size, worker and state == 'idle' and 'ready' or state)
  if worker and state == 'idle' then
    notify.wake(worker, 'job', queue.session)
  elseif not worker and state ~= 'orphaned' and (state ~= 'waiting' or count == 1) then
    sessions.await_worker(queue.session)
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
