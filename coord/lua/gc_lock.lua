-- Takes or renews the right to clean the blob store. It is never given back: its expiry is what
-- spaces the collections of a whole fleet.
--
-- Arguments: a token for this collection, and how long the lock lasts, in ms.
-- Reply: 1 if the caller holds it, else 0.

local holder = ME .. ' ' .. ARGV[3]
if (call('GET', P .. 'gc') or holder) ~= holder then
  return 0
end
call('SET', P .. 'gc', holder, 'PX', ARGV[4])
return 1
