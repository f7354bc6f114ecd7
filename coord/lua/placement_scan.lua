-- Lists the workers, and the waiting sessions in the order in which to assign them: the tenant that
-- holds the fewest capacity slots comes first. Where every worker is full, it asks sessions to yield
-- their slots. It fails the jobs whose profile no worker has served for args.no_worker_ms.
local preemption = require('preemption')
local queue = require('queue')
local resources = require('resources')
local util = require('util')
local workers = require('workers')

local BATCH, MAX_LISTS = 256, 1000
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
  if servers[profile] and not has_slot[profile] then -- none can be placed, so read only those to make room for
    limit = math.max(preemption.MAX_TURNS, math.min(limit, preemption.MAX_SEARCHES))
  end
  local entries = call('ZRANGE', key, 0, limit - 1, 'WITHSCORES')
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
        rank = preemption.slots[tenant] + (i - 1) / 2, failed_on = failed_on,
        demand = demand_of(session, profile, job_type) }
    end
  end
  if call('EXISTS', key) == 0 then
    call('SREM', keys.waiting_lists, list)
  end
end

local lists = call('SRANDMEMBER', keys.waiting_lists, MAX_LISTS)
for _, list in ipairs(lists) do
  read_waiting_list(list, math.ceil(BATCH / #lists))
end
table.sort(waiting, function(a, b)
  return a.rank < b.rank or a.rank == b.rank and a.since < b.since
end)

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

local function has_room_despite_drain(worker, waiter)
  return preemption.may_bypass(worker, waiter) and workers.fits(worker, waiter.demand)
    and call('HGET', keys.worker .. worker.id, 'held_back') ~= '1'
end

-- For a worker that the scheduler would not choose. False if there is none.
local function assign_here(waiter, among)
  local worker = #among > 0 and workers.least_loaded(among, waiter.session)
  if worker then
    call('ZREM', waiter.key, waiter.session)
    workers.assign(waiter.session, worker, 'placed', waiter.demand)
    preemption.slots[waiter.tenant] = preemption.slots[waiter.tenant] + 1
  end
  return worker
end

local placeable = {}
for _, waiter in ipairs(waiting) do
  -- If some workers could not start a sandbox for its job, the session is assigned here, to one of
  -- the others. The scheduler would choose the failed ones again, as they are the least loaded.
  local demand = waiter.demand
  local others = waiter.failed_on and util.filter(servers[waiter.profile], has_not_failed, waiter) or {}
  local among = #others > 0 and others or servers[waiter.profile]
  if #others == 0 and (waiter.profile == '*' or has_room(among, demand)) then
    placeable[#placeable + 1] = demand
  elseif not assign_here(waiter, workers.with_room(others, demand))
    and not assign_here(waiter, util.filter(among, has_room_despite_drain, waiter)) then
    preemption.make_room(waiter, among)
  end
end
return { workers = ready, sessions = placeable }
