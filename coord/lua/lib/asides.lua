-- An *aside* is a process job other than `start`. It is not in its session's queue, but in a second
-- list, from which the worker gets several at once. A `start` is in both, to hold back the asides
-- that name its process.

local MAX_ASIDES = 32

-- Visits the asides that wait for no `start`, among the first `most` of the list, or with 0 all.
local function each_aside(session, most, visit)
  local starting = {}
  for _, job in ipairs(call('LRANGE', P .. 'asides:' .. session, 0, most - 1)) do
    local op, name, state, cancel = unpack(call('HMGET', P .. 'job:' .. job, 'op', 'process', 'state', 'cancel'))
    if op == 'start' then
      starting[name] = true
    elseif not starting[name] then
      visit(job, op, state, cancel)
    end
  end
end

-- Answers an aside of a session that has no sandbox.
local function dismiss(job, op, state)
  if state == 'queued' then
    dequeue(job)
  end
  if op == 'list' then
    settle(job, 'completed', '{"status":"completed","ok":true,"processes":[]}')
  elseif op == 'write' and state == 'running' then
    fail(job, 'lost', 'sandbox_lost', false, 'the sandbox is gone, and the process may or may not have got the data')
  else
    fail(job, 'rejected', 'not_found', false, 'the session has no sandbox, and so no process: start it')
  end
end
