-- Gives waiting sessions to workers, where both are still as the survey saw them.
--
-- Arguments: a session, its profile and a worker, for each placement.
-- Reply: 1 if sessions may still be waiting.

local function has_room(worker, session)
  local lease = call('ZSCORE', P .. 'workers', worker)
  local record = call('HMGET', P .. 'worker:' .. worker, 'state', 'capacity', 'sessions')
  return lease and tonumber(lease) > now_ms() and record[1] == 'ready'
    and (is_pseudo(session) or tonumber(record[3]) < tonumber(record[2]))
end

for at = 3, #ARGV, 3 do
  local session, profile, worker = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  local key = P .. 'session:' .. session
  local line = P .. 'unplaced:' .. profile
  local state, fence = unpack(call('HMGET', key, 'state', 'fence'))
  if state == 'waiting' and has_room(worker, session) and call('ZREM', line, session) == 1 then
    -- The time keeps the fence rising even if Redis has lost the last one.
    fence = math.max((fence or 0) + 1, now_us())
    call('HSET', key, 'worker', worker, 'fence', digits(fence), 'state', 'ready')
    call('SADD', P .. 'owned:' .. worker, session)
    if not is_pseudo(session) then
      call('HSET', key, 'profile', profile)
      call('HINCRBY', P .. 'worker:' .. worker, 'sessions', 1)
    end
    wake(worker, 'j', session)
    log_event('placed', 'session', session, 'worker', worker)
  end
  if call('EXISTS', line) == 0 then
    call('SREM', P .. 'wanted', profile)
  end
end
return call('EXISTS', P .. 'wanted')
