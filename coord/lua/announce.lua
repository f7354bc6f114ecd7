-- Tells Redis what it has lost of a session: in a recovery from a worker's memory, or later from the
-- session's record in the store. What Redis has is kept where the worker knows no better.
--
-- Arguments: the session and its fence; the epoch that is being recovered, or "" if the caller has
-- the session anyway; then as JSON the session's fields, its ledger in the form of
-- worker/session/ledger.h, and the job in hand. Each of those may be null. Last, the number of the
-- latest job that the caller has taken.
-- Reply: "busy" if that job is running afterwards, else "idle"; or "fenced" or "unknown".

local session, fence, recovered = ARGV[3], ARGV[4], ARGV[5]
local fields, ledger, in_hand = cjson.decode(ARGV[6]), cjson.decode(ARGV[7]), cjson.decode(ARGV[8])
local key, tenant = P .. 'session:' .. session, tenant_of(session)

-- By the time of a repeat, the session may have started its next job.
local function verdict()
  local id, seq = unpack(call('HMGET', key, 'job', 'seq'))
  return id and seq == ARGV[9] and 'busy' or 'idle'
end

if recovered == '' then
  local refusal = fence_refusal(session, fence)
  if refusal then
    return refusal
  end
else
  local current, recovery = unpack(call('HMGET', P .. 'meta', 'epoch', 'recovery'))
  local known, worker, announced = unpack(call('HMGET', key, 'fence', 'worker', 'announced'))
  if current ~= recovered then
    return 'unknown'
  elseif announced == recovered and known == fence and worker == ME then
    return verdict() -- a repeat, whose contents may be out of date, and the recovery over
  elseif recovery ~= 'on' or tonumber(known or 0) > tonumber(fence) or (known == fence and worker ~= ME) then
    return 'fenced'
  end
end

local function running()
  local id = call('HGET', key, 'job')
  return id and tenant .. ':' .. id
end

-- A record that was sent more than remember_sec after `ended` is a new job under an old id.
local function restore_outcome(job, fingerprint, first, ended, brief, outcome)
  local record = P .. 'job:' .. job
  local state, known, sent = unpack(call('HMGET', record, 'state', 'fingerprint', 'sent'))
  local good_until = ended + remember_sec() * 1000
  if not state then
    call('HSET', record, 'fingerprint', fingerprint, 'first', first, 'session', session, 'holds', 0,
      'good_until', digits(good_until))
  elseif state == 'done' or known ~= fingerprint or tonumber(sent or 0) > good_until then
    return
  elseif state == 'queued' then
    dequeue(job)
  elseif job == running() then
    call('HDEL', key, 'job')
  end
  -- Those that sent it again while Redis did not know it are told that it is a replay.
  make_room_for_waiters(job)
  local waiters = call('HGETALL', P .. 'waiters:' .. job)
  for i = 1, #waiters, 2 do
    if waiters[i]:match('^%S+') ~= first then
      call('HSET', P .. 'waiters:' .. job, waiters[i], (waiters[i + 1]:gsub('^result', 'replay')))
    end
  end
  call('HSET', record, 'may_lack_chunks', 1) -- a ledger does not say how much was published
  settle(job, nil, outcome ~= '' and outcome or brief, brief)
  call('HSET', record, 'ended', ended, 'first', first)
  if not state then -- its records may stay uncommitted for longer than a job is remembered
    call('EXPIRE', record, 86400, 'GT')
  end
end

-- The scheduler brings the body when it admits the job again.
local function restore_running(job)
  local record = P .. 'job:' .. job
  local state = call('HGET', record, 'state')
  if state == 'done' then
    return
  elseif running() and running() ~= job then
    requeue(session, running())
  end
  if state == 'queued' then
    dequeue(job)
  end
  call('HSET', record, 'state', 'running', 'session', session)
  for name, value in pairs(in_hand) do
    if name ~= 'id' and value ~= '' then
      call('HSET', record, name, value)
    end
  end
  for name, value in pairs({ holds = 0, body = '', size = 0 }) do
    call('HSETNX', record, name, value)
  end
  call('HSET', key, 'job', in_hand.id)
end

if fields ~= cjson.null then
  write_fields(session, fields)
end
if ledger ~= cjson.null then
  call('DEL', P .. 'ledger:' .. session)
  for _, entry in ipairs(ledger) do
    local job = tenant .. ':' .. entry[1]
    restore_outcome(job, unpack(entry, 2))
    call('RPUSH', P .. 'ledger:' .. session, job)
  end
end
if in_hand ~= cjson.null then
  restore_running(tenant .. ':' .. in_hand.id)
end

if recovered ~= '' then
  -- A job that Redis started and the worker has not heard of must get a number that is new to it.
  local is_news = running() and (in_hand == cjson.null or in_hand.id ~= call('HGET', key, 'job'))
  call('HSET', key, 'seq', ARGV[9] + (is_news and 1 or 0), 'announced', recovered)
  call('HSETNX', key, 'queued', 0)
  call('ZADD', P .. 'sessions', 'NX', now_ms(), session)
  own(session, ME, fence)
elseif not running() then
  call('HSET', key, 'state', 'ready')
end
wake(ME, 'j', session)
return verdict()
