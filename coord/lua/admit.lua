-- Admits a batch of Kafka records. Each answer goes to the scheduler's inbox, under the record's
-- ticket. The verdict is "recovering", or "evicted" if the scheduler must renew its lease first.
local cancels = require('cancels')
local notify = require('notify')
local outcomes = require('outcomes')
local queue = require('queue')

if meta.recovery == 'on' then
  return { verdict = 'recovering' }
elseif call('EXISTS', keys.inbox .. ME) == 0 then
  return { verdict = 'evicted' }
elseif call('HGET', keys.scheduler .. ME, 'batch') == args.batch then -- the reply was lost
  return {}
end

local cancels_until = call('HGET', keys.meta, 'cancels_until')
local may_be_cancelled = cancels_until and (tonumber(cancels_until) >= now_ms() or call('EXISTS', keys.cancels) == 1)
local suspended = {} -- a cache, by tenant
local admitted, new_holds = 0, {} -- written at the end

local function reject(record, kind, data)
  notify.scheduler(ME, kind, record.ticket, data or '')
  call('HINCRBY', keys.stats, 'rejected', 1)
  if kind == 'profile' and call('EXISTS', keys.expected .. record.job) == 1 then -- see job_expect.lua
    call('HSET', keys.expected .. record.job, 'outcome', outcomes.encode_error(record.job, 'rejected', 'invalid_job',
      false, 'field "profile" names no profile of this fleet: use one of ' .. data))
  end
end

