-- Renews a worker's lease, or registers the worker if it is joining.
--
-- Arguments: its boot token, 1 if it is joining, the lease in ms, its profiles with commas between
-- them, then the other fields of its record.
-- Reply: "ok"; "evicted" if its sessions were taken away; or "taken" if a live worker has its id.

local boot, joining, lease, profiles = ARGV[3], ARGV[4] == '1', tonumber(ARGV[5]), ARGV[6]
local key = P .. 'worker:' .. ME
epoch()

local holder = call('HGET', key, 'boot')
if holder ~= boot then
  if not joining then
    return 'evicted'
  end
  if holder then
    if tonumber(call('ZSCORE', P .. 'workers', ME) or 0) > now_ms() then
      return 'taken'
    end
    evict(ME, 'was restarted')
  end
  call('HSET', key, 'boot', boot, 'sessions', 0, 'profiles', profiles)
  log_event('worker_joined', 'worker', ME)
  ask_for_placement()
end

local before = call('HGET', key, 'state')
call('HSET', key, unpack(ARGV, 7))
if before and before ~= call('HGET', key, 'state') then
  wake(ME, 'j', '') -- so that its next take tells it that the new state holds
end
call('ZADD', P .. 'workers', now_ms() + lease, ME)
for profile in profiles:gmatch('[^,]+') do
  call('HSET', P .. 'profiles', profile, now_ms())
end
return 'ok'
