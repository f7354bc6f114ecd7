-- Stores the outcome of a session's running job, and makes its next job ready.
--
-- Arguments: the session, fence and job number; the status, error code, outcome and brief; 1 if the
-- session has a sandbox; then fields of the session and their values.
-- Reply: "ok"; "released" if the worker no longer has the session; "over" if it was stored before;
-- or "fenced".

local session, status, code = ARGV[3], ARGV[6], ARGV[7]
local job, refusal = running_job(session, ARGV[4], ARGV[5])
if not job then
  return refusal
end

settle(job, status, ARGV[8], ARGV[9])
if status == 'failed' or status == 'lost' then
  log_event(status, 'job', job, 'code', code)
end

local key = P .. 'session:' .. session
local more = call('EXISTS', P .. 'queue:' .. session) == 1
call('HDEL', key, 'job')
call('HSET', key, 'state', more and 'ready' or 'idle', unpack(ARGV, 11))
if more then
  wake(ME, 'j', session)
elseif ARGV[10] == '0' and not is_pseudo(session) then
  -- Nothing ties it to this worker, so it gives its place back.
  call('HDEL', key, 'worker', 'staged_signature')
  call('SREM', P .. 'owned:' .. ME, session)
  call('HINCRBY', P .. 'worker:' .. ME, 'sessions', -1)
  if call('EXISTS', P .. 'wanted') == 1 then
    ask_for_placement()
  end
  return 'released'
end
return 'ok'
