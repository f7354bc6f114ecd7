-- Renews a worker's lease, or registers a worker that is joining. Verdicts:
--   drain     An operator has asked it to drain. The lease is renewed.
--   announce  Redis has lost data, and needs the worker's sessions.
--   evicted   Its sessions were taken away.
--   id_taken  A live worker has its id.
local notify = require('notify')
local util = require('util')
local workers = require('workers')

local key, status = keys.worker .. ME, args.status
require('epoch').detect_loss(args.epoch, args.lease_ms)
local is_recovering, is_behind = meta.recovery == 'on', not args.is_joining and args.epoch ~= meta.epoch

-- The worker's field `specs`: a JSON object of each profile's [signature, revision]. A spec keeps
-- its revision while any worker has it. One that is new, or is back, gets the highest.
local function assign_revisions()
  local specs, known = {}, {}
  for _, worker in ipairs(call('ZRANGE', keys.workers, 0, -1)) do
    for profile, spec in pairs(cjson.decode(call('HGET', keys.worker .. worker, 'specs') or '{}')) do
      known[profile .. ' ' .. spec[1]] = known[profile .. ' ' .. spec[1]] or spec[2]
    end
  end
  for _, spec in ipairs(args.specs) do
    specs[spec.profile] = { spec.signature,
      spec.revision or known[spec.profile .. ' ' .. spec.signature] or now_us_text() }
  end
  return cjson.encode(specs)
end

local function reply(verdict)
  local specs = {}
  for profile, spec in pairs(cjson.decode(call('HGET', key, 'specs') or '{}')) do
    specs[#specs + 1] = { profile = profile, signature = spec[1], revision = spec[2] }
  end
  return { verdict = verdict, epoch = meta.epoch, specs = specs }
end

local function is_available_elsewhere(profile)
  for _, worker in ipairs(workers.ready('profiles', profile, ME)) do
    if not util.has_item(call('HGET', keys.worker .. worker.id, 'unavailable'), profile) then
      return true
    end
  end
  return false
end

local boot, old_state, must_drain, last_number = hmget(key, 'boot', 'state', 'drain', 'beat_number')
if is_behind and not is_recovering and boot == args.boot then
  workers.evict(ME, 'missed the recovery')
  return reply('evicted')
elseif not args.is_joining and boot ~= args.boot and not (is_behind and is_recovering) then
  return reply('evicted')
elseif boot and boot ~= args.boot then
  if args.is_joining and tonumber(call('ZSCORE', keys.workers, ME) or 0) > now_ms() then
    return reply('id_taken')
  end
  workers.evict(ME, 'was restarted')
end
if boot ~= args.boot then
  old_state, must_drain, last_number = false, false, false
  call('HSET', key, 'boot', args.boot, 'sessions', 0, 'held_back', is_recovering and 1 or 0,
    'specs', assign_revisions())
  notify.event('worker_joined', 'worker', ME)
  notify.request_placement()
end

-- A worker that cannot start sandboxes of a profile leaves it to the workers that can. If none can,
-- it keeps the profile, so that jobs fail at once with the real cause and sessions can be closed.
local offered = {}
for profile in status.profiles:gmatch('[^,]+') do
  call('HSET', keys.profiles, profile, now_ms())
  if not (util.has_item(status.unavailable, profile) and is_available_elsewhere(profile)) then
    offered[#offered + 1] = profile
  end
end
status.profiles, status.capacity = table.concat(offered, ','), #offered > 0 and status.capacity or 0
util.write_hash(key, status)
util.write_hash(key, args.daemon)
util.write_hash(keys.descriptions, args.descriptions or {})
call('ZADD', keys.workers, now_ms() + args.lease_ms, ME)

if status.beat_number ~= last_number then -- else this is a repeat
  for bucket, count in pairs(args.latencies) do
    call('HINCRBY', keys.latency, bucket, count)
  end
end
call('PEXPIRE', keys.latency, 60000, 'NX') -- in case no scheduler takes them
if is_behind then
  return reply('announce')
end

call('HSET', key, 'epoch', meta.epoch)
if not args.is_joining then
  call('SREM', keys.unannounced, ME)
end
if old_state and old_state ~= status.state then
  notify.wake(ME, 'job', '') -- so that its next take confirms the new state
  for _, session in ipairs(call('SMEMBERS', keys.owned .. ME)) do
    notify.wake(ME, 'all', session)
  end
end
if not is_recovering then
  workers.adopt_orphans()
end
return reply(must_drain and 'drain' or 'ok')
