-- Admits a batch of records. Every answer goes to the scheduler's inbox, under the record's ticket.
--
-- Arguments: a session's limits on queued jobs and bytes, then FIELDS values for each record.
-- Reply: 1, or 0 if the scheduler must renew its lease first.

local FIELDS = 13
local most_jobs, most_bytes = tonumber(ARGV[3]), tonumber(ARGV[4])

if call('EXISTS', P .. 'inbox:' .. ME) == 0 then
  return 0
end

local function read_record(at)
  return {
    ticket = ARGV[at],
    partition = ARGV[at + 1], -- TOPIC:NUMBER
    offset = ARGV[at + 2],
    job = ARGV[at + 3], -- empty if the record has no id
    fingerprint = ARGV[at + 4], -- empty if the record is invalid
    session = ARGV[at + 5],
    type = ARGV[at + 6],
    profile = ARGV[at + 7],
    configured = ARGV[at + 8] == '1', -- the scheduler's config has that profile
    expires = tonumber(ARGV[at + 9]),
    retry = ARGV[at + 10] == '1',
    target = ARGV[at + 11],
    body = ARGV[at + 12],
  }
end

local function refuse(record, kind, data)
  tell(ME, kind, record.ticket, data or '')
  call('HINCRBY', P .. 'stats', 'rejected', 1)
end

-- Keeps the job until this record's offset is committed. Returns 1 the first time, else 0.
local function hold(record)
  return call('ZADD', P .. 'held:' .. record.partition, record.offset,
    record.offset .. ' ' .. record.job)
end

-- A scheduler that lost the partition may still be admitting, so each one has an entry of its own.
local function wait(record, kind)
  call('HSET', P .. 'waiters:' .. record.job, record.source .. ' ' .. ME,
    kind .. ' ' .. record.ticket .. ' ' .. ME)
end

-- A record of a known job: Kafka delivered the first one again, or the client sent another.
local function join(record, state, first)
  local key = P .. 'job:' .. record.job
  if hold(record) == 1 then
    call('HINCRBY', key, 'holds', 1)
    call('PERSIST', key)
  end
  local kind = 'replay'
  if record.source == first then
    kind = 'result'
    local chunks = call('LRANGE', P .. 'output:' .. record.job, 0, -1)
    local next_seq = tonumber(call('HGET', key, 'chunks') or 0)
    for i, chunk in ipairs(chunks) do
      tell(ME, 'output', record.ticket, chunk, next_seq - #chunks + i - 1)
    end
  end
  if state == 'done' then
    tell(ME, kind, record.ticket, call('HGET', key, 'outcome'))
  else
    wait(record, kind)
  end
end

local function fail_cancelled(job)
  fail(job, 'cancelled', 'cancelled', false, 'the job was cancelled before it started')
end

local function cancel(record)
  local key = P .. 'job:' .. record.target
  local state, session = unpack(call('HMGET', key, 'state', 'session'))
  if record.target == record.job then
    state = 'done'
  elseif state == 'queued' then
    dequeue(record.target)
    fail_cancelled(record.target)
  elseif state == 'running' then
    call('HSET', key, 'cancel', 1)
    wake(call('HGET', P .. 'session:' .. session, 'worker'), 'c', session)
  elseif not state then
    call('SET', P .. 'cancel:' .. record.target, 1, 'EX',
      call('HGET', P .. 'meta', 'remember_sec') or 3600)
  end
  local seen = state == 'done' and 'finished' or state or 'unknown'
  settle(record.job, 'completed', '{"status":"completed","ok":true,"target_state":"' .. seen .. '"}')
end

local function enqueue(record)
  local key = P .. 'session:' .. record.session
  local worker, state, queued, bytes =
    unpack(call('HMGET', key, 'worker', 'state', 'queued', 'queued_bytes'))
  queued, bytes = (queued or 0) + 1, (bytes or 0) + #record.body
  if queued > most_jobs or bytes > most_bytes then
    local limit = queued > most_jobs and digits(most_jobs) .. ' jobs (session_max_jobs)'
      or digits(most_bytes) .. ' bytes (session_max_bytes)'
    return fail(record.job, 'rejected', 'quota_exceeded', true, "the session's queue is full at "
      .. limit .. ': wait for results, then send the job under a new id')
  end

  call('RPUSH', P .. 'queue:' .. record.session, record.job)
  call('ZADD', P .. 'sessions', now_ms(), record.session)
  if record.expires > 0 then
    call('ZADD', P .. 'expiries', record.expires, record.job)
  end
  local wakes = worker and state == 'idle'
  call('HSET', key, 'queued', queued, 'queued_bytes', bytes, 'state', wakes and 'ready' or state or 'idle')
  if wakes then
    wake(worker, 'j', record.session)
  elseif not worker and (state ~= 'waiting' or queued == 1) then
    await_worker(record.session)
    tell(ME, 'place', 0, '')
  end
end

local function admit(record)
  local fields = {
    'state', 'queued', 'fingerprint', record.fingerprint, 'session', record.session,
    'type', record.type, 'first', record.source, 'holds', 1, 'admitted', digits(now_us()),
    'size', #record.body, 'body', record.body,
  }
  local function add(name, value)
    fields[#fields + 1] = name
    fields[#fields + 1] = value
  end
  if record.profile ~= '' then add('profile', record.profile) end
  if record.expires > 0 then add('expires', digits(record.expires)) end
  if record.retry then add('retry', 1) end
  call('HSET', P .. 'job:' .. record.job, unpack(fields))
  hold(record)
  wait(record, 'result')
  call('HINCRBY', P .. 'stats', 'admitted', 1)

  if record.expires > 0 and record.expires <= now_ms() then
    fail_expired(record.job)
  elseif record.type == 'cancel' then
    cancel(record)
  elseif call('DEL', P .. 'cancel:' .. record.job) == 1 then
    fail_cancelled(record.job)
  else
    enqueue(record)
  end
end

-- Until some worker has told its profiles, any name may be right.
local function has_unknown_profile(record)
  return record.profile ~= '' and not record.configured
    and call('HEXISTS', P .. 'profiles', record.profile) == 0
    and call('EXISTS', P .. 'profiles') == 1
end

for at = 5, #ARGV, FIELDS do
  local record = read_record(at)
  record.source = record.partition .. ':' .. record.offset
  local known = record.job ~= '' and call('HMGET', P .. 'job:' .. record.job, 'fingerprint', 'state', 'first') or {}
  if known[1] == record.fingerprint then
    join(record, known[2], known[3])
  elseif known[1] then
    refuse(record, 'conflict')
  elseif record.fingerprint == '' then
    refuse(record, 'invalid')
  elseif has_unknown_profile(record) then
    refuse(record, 'profile', table.concat(call('HKEYS', P .. 'profiles'), ', '))
  else
    admit(record)
  end
end
return 1
