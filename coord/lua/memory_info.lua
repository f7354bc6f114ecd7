-- Reads how Redis treats its memory limit. The verdict is "refused" if this user may not run INFO.

local info = redis.pcall('INFO', 'memory')
if type(info) ~= 'string' then
  return { verdict = 'refused' }
end

local function number_of(name)
  return tonumber(info:match('\n' .. name .. ':(%d+)') or 0)
end

return { policy = info:match('\nmaxmemory_policy:(%S+)') or 'noeviction', limit = number_of('maxmemory'),
  used = number_of('used_memory') - number_of('mem_not_counted_for_evict') }
