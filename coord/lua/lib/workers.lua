-- Choosing among workers, and reassigning the sessions of one that is gone.
local notify = require('notify')
local resources = require('resources')
local running = require('running')
local sessions = require('sessions')
local util = require('util')
local M = {}

-- The session that preemption.lua is making room for on a worker, if any.
local function reservation(id)
  local session, until_ms = hmget(keys.worker .. id, 'reserved_for', 'reserved_until')
  return session and tonumber(until_ms) > now_ms() and call('HGET', keys.session .. session, 'state') == 'waiting'
    and session or nil
end

-- The live workers that take sessions. With a `field`, only those that list `item` in it. `except`
-- is a comma-separated list of ids.
function M.ready(field, item, except)
  local found = {}
  for _, id in ipairs(util.live(keys.workers)) do
    local state, items, profiles, count, capacity =
      hmget(keys.worker .. id, 'state', field or '', 'profiles', 'sessions', 'capacity')
    if state == 'ready' and not util.has_item(except, id) and (not field or util.has_item(items, item)) then
      found[#found + 1] = resources.read_offer({ id = id, profiles = profiles, sessions = tonumber(count),
        capacity = tonumber(capacity), reserved_for = reservation(id) })
    end
  end
  return found
end

-- For a demand as in resources.lua. It ignores a reservation.
function M.fits(worker, demand)
  return worker.sessions < worker.capacity and resources.fits(worker, demand)
end

function M.has_room(worker, demand)
  return (worker.reserved_for or demand.session) == demand.session and M.fits(worker, demand)
end

function M.with_room(workers, demand)
  return util.filter(workers, M.has_room, demand)
end

function M.large_enough(workers, demand)
  return util.filter(workers, resources.is_large_enough, demand)
end

-- The least loaded of them, and if possible one that serves the session's profile.
function M.least_loaded(workers, session)
  local profile = call('HGET', keys.session .. session, 'profile') or ''
  local best, lowest
  for _, worker in ipairs(workers) do
    -- A worker that cannot start sandboxes reports a capacity of 0.
    local load = (worker.capacity > 0 and math.max(worker.sessions / worker.capacity, resources.load(worker)) or 1e5)
      + (util.has_item(worker.profiles, profile) and 0 or 1e6)
    if not best or load < lowest then
      best, lowest = worker, load
    end
  end
  return best
end

-- Without a `demand` the session's fields say what it weighs.
function M.assign(session, worker, event, demand)
  sessions.set_owner(session, worker.id, nil, demand)
  worker.sessions = worker.sessions + 1
  resources.read_offer(worker)
  notify.wake(worker.id, 'all', session)
  notify.event(event, 'session', session, 'worker', worker.id)
end

-- Removes and visits up to 1,000 orphans of a reach, of those whose sandbox is dead by `deadline`.
function M.pop_orphans(reach, deadline, visit)
  local orphans = keys.orphans .. reach
  for _, session in ipairs(util.due(orphans, deadline)) do
    call('ZREM', orphans, session)
    visit(session)
  end
  if call('EXISTS', orphans) == 0 then
    call('SREM', keys.orphan_reaches, reach)
  end
end

-- A sandbox needs pings to live, so it is adopted even by a worker that is full.
function M.adopt_orphans()
  for _, reach in ipairs(call('SMEMBERS', keys.orphan_reaches)) do
    local workers = M.ready('reaches', reach)
    M.pop_orphans(reach, #workers > 0 and '+inf' or '-inf', function(session)
      M.assign(session, M.least_loaded(workers, session), 'adopted')
    end)
  end
end

-- Takes every session from a worker, and removes the worker. It may ping its guests until its lease
-- ends, and they live for the grace time after that.
function M.evict(worker, why)
  local lease = tonumber(call('ZSCORE', keys.workers, worker) or 0)
  local dead_at = math.max(lease, now_ms()) + (call('HGET', keys.worker .. worker, 'grace_ms') or 0)
  for _, session in ipairs(call('SMEMBERS', keys.owned .. worker)) do
    local guest_instance, reach = hmget(keys.session .. session, 'guest_instance', 'reach')
    sessions.clear_owner(session)
    running.on_worker_lost(session, guest_instance)
    if guest_instance then
      call('HSET', keys.session .. session, 'state', 'orphaned')
      call('ZADD', keys.orphans .. reach, dead_at, session)
      call('SADD', keys.orphan_reaches, reach)
    else
      sessions.abandon_sandbox(session, 'the sandbox died, and then worker ' .. worker .. ' ' .. why)
    end
  end
  for name, reach in pairs(util.read_hash(keys.warm .. worker)) do
    -- After a failover the warm pool may still list a sandbox that a session has taken.
    if call('HGET', keys.sandboxes, name) == '@' .. worker then
      sessions.retire_sandbox(name, reach)
    end
  end
  call('ZREM', keys.workers, worker)
  call('DEL', keys.worker .. worker, keys.owned .. worker, keys.wake .. worker, keys.warm .. worker)
  notify.event('worker_gone', 'worker', worker, 'why', why)
  M.adopt_orphans()
  notify.request_placement()
end

return M
