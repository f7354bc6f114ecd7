-- Records a warm sandbox before it is made, or retires one.
--
-- Arguments: the worker's boot token, "add" or "retire", the sandbox's name and its reach.
-- Reply: 1, or 0 if the caller is no member of the fleet.

local name, reach = ARGV[5], ARGV[6]
if call('HGET', P .. 'worker:' .. ME, 'boot') ~= ARGV[3] then
  return 0
end
if ARGV[4] == 'retire' then
  if call('HDEL', P .. 'spares:' .. ME, name) == 1 then
    retire(name, reach)
  end
elseif call('HSETNX', P .. 'sandboxes', name, '@' .. ME) == 1 then
  call('HSET', P .. 'spares:' .. ME, name, reach)
end
return 1
