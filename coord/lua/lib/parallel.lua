-- Parallel jobs bypass their session's ordered queue: those marked `parallel`, and process requests.
-- Each is in the session's parallel list from its admission until it ends. So are the ordered jobs
-- that must keep their place among them: the start of a process, and exclusive jobs.
--
-- A job's `class` is "task" (the worker does it), "exclusive" (a task that ends the sandbox), "run"
-- (the guest does it, and remembers it) or "request" (a run about a process, which needs no sandbox).
-- A *poll* is a request that reads or lists. Polls have slots of their own, as they may wait for long.
local notify = require('notify')
local outcomes = require('outcomes')
local queue = require('queue')
local M = { MAX_RUNNING = 64, EXTRA_FOR_STOPS = 4, MAX_POLLS = 192 }

local WINDOW = 128 -- how far into the list a job can start, not counting up to MAX_POLLS polls

function M.add(session, job)
  if call('HSETNX', keys.job .. job, 'listed', 1) == 1 then
    call('RPUSH', keys.parallel .. session, job)
    call('HINCRBY', keys.session .. session, 'listed', 1)
  end
end

-- The list's entries, or with `all` false those that can have started. One `is_blocked` if it must
-- wait for an earlier one: an exclusive job for all, and others for those of the same process. Nothing
-- waits for a read or a list, which may be a long poll. What could write files waits for a `close`
-- or a `restore`, which would delete them, and for a `pause`, after which it may not run.
function M.entries(session, all)
  local entries, busy_processes, has_earlier, is_closing = {}, {}, false, false
  local polls = 0
  for i, job in ipairs(call('LRANGE', keys.parallel .. session, 0, all and -1 or WINDOW + M.MAX_POLLS - 1)) do
    if not all and i > WINDOW + polls then
      break
    end
    local state, class, parallel, process, retry, op =
      hmget(keys.job .. job, 'state', 'class', 'parallel', 'process', 'retry', 'op')
    entries[i] = { job = job, state = state, is_parallel = parallel, is_request = class == 'request', op = op,
      is_blocked = class == 'exclusive' and has_earlier or class == 'run' and is_closing or busy_processes[process] }
    entries[i].is_poll = class == 'request' and retry ~= false
    polls = polls + (entries[i].is_poll and 1 or 0)
    is_closing = is_closing or class == 'exclusive' and op ~= 'hibernate'
    if class ~= 'exclusive' and not entries[i].is_poll then
      has_earlier = true
      busy_processes[process or ''] = true
    end
  end
  return entries
end

-- Only the list's first entries are searched for running jobs. A Redis that has lost writes may have
-- others before them that have long ended.
function M.move_running_to_front(session)
  local entries = M.entries(session, true)
  for i = #entries, 1, -1 do
    if entries[i].is_parallel and entries[i].state == 'running' then
      call('LREM', keys.parallel .. session, 1, entries[i].job)
      call('LPUSH', keys.parallel .. session, entries[i].job)
    end
  end
end

-- Sets the state of a session that has a worker. Process requests do not count, so that they keep no
-- session from hibernating. Returns whether take.lua may have something to do.
function M.update_state(session)
  local is_running, is_queued, has_queued = false, call('EXISTS', keys.queue .. session) == 1, false
  for _, entry in ipairs(M.entries(session)) do
    has_queued = has_queued or entry.state == 'queued'
    if entry.is_parallel and not entry.is_request then
      is_running, is_queued = is_running or entry.state == 'running', is_queued or entry.state == 'queued'
    end
  end
  local job, yield = hmget(keys.session .. session, 'job', 'yield')
  call('HSET', keys.session .. session, 'state', (job or is_running) and 'busy' or is_queued and 'ready' or 'idle')
  return has_queued or (not job and (is_queued or yield))
end

local is_in_batch = false

local function on_removed(session)
  local worker = not is_in_batch and call('HGET', keys.session .. session, 'worker')
  if worker and M.update_state(session) then
    notify.wake(worker, 'job', session)
  end
end

-- Calls a function that ends many of a session's jobs, and reads the list only once afterwards.
function M.batch(session, end_jobs)
  is_in_batch = true
  end_jobs()
  is_in_batch = false
  on_removed(session)
end

-- For a listed job that has ended.
function M.remove(session, job)
  call('LREM', keys.parallel .. session, 1, job)
  call('HDEL', keys.job .. job, 'listed')
  if call('HINCRBY', keys.session .. session, 'listed', -1) == 0 then
    call('HDEL', keys.session .. session, 'listed')
  end
  on_removed(session)
end

function M.answer_without_sandbox(job)
  local state, op, listed, sent_to, session, must_exist =
    hmget(keys.job .. job, 'state', 'op', 'listed', 'sent_to', 'session', 'must_exist')
  local paused, auto_resume = hmget(keys.session .. session, 'paused', 'auto_resume')
  if state == 'queued' and listed then
    queue.remove(job)
  end
  if op == 'write' and sent_to then
    call('RPUSH', keys.ledger .. session, job)
    outcomes.fail(job, 'lost', 'sandbox_lost', false,
      'the sandbox is gone, and the process may or may not have got the data')
  elseif must_exist and not require('sessions').is_in_use(session) then
    outcomes.fail(job, 'rejected', 'session_not_found', false,
      'the session does not exist, and the job has "must_exist": it is new, closed or expired')
  elseif paused and not auto_resume then
    outcomes.fail(job, 'rejected', 'session_paused', false,
      'the session is paused: resume it, then send the job under a new id')
  elseif op == 'list' then
    outcomes.store(job, 'completed', '{"status":"completed","ok":true,"processes":[]}')
  else
    outcomes.fail(job, 'rejected', 'not_found', false, 'the session has no sandbox, and so no process: start it')
  end
end

-- For a session with no worker and no sandbox: answers the requests that wait for no `start`.
function M.answer_requests(session, all)
  local starting = {}
  for _, entry in ipairs(M.entries(session, all)) do
    local process = call('HGET', keys.job .. entry.job, 'process')
    if not entry.is_request then
      starting[process or ''] = true
    elseif entry.state == 'running' or not starting[process] then
      M.answer_without_sandbox(entry.job)
    end
  end
end

return M
