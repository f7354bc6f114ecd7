-- Decides which sandboxes nobody has. A name is recorded before its sandbox is made and is never used
-- again, so one that was listed and then has no record is nobody's.
--
-- Arguments: a step, the reach, the lease in ms, then names of sandboxes. The steps are
--   "turn"   Reply: 1 if it is the caller's turn to list this reach.
--   "judge"  The names were listed. Reply: those to destroy.
--   "done"   The names were destroyed.
--
-- If the reply of "judge" is lost, its sandboxes stay retired, and come up again a lease later.

local step, lease = ARGV[3], tonumber(ARGV[5])
local retired = P .. 'retired:' .. ARGV[4]

if step == 'done' then
  for at = 6, #ARGV do
    call('ZREM', retired, ARGV[at])
  end
  return 1
end

-- Until its first lease is over, an epoch may yet turn out to need a recovery.
local current, recovery = unpack(call('HMGET', P .. 'meta', 'epoch', 'recovery'))
if unless_unknown('known') ~= 'known' or recovery == 'on' or now_us() - current < lease * 1000 then
  return 0
elseif step == 'turn' then
  local turn = P .. 'sweeping:' .. ARGV[4]
  call('SET', turn, ME, 'NX', 'PX', lease)
  return call('GET', turn) == ME and 1 or 0
end

for at = 6, #ARGV do
  if call('HEXISTS', P .. 'sandboxes', ARGV[at]) == 0 then
    call('ZADD', retired, 'NX', 0, ARGV[at])
  end
end
-- Whoever retired one lately, or was given it here, is probably destroying it.
local doomed = call('ZRANGE', retired, 0, now_ms() - lease, 'BYSCORE', 'LIMIT', 0, 256)
for _, name in ipairs(doomed) do
  retire(name, ARGV[4])
end
return doomed