-- Writes the job's body and what comes from it, and the fields that follow.
local function store(record, ...)
  local key = keys.job .. record.job
  call('HSET', key, 'sent', record.sent_ms, 'size', digits(#record.body), 'body', record.body, ...)
  if record.profile then call('HSET', key, 'profile', record.profile) end
  if record.expires_ms then call('HSET', key, 'expires', record.expires_ms) end
  if record.retry then call('HSET', key, 'retry', '1') end
  if record.traceparent then call('HSET', key, 'traceparent', record.traceparent) end
  if record.op then call('HSET', key, 'op', record.op) end
  if record.parallel then call('HSET', key, 'parallel', '1') end
  if record.process then call('HSET', key, 'process', record.process) end
  if record.must_exist then call('HSET', key, 'must_exist', '1') end
end

-- For digits that are too many for Lua's numbers.
local function is_greater(a, b)
  return #a > #b or (#a == #b and a > b)
end

-- Whether Kafka has lost the first record of an unfinished job, as it would have come before this one
-- in their partition. No scheduler then takes the job's output, and a full stream holds it for ever.
local function has_lost_first(record, first)
  if first:match('^(.*):') ~= record.partition then
    return false
  end
  for _, waiter in ipairs(outcomes.waiters(record.job, call('HGET', keys.job .. record.job, 'waiter'))) do
    local ticket, scheduler = waiter:match('^result (%d+) (.*)$')
    if scheduler == ME and is_greater(ticket, args.dropped_ticket) then
      return false
    end
  end
  return true
end

-- A record of a known job: Kafka delivered the first one again, or the client sent another.
local function join(record, source, state, first)
  local key = keys.job .. record.job
  require('retention').hold(record.job, record.partition, record.offset, record.hold_until)
  if state ~= 'done' and call('HGET', key, 'size') == '0' then -- a worker has announced it
    store(record)
    if state == 'queued' then
      call('HINCRBY', keys.session .. record.session, 'queued_bytes', #record.body)
    end
    notify.wake_owner('all', record.session)
  end
  local kind = 'replay'
  if source == first or first == 'lost' or (state ~= 'done' and has_lost_first(record, first or '')) then
    kind = 'result'
    call('HSET', key, 'first', source)
    local chunks = call('LRANGE', keys.output .. record.job, 0, -1)
    local next_seq = tonumber(call('HGET', key, 'chunks') or 0)
    for i, chunk in ipairs(chunks) do
      notify.scheduler(ME, 'output', record.ticket, chunk, next_seq - #chunks + i - 1)
    end
  end
  if state == 'done' then
    local outcome, chunks, may_lack_chunks = hmget(key, 'outcome', 'chunks', 'may_lack_chunks')
    notify.scheduler(ME, kind, record.ticket, outcome, outcomes.chunks_due(record.job, chunks, may_lack_chunks))
  else
    -- A scheduler that lost the partition may still be admitting, and one may read a record twice
    -- after Kafka has lost others. So each ticket has an entry of its own.
    local waiter = kind .. ' ' .. record.ticket .. ' ' .. ME
    call('HSET', outcomes.waiters_hash(record.job), waiter, waiter)
  end
end

local function complete(record, member, json)
  outcomes.store(record.job, 'completed', '{"status":"completed","ok":true,"' .. member .. '":' .. json .. '}')
end

-- Redis may have lost a session, so only a worker can tell from the store that it does not exist.
local function needs_existence_check(record)
  return record.must_exist and (not require('sessions').is_in_use(record.session)
    or call('HEXISTS', keys.session .. record.session, 'reindexed') == 1)
end

-- A worker that knows better answers instead, unless that could mean waiting for the session's queue.
local function answer_status(record)
  local state, reindexed = hmget(keys.session .. record.session, 'state', 'reindexed')
  if not state or reindexed or needs_existence_check(record) then
    return false
  end
  local info, is_outdated = require('session_info').encode(record.session, record.profile)
  if is_outdated and (state == 'idle' or state == 'hibernated') then
    return false
  end
  complete(record, 'session_info', info)
  return true
end

-- The limit of its session or tenant that the job would exceed, if any.
local function exceeded_limit(record, tenant, target)
  if target.jobs + 1 > args.session_max_jobs then
    return "the session's queue is full at " .. digits(args.session_max_jobs) .. ' jobs (session_max_jobs)'
  elseif target.bytes + #record.body > args.session_max_bytes then
    return "the session's queue is full at " .. digits(args.session_max_bytes) .. ' bytes (session_max_bytes)'
  elseif record.tenant_max_jobs and record.tenant_max_jobs
    <= (call('HGET', keys.tenant .. tenant, 'queued') or 0) + (queue.unflushed[tenant] or 0) then
    return "the tenant's queues are full at " .. digits(record.tenant_max_jobs) .. ' jobs (tenant_max_jobs)'
  end
end

-- After a recovery, the outcome of a request that is sent again may be only in the store. A worker
-- must then read the session's ledger, as it does for any other parallel job.
local function may_be_in_stored_ledger(record, target)
  if record.class ~= 'request' or record.retry or target.worker or target.state == 'orphaned' then
    return false
  end
  local recovery_at = call('HGET', keys.meta, 'recovery_at')
  return recovery_at and now_ms() - recovery_at < require('retention').seconds() * 1000
end

local function enqueue(record, tenant)
  local target = queue.read(record.session)
  if may_be_in_stored_ledger(record, target) or (record.class == 'request' and needs_existence_check(record)) then
    record.class = 'run'
    call('HSET', keys.job .. record.job, 'class', record.class)
  end
  -- A job that was admitted before Redis lost its data is not rejected now.
  local exceeded = not record.was_admitted and exceeded_limit(record, tenant, target)
  if exceeded then
    return outcomes.fail(record.job, 'rejected', 'quota_exceeded', true,
      exceeded .. ': wait for results, then send the job under a new id')
  elseif record.class == 'request' and not target.state then
    return require('parallel').answer_without_sandbox(record.job)
  elseif record.expires_ms then
    call('ZADD', keys.expiries, record.expires_ms, record.job)
  end
  if record.must_exist and not target.state then -- see sessions.deactivate
    call('HSET', keys.session .. record.session, 'tentative', 1)
  end
  if queue.push(target, record.job, #record.body, record) then
    notify.scheduler(ME, 'place', 0, '')
  end
end

-- A cancel takes effect here. If it has found nothing, a worker may yet have to refuse it, and
-- otherwise copies the answer from the job's body.
local function admit_cancel(record, tenant)
  local member, json, has_found
  if record.target then
    local state = record.target == record.job and 'finished' or cancels.cancel(record.target)
    member, json, has_found = 'target_state', cjson.encode(state), state == 'queued' or state == 'running'
  else
    local ids = cancels.cancel_all(record.session)
    cancels.cancel_earlier_records(record)
    member, json, has_found = 'cancelled', #ids > 0 and cjson.encode(ids) or '[]', #ids > 0
  end
  if has_found or suspended[tenant] == 1 or not needs_existence_check(record) then
    return complete(record, member, json)
  end
  if record.target then
    record.body = record.body:sub(1, -2) .. ',"target_state":' .. json .. '}'
    store(record)
  end
  enqueue(record, tenant)
end

-- Redis has lost the command, and a worker that may have started it has not announced itself.
local function is_in_doubt(record)
  return record.was_admitted and require('running').is_joinable(record.class) and not record.retry
    and call('EXISTS', keys.unannounced) == 1
    and call('HGET', keys.session .. record.session, 'announced') ~= meta.epoch
end

local function admit(record, source)
  local job, tenant = record.job, tenant_of(record.job)
  store(record, 'type', record.type, 'class', record.class, 'state', 'queued', 'fingerprint', record.fingerprint,
    'session', record.session, 'first', source, 'holds', '1', 'admitted', now_us_text(),
    'waiter', 'result ' .. record.ticket .. ' ' .. ME)
  local holds = new_holds[record.partition] or {}
  holds[#holds + 1], holds[#holds + 2] = record.hold_until, record.offset .. ' ' .. job
  new_holds[record.partition], admitted = holds, admitted + 1
  suspended[tenant] = suspended[tenant] or call('SISMEMBER', keys.suspended, tenant)

  if is_in_doubt(record) then
    outcomes.fail(job, 'lost', 'state_lost', false, 'Redis lost its data while a worker was missing:'
      .. ' the command may or may not have run. Give "retry": true to commands that are safe to run again')
  elseif record.expires_ms and tonumber(record.expires_ms) <= now_ms() then
    outcomes.fail_expired(job)
  elseif record.type == 'cancel' then
    may_be_cancelled = true
    admit_cancel(record, tenant)
  elseif may_be_cancelled and cancels.was_cancelled(record) then
    cancels.fail(job)
  elseif suspended[tenant] == 1 then
    outcomes.fail(job, 'rejected', 'tenant_suspended', true,
      'an operator has suspended tenant "' .. tenant .. '": once it is resumed, send the job under a new id')
  elseif record.op == 'pause' then
    cancels.cancel_for_pause(record.session)
    enqueue(record, tenant)
  elseif record.force then
    cancels.cancel_for_close(record.session)
    enqueue(record, tenant)
  elseif record.op ~= 'status' or not answer_status(record) then
    enqueue(record, tenant)
  end
end

-- Until some worker has reported its profiles, any name may be right.
local function has_unknown_profile(record)
  return record.profile and not record.is_profile_configured
    and call('HEXISTS', keys.profiles, record.profile) == 0 and call('EXISTS', keys.profiles) == 1
end

for _, record in ipairs(args.records) do
  local source = record.partition .. ':' .. record.offset
  local fingerprint, state, first, good_until, holds
  if record.job then
    fingerprint, state, first, good_until, holds =
      hmget(keys.job .. record.job, 'fingerprint', 'state', 'first', 'good_until', 'holds')
  end
  if good_until and holds == '0' and tonumber(record.sent_ms) > tonumber(good_until) then
    call('DEL', keys.job .. record.job) -- restored from a ledger, but its id was free when this was sent
    fingerprint = nil
  end
  if fingerprint and fingerprint == record.fingerprint then
    join(record, source, state, first)
  elseif fingerprint then
    reject(record, 'conflict')
  elseif not record.fingerprint then
    reject(record, 'invalid')
  elseif has_unknown_profile(record) then
    reject(record, 'profile', table.concat(call('HKEYS', keys.profiles), ', '))
  else
    admit(record, source)
  end
end
for partition, holds in pairs(new_holds) do
  call('ZADD', keys.held .. partition, unpack(holds))
end
call('HINCRBY', keys.stats, 'admitted', digits(admitted))
queue.flush()
call('HSET', keys.scheduler .. ME, 'batch', args.batch)
return {}
