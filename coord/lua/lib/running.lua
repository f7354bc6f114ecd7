-- The job that a session has taken from its queue, and what becomes of it when its worker goes.
local outcomes = require('outcomes')
local queue = require('queue')
local M = {}

local MAX_ATTEMPTS, MAX_OWNERS = 3, 20

function M.get(session)
  local id = call('HGET', keys.session .. session, 'job')
  return id and tenant_of(session) .. ':' .. id
end

function M.clear(session)
  call('HDEL', keys.session .. session, 'job')
end

-- Whether a guest remembers a job of this type, so that the session's next owner can join it.
function M.is_joinable(job_type)
  return job_type == 'exec' or job_type == 'file' or job_type == 'process'
end

-- Puts the running job, if there is one, back at the head of the queue.
function M.requeue(session)
  local job = M.get(session)
  if job then
    M.clear(session)
    call('HSET', keys.job .. job, 'state', 'queued')
    call('HDEL', keys.job .. job, 'sent_to')
    call('LPUSH', keys.queue .. session, job)
    queue.adjust_counts(session, 1, call('HGET', keys.job .. job, 'size'))
  end
end

-- Records which guest instance the job may have reached. A job that has seen too many workers go
-- may be the cause, so it fails.
function M.on_worker_lost(session, guest_instance)
  local job = M.get(session)
  if not job then
    return
  end
  local job_type = call('HGET', keys.job .. job, 'type')
  if M.is_joinable(job_type) and guest_instance then
    call('HSETNX', keys.job .. job, 'sent_to', guest_instance)
  elseif job_type == 'register' or job_type == 'skill' then
    -- It may have changed the catalog and not yet mirrored it. Now the next job reads the store.
    call('HDEL', keys.catalogs, tenant_of(session))
  end
  if call('HINCRBY', keys.job .. job, 'interruptions', 1) >= MAX_OWNERS then
    M.clear(session)
    outcomes.fail(job, 'lost', 'sandbox_lost', false, 'one worker after another went away while it had this job')
  end
end

-- A command that may have reached the sandbox is lost with it, unless it may be retried. Any other
-- job starts over.
function M.on_sandbox_lost(session, why)
  local job = M.get(session)
  if not job then
    return
  end
  local sent_to, retry, cancel = hmget(keys.job .. job, 'sent_to', 'retry', 'cancel')
  if not sent_to or (retry and not cancel and call('HINCRBY', keys.job .. job, 'attempts', 1) < MAX_ATTEMPTS) then
    return M.requeue(session)
  end
  M.clear(session)
  call('RPUSH', keys.ledger .. session, job)
  outcomes.fail(job, 'lost', 'sandbox_lost', false, why .. ': the command may or may not have run.'
    .. ' Give "retry": true to commands that are safe to run again')
end

return M
