-- Empties a worker's wake list, starting the next job of each session that is ready. The worker
-- sends it right behind a blocking wait on that list, so it runs with no round trip in between.
--
-- Arguments: the worker's boot token, and the number of its connection. A higher number than before
-- means that a reply may have been lost, so every running job is handed out again.
-- Reply: "evicted", or the worker's state followed by any number of
--   {"j", session, fence, job number, body, profile, catalog revision, µs queued, 1 if cancelled,
--    how often it was started before}
--   {"c" or "o", session, fence, job number}

local MOST_WAKES, MOST_BYTES = 128, 8 * 1024 * 1024
local connection = tonumber(ARGV[4])
local boot, state, latest = unpack(call('HMGET', P .. 'worker:' .. ME, 'boot', 'state', 'connection'))
if boot ~= ARGV[3] then
  return 'evicted'
end
latest = tonumber(latest or 0)
if connection < latest then
  return {}
elseif connection > latest then
  call('HSET', P .. 'worker:' .. ME, 'connection', connection)
  for _, session in ipairs(call('SMEMBERS', P .. 'owned:' .. ME)) do
    wake(ME, 'j', session)
  end
end

local function read_job(job)
  return call('HMGET', P .. 'job:' .. job, 'body', 'admitted', 'cancel', 'expires', 'attempts')
end

-- Marks the first job of the queue that has not expired as running.
local function start_next(session, seq)
  local key = P .. 'session:' .. session
  while true do
    local job = call('LPOP', P .. 'queue:' .. session)
    if not job then
      call('HSET', key, 'state', 'idle')
      return nil
    end
    local record = read_job(job)
    count_queued(session, #record[1], -1)
    if record[4] then
      call('ZREM', P .. 'expiries', job)
    end
    if record[4] and not record[5] and tonumber(record[4]) <= now_ms() then
      fail_expired(job)
    else
      call('HSET', P .. 'job:' .. job, 'state', 'running')
      call('HSET', key, 'state', 'busy', 'job', job:sub(#tenant_of(job) + 2), 'seq', seq)
      return record
    end
  end
end

local taken, bytes = { state }, 0
local wakes = call('LPOP', P .. 'wake:' .. ME, MOST_WAKES) or {}
for _, entry in ipairs(wakes) do
  local why, session = entry:sub(1, 1), entry:sub(2)
  local worker, fence, id, seq, profile =
    unpack(call('HMGET', P .. 'session:' .. session, 'worker', 'fence', 'job', 'seq', 'profile'))
  seq = tonumber(seq or 0)
  local record
  if worker ~= ME then
    record = nil
  elseif why ~= 'j' then
    taken[#taken + 1] = { why, session, fence, seq }
  elseif bytes > MOST_BYTES then
    wake(ME, why, session)
  elseif id then
    record = read_job(tenant_of(session) .. ':' .. id)
  elseif state == 'ready' then
    seq = seq + 1
    record = start_next(session, seq)
  end
  if record then
    bytes = bytes + #record[1]
    local revision = call('HGET', P .. 'catalogs', tenant_of(session))
    taken[#taken + 1] = { 'j', session, fence, seq, record[1], profile or '', tonumber(revision or -1),
      now_us() - record[2], record[3] and 1 or 0, tonumber(record[5] or 0) }
  end
end
return taken
