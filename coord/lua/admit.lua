-- Admits a batch of records. Every answer goes to the scheduler's inbox, under the record's ticket.
--
-- Arguments: a session's limits on queued jobs and bytes, the batch's number, then FIELDS values for each record.
-- Reply: 1; or 0 if the scheduler must renew its lease first, or a recovery is on.

local FIELDS = 19
local max_jobs, max_bytes = tonumber(ARGV[3]), tonumber(ARGV[4])

local recovery, cancels_until = unpack(call('HMGET', P .. 'meta', 'recovery', 'cancels_until'))
if recovery == 'on' or call('EXISTS', P .. 'inbox:' .. ME) == 0 then
  return 0
elseif call('HGET', P .. 'scheduler:' .. ME, 'batch') == ARGV[5] then -- the reply was lost
  return 1
end

local may_be_cancelled = cancels_until and (tonumber(cancels_until) >= now_ms() or call('EXISTS', P .. 'cancels') == 1)
local is_suspended = memo(function(tenant)
  return call('SISMEMBER', P .. 'suspended', tenant) == 1
end)
local admitted, new_holds = 0, memo(function() return {} end) -- written at the end

local function read_record(at)
  return {
    ticket = ARGV[at],
    partition = ARGV[at + 1], -- TOPIC:NUMBER
    source = ARGV[at + 1] .. ':' .. ARGV[at + 2],
    offset = ARGV[at + 2],
    job = ARGV[at + 3], -- empty if the record has no id
    key = P .. 'job:' .. ARGV[at + 3],
    fingerprint = ARGV[at + 4], -- empty if the record is invalid
    session = ARGV[at + 5],
    type = ARGV[at + 6],
    profile = ARGV[at + 7],
    configured = ARGV[at + 8] == '1', -- the scheduler's config has that profile
    expires = ARGV[at + 9] ~= '0' and ARGV[at + 9],
    retry = ARGV[at + 10] == '1',
    target = ARGV[at + 11], -- empty for a cancel of all the session's jobs
    body = ARGV[at + 12],
    op = ARGV[at + 13],
    sent = ARGV[at + 14], -- Kafka's timestamp
    tenant_jobs = ARGV[at + 15] ~= '0' and ARGV[at + 15], -- its tenant's quota
    is_again = ARGV[at + 16] == '1', -- this scheduler has admitted it before
    traceparent = ARGV[at + 17],
    hold_until = ARGV[at + 18], -- the offset whose commit releases it
  }
end

local function refuse(record, kind, data)
  tell(ME, kind, record.ticket, data or '')
  call('HINCRBY', P .. 'stats', 'rejected', 1)
end

-- A scheduler that lost the partition may still be admitting, and one may read a record twice after
-- Kafka has lost others. So each ticket has an entry of its own.
local function wait(record, kind)
  make_room_for_waiters(record.job)
  local waiter = kind .. ' ' .. record.ticket .. ' ' .. ME
  call('HSET', P .. 'waiters:' .. record.job, waiter, waiter)
end

