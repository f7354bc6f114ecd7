-- A *process request* is a process job other than `start`. It bypasses its session's queue through a
-- second list, from which the worker takes several at once. A `start` is in both, to hold back the
-- requests that name its process.
local notify = require('notify')
local outcomes = require('outcomes')
local queue = require('queue')
local M = { MAX_AT_ONCE = 32 }

function M.remove(session, job)
  local key = keys.process_requests .. session
  if call('LREM', key, 1, job) == 1 and call('EXISTS', key) == 1 then
    notify.wake_owner('process', session)
  end
end

-- Visits the requests that wait for no `start`, among the first `limit` of the list, or with 0 all.
function M.each(session, limit, visit)
  local starting = {}
  for _, job in ipairs(call('LRANGE', keys.process_requests .. session, 0, limit - 1)) do
    local op, name, state, cancel = hmget(keys.job .. job, 'op', 'process', 'state', 'cancel')
    if op == 'start' then
      starting[name] = true
    elseif not starting[name] then
      visit(job, op, state, cancel)
    end
  end
end

function M.answer_without_sandbox(job, op, state)
  if state == 'queued' then
    queue.remove(job)
  end
  if op == 'list' then
    outcomes.store(job, 'completed', '{"status":"completed","ok":true,"processes":[]}')
  elseif op == 'write' and state == 'running' then
    outcomes.fail(job, 'lost', 'sandbox_lost', false,
      'the sandbox is gone, and the process may or may not have got the data')
  else
    outcomes.fail(job, 'rejected', 'not_found', false, 'the session has no sandbox, and so no process: start it')
  end
end

-- For a request that is in the list. `target` is from queue.read.
function M.submit(target, size)
  queue.count_new(target, size, target.state)
  notify.wake(target.worker, 'process', target.session)
  if not target.worker and target.state ~= 'orphaned' then
    M.each(target.session, M.MAX_AT_ONCE, M.answer_without_sandbox)
  end
end

return M
