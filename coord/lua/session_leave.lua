-- Gives a session up. One with a sandbox goes straight to another worker in its reach.
--
-- Arguments: the session and its fence; the number of a running job to put back, or 0; and the
-- session's fields as JSON. In place of the fields, "" says that it cannot give up its place just
-- now, and "working" that it would rather not, as its processes are working. A last argument "retry"
-- says that the caller could not start a sandbox for the job.
-- Reply: "left"; "busy" if it has a job after all; "alone" if no worker can take its sandbox or
-- retry its job, or "exhausted" if others have failed that job before;
-- "stays"; "must" if it has to give up its place all the same; or "fenced" or "unknown".
--
-- A repeat after "left" is "fenced", which makes the worker drop the session just as "left" does.

local STAY_MS, MAX_STARTS = 5000, 3
local session = ARGV[3]
local key = P .. 'session:' .. session
local refusal = fence_refusal(session, ARGV[4])
if refusal then
  return refusal
end

local id, seq, yield, state, working_seq = unpack(call('HMGET', key, 'job', 'seq', 'yield', 'state', 'working_seq'))

local function stay(field, value)
  call('HDEL', key, 'yield')
  call('HSET', key, field, value)
  call('ZREM', P .. 'yielding', session)
  wake(ME, 'j', session)
  return 'stays'
end

if ARGV[6] == '' then
  return stay('stays_until', now_ms() + STAY_MS)
elseif ARGV[6] == 'working' then
  -- Until its next job, survey.lua asks this session only after those that are really idle.
  if yield and (state ~= 'idle' or working_seq == (seq or '0')) then
    return 'must'
  end
  ask_for_placement()
  return stay('working_seq', seq or '0')
end

local fields, heir = cjson.decode(ARGV[6]), nil
local is_about_to_run = state == 'ready' and not yield and call('HGET', P .. 'worker:' .. ME, 'state') == 'ready'
if (id and seq ~= ARGV[5]) or is_about_to_run then
  return 'busy'
end
if (fields.sandbox or '') ~= '' then
  heir = heir_among(workers_in_reach(fields.reach, ME), session)
  if not heir or heir.sessions >= heir.capacity then
    return 'alone'
  end
elseif ARGV[7] == 'retry' and id then
  local job = P .. 'job:' .. tenant_of(session) .. ':' .. id
  local earlier = call('HGET', job, 'failed_on')
  local failed_on = (earlier and earlier .. ',' or '') .. ME
  local _, commas = failed_on:gsub(',', '')
  heir = commas + 1 < MAX_STARTS and heir_among(workers_with('profiles', fields.profile, failed_on), session)
  if not heir then
    return earlier and 'exhausted' or 'alone'
  end
  heir = heir.sessions < heir.capacity and heir -- else it waits for survey.lua to make room
  call('HSET', job, 'failed_on', failed_on)
end

write_fields(session, fields)
if id then
  requeue(session, tenant_of(session) .. ':' .. id)
end
if heir then
  bequeath(session, heir, ARGV[7] == 'retry' and 'placed')
else
  disown(session)
  rest(session)
end
if call('EXISTS', P .. 'wanted') == 1 then
  ask_for_placement()
end
return 'left'
