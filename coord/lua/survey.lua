-- Lists what placement needs, makes room where every worker is full, and fails the jobs whose
-- profile no worker has served for too long.
--
-- Tenants take turns: the next place goes to the one that holds the fewest.
--
-- Arguments: how long a session may wait for a profile to be served, and how long a busy session
-- keeps its place against another tenant's, both in ms.
-- Reply: the live workers as {id, profiles, capacity, sessions}, and the sessions to place, in
-- order, as {session, profile}.

local BATCH, MAX_LINES, MAX_YIELDING, YIELD_MS = 256, 1000, 8, 2000
local patience, turn = tonumber(ARGV[3]), tonumber(ARGV[4])
local now = now_ms()
if call('HGET', P .. 'meta', 'recovery') == 'on' then
  return { {}, {} }
end

local workers, servers, has_room = {}, {}, {}
for _, id in ipairs(call('ZRANGE', P .. 'workers', '(' .. now, '+inf', 'BYSCORE')) do
  local worker = call('HMGET', P .. 'worker:' .. id, 'state', 'profiles', 'capacity', 'sessions')
  if worker[1] == 'ready' then
    workers[#workers + 1] = { id, worker[2], tonumber(worker[3]), tonumber(worker[4]) }
    has_room['*'], servers['*'] = true, {}
    for profile in worker[2]:gmatch('[^,]+') do
      servers[profile] = servers[profile] or {}
      table.insert(servers[profile], id)
      has_room[profile] = has_room[profile] or tonumber(worker[4]) < tonumber(worker[3])
    end
  end
end

local places = memo(function(tenant)
  return tonumber(call('HGET', P .. 'tenant:' .. tenant, 'places') or 0)
end)

local function give_up(session, profile)
  local waited = ' for ' .. patience / 1000 .. ' s: '
  local message = profile == '*' and 'no worker has been running' .. waited .. 'start one'
    or 'no worker has served profile "' .. profile .. '"' .. waited .. 'start one that has it'
  for _, job in ipairs(call('LRANGE', P .. 'queue:' .. session, 0, -1)) do
    dequeue(job)
    fail(job, 'failed', 'no_worker', true, message)
  end
end

local waiting = {}

local function read_line(line, most)
  local profile, tenant = line:match('^(.*):(.*)$')
  local key = P .. 'unplaced:' .. line
  local last_served = tonumber(call('HGET', P .. 'profiles', profile) or 0)
  local is_blocked = servers[profile] and not has_room[profile]
  local entries = call('ZRANGE', key, 0, (is_blocked and MAX_YIELDING or most) - 1, 'WITHSCORES')
  for i = 1, #entries, 2 do
    local session, since = entries[i], tonumber(entries[i + 1])
    local state, awaits = unpack(call('HMGET', P .. 'session:' .. session, 'state', 'awaits'))
    local is_waiting = state == 'waiting' and awaits == line
    if is_waiting and not servers[profile] and now - math.max(since, last_served) >= patience then
      give_up(session, profile)
    end
    local head = call('LINDEX', P .. 'queue:' .. session, 0)
    if not is_waiting then
      call('ZREM', key, session)
    elseif not head then
      call('ZREM', key, session)
      rest(session)
    elseif servers[profile] then
      waiting[#waiting + 1] = { session = session, profile = profile, tenant = tenant, since = since,
        rank = places[tenant] + (i - 1) / 2, line = key, failed_on = call('HGET', P .. 'job:' .. head, 'failed_on') }
    end
  end
  if call('EXISTS', key) == 0 then
    call('SREM', P .. 'wanted', line)
  end
end

-- The sessions that could give up a place: the idle ones, then those whose processes are working,
-- then the busy ones, each kind by its last use. In a large fleet they are a sample, which moves on
-- with time.
local function holders(ids)
  local found = {}
  for i = 1, math.min(#ids, 4) do
    local worker = ids[(now + i) % #ids + 1]
    for _, session in ipairs(call('SRANDMEMBER', P .. 'owned:' .. worker, 512)) do
      local state, yield, stays_until, placed_at, seq, working_seq = unpack(call('HMGET',
        P .. 'session:' .. session, 'state', 'yield', 'stays_until', 'placed_at', 'seq', 'working_seq'))
      if not is_pseudo(session) and not yield and tonumber(stays_until or 0) < now
        and (state == 'idle' or now - placed_at >= turn) then
        found[#found + 1] = { session = session, worker = worker, is_idle = state == 'idle',
          order = state ~= 'idle' and 3 or working_seq == (seq or '0') and 2 or 1,
          used = tonumber(call('ZSCORE', P .. 'sessions', session) or 0) }
      end
    end
  end
  table.sort(found, function(a, b)
    return a.order < b.order or a.order == b.order and a.used < b.used
  end)
  return found
end

-- A busy session gives way, after its present job, only to a tenant that holds fewer places.
local function make_room(waiter, candidates)
  for i, holder in ipairs(candidates) do
    local tenant = tenant_of(holder.session)
    if holder.is_idle or (tenant ~= waiter.tenant and places[tenant] > places[waiter.tenant]) then
      table.remove(candidates, i)
      places[tenant], places[waiter.tenant] = places[tenant] - 1, places[waiter.tenant] + 1
      call('HSET', P .. 'session:' .. holder.session, 'yield', 1)
      call('ZADD', P .. 'yielding', now, holder.session)
      wake(holder.worker, 'j', holder.session)
      return
    end
  end
end

local lines = call('SRANDMEMBER', P .. 'wanted', MAX_LINES)
for _, line in ipairs(lines) do
  read_line(line, math.ceil(BATCH / #lines))
end
table.sort(waiting, function(a, b)
  return a.rank < b.rank or a.rank == b.rank and a.since < b.since
end)

local sessions, candidates, blocked = {}, {}, 0
local yielding = call('ZCOUNT', P .. 'yielding', now - YIELD_MS, '+inf')
local function may_ask_for_room()
  blocked = blocked + 1
  return blocked > yielding and blocked <= MAX_YIELDING
end

-- Places a session whose job some workers could not start a sandbox for, or makes room for it, among
-- the `others`. The scheduler would choose the failed ones again, as they are the least loaded.
local function retry_among(others, waiter)
  local heir, ids = heir_among(others, waiter.session), {}
  if heir.sessions < heir.capacity then
    call('ZREM', waiter.line, waiter.session)
    bequeath(waiter.session, heir, 'placed')
  elseif may_ask_for_room() then
    for i, other in ipairs(others) do
      ids[i] = other.id
    end
    make_room(waiter, holders(ids))
  end
end

for _, waiter in ipairs(waiting) do
  local others = waiter.failed_on and workers_with('profiles', waiter.profile, waiter.failed_on) or {}
  if #others > 0 then
    retry_among(others, waiter)
  elseif has_room[waiter.profile] then
    sessions[#sessions + 1] = { waiter.session, waiter.profile }
  elseif may_ask_for_room() then
    candidates[waiter.profile] = candidates[waiter.profile] or holders(servers[waiter.profile])
    make_room(waiter, candidates[waiter.profile])
  end
end
return { workers, sessions }
