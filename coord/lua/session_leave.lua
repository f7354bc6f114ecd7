-- A worker releases a session, and with args.job_id puts its running jobs back. One with a sandbox goes
-- straight to another worker in its reach. A repeat is "fenced", on which the worker drops the session too.
-- Other verdicts:
--   busy        It has a job after all.
--   no_worker   No other worker can take its sandbox, or retry its job.
--   exhausted   The same, and others have failed that job before.
--   stays       The worker has declined to yield it, and may keep it.
--   must_leave  The worker has declined, but must release it all the same.
local notify = require('notify')
local running = require('running')
local sessions = require('sessions')
local workers = require('workers')

local STAY_MS, MAX_STARTS = 5000, 3
local session, fields = args.session, args.fields or {}
local refusal, yield, state, has_declined = require('fence').check('yield', 'state', 'declined')
if refusal then
  return refusal
end

local function stay(field, value)
  call('HDEL', keys.session .. session, 'yield')
  call('HSET', keys.session .. session, field, value)
  call('ZREM', keys.yielding, session)
  notify.wake(ME, 'job', session)
  return { verdict = 'stays' }
end

if args.intent == 'postpone' then
  return stay('stays_until', now_ms() + STAY_MS)
elseif args.intent == 'decline' then
  -- Until its next job, preemption.lua asks this session only after those that are really idle.
  if yield and (state ~= 'idle' or has_declined) then
    return { verdict = 'must_leave' }
  end
  notify.request_placement()
  return stay('declined', 1)
end

local job, successor = args.job_id and tenant_of(session) .. ':' .. args.job_id, nil
local is_about_to_run = state == 'ready' and not yield and call('HGET', keys.worker .. ME, 'state') == 'ready'
if (not job and running.all(session, true)[1]) or is_about_to_run then
  return { verdict = 'busy' }
end
local demand = require('resources').demand(session, fields.profile, args.fields)
if (fields.sandbox or '') ~= '' then
  successor = workers.least_loaded(workers.with_room(workers.ready('reaches', fields.reach, ME), demand), session)
  if not successor then
    return { verdict = 'no_worker' }
  end
elseif args.start_failed and job then
  local earlier = call('HGET', keys.job .. job, 'failed_on')
  local failed_on = (earlier and earlier .. ',' or '') .. ME
  local _, starts = failed_on:gsub('[^,]+', '')
  local others = workers.large_enough(workers.ready('profiles', fields.profile, failed_on), demand)
  if starts >= MAX_STARTS or #others == 0 then
    return { verdict = earlier and 'exhausted' or 'no_worker' }
  end
  successor = workers.least_loaded(workers.with_room(others, demand), session) -- else placement_scan.lua makes room
  call('HSET', keys.job .. job, 'failed_on', failed_on)
end

sessions.write_fields(session, fields)
running.store_progress(session, args.jobs)
if (fields.sandbox or '') ~= '' then
  running.on_handover(session, fields.guest_instance)
else
  running.on_sandbox_lost(session, 'the sandbox died')
end
if successor then
  workers.assign(session, successor, args.start_failed and 'placed' or 'adopted')
else
  sessions.clear_owner(session)
  sessions.deactivate(session)
end
if call('EXISTS', keys.waiting_lists) == 1 then
  notify.request_placement()
end
return {}
