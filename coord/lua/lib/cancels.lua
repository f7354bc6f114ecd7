-- Cancelling jobs. A cancel can overtake its targets, so it leaves a marker that admission checks.
-- A marker lasts for remember_sec, and after that for as long as a backlog waits in Kafka.

local MAX_CANCEL_MARKERS = 100000

local function fail_cancelled(job)
  fail(job, 'cancelled', 'cancelled', false, 'the job was cancelled before it started')
end

local function set_cancel_marker(name, value)
  local expiry = digits(now_ms() + remember_sec() * 1000)
  call('SET', P .. name, value)
  call('ZADD', P .. 'cancels', expiry, name)
  call('HSET', P .. 'meta', 'cancels_until', expiry)
  if call('ZCARD', P .. 'cancels') > MAX_CANCEL_MARKERS then
    call('DEL', P .. call('ZPOPMIN', P .. 'cancels')[1])
  end
end

-- Whether a scheduler has a backlog that it has not admitted yet.
local function is_any_behind()
  for _, scheduler in ipairs(call('ZRANGE', P .. 'schedulers', 0, -1)) do
    if call('HGET', P .. 'scheduler:' .. scheduler, 'behind') == '1' then
      return true
    end
  end
  return false
end

local function expire_cancel_markers()
  for _, name in ipairs(call('ZRANGE', P .. 'cancels', 0, now_ms(), 'BYSCORE', 'LIMIT', 0, 1000)) do
    call('ZREM', P .. 'cancels', name)
    call('DEL', P .. name)
  end
end

-- Returns the job's `target_state`.
local function cancel(job)
  local key = P .. 'job:' .. job
  local state, session, op = unpack(call('HMGET', key, 'state', 'session', 'op'))
  if state == 'queued' then
    dequeue(job)
    fail_cancelled(job)
  elseif state == 'running' then
    call('HSET', key, 'cancel', 1)
    wake(call('HGET', P .. 'session:' .. session, 'worker'), op and op ~= 'start' and 'p' or 'c', session)
  elseif not state then
    set_cancel_marker('cancel:' .. job, 1)
  end
  return state == 'done' and 'finished' or state or 'unknown'
end

-- Cancels a session's running and queued jobs, and returns their ids.
local function cancel_all(session)
  local prefix = tenant_of(session) .. ':'
  local running = call('HGET', P .. 'session:' .. session, 'job')
  local lists = { { running and prefix .. running or nil },
    call('LRANGE', P .. 'queue:' .. session, 0, -1), call('LRANGE', P .. 'asides:' .. session, 0, -1) }
  local seen, ids = {}, {}
  for _, jobs in ipairs(lists) do
    for _, job in ipairs(jobs) do
      if not seen[job] then -- the start of a process is in two lists
        seen[job] = true
        cancel(job)
        ids[#ids + 1] = job:sub(#prefix + 1)
      end
    end
  end
  return ids
end

-- Cancels the session's jobs that were sent before `record`, and are still in Kafka.
local function cancel_earlier_records(record)
  local sent, now = tonumber(record.sent), now_ms()
  set_cancel_marker('cancel-all:' .. record.session, table.concat({ record.partition, record.offset,
    digits(math.min(sent, now)), digits(math.max(sent, now)) }, ' '))
end

-- Whether a cancel for this record was admitted before it. Within a partition the offsets tell which
-- was sent first, unless Kafka has lost records and reused theirs. Across partitions only the
-- timestamps do.
local function was_cancelled(record)
  if call('DEL', P .. 'cancel:' .. record.job) == 1 then
    return true
  end
  local marker = call('GET', P .. 'cancel-all:' .. record.session)
  if not marker then
    return false
  end
  local partition, offset, earliest, latest = marker:match('^(%S+) (%d+) (%d+) (%d+)$')
  if partition == record.partition then
    return tonumber(record.offset) < tonumber(offset) and tonumber(record.sent) <= tonumber(latest)
  end
  return tonumber(record.sent) <= tonumber(earliest)
end
