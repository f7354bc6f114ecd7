-- Empties a worker's wake list, starting the next job of each session that is ready. The worker
-- sends it right behind a blocking wait on that list, so it runs with no round trip in between.
--
-- Arguments: the worker's boot token, and the number of its connection. A higher number than before
-- means that a reply may have been lost, so every running job is handed out again.
-- Reply: "evicted" or "recovering"; or the worker's state followed by any number of
--   {"j", session, fence, job number, catalog revision, µs queued, then the JOB_FIELDS}, and if
--     it is handed out again, the life of the guest that it may have reached
--   {"p", session, fence, 0, 0, µs queued, then the JOB_FIELDS} for an aside
--   {"a", "y", "c" or "o", session, fence, job number}
-- where "a" asks for a look at the session, and "y" that it gives up its place.

local MAX_WAKES, MAX_BYTES = '128', 8 * 1024 * 1024
local JOB_FIELDS = { 'body', 'admitted', 'cancel', 'attempts', 'fingerprint', 'first', 'sent_to',
  'interruptions', 'expires', 'traceparent' }
local connection = tonumber(ARGV[4])
local boot, state, latest, held_back =
  unpack(call('HMGET', P .. 'worker:' .. ME, 'boot', 'state', 'connection', 'held_back'))
if boot ~= ARGV[3] then
  return 'evicted'
elseif held_back == '1' then
  return 'recovering'
end
latest = tonumber(latest or 0)
if connection < latest then
  return {}
elseif connection > latest then
  call('HSET', P .. 'worker:' .. ME, 'connection', connection)
  -- These go to the front, so that no later write to a process overtakes one whose reply was lost.
  for _, session in ipairs(call('SMEMBERS', P .. 'owned:' .. ME)) do
    call('LPUSH', P .. 'wake:' .. ME, 'a' .. session)
  end
end

local function read_job(job)
  return call('HMGET', P .. 'job:' .. job, unpack(JOB_FIELDS))
end

local started = memo(function() return 0 end) -- by tenant; written at the end
local revisions = memo(function(tenant)
  return tonumber(call('HGET', P .. 'catalogs', tenant) or -1)
end)

-- Marks a queued job as running, unless it has expired.
local function start(job, record)
  local cancel, expires = record[3], record[9]
  if expires then
    call('ZREM', P .. 'expiries', job)
  end
  if expires and not cancel and tonumber(expires) <= now_ms() then
    return fail_expired(job)
  end
  return call('HSET', P .. 'job:' .. job, 'state', 'running')
end

-- Starts the first job of the queue that has not expired. `jobs` and `bytes` are what it holds.
local function start_next(session, seq, jobs, bytes)
  local key, tenant = P .. 'session:' .. session, tenant_of(session)
  while true do
    local job = call('LPOP', P .. 'queue:' .. session)
    if not job then
      call('HSET', key, 'state', 'idle')
      return nil
    end
    local record = read_job(job)
    if record[1] == '' then
      call('LPUSH', P .. 'queue:' .. session, job)
      return nil
    end
    jobs, bytes, started[tenant] = count_text(jobs - 1), count_text(bytes - #record[1]), started[tenant] + 1
    if start(job, record) then
      call('HSET', key, 'state', 'busy', 'job', job:sub(#tenant + 2), 'seq', count_text(seq),
        'queued', jobs, 'queued_bytes', bytes)
      return record
    end
    call('HSET', key, 'queued', jobs, 'queued_bytes', bytes)
  end
end

-- It was asked to make room, perhaps long ago.
local function must_yield(session)
  if call('EXISTS', P .. 'wanted') == 1 then
    return true
  end
  call('HDEL', P .. 'session:' .. session, 'yield')
  call('ZREM', P .. 'yielding', session)
end

local taken, bytes = { state }, 0

-- Those that are running go out `again`, or to be cancelled. They count as interrupted if an
-- earlier owner took them.
local function hand_out_asides(session, fence, again)
  each_aside(session, MAX_ASIDES, function(job, _, job_state, cancel)
    local record = (job_state == 'queued' or again or cancel) and read_job(job)
    if job_state == 'queued' then
      count_queued(session, #record[1], -1)
    end
    if record and (job_state == 'running' or start(job, record)) then
      if job_state == 'queued' then
        call('HSET', P .. 'job:' .. job, 'taken_under', fence)
      end
      record[8] = job_state == 'running' and call('HGET', P .. 'job:' .. job, 'taken_under') ~= fence and 1 or 0
      bytes = bytes + #record[1]
      taken[#taken + 1] = { 'p', session, fence, 0, 0, now_us() - record[2], unpack(record) }
    end
  end)
end

local function look_at(session, why)
  local key = P .. 'session:' .. session
  local worker, fence, id, seq, yield, jobs, size =
    unpack(call('HMGET', key, 'worker', 'fence', 'job', 'seq', 'yield', 'queued', 'queued_bytes'))
  if worker ~= ME then
    return
  end
  if why == 'p' or why == 'a' then
    hand_out_asides(session, fence, why == 'a')
    jobs, size = unpack(call('HMGET', key, 'queued', 'queued_bytes'))
  end
  seq = tonumber(seq or 0)
  local record
  if why ~= 'j' and why ~= 'a' then
    record = nil
  elseif id then
    local job, life = tenant_of(session) .. ':' .. id, call('HGET', key, 'life')
    record = read_job(job)
    record[#JOB_FIELDS + 1] = is_joinable(call('HGET', P .. 'job:' .. job, 'type')) and life
    if record[1] == '' then -- it was announced, and admitting it again will bring its body
      return
    end
  elseif yield and must_yield(session) then
    why = 'y'
  elseif state == 'ready' then
    record = start_next(session, seq + 1, jobs or 0, size or 0)
    seq = record and seq + 1 or seq
  end
  if record then
    bytes = bytes + #record[1]
    taken[#taken + 1] = { 'j', session, fence, seq, revisions[tenant_of(session)],
      now_us() - record[2], unpack(record) }
  end
  if why ~= 'j' and why ~= 'p' then
    taken[#taken + 1] = { why, session, fence, seq }
  end
end

local entries = call('LPOP', P .. 'wake:' .. ME, MAX_WAKES) or {}
for at, entry in ipairs(entries) do
  if bytes > MAX_BYTES then
    for back = #entries, at, -1 do
      call('LPUSH', P .. 'wake:' .. ME, entries[back])
    end
    break
  end
  look_at(entry:sub(2), entry:sub(1, 1))
end
for tenant, count in pairs(started) do
  call('HINCRBY', P .. 'tenant:' .. tenant, 'queued', count_text(-count))
end
return taken
