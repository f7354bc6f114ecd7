-- Counts the CPU and memory of workers. worker/sandbox/resources.h says what a worker offers, and
-- scheduler/placement.c weighs a session in the same way.
--
-- A *demand* is a session's profile, and the `millicpus` and `memory_mb` that it has chosen, if any.
-- Its *weight* on a worker is each of those or else the profile's limit, up to the worker's size.
local M = {}

local KINDS = { 'millicpus', 'memory_mb' }
local NONE = { millicpus = 0, memory_mb = 0 }

-- Adds a worker's offer, and what its sessions use of it, to the table `worker`.
function M.read_offer(worker)
  local names = { 'millicpus', 'memory_mb', 'max_millicpus', 'max_memory_mb', 'used_millicpus', 'used_memory_mb' }
  local values = call('HMGET', keys.worker .. worker.id, 'weights', unpack(names))
  for i, name in ipairs(names) do
    worker[name] = tonumber(values[i + 1] or 0)
  end
  worker.weights = values[1] or ''
  return worker
end

-- `profile` is for a job that names another than the session's, and `fields` for those that Redis does
-- not have yet.
function M.demand(session, profile, fields)
  local own, millicpus, memory_mb = hmget(keys.session .. session, 'profile', 'chosen_millicpus', 'chosen_memory_mb')
  fields = fields or {}
  return { session = session, profile = profile or own or '',
    millicpus = tonumber(fields.chosen_millicpus or millicpus),
    memory_mb = tonumber(fields.chosen_memory_mb or memory_mb) }
end

-- Nil if the worker does not count that profile.
local function profile_limits(worker, demand)
  local list = ',' .. worker.weights
  local _, at = list:find(',' .. demand.profile .. ':', 1, true)
  if at and not demand.is_weightless then
    local millicpus, memory_mb = list:match('^(%d+):(%d+)', at + 1)
    return { millicpus = tonumber(millicpus), memory_mb = tonumber(memory_mb) }
  end
end

function M.weight(worker, demand)
  local limits = profile_limits(worker, demand)
  return limits and {
    millicpus = math.min(demand.millicpus or limits.millicpus, worker.max_millicpus),
    memory_mb = math.min(demand.memory_mb or limits.memory_mb, worker.max_memory_mb),
  } or NONE
end

-- A worker takes sessions within its profile's own limits, however small it is.
function M.is_large_enough(worker, demand)
  local limits = profile_limits(worker, demand)
  for _, kind in ipairs(limits and KINDS or {}) do
    local size = worker['max_' .. kind]
    if size > 0 and (demand[kind] or 0) > math.max(size, limits[kind]) then
      return false
    end
  end
  return true
end

-- Whether the worker can take the demand, once the weight `freed` has left it.
function M.fits(worker, demand, freed)
  local weight = M.weight(worker, demand)
  for _, kind in ipairs(KINDS) do
    if weight[kind] > 0 and worker['used_' .. kind] - (freed or NONE)[kind] + weight[kind] > worker[kind] then
      return false
    end
  end
  return M.is_large_enough(worker, demand)
end

-- The larger share of its CPU and of its memory that is in use.
function M.load(worker)
  return math.max(worker.used_millicpus / math.max(worker.millicpus, 1),
    worker.used_memory_mb / math.max(worker.memory_mb, 1))
end

-- What the session's worker counts for it.
function M.held(session)
  local millicpus, memory_mb = hmget(keys.session .. session, 'held_millicpus', 'held_memory_mb')
  return { millicpus = tonumber(millicpus or 0), memory_mb = tonumber(memory_mb or 0) }
end

local function set_held(session, worker_id, weight)
  local held = M.held(session)
  for _, kind in ipairs(KINDS) do
    if weight[kind] ~= held[kind] then
      call('HINCRBY', keys.worker .. worker_id, 'used_' .. kind, digits(weight[kind] - held[kind]))
      call('HSET', keys.session .. session, 'held_' .. kind, digits(weight[kind]))
    end
  end
end

-- Makes its worker count this demand for the session, in place of any earlier one.
function M.hold(worker_id, demand)
  set_held(demand.session, worker_id, M.weight(M.read_offer({ id = worker_id }), demand))
end

function M.release(worker_id, session)
  set_held(session, worker_id, NONE)
end

return M
