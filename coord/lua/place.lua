-- Gives waiting sessions to workers, where both are still as the survey saw them.
--
-- Arguments: a session, its profile and a worker, for each placement.
-- Reply: 1 if sessions may still be waiting.

local function has_room(worker, profile)
  local lease = call('ZSCORE', P .. 'workers', worker)
  local record = call('HMGET', P .. 'worker:' .. worker, 'state', 'capacity', 'sessions', 'held_back')
  return lease and tonumber(lease) > now_ms() and record[1] == 'ready' and record[4] ~= '1'
    and (profile == '*' or tonumber(record[3]) < tonumber(record[2]))
end

for at = 3, #ARGV, 3 do
  local session, profile, worker = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  local key = P .. 'session:' .. session
  local line = profile .. ':' .. tenant_of(session)
  if call('HGET', key, 'state') == 'waiting' and has_room(worker, profile)
    and call('ZREM', P .. 'unplaced:' .. line, session) == 1 then
    own(session, worker)
    wake(worker, 'j', session)
    log_event('placed', 'session', session, 'worker', worker)
  end
  if call('EXISTS', P .. 'unplaced:' .. line) == 0 then
    call('SREM', P .. 'wanted', line)
  end
end
return call('EXISTS', P .. 'wanted')
