-- Messages to daemons, and the logs for operators.
local M = {}

-- Adds to a scheduler's inbox. One that has been removed admits its jobs again when it returns.
function M.scheduler(id, kind, ticket, data, seq)
  call('XADD', keys.inbox .. id, 'NOMKSTREAM', '*', kind, ticket, data, seq or '0')
end

function M.request_placement()
  for _, id in ipairs(call('ZRANGE', keys.schedulers, 0, -1)) do
    M.scheduler(id, 'place', 0, '')
  end
end

-- Adds a session or a job to a worker's wake list, behind the first letter of a reason that take.lua lists.
-- An orphan has no worker to wake, and its next one looks at everything.
function M.wake(worker, reason, subject)
  if worker then
    call('RPUSH', keys.wake .. worker, reason:sub(1, 1) .. subject)
  end
end

function M.wake_owner(reason, session, job)
  M.wake(call('HGET', keys.session .. session, 'worker'), reason, job or session)
end

function M.event(kind, ...)
  call('XADD', keys.events, 'MAXLEN', '~', 1000, '*', 'event', kind, ...)
end

-- Failures also have a stream of their own, so that other events do not displace them.
function M.failure(job, status, code, message)
  M.event(status, 'job', job, 'code', code)
  call('XADD', keys.failures, 'MAXLEN', '~', 200, '*', 'job', job, 'status', status, 'code', code,
    'session', call('HGET', keys.job .. job, 'session') or '', 'message', message)
end

return M
