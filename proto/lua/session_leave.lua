-- Gives a session up. One with a sandbox goes straight to another worker in its reach.
--
-- Arguments: the session and its fence; the number of a running job to put back, or 0; and the
-- session's fields as JSON, or "" to say that it cannot give up its place just now.
-- Reply: "left"; "busy" if it has a job after all; "alone" if no worker can take its sandbox;
-- "stays"; or "fenced" or "unknown".

local STAY_MS = 5000
local session = ARGV[3]
local key = P .. 'session:' .. session
local refusal = fence_refusal(session, ARGV[4])
if refusal then
  return refusal
end

if ARGV[6] == '' then
  call('HDEL', key, 'yield')
  call('HSET', key, 'stays_until', now_ms() + STAY_MS)
  call('ZREM', P .. 'yielding', session)
  wake(ME, 'j', session)
  return 'stays'
end

local fields, heir = cjson.decode(ARGV[6]), nil
local id, seq, yield, state = unpack(call('HMGET', key, 'job', 'seq', 'yield', 'state'))
local is_about_to_run = state == 'ready' and not yield and call('HGET', P .. 'worker:' .. ME, 'state') == 'ready'
if (id and seq ~= ARGV[5]) or is_about_to_run then
  return 'busy'
end
if (fields.sandbox or '') ~= '' then
  heir = heir_among(workers_in_reach(fields.reach, ME), session)
  if not heir or heir.sessions >= heir.capacity then
    return 'alone'
  end
end

write_fields(session, fields)
if id then
  requeue(session, tenant_of(session) .. ':' .. id)
end
if heir then
  bequeath(session, heir)
else
  disown(session)
  rest(session)
end
if call('EXISTS', P .. 'wanted') == 1 then
  ask_for_placement()
end
return 'left'
