-- How long Redis keeps a job: until its Kafka records are committed, and remember_sec after that.
local M = {}

local remember_sec
function M.seconds()
  remember_sec = remember_sec or call('HGET', keys.meta, 'remember_sec') or '3600'
  return remember_sec
end

-- Keeps a job, on behalf of its record at `offset`, until the offset `last` is committed.
function M.hold(job, partition, offset, last)
  if call('ZADD', keys.held .. partition, 'GT', last, offset .. ' ' .. job) == 1 then
    call('HINCRBY', keys.job .. job, 'holds', 1)
    call('PERSIST', keys.job .. job)
  end
end

-- Counts a large outcome towards remember_bytes. Returns when it leaves the count.
function M.count_outcome(job, size)
  local expiry = digits(now_ms() + M.seconds() * 1000)
  call('RPUSH', keys.large_outcomes, expiry .. ' ' .. size .. ' ' .. job)
  call('HINCRBY', keys.meta, 'outcome_bytes', size)
  return expiry
end

-- For a job that is done, and that no record holds.
function M.start_expiry(job, outcome_size)
  call('EXPIRE', keys.job .. job, M.seconds())
  if outcome_size > 1024 then
    M.count_outcome(job, outcome_size)
  end
end

-- The oldest outcomes leave the count when they expire, or shrink to their summary if it is over
-- `budget`. One that an uncommitted record holds does not expire, so it shrinks in both cases.
function M.trim_outcomes(budget)
  local total = tonumber(call('HGET', keys.meta, 'outcome_bytes') or 0)
  for _ = 1, 2000 do
    local oldest = total > 0 and call('LINDEX', keys.large_outcomes, 0)
    if not oldest then
      break
    end
    local expiry, size, job = oldest:match('^(%d+) (%d+) (.*)$')
    local is_expired = tonumber(expiry) <= now_ms()
    if not is_expired and total <= budget then
      break
    end
    local summary, holds, counted = hmget(keys.job .. job, 'summary', 'holds', 'counted')
    if summary and summary ~= '' and (counted == expiry or holds == '0' and not is_expired) then
      call('HSET', keys.job .. job, 'outcome', summary)
    end
    call('LPOP', keys.large_outcomes)
    total = call('HINCRBY', keys.meta, 'outcome_bytes', -size)
  end
end

return M
