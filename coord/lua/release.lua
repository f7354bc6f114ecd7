-- Releases a batch of the jobs that a partition's records hold, now that args.offset is committed,
-- and keeps the remembered outcomes within their budget.
local retention = require('retention')

local BATCH = 1000
local held = keys.held .. args.partition
if args.commit_copy then
  call('HSET', keys.commits .. args.group, args.partition, args.commit_copy)
end

local entries = call('ZRANGE', held, '-inf', '(' .. args.offset, 'BYSCORE', 'LIMIT', 0, BATCH)
for _, entry in ipairs(entries) do
  local job = entry:match('^%d+ (.*)$')
  local key = keys.job .. job
  local state, chunks, summary, counted = hmget(key, 'state', 'chunks', 'summary', 'counted')
  if state and call('HINCRBY', key, 'holds', '-1') == 0 and state == 'done' then
    retention.start_expiry(job, (summary == '' or counted) and 0 or call('HSTRLEN', key, 'outcome'))
    if chunks and call('DEL', keys.output .. job) == 1 then
      call('HSET', key, 'may_lack_chunks', 1)
    end
  end
end
if #entries > 0 then
  call('ZREMRANGEBYRANK', held, 0, #entries - 1)
end

if tonumber(call('HGET', keys.unheld, args.partition) or math.huge) <= tonumber(args.offset) then
  call('HDEL', keys.unheld, args.partition)
end
retention.trim_outcomes(args.remember_bytes)
return { has_more = #entries == BATCH }
