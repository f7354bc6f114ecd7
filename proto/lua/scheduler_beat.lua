-- Renews a scheduler's lease, and does the chores that time makes due.
--
-- Arguments: the lease in ms, remember_sec, then the fields of the scheduler's record.
-- Reply: the epoch; 1 if the scheduler had no record, so that it may have missed messages; 1 if
-- sessions wait for a worker; and the number of live schedulers.

local lease = tonumber(ARGV[3])
local key = P .. 'scheduler:' .. ME
local current = epoch()
local now = now_ms()

local last, steady_since = unpack(call('HMGET', key, 'beat', 'steady_since'))
if not last then
  call('XADD', P .. 'inbox:' .. ME, '*', 'place', 0, '', 0)
end
if not last or now - last > lease / 2 then
  steady_since = now
end
call('HSET', P .. 'meta', 'remember_sec', ARGV[4])
call('HSET', key, 'beat', now, 'steady_since', steady_since, unpack(ARGV, 5))
call('ZADD', P .. 'schedulers', now + lease, ME)

-- Leases also run out while Redis is out of reach. Only a scheduler that has had steady contact for
-- a whole lease knows that the others could have renewed theirs.
if now - steady_since >= lease then
  for _, worker in ipairs(call('ZRANGE', P .. 'workers', 0, now, 'BYSCORE', 'LIMIT', 0, 4)) do
    evict(worker, 'stopped answering')
  end
  for _, scheduler in ipairs(call('ZRANGE', P .. 'schedulers', 0, now, 'BYSCORE')) do
    forget_scheduler(scheduler)
  end
end

for _, job in ipairs(call('ZRANGE', P .. 'expiries', 0, now, 'BYSCORE', 'LIMIT', 0, 1000)) do
  call('ZREM', P .. 'expiries', job)
  if call('HGET', P .. 'job:' .. job, 'state') == 'queued' then
    dequeue(job)
    fail_expired(job)
  end
end

return { current, last and 0 or 1, call('EXISTS', P .. 'wanted'),
  call('ZCOUNT', P .. 'schedulers', now, '+inf') }
