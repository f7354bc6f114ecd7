-- Cancelling jobs. A cancel can overtake its targets, so it leaves a marker that admission checks.
-- A marker lasts for remember_sec, and after that for as long as a backlog waits in Kafka.
local notify = require('notify')
local outcomes = require('outcomes')
local parallel = require('parallel')
local queue = require('queue')
local retention = require('retention')
local running = require('running')
local util = require('util')
local M = {}

local MAX_MARKERS = 100000

-- keys.cancels lists the markers' keys without the prefix.
local function set_marker(key, value)
  local expiry = digits(now_ms() + retention.seconds() * 1000)
  call('SET', key, value)
  call('ZADD', keys.cancels, expiry, key:sub(#keys.prefix + 1))
  call('HSET', keys.meta, 'cancels_until', expiry)
  if call('ZCARD', keys.cancels) > MAX_MARKERS then
    call('DEL', keys.prefix .. call('ZPOPMIN', keys.cancels)[1])
  end
end

function M.delete_marker(key)
  call('ZREM', keys.cancels, key:sub(#keys.prefix + 1))
  call('DEL', key)
end

function M.expire_markers()
  for _, name in ipairs(util.due(keys.cancels, now_ms())) do
    M.delete_marker(keys.prefix .. name)
  end
end

function M.fail(job, message)
  outcomes.fail(job, 'cancelled', 'cancelled', false, message or 'the job was cancelled before it started')
end

-- Returns the job's `target_state`. A queued job fails with `message`, if that is given.
function M.cancel(job, message)
  local state, session = hmget(keys.job .. job, 'state', 'session')
  if state == 'queued' then
    queue.remove(job)
    M.fail(job, message)
  elseif state == 'running' then
    call('HSET', keys.job .. job, 'cancel', 1)
    notify.wake_owner('cancel', session, job)
  elseif not state then
    set_marker(keys.cancel .. job, 1)
  end
  return state == 'done' and 'finished' or state or 'unknown'
end

-- Cancels a session's running and queued jobs, or those that `accepts`, and returns their ids.
function M.cancel_all(session, message, accepts)
  local lists = { { running.ordered(session) or nil }, call('LRANGE', keys.queue .. session, 0, -1),
    call('LRANGE', keys.parallel .. session, 0, -1) }
  local seen, ids = {}, {}
  parallel.batch(session, function()
    for _, jobs in ipairs(lists) do
      for _, job in ipairs(jobs) do
        if not seen[job] and (not accepts or accepts(job)) then -- an ordered job may be in the parallel list too
          seen[job] = true
          M.cancel(job, message)
          ids[#ids + 1] = job:match(':(.*)')
        end
      end
    end
  end)
  return ids
end

local function may_run_long(job)
  local job_type, op = hmget(keys.job .. job, 'type', 'op')
  return job_type == 'exec' or job_type == 'code' or job_type == 'process' or op == 'watch'
end

-- A pause waits only for jobs that end soon by themselves.
function M.cancel_for_pause(session)
  M.cancel_all(session, 'the job was cancelled, as its session is being paused', may_run_long)
end

-- For a `close` with `force`. Several of them do not cancel one another.
function M.cancel_for_close(session)
  M.cancel_all(session, 'the job was cancelled, as its session is being closed', function(job)
    local job_type, op = hmget(keys.job .. job, 'type', 'op')
    return job_type ~= 'session' or op ~= 'close'
  end)
end

-- For a `close` that waits for earlier parallel jobs. A watch among them may wait for long.
function M.cancel_watches_before(session, close)
  for _, entry in ipairs(parallel.entries(session)) do
    if entry.job == close then
      return
    elseif entry.op == 'watch' then
      M.cancel(entry.job, 'the job was cancelled, as its session is being closed')
    end
  end
end

-- Cancels the session's jobs that were sent before `record`, and are still in Kafka.
function M.cancel_earlier_records(record)
  local sent, now = tonumber(record.sent_ms), now_ms()
  set_marker(keys.cancel_all .. record.session, table.concat({ record.partition, record.offset,
    digits(math.min(sent, now)), digits(math.max(sent, now)) }, ' '))
end

-- Whether a cancel for this record was admitted before it. Within a partition the offsets tell which
-- was sent first, unless Kafka has lost records and reused theirs. Across partitions only the
-- timestamps do.
function M.was_cancelled(record)
  if call('DEL', keys.cancel .. record.job) == 1 then
    return true
  end
  local marker = call('GET', keys.cancel_all .. record.session)
  if not marker then
    return false
  end
  local partition, offset, earliest, latest = marker:match('^(%S+) (%d+) (%d+) (%d+)$')
  if partition == record.partition then
    return tonumber(record.offset) < tonumber(offset) and tonumber(record.sent_ms) <= tonumber(latest)
  end
  return tonumber(record.sent_ms) <= tonumber(earliest)
end

return M
