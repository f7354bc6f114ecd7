-- Records a warm sandbox before it is created, or retires one.

if call('HGET', keys.worker .. ME, 'boot') ~= args.boot then
  return { verdict = 'evicted' }
elseif args.retire then
  if call('HDEL', keys.warm .. ME, args.name) == 1 then
    require('sessions').retire_sandbox(args.name, args.reach)
  end
elseif call('HSETNX', keys.sandboxes, args.name, '@' .. ME) == 1 then
  call('HSET', keys.warm .. ME, args.name, args.reach)
end
return {}
