-- Restores what Redis has lost of a session: in a recovery from its worker's memory, or later from
-- the session record. Redis's own state stays where the worker knows no better.
-- The verdict is "busy" if the job args.seq is running afterwards.
local outcomes = require('outcomes')
local queue = require('queue')
local running = require('running')
local sessions = require('sessions')
local util = require('util')

local session, tenant = args.session, tenant_of(args.session)
local key = keys.session .. session

-- By the time of a repeat, the session may have started its next job.
local function reply()
  local id, seq = hmget(key, 'job', 'seq')
  return { verdict = id and seq == args.seq and 'busy' or 'ok' }
end

if not args.epoch then
  local refusal = require('fence').check()
  if refusal then
    return refusal
  end
else
  local fence, worker, announced = hmget(key, 'fence', 'worker', 'announced')
  if meta.epoch ~= args.epoch then
    return { verdict = 'unannounced' }
  elseif announced == args.epoch and fence == args.fence and worker == ME then
    return reply() -- a repeat, whose contents may be out of date, and the recovery over
  elseif meta.recovery ~= 'on' or tonumber(fence or 0) > tonumber(args.fence)
    or (fence == args.fence and worker ~= ME) then
    return { verdict = 'fenced' }
  end
end

-- A record that was sent more than remember_sec after the job ended is a new job under an old id.
local function restore_outcome(job, entry)
  local job_key = keys.job .. job
  local state, fingerprint, sent = hmget(job_key, 'state', 'fingerprint', 'sent')
  local good_until = entry.ended_ms + require('retention').seconds() * 1000
  if not state then
    call('HSET', job_key, 'fingerprint', entry.fingerprint, 'first', entry.first, 'session', session,
      'holds', 0, 'good_until', digits(good_until))
  elseif state == 'done' or fingerprint ~= entry.fingerprint or tonumber(sent or 0) > good_until then
    return
  elseif state == 'queued' then
    queue.remove(job)
  elseif job == running.get(session) then
    running.clear(session)
  end
  -- Those that sent it again while Redis did not know it are told that it is a replay.
  local waiters = outcomes.waiters_hash(job)
  for name, waiter in pairs(util.read_hash(waiters)) do
    if name:match('^%S+') ~= entry.first then
      call('HSET', waiters, name, (waiter:gsub('^result', 'replay')))
    end
  end
  call('HSET', job_key, 'may_lack_chunks', 1) -- a ledger does not say how much was published
  outcomes.store(job, nil, entry.outcome ~= '' and entry.outcome or entry.summary, entry.summary)
  call('HSET', job_key, 'ended', entry.ended_ms, 'first', entry.first)
  if not state then -- its records may stay uncommitted for longer than a job is remembered
    call('EXPIRE', job_key, 86400, 'GT')
  end
end

-- The scheduler supplies the body when it admits the job again.
local function restore_running(job, fields)
  local job_key = keys.job .. job
  local state = call('HGET', job_key, 'state')
  if state == 'done' then
    return
  elseif running.get(session) ~= job then
    running.requeue(session)
  end
  if state == 'queued' then
    queue.remove(job)
  end
  call('HSET', job_key, 'state', 'running', 'session', session)
  for name, value in pairs(fields) do
    if name ~= 'id' and value ~= '' then
      call('HSET', job_key, name, value)
    end
  end
  for name, value in pairs({ holds = 0, body = '', size = 0 }) do
    call('HSETNX', job_key, name, value)
  end
  call('HSET', key, 'job', fields.id)
end

if args.fields then
  sessions.write_fields(session, args.fields)
end
if args.has_ledger then
  call('DEL', keys.ledger .. session)
  for _, entry in ipairs(args.ledger) do
    restore_outcome(tenant .. ':' .. entry.id, entry)
    call('RPUSH', keys.ledger .. session, tenant .. ':' .. entry.id)
  end
end
local announced_job = args.running_job and tenant .. ':' .. args.running_job.id
if announced_job then
  restore_running(announced_job, args.running_job)
end

local job = running.get(session)
if args.epoch then
  -- A job that Redis started and the worker has not heard of must get a number that is new to it.
  call('HSET', key, 'seq', args.seq + (job and job ~= announced_job and 1 or 0), 'announced', args.epoch)
  call('HSETNX', key, 'queued', 0)
  call('ZADD', keys.sessions, 'NX', now_ms(), session)
  sessions.set_owner(session, ME, args.fence)
elseif not job then
  call('HSET', key, 'state', 'ready')
end
require('notify').wake(ME, 'job', session)
return reply()