local function rare_fields(record)
  local fields = {}
  local function add(name, value)
    fields[#fields + 1] = name
    fields[#fields + 1] = value
  end
  if record.profile ~= '' then add('profile', record.profile) end
  if record.expires then add('expires', record.expires) end
  if record.retry then add('retry', '1') end
  if record.traceparent ~= '' then add('traceparent', record.traceparent) end
  if record.type == 'process' then
    add('op', record.op)
    add('process', cjson.decode(record.body).name or '')
  end
  return unpack(fields)
end

local function line_up(record)
  if record.type == 'process' then
    call('RPUSH', P .. 'asides:' .. record.session, record.job)
  end
end

-- A record of a known job: Kafka delivered the first one again, or the client sent another.
local function join(record, state, first)
  local key = record.key
  hold(record.job, record.partition, record.offset, record.hold_until)
  if state ~= 'done' and call('HGET', key, 'size') == '0' then -- a worker has announced it
    call('HSET', key, 'sent', record.sent, 'size', #record.body, 'body', record.body, rare_fields(record))
    line_up(record)
    if state == 'queued' then
      call('HINCRBY', P .. 'session:' .. record.session, 'queued_bytes', #record.body)
    end
    wake(call('HGET', P .. 'session:' .. record.session, 'worker'), 'a', record.session)
  end
  local kind = 'replay'
  if record.source == first or first == 'lost' then
    kind = 'result'
    call('HSET', key, 'first', record.source)
    local chunks = call('LRANGE', P .. 'output:' .. record.job, 0, -1)
    local next_seq = tonumber(call('HGET', key, 'chunks') or 0)
    for i, chunk in ipairs(chunks) do
      tell(ME, 'output', record.ticket, chunk, next_seq - #chunks + i - 1)
    end
  end
  if state == 'done' then
    local outcome, chunks, may_lack_chunks = unpack(call('HMGET', key, 'outcome', 'chunks', 'may_lack_chunks'))
    tell(ME, kind, record.ticket, outcome, chunks_due(record.job, chunks, may_lack_chunks))
  else
    wait(record, kind)
  end
end

local function complete(record, member, json)
  settle(record.job, 'completed', '{"status":"completed","ok":true,"' .. member .. '":' .. json .. '}')
end

-- What the job would take its session or tenant beyond, if anything.
local function full_queue(record, queue)
  local tenant = record.tenant_jobs and tenant_of(record.job)
  if queue.jobs + 1 > max_jobs then
    return "the session's queue is full at " .. digits(max_jobs) .. ' jobs (session_max_jobs)'
  elseif queue.bytes + #record.body > max_bytes then
    return "the session's queue is full at " .. digits(max_bytes) .. ' bytes (session_max_bytes)'
  elseif tenant and (call('HGET', P .. 'tenant:' .. tenant, 'queued') or 0) + (new_jobs[tenant] or 0)
    >= tonumber(record.tenant_jobs) then
    return "the tenant's queues are full at " .. record.tenant_jobs .. ' jobs (tenant_max_jobs)'
  end
end

local function set_aside(record, queue)
  count_in(queue, #record.body, queue.state)
  wake(queue.worker, 'p', record.session)
  if not queue.worker and queue.state ~= 'orphaned' then
    each_aside(record.session, MAX_ASIDES, dismiss)
  end
end

local function add_to_queue(record)
  local queue = queue_of(record.session)
  local is_aside = record.type == 'process' and record.op ~= 'start'
  -- What was let in before Redis lost its data is not turned away now.
  local full = not record.is_again and full_queue(record, queue)
  if full then
    return fail(record.job, 'rejected', 'quota_exceeded', true,
      full .. ': wait for results, then send the job under a new id')
  elseif is_aside and not queue.state then
    return dismiss(record.job, record.op)
  elseif record.expires then
    call('ZADD', P .. 'expiries', record.expires, record.job)
  end
  if is_aside then
    set_aside(record, queue)
  elseif enqueue(queue, record.job, #record.body) then
    tell(ME, 'place', 0, '')
  end
end

-- Redis has forgotten the command, and a worker that may have started it did not come to tell.
local function is_in_doubt(record)
  return record.is_again and is_joinable(record.type) and not record.retry
    and call('EXISTS', P .. 'missing') == 1
    and call('HGET', P .. 'session:' .. record.session, 'announced') ~= call('HGET', P .. 'meta', 'epoch')
end

local function admit(record)
  call('HSET', record.key, 'type', record.type, 'sent', record.sent, 'size', count_text(#record.body),
    'body', record.body, 'state', 'queued', 'fingerprint', record.fingerprint, 'session', record.session,
    'first', record.source, 'holds', '1', 'admitted', now_us_text(),
    'waiter', 'result ' .. record.ticket .. ' ' .. ME, rare_fields(record))
  line_up(record)
  local holds = new_holds[record.partition]
  holds[#holds + 1], holds[#holds + 2] = record.hold_until, record.offset .. ' ' .. record.job
  admitted = admitted + 1

  if is_in_doubt(record) then
    fail(record.job, 'lost', 'state_lost', false, 'Redis lost its data while a worker was missing:'
      .. ' the command may or may not have run. Give "retry": true to commands that are safe to run again')
  elseif record.expires and tonumber(record.expires) <= now_ms() then
    fail_expired(record.job)
  elseif record.type == 'cancel' and record.target == '' then
    may_be_cancelled = true
    local ids = cancel_all(record.session)
    cancel_earlier_records(record)
    complete(record, 'cancelled', #ids > 0 and cjson.encode(ids) or '[]')
  elseif record.type == 'cancel' then
    may_be_cancelled = true
    complete(record, 'target_state', '"' .. (record.target == record.job and 'finished' or cancel(record.target)) .. '"')
  elseif may_be_cancelled and was_cancelled(record) then
    fail_cancelled(record.job)
  elseif is_suspended[tenant_of(record.job)] then
    fail(record.job, 'rejected', 'tenant_suspended', true, 'an operator has suspended tenant "'
      .. tenant_of(record.job) .. '": once it is resumed, send the job under a new id')
  elseif record.op == 'status' and call('EXISTS', P .. 'session:' .. record.session) == 1 then
    complete(record, 'session_info', describe(record.session))
  else
    add_to_queue(record)
  end
end

-- Until some worker has told its profiles, any name may be right.
local function has_unknown_profile(record)
  return record.profile ~= '' and not record.configured
    and call('HEXISTS', P .. 'profiles', record.profile) == 0
    and call('EXISTS', P .. 'profiles') == 1
end

open_books()
for at = 6, #ARGV, FIELDS do
  local record = read_record(at)
  local key = record.key
  local known = record.job ~= '' and call('HMGET', key, 'fingerprint', 'state', 'first', 'good_until', 'holds') or {}
  if known[4] and known[5] == '0' and tonumber(record.sent) > tonumber(known[4]) then
    call('DEL', key) -- a ledger brought it back, but its id was free again when this record was sent
    known = {}
  end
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
for partition, holds in pairs(new_holds) do
  call('ZADD', P .. 'held:' .. partition, unpack(holds))
end
call('HINCRBY', P .. 'stats', 'admitted', count_text(admitted))
close_books()
call('HSET', P .. 'scheduler:' .. ME, 'batch', ARGV[5])
return 1
