-- Ending a job, and answering the schedulers that wait for it.
local notify = require('notify')
local retention = require('retention')
local M = {}

-- A waiter is "KIND TICKET SCHEDULER". A job mostly has just one, `only`, which is then its field
-- `waiter`. Several are the values of a hash.
function M.waiters(job, only)
  return only and only ~= '' and { only } or call('HVALS', keys.waiters .. job)
end

-- Moves the only waiter into that hash, and returns the hash's key.
function M.waiters_hash(job)
  local only = call('HGET', keys.job .. job, 'waiter')
  if only and only ~= '' then
    call('HSET', keys.waiters .. job, only, only)
    call('HDEL', keys.job .. job, 'waiter')
  end
  return keys.waiters .. job
end

-- How many chunks of its stream must have reached the scheduler that publishes a job's result, or -1
-- if Redis may have lost some.
function M.chunks_due(job, chunks, may_lack_chunks)
  return may_lack_chunks and '-1' or chunks and call('EXISTS', keys.output .. job) == 1 and chunks or '0'
end

-- Stores a job's outcome and sends it to every waiter. `summary` replaces it if space runs short.
-- Without a `status` the statistics do not count it.
function M.store(job, status, outcome, summary)
  local key = keys.job .. job
  local only, holds, listed, session, chunks, may_lack_chunks =
    hmget(key, 'waiter', 'holds', 'listed', 'session', 'chunks', 'may_lack_chunks')
  local waiters = M.waiters(job, only)
  for _, waiter in ipairs(waiters) do
    local kind, ticket, scheduler = waiter:match('^(%a+) (%d+) (.*)$')
    notify.scheduler(scheduler, kind, ticket, outcome, M.chunks_due(job, chunks, may_lack_chunks))
  end
  if waiters[1] ~= only then
    call('DEL', keys.waiters .. job)
  end
  call('HSET', key, 'state', 'done', 'outcome', outcome, 'summary', summary or '', 'ended', now_ms_text(),
    'body', '', 'waiter', '')
  if status then
    call('HINCRBY', keys.stats, status, '1')
  end
  if holds == '0' then
    retention.start_expiry(job, #outcome)
  end
  if listed then
    require('parallel').remove(session, job)
  end
end

-- An outcome with one of the errors of lib/util/error.h.
function M.encode_error(job, status, code, retryable, message)
  local outcome = { status = status, ok = false, error = { code = code, message = message, retryable = retryable } }
  local job_type = call('HGET', keys.job .. job, 'type') or call('HGET', keys.expected .. job, 'type')
  if job_type == 'exec' or job_type == 'code' then
    outcome.stdout, outcome.stderr = '', ''
    outcome.stdout_truncated, outcome.stderr_truncated = false, false
  end
  if job_type == 'exec' then
    outcome.exit_code = cjson.null
  elseif job_type == 'code' then -- cjson writes an empty table as an object
    return '{"outputs":[],"exception":null,' .. cjson.encode(outcome):sub(2)
  end
  return cjson.encode(outcome)
end

function M.fail(job, status, code, retryable, message)
  M.store(job, status, M.encode_error(job, status, code, retryable, message))
  if status == 'failed' or status == 'lost' then
    notify.failure(job, status, code, message)
  end
end

function M.fail_expired(job)
  M.fail(job, 'rejected', 'expired', false,
    'the job had not started by its "expires_at": send it under a new id with a later time')
end

return M
