-- Reads how Redis treats its memory limit.
--
-- Reply: maxmemory-policy, maxmemory and the bytes that count against it; or nothing if this user
-- may not ask.

local info = redis.pcall('INFO', 'memory')
if type(info) ~= 'string' then
  return {}
end

local function number_of(name)
  return tonumber(info:match('\n' .. name .. ':(%d+)') or 0)
end

return { info:match('\nmaxmemory_policy:(%S+)') or 'noeviction', number_of('maxmemory'),
  number_of('used_memory') - number_of('mem_not_counted_for_evict') }
