-- Gives waiting sessions to workers, where both are still as placement_scan.lua saw them.
local notify = require('notify')
local resources = require('resources')

-- A placement is also a demand, as in resources.lua.
local function has_room(worker, placement)
  local lease = call('ZSCORE', keys.workers, worker)
  local state, capacity, count, held_back = hmget(keys.worker .. worker, 'state', 'capacity', 'sessions', 'held_back')
  return lease and tonumber(lease) > now_ms() and state == 'ready' and held_back ~= '1'
    and (placement.profile == '*'
      or tonumber(count) < tonumber(capacity) and resources.fits(resources.read_offer({ id = worker }), placement))
end

for _, placement in ipairs(args.placements) do
  local session, worker = placement.session, placement.worker
  local list = placement.profile .. ':' .. tenant_of(session)
  if call('HGET', keys.session .. session, 'state') == 'waiting' and has_room(worker, placement)
    and call('ZREM', keys.waiting .. list, session) == 1 then
    require('sessions').set_owner(session, worker, nil, placement)
    notify.wake(worker, 'job', session)
    notify.event('placed', 'session', session, 'worker', worker)
  end
  if call('EXISTS', keys.waiting .. list) == 0 then
    call('SREM', keys.waiting_lists, list)
  end
end
return { has_waiting = call('EXISTS', keys.waiting_lists) == 1 }
