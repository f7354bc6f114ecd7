-- Makes room for waiting sessions, for placement_scan.lua: it asks others to yield their slots, and
-- reserves a worker for a session that needs several to leave.
--
-- A reservation lapses unless a scan renews it. It is a *drain* if it also waits for busy sessions
-- that cannot be asked to yield. That may take long, so some sessions may bypass it.
local notify = require('notify')
local resources = require('resources')
local util = require('util')
local M = {}

local YIELD_MS, RESERVE_MS = 2000, 5000
M.MAX_TURNS = 8 -- the waiters for which sessions yield at a time
M.MAX_SEARCHES = 32 -- the waiters for which one scan looks for room

local held = util.memo(resources.held)

-- By tenant, as they will be once the sessions that this scan has asked have yielded.
M.slots = util.memo(function(tenant)
  return tonumber(call('HGET', keys.tenant .. tenant, 'slots') or 0)
end)
local slots = M.slots

-- The sessions of a worker, or a sample of them.
local holders_on = util.memo(function(worker)
  local found = {}
  for _, session in ipairs(call('SRANDMEMBER', keys.owned .. worker.id, 512)) do
    local state, yield, stays_until, placed_at, has_declined =
      hmget(keys.session .. session, 'state', 'yield', 'stays_until', 'placed_at', 'declined')
    if not is_pseudo(session) then
      local age = now_ms() - placed_at
      local may_yield = not yield and tonumber(stays_until or 0) < now_ms() and (state == 'idle' or age >= args.turn_ms)
      found[#found + 1] = { session = session, tenant = tenant_of(session), worker = worker, age = age,
        is_idle = state == 'idle', is_asked = yield, may_yield = may_yield,
        order = state ~= 'idle' and 3 or has_declined and 2 or 1,
        used = may_yield and tonumber(call('ZSCORE', keys.sessions, session) or 0) or 0 }
    end
  end
  return found
end)

