-- Kafka has lost a partition's records from args.offset on, so no commit may ever reach their
-- offsets. Moves a batch of their holds down to that offset.

local BATCH = 1000
local held = keys.held .. args.partition

-- The job's next record then counts as its first, and so gets its stream.
local function mark_record_lost(entry)
  local key = keys.job .. entry:match('^%d+ (.*)$')
  if call('HEXISTS', key, 'first') == 1 then
    call('HSET', key, 'first', 'lost')
  end
end

for _, entry in ipairs(call('ZRANGE', held, args.offset, args.offset, 'BYSCORE', 'LIMIT', 0, BATCH)) do
  mark_record_lost(entry)
end
local later = call('ZRANGE', held, '(' .. args.offset, '+inf', 'BYSCORE', 'LIMIT', 0, BATCH)
for _, entry in ipairs(later) do
  mark_record_lost(entry)
  call('ZADD', held, args.offset, entry)
end
if tonumber(call('HGET', keys.unheld, args.partition) or 0) > tonumber(args.offset) then
  call('HSET', keys.unheld, args.partition, args.offset)
end
return { has_more = #later == BATCH }
