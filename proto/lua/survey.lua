-- Lists what placement needs, and fails the jobs that have waited too long for a worker.
--
-- Arguments: how long a session may wait, in ms.
-- Reply: the live workers as {id, profiles, capacity, sessions}, and the waiting sessions as
-- {session, profile}, oldest first for each profile.

local BATCH = 256
local patience = tonumber(ARGV[3])
local now = now_ms()

local workers, served, has_room = {}, {}, {}
for _, id in ipairs(call('ZRANGE', P .. 'workers', '(' .. now, '+inf', 'BYSCORE')) do
  local worker = call('HMGET', P .. 'worker:' .. id, 'state', 'profiles', 'capacity', 'sessions')
  if worker[1] == 'ready' then
    workers[#workers + 1] = { id, worker[2], tonumber(worker[3]), tonumber(worker[4]) }
    has_room['*'] = true
    for profile in worker[2]:gmatch('[^,]+') do
      served[profile] = true
      has_room[profile] = has_room[profile] or tonumber(worker[4]) < tonumber(worker[3])
    end
  end
end

local function give_up(session, profile)
  local waited = ' for ' .. patience / 1000 .. ' s: '
  local message = 'no worker has served profile "' .. profile .. '"' .. waited .. 'start one that has it'
  if profile == '*' then
    message = 'no worker has been running' .. waited .. 'start one'
  elseif served[profile] then
    message = 'every worker that serves profile "' .. profile .. '" has been full' .. waited
      .. 'add a worker, or raise their capacity'
  end
  for _, job in ipairs(call('LRANGE', P .. 'queue:' .. session, 0, -1)) do
    dequeue(job)
    fail(job, 'failed', 'no_worker', true, message)
  end
end

local sessions = {}
for _, profile in ipairs(call('SMEMBERS', P .. 'wanted')) do
  local line = P .. 'unplaced:' .. profile
  local waiting = call('ZRANGE', line, 0, BATCH - 1, 'WITHSCORES')
  for i = 1, #waiting, 2 do
    local session = waiting[i]
    local key = P .. 'session:' .. session
    local state, awaits = unpack(call('HMGET', key, 'state', 'awaits'))
    local is_waiting = state == 'waiting' and awaits == profile
    if is_waiting and not has_room[profile] and now - waiting[i + 1] >= patience then
      give_up(session, profile)
    end
    if not is_waiting then
      call('ZREM', line, session)
    elseif call('EXISTS', P .. 'queue:' .. session) == 0 then
      call('ZREM', line, session)
      call('HSET', key, 'state', 'idle')
    elseif has_room[profile] then
      sessions[#sessions + 1] = { session, profile }
    end
  end
  if call('EXISTS', line) == 0 then
    call('SREM', P .. 'wanted', profile)
  end
end
return { workers, sessions }