-- In a large fleet, a few of the workers, which change with time.
local function sample(among)
  local some = {}
  for i = 1, math.min(#among, 4) do
    some[i] = among[(now_ms() + i) % #among + 1]
  end
  return some
end

-- The sessions of a list of workers in the order in which they yield: the idle ones, then those whose
-- processes are working, then the busy ones, each kind by its last use.
local holders_among = util.memo(function(among)
  local found = {}
  for _, worker in ipairs(sample(among)) do
    for _, holder in ipairs(holders_on[worker]) do
      found[#found + 1] = holder
    end
  end
  table.sort(found, function(a, b)
    return a.order < b.order or a.order == b.order and a.used < b.used
  end)
  return found
end)

local is_drained = util.memo(function(worker)
  return call('HGET', keys.worker .. worker.id, 'is_drained') == '1'
end)

-- A drain holds up neither a tenant with fewer slots, nor a job that starts no sandbox.
function M.may_bypass(worker, waiter)
  return worker.reserved_for and is_drained[worker]
    and (waiter.demand.is_weightless or slots[waiter.tenant] < slots[tenant_of(worker.reserved_for)])
end

local function is_reserved_for(worker, waiter)
  return worker.reserved_for == waiter.session
end

local function may_use(worker, waiter)
  return not worker.reserved_for or is_reserved_for(worker, waiter) or M.may_bypass(worker, waiter)
end

-- A busy session yields, after its running jobs, only to a tenant that holds fewer slots.
local function may_displace(holder, waiter)
  return holder.may_yield and (holder.is_idle or slots[holder.tenant] > slots[waiter.tenant])
    and may_use(holder.worker, waiter)
end

local function is_asked(holder)
  return holder.is_asked
end

local function can_leave_now(holder, waiter)
  return holder.is_asked and holder.is_idle or may_displace(holder, waiter)
end

-- A busy session is expected to leave until it has held its slot for half as long as the waiter has
-- waited. So a drain outlasts jobs of any one length in the end, and yet a long command holds it up
-- only once, for no longer than the waiter had waited when that command's session was placed.
local function may_leave_soon(holder, waiter)
  return can_leave_now(holder, waiter) or holder.age < (now_ms() - waiter.since) / 2
end

-- The first worker on which these sessions, taken in order, would free enough for the demand.
local function first_to_fit(holders, demand)
  local freed = util.memo(function() return { millicpus = 0, memory_mb = 0 } end)
  for _, holder in ipairs(holders) do
    local sum, own = freed[holder.worker], held[holder.session]
    sum.millicpus, sum.memory_mb = sum.millicpus + own.millicpus, sum.memory_mb + own.memory_mb
    if resources.fits(holder.worker, demand, sum) then
      return holder.worker
    end
  end
end

-- The worker, if the waiter would fit there without the sessions that pass the test.
local function fit_without(test, worker, waiter)
  return first_to_fit(util.filter(holders_on[worker], test, waiter), waiter.demand)
end

local function is_smaller(holder, weight)
  local own = held[holder.session]
  return own.millicpus < weight.millicpus or own.memory_mb < weight.memory_mb
end

local has_drain = {} -- by tenant

-- Only smaller sessions can overtake a waiter, so among its equals it needs no drain.
local function worker_to_drain(waiter, among, reserved)
  if has_drain[waiter.tenant] or now_ms() - waiter.since < args.turn_ms then
    return nil
  end
  local choices = sample(among)
  if reserved then
    table.insert(choices, 1, reserved)
  end
  for _, worker in ipairs(util.filter(choices, may_use, waiter)) do
    local smaller = util.filter(holders_on[worker], is_smaller, resources.weight(worker, waiter.demand))
    if #smaller > 0 and fit_without(may_leave_soon, worker, waiter) then
      has_drain[waiter.tenant] = true
      return worker
    end
  end
end

local function reserve(worker, waiter, is_drain, previous)
  if previous and previous ~= worker then
    previous.reserved_for = nil
    call('HDEL', keys.worker .. previous.id, 'reserved_for', 'reserved_until', 'is_drained')
  end
  worker.reserved_for, is_drained[worker] = waiter.session, is_drain
  call('HSET', keys.worker .. worker.id, 'reserved_for', waiter.session, 'reserved_until', now_ms() + RESERVE_MS,
    'is_drained', is_drain and 1 or 0)
end

local function ask_to_yield(holder, waiter)
  holder.is_asked, holder.may_yield = true, false
  slots[holder.tenant] = slots[holder.tenant] - 1
  slots[waiter.tenant] = slots[waiter.tenant] + 1
  call('HSET', keys.session .. holder.session, 'yield', 1)
  call('ZADD', keys.yielding, now_ms(), holder.session)
  notify.wake(holder.worker.id, 'job', holder.session)
end

-- False if it found no session to displace. With `is_served`, one that is yielding already is taken
-- to be for this waiter, unless it needs a certain worker.
local function search(waiter, among, is_served)
  local reserved = util.filter(among, is_reserved_for, waiter)[1]
  local fitting = reserved and fit_without(can_leave_now, reserved, waiter)
    or first_to_fit(util.filter(holders_among[among], may_displace, waiter), waiter.demand)
  local worker = fitting or worker_to_drain(waiter, among, reserved)
  if not worker then
    return false
  end
  local holder = util.filter(holders_among[{ worker }], may_displace, waiter)[1]
  if not fitting or worker == reserved or not first_to_fit({ holder }, waiter.demand) then
    reserve(worker, waiter, not fitting, reserved)
    is_served = fit_without(is_asked, worker, waiter)
  end
  if holder and not is_served then
    ask_to_yield(holder, waiter)
  end
  return holder or is_served
end

local turns, searches, yielding, was_futile = 0, 0, nil, {}

-- For a waiter that none of the workers `among` has room for. Call it in the order of placement.
-- A search in vain takes no turn, and is not repeated for later waiters of the same kind.
function M.make_room(waiter, among)
  local demand = waiter.demand
  local kind = table.concat({ waiter.key, demand.millicpus or '', demand.memory_mb or '',
    demand.is_weightless and 'weightless' or '', waiter.failed_on or '' }, ' ')
  if turns == M.MAX_TURNS or searches == M.MAX_SEARCHES or was_futile[kind] then
    return
  end
  yielding = yielding or call('ZCOUNT', keys.yielding, now_ms() - YIELD_MS, '+inf')
  searches = searches + 1
  if search(waiter, among, turns < yielding) then
    turns = turns + 1
  else
    was_futile[kind] = true
  end
end

return M
