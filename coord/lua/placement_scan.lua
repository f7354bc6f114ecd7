-- Lists the workers, and the waiting sessions in the order in which to assign them: the tenant that
-- holds the fewest capacity slots comes first. Where every worker is full, it asks sessions to yield
-- their slots. It fails the jobs whose profile no worker has served for args.no_worker_ms.
local queue = require('queue')
local resources = require('resources')
local util = require('util')
local workers = require('workers')

local BATCH, MAX_LISTS, MAX_YIELDING, YIELD_MS, RESERVE_MS = 256, 1000, 8, 2000, 5000
local now = now_ms()
if meta.recovery == 'on' then
  return { verdict = 'recovering' }
end

local ready, servers, has_slot = workers.ready(), {}, {} -- the last two by profile
for _, worker in ipairs(ready) do
  has_slot['*'], servers['*'] = true, {}
  for profile in worker.profiles:gmatch('[^,]+') do
    servers[profile] = servers[profile] or {}
    table.insert(servers[profile], worker)
    has_slot[profile] = has_slot[profile] or worker.sessions < worker.capacity
  end
end

local slots = util.memo(function(tenant)
  return tonumber(call('HGET', keys.tenant .. tenant, 'slots') or 0)
end)

local function fail_queued_jobs(session, profile)
  local waited = ' for ' .. args.no_worker_ms / 1000 .. ' s: '
  local message = profile == '*' and 'no worker has been running' .. waited .. 'start one'
    or 'no worker has served profile "' .. profile .. '"' .. waited .. 'start one that has it'
  for _, job in ipairs(queue.waiting_jobs(session)) do
    queue.remove(job)
    require('outcomes').fail(job, 'failed', 'no_worker', true, message)
  end
end

-- A `session` job starts no sandbox. A session that is too large for every worker gets one all the same,
-- so that its job fails with the cause from session_update.lua, or changes its choices.
local function demand_of(session, profile, job_type)
  local demand = resources.demand(session, profile)
  demand.is_weightless = job_type == 'session'
    or (demand.millicpus or demand.memory_mb) and #workers.large_enough(servers[profile], demand) == 0
  return demand
end

local waiting = {}

local function read_waiting_list(list, limit)
  local profile, tenant = list:match('^(.*):(.*)$')
  local key = keys.waiting .. list
  local last_served = tonumber(call('HGET', keys.profiles, profile) or 0)
  local is_blocked = servers[profile] and not has_slot[profile]
  local entries = call('ZRANGE', key, 0, (is_blocked and MAX_YIELDING or limit) - 1, 'WITHSCORES')
  for i = 1, #entries, 2 do
    local session, since = entries[i], tonumber(entries[i + 1])
    local state, awaits = hmget(keys.session .. session, 'state', 'awaits')
    local is_waiting = state == 'waiting' and awaits == list
    if is_waiting and not servers[profile] and now - math.max(since, last_served) >= args.no_worker_ms then
      fail_queued_jobs(session, profile)
    end
    local head = queue.head(session)
    if not is_waiting then
      call('ZREM', key, session)
    elseif not head then
      call('ZREM', key, session)
      require('sessions').deactivate(session)
    elseif servers[profile] then
      local failed_on, job_type = hmget(keys.job .. head, 'failed_on', 'type')
      waiting[#waiting + 1] = { session = session, profile = profile, tenant = tenant, since = since, key = key,
        rank = slots[tenant] + (i - 1) / 2, failed_on = failed_on, demand = demand_of(session, profile, job_type) }
    end
  end
  if call('EXISTS', key) == 0 then
    call('SREM', keys.waiting_lists, list)
  end
end

