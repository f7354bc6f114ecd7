-- Restores what Redis has lost of a session: in a recovery from its worker's memory, or later from
-- the session record. Redis's own state stays where the worker knows no better.
-- The reply has the jobs that run afterwards, and the number of the latest job that was handed out.
local outcomes = require('outcomes')
local parallel = require('parallel')
local queue = require('queue')
local running = require('running')
local sessions = require('sessions')
local util = require('util')

local session, tenant = args.session, tenant_of(args.session)
local key = keys.session .. session

local function reply()
  local ids = {}
  for i, job in ipairs(running.all(session)) do
    ids[i] = job:sub(#tenant + 2)
  end
  return { running = ids, seq = call('HGET', key, 'seq') }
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
  else
    running.forget(session, job)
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
  local job_key, ordered = keys.job .. job, running.ordered(session)
  local state = call('HGET', job_key, 'state')
  if state == 'done' then
    return
  elseif not fields.parallel and ordered and ordered ~= job then
    running.requeue(session, ordered)
  end
  if state == 'queued' then
    queue.remove(job)
  end
  call('HSET', job_key, 'state', 'running', 'session', session, 'taken_under', args.fence)
  for name, value in pairs(fields) do
    if name ~= 'id' then
      call('HSET', job_key, name, value == true and 1 or value)
    end
  end
  for name, value in pairs({ holds = 0, body = '', size = 0 }) do
    call('HSETNX', job_key, name, value)
  end
  if not fields.parallel then
    call('HSET', key, 'job', fields.id)
  end
  if fields.parallel or fields.process then
    parallel.add(session, job)
  end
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
if args.epoch then
  -- A job that Redis started and the worker has not heard of gets a new number from take.lua.
  for _, job in ipairs(running.all(session)) do
    call('HDEL', keys.job .. job, 'taken_under')
  end
  for _, job in ipairs(args.jobs) do
    restore_running(tenant .. ':' .. job.id, job)
  end
  parallel.move_running_to_front(session)
  call('HSET', key, 'seq', args.seq, 'announced', args.epoch)
  call('HSETNX', key, 'queued', 0)
  call('ZADD', keys.sessions, 'NX', now_ms(), session)
  sessions.add_name(session)
  sessions.set_owner(session, ME, args.fence)
elseif not running.all(session, true)[1] then
  call('HSET', key, 'state', 'ready')
end
require('notify').wake(ME, 'all', session)
return reply()
