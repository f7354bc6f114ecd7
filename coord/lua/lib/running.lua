-- A session's running jobs, and what becomes of them when its worker goes. At most one of them is
-- from the ordered queue, and the session's field `job` has its id. The others are parallel.
local outcomes = require('outcomes')
local parallel = require('parallel')
local queue = require('queue')
local M = {}

local MAX_ATTEMPTS, MAX_OWNERS = 3, 20

function M.ordered(session)
  local id = call('HGET', keys.session .. session, 'job')
  return id and tenant_of(session) .. ':' .. id
end

function M.all(session, without_requests)
  local jobs = { M.ordered(session) or nil }
  for _, entry in ipairs(parallel.entries(session)) do
    if entry.is_parallel and entry.state == 'running' and not (without_requests and entry.is_request) then
      jobs[#jobs + 1] = entry.job
    end
  end
  return jobs
end

-- Call it before a running job ends or is requeued other than by finish.lua.
function M.forget(session, job)
  if job == M.ordered(session) then
    call('HDEL', keys.session .. session, 'job')
  end
end

-- Whether a guest remembers a job of this class, so that the session's next owner can join it.
function M.is_joinable(class)
  return class == 'run' or class == 'request'
end

-- An ordered job goes back to the head of the queue. A parallel one has kept its place.
function M.requeue(session, job)
  if job == M.ordered(session) then
    call('HDEL', keys.session .. session, 'job')
    call('LPUSH', keys.queue .. session, job)
  end
  call('HSET', keys.job .. job, 'state', 'queued')
  call('HDEL', keys.job .. job, 'sent_to')
  queue.adjust_counts(session, 1, call('HGET', keys.job .. job, 'size'))
end

-- Records where the worker has sent its jobs, and how many of their runs were lost.
function M.store_progress(session, jobs)
  for _, job in ipairs(jobs) do
    local key = keys.job .. tenant_of(session) .. ':' .. job.id
    local state, seq = hmget(key, 'state', 'seq')
    if state == 'running' and seq == job.seq then
      call('HSET', key, 'attempts', job.attempts)
      if job.sent_to then
        call('HSET', key, 'sent_to', job.sent_to)
      else
        call('HDEL', key, 'sent_to')
      end
    end
  end
end

-- Records which guest instance the jobs may have reached.
function M.on_handover(session, guest_instance)
  for _, job in ipairs(guest_instance and M.all(session) or {}) do
    if M.is_joinable(call('HGET', keys.job .. job, 'class')) then
      call('HSETNX', keys.job .. job, 'sent_to', guest_instance)
    end
  end
end

-- A job that has seen too many workers go may be the cause, so it fails.
function M.on_worker_lost(session, guest_instance)
  M.on_handover(session, guest_instance)
  for _, job in ipairs(M.all(session)) do
    local job_type = call('HGET', keys.job .. job, 'type')
    if job_type == 'register' or job_type == 'skill' then
      -- It may have changed the catalog and not yet mirrored it. Now the next job reads the store.
      call('HDEL', keys.catalogs, tenant_of(session))
    end
    if call('HINCRBY', keys.job .. job, 'interruptions', 1) >= MAX_OWNERS then
      M.forget(session, job)
      outcomes.fail(job, 'lost', 'sandbox_lost', false, 'one worker after another went away while it had this job')
    end
  end
end

-- A command that may have reached the sandbox is lost with it, unless it may be retried. Any other
-- job starts over. Process requests are left to parallel.answer_requests.
function M.on_sandbox_lost(session, why)
  for _, job in ipairs(M.all(session, true)) do
    local sent_to, retry, cancel = hmget(keys.job .. job, 'sent_to', 'retry', 'cancel')
    if not sent_to or (retry and not cancel and call('HINCRBY', keys.job .. job, 'attempts', 1) < MAX_ATTEMPTS) then
      M.requeue(session, job)
    else
      M.forget(session, job)
      call('RPUSH', keys.ledger .. session, job)
      outcomes.fail(job, 'lost', 'sandbox_lost', false, why .. ': the command may or may not have run.'
        .. ' Give "retry": true to commands that are safe to run again')
    end
  end
end

return M