-- The sessions of these workers that could yield: the idle ones, then those whose processes are
-- working, then those that have been busy for args.turn_ms, each kind by its last use. In a large
-- fleet they are a sample, which moves on with time.
local function yield_candidates(among)
  local found = {}
  for i = 1, math.min(#among, 4) do
    local worker = among[(now + i) % #among + 1]
    for _, session in ipairs(call('SRANDMEMBER', keys.owned .. worker.id, 512)) do
      local state, yield, stays_until, placed_at, has_declined =
        hmget(keys.session .. session, 'state', 'yield', 'stays_until', 'placed_at', 'declined')
      if not is_pseudo(session) and not yield and tonumber(stays_until or 0) < now
        and (state == 'idle' or now - placed_at >= args.turn_ms) then
        found[#found + 1] = { session = session, worker = worker, is_idle = state == 'idle',
          order = state ~= 'idle' and 3 or has_declined and 2 or 1,
          used = tonumber(call('ZSCORE', keys.sessions, session) or 0) }
      end
    end
  end
  table.sort(found, function(a, b)
    return a.order < b.order or a.order == b.order and a.used < b.used
  end)
  return found
end

-- A busy session yields, after its running jobs, only to a tenant that holds fewer slots.
local function may_displace(holder, waiter)
  local tenant = tenant_of(holder.session)
  return not holder.is_asked and (holder.is_idle or (tenant ~= waiter.tenant and slots[tenant] > slots[waiter.tenant]))
end

-- The first worker on which these sessions, taken in order, would free enough for the demand.
local function first_to_fit(holders, demand)
  local freed = util.memo(function() return { millicpus = 0, memory_mb = 0 } end)
  for _, holder in ipairs(holders) do
    local sum, held = freed[holder.worker], resources.held(holder.session)
    sum.millicpus, sum.memory_mb = sum.millicpus + held.millicpus, sum.memory_mb + held.memory_mb
    if resources.fits(holder.worker, demand, sum) then
      return holder.worker
    end
  end
end

local function is_on(holder, worker)
  return holder.worker == worker
end

local function is_reserved_for(worker, session)
  return worker.reserved_for == session
end

-- A large session may need several others to leave one worker. That takes no smaller ones meanwhile.
local function make_room(waiter, candidates)
  local holders = util.filter(candidates, may_displace, waiter)
  local reserved = util.filter(servers[waiter.profile], is_reserved_for, waiter.session)[1]
  local worker = reserved and first_to_fit(util.filter(holders, is_on, reserved), waiter.demand)
    or first_to_fit(holders, waiter.demand)
  local holder = util.filter(holders, is_on, worker)[1]
  if not holder then
    return
  end
  if worker == reserved or not worker.reserved_for and not first_to_fit({ holder }, waiter.demand) then
    worker.reserved_for = waiter.session
    call('HSET', keys.worker .. worker.id, 'reserved_for', waiter.session, 'reserved_until', now + RESERVE_MS)
  end
  local tenant = tenant_of(holder.session)
  holder.is_asked = true
  slots[tenant], slots[waiter.tenant] = slots[tenant] - 1, slots[waiter.tenant] + 1
  call('HSET', keys.session .. holder.session, 'yield', 1)
  call('ZADD', keys.yielding, now, holder.session)
  require('notify').wake(worker.id, 'job', holder.session)
end

local lists = call('SRANDMEMBER', keys.waiting_lists, MAX_LISTS)
for _, list in ipairs(lists) do
  read_waiting_list(list, math.ceil(BATCH / #lists))
end
table.sort(waiting, function(a, b)
  return a.rank < b.rank or a.rank == b.rank and a.since < b.since
end)

local blocked, yielding = 0, call('ZCOUNT', keys.yielding, now - YIELD_MS, '+inf')
local function may_make_room()
  blocked = blocked + 1
  return blocked > yielding and blocked <= MAX_YIELDING
end

local function has_room(among, demand)
  for _, worker in ipairs(among) do
    if workers.has_room(worker, demand) then
      return true
    end
  end
  return false
end

local function has_not_failed(worker, waiter)
  return not util.has_item(waiter.failed_on, worker.id) and resources.is_large_enough(worker, waiter.demand)
end

local placeable = {}
local candidates = util.memo(function(profile) return yield_candidates(servers[profile]) end)
for _, waiter in ipairs(waiting) do
  -- If some workers could not start a sandbox for its job, the session is assigned here, to one of
  -- the others. The scheduler would choose the failed ones again, as they are the least loaded.
  local demand, among = waiter.demand, servers[waiter.profile]
  local others = waiter.failed_on and util.filter(among, has_not_failed, waiter) or {}
  local other = #others > 0 and workers.least_loaded(workers.with_room(others, demand), waiter.session)
  if other then
    call('ZREM', waiter.key, waiter.session)
    workers.assign(waiter.session, other, 'placed')
  elseif #others == 0 and (waiter.profile == '*' or has_room(among, demand)) then
    placeable[#placeable + 1] = demand
  elseif may_make_room() then
    make_room(waiter, #others > 0 and yield_candidates(others) or candidates[waiter.profile])
  end
end
return { workers = ready, sessions = placeable }
