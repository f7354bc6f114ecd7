-- Renews a worker's lease, or registers the worker if it is joining.
--
-- Arguments: its boot token, 1 if it is joining, the epoch in which it last announced itself or
-- joined, the lease in ms, its specs, its latencies, then the other fields of its record. The specs
-- are a JSON object of each profile's [signature, revision], where the revision is "0" until it is
-- known. The latencies are a JSON object of counts, which gauges.lua reads.
-- Reply: a verdict, the epoch, and the specs with their revisions. The verdict is "ok"; "drain" if
-- an operator asked for that; "announce" if Redis has lost data; "evicted" if its sessions were
-- taken away; or "taken" if a live worker has its id.

local boot, joining, known, lease = ARGV[3], ARGV[4] == '1', ARGV[5], tonumber(ARGV[6])
local key = P .. 'worker:' .. ME
local current, recovering = epoch(known, lease)
local holder, before, asked, last_beat = unpack(call('HMGET', key, 'boot', 'state', 'drain', 'beat_number'))
local is_behind = not joining and known ~= current

-- A spec keeps its revision while any worker has it. One that is new, or is back, gets the highest.
local function with_revisions(specs)
  for _, worker in ipairs(call('ZRANGE', P .. 'workers', 0, -1)) do
    for profile, other in pairs(cjson.decode(call('HGET', P .. 'worker:' .. worker, 'specs') or '{}')) do
      if specs[profile] and specs[profile][2] == '0' and specs[profile][1] == other[1] then
        specs[profile][2] = other[2]
      end
    end
  end
  for _, spec in pairs(specs) do
    spec[2] = spec[2] == '0' and digits(now_us()) or spec[2]
  end
  return cjson.encode(specs)
end

local function is_available_elsewhere(profile)
  for _, worker in ipairs(call('ZRANGE', P .. 'workers', '(' .. now_ms(), '+inf', 'BYSCORE')) do
    local state, profiles, unavailable =
      unpack(call('HMGET', P .. 'worker:' .. worker, 'state', 'profiles', 'unavailable'))
    if worker ~= ME and state == 'ready' and has_item(profiles, profile) and not has_item(unavailable, profile) then
      return true
    end
  end
  return false
end

-- A worker that cannot start sandboxes of a profile leaves it to the workers that can. If none can,
-- it keeps the profile, so that jobs fail at once with the real cause and sessions can be closed.
local function withdraw_unavailable(profiles, unavailable)
  local offered = {}
  for profile in profiles:gmatch('[^,]+') do
    if not (has_item(unavailable, profile) and is_available_elsewhere(profile)) then
      offered[#offered + 1] = profile
    end
  end
  call('HSET', key, 'profiles', table.concat(offered, ','))
  if #offered == 0 then
    call('HSET', key, 'capacity', 0)
  end
end

if is_behind and not recovering and holder == boot then
  evict(ME, 'missed the recovery')
  return { 'evicted', current }
elseif not joining and holder ~= boot and not (is_behind and recovering) then
  return { 'evicted', current }
elseif holder and holder ~= boot then
  if joining and tonumber(call('ZSCORE', P .. 'workers', ME) or 0) > now_ms() then
    return { 'taken', current }
  end
  evict(ME, 'was restarted')
end
if holder ~= boot then
  before, asked, last_beat = false, false, false
  call('HSET', key, 'boot', boot, 'sessions', 0, 'held_back', recovering and 1 or 0,
    'specs', with_revisions(cjson.decode(ARGV[7])))
  log_event('worker_joined', 'worker', ME)
  ask_for_placement()
end

call('HSET', key, unpack(ARGV, 9))
if call('HGET', key, 'beat_number') ~= last_beat then -- else this is a repeat
  for bucket, count in pairs(cjson.decode(ARGV[8])) do
    call('HINCRBY', P .. 'latency', bucket, count)
  end
end
call('PEXPIRE', P .. 'latency', 60000, 'NX') -- in case no scheduler takes them
call('ZADD', P .. 'workers', now_ms() + lease, ME)
local state, profiles, specs, unavailable = unpack(call('HMGET', key, 'state', 'profiles', 'specs', 'unavailable'))
if (unavailable or '') ~= '' then
  withdraw_unavailable(profiles, unavailable)
end
for profile in profiles:gmatch('[^,]+') do
  call('HSET', P .. 'profiles', profile, now_ms())
end
if is_behind then
  return { 'announce', current, specs }
end

call('HSET', key, 'epoch', current)
if not joining then
  call('SREM', P .. 'missing', ME)
end
if before and before ~= state then
  wake(ME, 'j', '') -- so that its next take tells it that the new state holds
  for _, session in ipairs(call('SMEMBERS', P .. 'owned:' .. ME)) do
    wake(ME, 'a', session)
  end
end
if not recovering then
  adopt_orphans()
end
return { asked and 'drain' or 'ok', current, specs }
